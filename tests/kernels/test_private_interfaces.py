"""Numba's private cache file is in use, and kernels still work once a private name is gone."""

import subprocess
import sys

import pytest


@pytest.mark.parametrize(
    ("change", "cached"),
    [
        ("", [".nbc"]),
        ("del numba.core.caching.IndexDataCacheFile._load_data", []),
        ("del numba.core.codegen.JITCodeLibrary", [".nbc"]),
    ],
)
def test_each_variant_has_its_own_cache_file_or_else_none(tmp_path, monkeypatch, change, cached):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    (tmp_path / "script.py").write_text(
        f"import numba\n{change}\nfrom leafcube.kernels import kernel\n"
        "@kernel\ndef double(x):\n    return 2 * x\nprint(double(21))"
    )
    assert subprocess.check_output([sys.executable, tmp_path / "script.py"], text=True) == "42\n"
    assert [path.suffix for path in tmp_path.rglob("*.nb?")] == cached


def test_an_untried_numba_compiles_with_its_own_pipeline():
    script = (
        "import numba; numba.__version__ = '0.99.0'\nfrom leafcube.kernels import kernel\n"
        "def double(x):\n    return 2 * x\n"
        "print((compiled := kernel(double))(21))\n"
        "print(*compiled.get_metadata(compiled.signatures[0])['pipeline_times'])"
    )
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert output.split() == ["42", "nopython"]


def test_a_change_to_an_imported_kernel_outdates_its_callers(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    start = "from leafcube.kernels import kernel\n@kernel\n"
    (tmp_path / "script.py").write_text(
        f"from inner import number\n{start}def outer():\n    return number()\nprint(outer())"
    )
    for number in (1, 22):
        (tmp_path / "inner.py").write_text(f"{start}def number():\n    return {number}")
        assert int(subprocess.check_output([sys.executable, tmp_path / "script.py"])) == number
