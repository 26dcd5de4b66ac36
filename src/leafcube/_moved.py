"""Where the classes went that released pickles name by a module which has since moved."""

import importlib
import sys
import types
from collections.abc import Callable

_HOMES = {
    "leafcube.analysis.dataset": "leafcube.analysis.training.dataset",
    "leafcube.analysis.patches": "leafcube.analysis.training.patches",
    "leafcube.readers.blocks": "leafcube.readers.tensors.blocks",
    "leafcube.readers.tensor_options": "leafcube.readers.tensors.options",
}


def forwarder(home: str) -> Callable[[str], object]:
    """Return a module's ``__getattr__`` that finds classes in ``home``, importing it only then."""

    def find(name: str) -> object:
        if not name[:1].isupper():
            raise AttributeError(name)
        return getattr(importlib.import_module(home), name)

    return find


def register(package: str) -> None:
    """Make the former modules of ``package`` importable."""
    for old, home in _HOMES.items():
        if old.rpartition(".")[0] == package:
            module = sys.modules[old] = types.ModuleType(old)
            vars(module)["__getattr__"] = forwarder(home)
