"""Results as data frames."""

from collections.abc import Mapping
from typing import Any

BACKENDS = ("pandas", "polars", "pyarrow")


def as_frame(columns: Mapping[str, Any], backend: Any, index: Any = None) -> Any:
    """Return a table of ``backend``, which is a library or its name.

    Outside pandas, an ``index`` becomes the first columns.
    """
    import narwhals as nw

    name: Any = str(getattr(backend, "__name__", backend)).lower()
    name = "pyarrow" if name == "arrow" else name
    if name not in BACKENDS:
        raise ValueError(f'backend must be "pandas", "polars" or "pyarrow", not {backend!r}')
    if index is not None and name != "pandas":
        labels = index.to_frame(
            index=False,
            name=[str(own or "index") for own in index.names]
            if index.nlevels > 1
            else str(index.name or "index"),
        )
        columns = {**{key: own.to_numpy() for key, own in labels.items()}, **columns}
    plain = {
        key: _listed(own, name) if getattr(own, "dtype", None) == "O" else own
        for key, own in columns.items()
    }
    frame = nw.from_dict(plain, backend=name).to_native()
    return frame.set_axis(index) if index is not None and name == "pandas" else frame


def _listed(objects: Any, backend: str) -> list[Any]:
    """Return a column of objects as a list. Outside pandas, its periods and intervals are text."""
    values: list[Any] = objects.tolist()
    if backend == "pandas":
        return values
    return [str(each) if type(each).__name__ in ("Period", "Interval") else each for each in values]
