from tests.analysis.gridded.conftest import site  # noqa: F401
