"""The README, the manual and the docstrings run as they are printed."""

import doctest
import importlib
import pkgutil
import re
import sys
import types
from pathlib import Path

import pytest

import leafcube
from tests.support.needs import REPOSITORY

BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").glob("*.md"))]
PACKAGE = Path(leafcube.__file__).parent


def has_examples(module):
    path = Path(module.module_finder.find_spec(module.name).origin)
    return ">>> " in path.read_text(encoding="utf-8")


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    if "matplotlib.pyplot" in sys.modules:
        sys.modules["matplotlib.pyplot"].close("all")


@pytest.mark.parametrize(
    "page", [p for p in PAGES if BLOCK.search(p.read_text(encoding="utf-8"))], ids=lambda p: p.name
)
def test_the_code_on_each_page_runs(page, monkeypatch):
    text, script = page.read_text(encoding="utf-8"), types.ModuleType("page")
    monkeypatch.setitem(sys.modules, "page", script)
    for block in BLOCK.finditer(text):
        lines_before = "\n" * text.count("\n", 0, block.start(1))
        exec(compile(lines_before + block[1], page, "exec"), vars(script))


@pytest.mark.parametrize(
    "name", [m.name for m in pkgutil.walk_packages([str(PACKAGE)], "leafcube.") if has_examples(m)]
)
def test_docstring_examples_print_what_they_show(name):
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    module, namespace = importlib.import_module(name), {"__name__": "__main__"}
    result = doctest.testmod(module, globs=namespace, optionflags=flags, verbose=False)
    assert result.attempted
    assert not result.failed
