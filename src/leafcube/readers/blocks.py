"""The module that stored pickles of a `TensorBlock` from commit 1396556 name."""

from leafcube.readers.tensors.blocks import TensorBlock

__all__ = ["TensorBlock"]
