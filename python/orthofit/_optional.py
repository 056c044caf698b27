"""Loads an optional dependency, or says how to install it."""

from typing import Any


def load_formulaic() -> Any:
    try:
        import formulaic
    except ImportError as error:
        raise ImportError(
            "a formula needs formulaic: install the extra orthofit[formula]"
        ) from error
    return formulaic
