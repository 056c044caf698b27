"""Loads an optional dependency, or says how to install it."""

from typing import Any


def load_pyarrow() -> Any:
    try:
        import pyarrow
    except ImportError as error:
        raise ImportError(
            "a DuckDB relation or an Arrow stream needs pyarrow: install the extra orthofit[arrow]"
        ) from error
    return pyarrow


def load_formulaic() -> Any:
    try:
        import formulaic
    except ImportError as error:
        raise ImportError(
            "a formula needs formulaic: install the extra orthofit[formula]"
        ) from error
    return formulaic
