"""The Advanced Scientific Data Format (https://asdf-standard.readthedocs.io), without I/O.

A ``FormatError`` raised here names the place in a file; the reader adds the file's name.
"""
