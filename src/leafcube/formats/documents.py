"""JSON documents as people and their editors save them."""

import json
from typing import Any

from leafcube.errors import FormatError


def parse_json(data: bytes | bytearray | memoryview, name: str) -> Any:
    """Return the value in ``data``, or raise a ``FormatError`` that starts with ``name``.

    UTF-8, UTF-16 and UTF-32 are read, with or without a byte order mark. Bare ``NaN`` and
    ``Infinity`` are accepted, because zarr-python writes them in attributes.
    """
    try:
        return json.loads(bytes(data))
    except json.JSONDecodeError as error:
        reason = f"{error.msg} at line {error.lineno}, column {error.colno}"
        if not error.doc.strip():
            reason = "it is empty"
    except UnicodeDecodeError as error:
        reason = f"byte {error.start} is not {error.encoding.upper()} text"
    except RecursionError:
        reason = "it is nested too deeply"
    except ValueError:
        reason = "it holds a number with thousands of digits"
    raise FormatError(f"{name} is not valid JSON: {reason}")
