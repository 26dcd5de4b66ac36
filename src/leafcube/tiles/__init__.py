"""Boxes of strided arrays: selecting, cutting and copying them."""
