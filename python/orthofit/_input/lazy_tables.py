"""Tables that give their rows a batch at a time, each through its own library's interface."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

from orthofit._input.numbers import library_of
from orthofit._optional import load_pyarrow

_BATCH_ROWS = 1 << 19
"""The rows that are asked for at a time. With these, the fixed cost of a batch is negligible."""
_BATCH_ENTRIES = 1 << 22
"""A batch of many columns has fewer rows, so that it has about this many entries."""
_PARTS_AHEAD = 4
"""The parts of a dataset that Arrow reads while an earlier one is being fitted."""

_Batches = Generator[Any, None, None]


class LazyTable(NamedTuple):
    """A table whose rows have not been read, and may be readable only once."""

    names: list[str]
    batches: Callable[[Sequence[str]], _Batches]
    """Yields the rows as Polars or Arrow tables, which have only the columns of the given names."""


def is_lazy_table(value: Any) -> bool:
    """Whether ``value`` is a Polars LazyFrame, an Arrow dataset or scanner, or an Arrow stream.

    A DuckDB relation is an Arrow stream. So are many tables in memory, which are not lazy.
    """
    kind = type(value)
    if library_of(value):
        methods = ("collect", "scanner", "to_reader", "read_next_batch")
        return not hasattr(kind, "__len__") and any(hasattr(kind, name) for name in methods)
    if not hasattr(kind, "__arrow_c_stream__") or hasattr(kind, "__array__"):
        return False
    if _is_relation(value):
        return True
    import narwhals as nw

    wrapped = nw.from_native(value, pass_through=True, allow_series=True)
    return not isinstance(wrapped, (nw.DataFrame, nw.Series))


def _is_relation(value: Any) -> bool:
    return type(value).__name__ == "DuckDBPyRelation"


def open_table(value: Any) -> LazyTable:
    """Find the columns of a table for which `is_lazy_table` holds, and read none of its rows."""
    if library_of(value) == "polars":
        import polars as pl

        # Earlier releases end the batches in silence when a query fails.
        if tuple(map(int, pl.__version__.split(".")[:2])) < (1, 37):
            raise ImportError("a LazyFrame needs Polars 1.37 or later; upgrade it, or collect it")
        names = value.collect_schema().names()
        return LazyTable(names, partial(_polars_batches, value, names))
    pa = load_pyarrow()
    if _is_relation(value):
        return LazyTable(list(value.columns), partial(_duckdb_batches, value))
    if hasattr(value, "scanner"):
        return LazyTable(value.schema.names, partial(_dataset_batches, value))
    if library_of(value) != "pyarrow":
        value = pa.RecordBatchReader.from_stream(value)
    elif hasattr(value, "to_reader"):
        value = value.to_reader()
    return LazyTable(value.schema.names, partial(_arrow_batches, value))


def _rows_per_batch(wanted: Sequence[str]) -> int:
    return min(_BATCH_ROWS, _BATCH_ENTRIES // len(wanted) + 1)


def _polars_batches(frame: Any, names: list[str], wanted: Sequence[str]) -> _Batches:
    import polars as pl

    # Columns are selected by position, because Polars takes some names for patterns.
    columns = [pl.nth(names.index(name)) for name in wanted]
    yield from frame.select(columns).collect_batches(chunk_size=_rows_per_batch(wanted))


def _duckdb_batches(relation: Any, wanted: Sequence[str]) -> _Batches:
    quoted = ('"' + name.replace('"', '""') + '"' for name in wanted)
    reader = load_pyarrow().RecordBatchReader.from_stream(relation.project(", ".join(quoted)))
    return _arrow_batches(reader, wanted)


def _dataset_batches(dataset: Any, wanted: Sequence[str]) -> _Batches:
    import pyarrow.dataset as ds

    # Arrow would take a name with a dot for the path of a nested field.
    columns = {name: ds.field(name) for name in wanted}
    return _joined(_scanned(dataset, columns), wanted)


def _scanned(dataset: Any, columns: dict[str, Any]) -> _Batches:
    """Yield a dataset's batches, a file or a Parquet row group at a time.

    One scanner of the whole would read ahead of a slower fit, by as much as a gigabyte.
    """
    try:
        fragments = dataset.get_fragments()
    except ValueError:
        # A dataset that has a filter gives no fragments.
        yield from dataset.to_batches(columns=columns)
        return
    readers: deque[Any] = deque()
    for fragment in fragments:
        has_groups = hasattr(fragment, "split_by_row_group")
        for part in fragment.split_by_row_group() if has_groups else [fragment]:
            # A reader starts on Arrow's threads as soon as it is made.
            readers.append(part.scanner(schema=dataset.schema, columns=columns).to_reader())
            if len(readers) > _PARTS_AHEAD:
                yield from readers.popleft()
    for reader in readers:
        yield from reader


def _arrow_batches(reader: Any, wanted: Sequence[str]) -> _Batches:
    return _joined(_with_schema(reader, reader.schema), wanted)


def _joined(batches: Iterable[Any], wanted: Sequence[str]) -> _Batches:
    """Yield Arrow's batches as tables. Short batches are put together, with no copy."""
    pa = load_pyarrow()
    pending = []
    rows = 0
    for batch in batches:
        pending.append(batch.select(wanted))
        rows += len(batch)
        if 2 * rows > _rows_per_batch(wanted):
            yield pa.Table.from_batches(pending)
            pending, rows = [], 0
    if pending:
        yield pa.Table.from_batches(pending)


def _with_schema(batches: Iterable[Any], schema: Any) -> _Batches:
    """Yield the batches, and refuse one whose columns are not those that the stream declared."""

    def listed(fields: Any) -> str:
        return ", ".join(f"{field.name}: {field.type}" for field in fields)

    for number, batch in enumerate(batches):
        if not batch.schema.equals(schema):
            raise ValueError(
                f"the columns of the stream change: it declares ({listed(schema)}), but batch "
                f"{number} has ({listed(batch.schema)})"
            )
        yield batch
