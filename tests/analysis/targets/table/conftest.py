from tests.analysis.targets.grid.conftest import site  # noqa: F401
