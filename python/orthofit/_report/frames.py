"""Results as data frames."""

from collections.abc import Mapping
from typing import Any

BACKENDS = ("pandas", "polars", "pyarrow")


def as_frame(columns: Mapping[str, Any], backend: Any) -> Any:
    """``backend`` is a library, or its name."""
    import narwhals as nw

    name: Any = str(getattr(backend, "__name__", backend)).lower()
    name = "pyarrow" if name == "arrow" else name
    if name not in BACKENDS:
        raise ValueError(f'backend must be "pandas", "polars" or "pyarrow", not {backend!r}')
    return nw.from_dict(columns, backend=name).to_native()
