"""Results as data frames."""

from collections.abc import Mapping
from typing import Any

BACKENDS = ("pandas", "polars", "pyarrow")


def as_frame(columns: Mapping[str, Any], backend: Any, index: Any = None) -> Any:
    """Return ``columns`` as a table of ``backend``, which is a library or its name.

    ``index`` is a pandas index. In any other library, its levels become the first columns.
    """
    import narwhals as nw

    library: Any = str(getattr(backend, "__name__", backend)).lower()
    if library == "arrow":
        library = "pyarrow"
    if library not in BACKENDS:
        raise ValueError(f'backend must be "pandas", "polars" or "pyarrow", not {backend!r}')
    if index is not None and library != "pandas":
        columns = {**_index_columns(index), **columns}
    convertible = {
        name: _listed(column, library) if getattr(column, "dtype", None) == "O" else column
        for name, column in columns.items()
    }
    frame = nw.from_dict(convertible, backend=library).to_native()
    if index is not None and library == "pandas":
        return frame.set_axis(index)
    return frame


def _index_columns(index: Any) -> dict[str, Any]:
    """Return each level of a pandas index as an array, under its name or else under "index"."""
    names = [str(name or "index") for name in index.names]
    levels = index.to_frame(index=False, name=names if index.nlevels > 1 else names[0])
    return {name: level.to_numpy() for name, level in levels.items()}


def _listed(objects: Any, backend: str) -> list[Any]:
    """Return a column of objects as a list. Outside pandas, its periods and intervals are text."""
    values: list[Any] = objects.tolist()
    if backend == "pandas":
        return values
    return [
        str(value) if type(value).__name__ in ("Period", "Interval") else value for value in values
    ]
