"""The encodings: each one's forward step, inverse and error bound."""
