"""Reads pandas, Polars and Arrow tables and columns as NumPy arrays, with no copy where it can."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from orthofit._errors import NotNumbersError
from orthofit._input.labels import Labels, as_level, holds_labels, read_labels
from orthofit._input.numbers import INSTANTS, TIMES, Numbers, as_numbers, as_objects, library_of
from orthofit._input.text import misread_text

Chunks = list[Any]
"""Arrays, or `Coded` ones."""
Labelled = bool | Collection[int]
"""The positions of the columns to read as labels; or whether those of text or categories are."""

_SHORTEST_CHUNKS = 8192
"""Below this many rows on average, copying a column costs less than visiting its chunks."""


class Table(NamedTuple):
    """Columns of numbers, in which NaN stands for a missing value."""

    parts: list[Chunks]
    """Side by side. Each is a list of 1-D or 2-D arrays that lie one below another."""
    rows: int
    width: int
    is_vector: bool
    names: list[str] | None = None
    units: Mapping[int, str] = {}
    """What the columns that are not plain numbers hold."""
    unused: tuple[str, ...] = ()
    """The names of columns that were there but not wanted."""
    levels: Mapping[int, Labels] = {}
    """What the numbers in the columns of labels stand for."""
    inherited: Sequence[tuple[int, float]] = ()
    """Each part that was computed from less precise columns, with the precision of those."""

    @classmethod
    def beside(cls, tables: Sequence["Table"], rows: int) -> "Table":
        """Return the columns of several tables that have names."""
        whole = cls([], rows, 0, False)
        names: list[str] = []
        units: dict[int, str] = {}
        levels: dict[int, Labels] = {}
        inherited: list[tuple[int, float]] = []
        for table in tables:
            inherited += [(len(whole.parts) + i, precision) for i, precision in table.inherited]
            units |= {len(names) + j: unit for j, unit in table.units.items()}
            levels |= {len(names) + j: labels for j, labels in table.levels.items()}
            names += table.names or []
            whole.parts.extend(table.parts)
        return whole._replace(
            width=len(names), names=names, units=units, levels=levels, inherited=inherited
        )

    def of(self, columns: Sequence[int]) -> "Table":
        """Return some of the columns."""
        each = [
            chunks if chunks[0].ndim == 1 else [chunk[:, j] for chunk in chunks]
            for chunks in self.parts
            for j in range(1 if chunks[0].ndim == 1 else chunks[0].shape[1])
        ]
        names = self.names and [self.names[j] for j in columns]
        units = {i: self.units[j] for i, j in enumerate(columns) if j in self.units}
        return Table([each[j] for j in columns], self.rows, len(columns), False, names, units)

    @property
    def times(self) -> set[int]:
        """The columns that held dates or durations."""
        return {j for j, unit in self.units.items() if unit in TIMES}

    def check_order(self, targets: "Table", role: str) -> None:
        """Refuse a column for each target, if they bear the targets' names in another order."""
        own, wanted = self.names or [], targets.names or []
        if own != wanted and sorted(own) == sorted(wanted):
            raise ValueError(
                f"{role} has the columns of y in another order; pass {role}[y.columns]"
            )

    def place(self, role: str, column: int) -> str:
        """Name a column for a message."""
        if self.names is not None:
            return f"{role} column {self.names[column]!r}"
        return role if self.is_vector else f"{role} column {column}"


@dataclass(frozen=True)
class Named:
    """A lone column of any kind, with a name."""

    name: str
    column: Any

    def __len__(self) -> int:
        return len(self.column)


class Columns(NamedTuple):
    """The columns of a table, as its library holds them."""

    columns: list[Any]
    names: list[str] | None
    rows: int
    is_vector: bool


def read_table(
    value: Any, role: str = "the", wanted: Sequence[str] | None = None, labelled: Labelled = False
) -> Table | None:
    """Return the columns of a data frame, a series or a dict of them; None for anything else.

    If the columns have names and some are ``wanted``, only those are read, in that order.
    """
    found = find_columns(value)
    if found is None:
        return None
    columns, names, rows, is_vector = found
    unused: tuple[str, ...] = ()
    if wanted is not None and names is not None and names != list(wanted):
        if is_vector and len(wanted) > 1:
            raise ValueError(
                f"{role} is one column, but the model has {len(wanted)}; "
                "a single row must be 2-D, as in frame.iloc[[0]]"
            )
        unused = tuple(sorted(set(names) - set(wanted)))
        counts = Counter(names)
        if unusable := [name for name in wanted if counts[name] != 1]:
            raise ValueError(
                f"{role} must have each of the model's columns once, but lacks or repeats "
                f"{unusable}; its columns are {names}"
            )
        by_name = dict(zip(names, columns, strict=True))
        columns, names = [by_name[name] for name in wanted], list(wanted)
    return read_each(
        columns, Table([], rows, len(columns), is_vector, names, unused=unused), role, labelled
    )


def read_each(columns: Sequence[Any], table: Table, role: str, labelled: Labelled) -> Table:
    """Return ``table``, which has their shape and names, filled with ``columns``."""
    parts, units, levels = [], {}, {}
    chunks: Chunks
    for j, column in enumerate(columns):
        place = table.place(role, j)
        are_labels = (
            (labelled and holds_labels(column)) if isinstance(labelled, bool) else j in labelled
        )
        if not are_labels:
            try:
                chunks, unit = _read_column(column, place)
                units.update({j: unit} if unit else {})
            except NotNumbersError as error:
                if not (are_labels := labelled is True and error.args[1] == "text"):
                    if error.args[1] == "text" and (advice := _advice_on_text(column, place)):
                        raise NotNumbersError(place, "text", advice) from None
                    raise
        if are_labels:
            chunks, labels = read_labels(column, place)
            levels[j] = labels if labelled is True else labels._replace(is_text=False)
        if any(chunk.ndim != 1 for chunk in chunks) or sum(map(len, chunks)) != table.rows:
            raise ValueError(f"{place} must be one column of {table.rows} rows")
        parts.append(chunks)
    return table._replace(parts=parts, units=units, levels=levels)


def _advice_on_text(column: Any, place: str) -> str | None:
    values = read_labels(column, place)[1].values
    return misread_text([each for each in values if as_level(each) is not None])


def index_of(*given: Any) -> Any:
    """Return the index of the first that is a pandas DataFrame or Series, or None."""
    for each in given:
        if library_of(each) == "pandas" and hasattr(each, "iloc"):
            return each.index
    return None


def check_aligned(**given: Any) -> None:
    """Refuse pandas objects whose indexes differ, since rows are paired by position."""
    indexed = []
    for role, value in given.items():
        columns = value.items() if isinstance(value, dict) else [(None, value)]
        for name, column in columns:
            if (index := index_of(column)) is not None:
                indexed.append((role if name is None else f"{role} column {name!r}", index))
    for role, index in indexed[1:]:
        if len(index) == len(indexed[0][1]) and not _have_same_labels(index, indexed[0][1]):
            raise ValueError(
                f"the pandas indexes of {indexed[0][0]} and {role} disagree, so their rows may "
                "not match; align them, or pass arrays to pair the rows by position"
            )


def check_same_index(index: Any, value: Any, name: str) -> None:
    """Refuse a pandas ``value`` whose rows are not those of the data, which has this ``index``."""
    own = None if index is None else index_of(value)
    if own is not None and len(own) == len(index) and not _have_same_labels(own, index):
        raise ValueError(
            f"the pandas indexes of data and {name} disagree, so their rows may not match; "
            "align them, or pass arrays to pair the rows by position"
        )


def _have_same_labels(a: Any, b: Any) -> bool:
    """Compare by value: ``equals`` tells ``Int64`` from ``int64``, and one zone from another."""
    if a.equals(b):
        return True
    if a.nlevels != b.nlevels:
        return False
    for level in range(a.nlevels):
        first, second = (each.get_level_values(level) for each in (a, b))
        missing = first.isna()
        if not np.array_equal(missing, second.isna()):
            return False
        if list(first[~missing]) != list(second[~missing]):
            return False
    return True


def _is_one_block(frame: Any) -> bool:
    dtypes = set(frame.dtypes)
    return len(dtypes) == 1 and all(isinstance(each, np.dtype) for each in dtypes)


def find_columns(value: Any) -> Columns | None:
    """Return the columns of a table or a lone column, unread; None for anything else."""
    if isinstance(value, Named):
        return Columns([value.column], [value.name], len(value), True)
    if isinstance(value, np.ndarray):
        if value.dtype.names is None:
            return None
        return Columns(
            [value[name] for name in value.dtype.names], [*value.dtype.names], len(value), False
        )
    library = library_of(value)
    if isinstance(value, dict) or (library == "pandas" and getattr(value, "ndim", 1) == 2):
        # By position, because pandas allows a name to repeat.
        is_block = library == "pandas" and len(value) < _SHORTEST_CHUNKS and _is_one_block(value)
        pairs = list(
            zip(value.columns, value.to_numpy().T, strict=True) if is_block else value.items()
        )
        if lone := [name for name, column in pairs if not hasattr(column, "__len__")]:
            raise ValueError(f"column {lone[0]!r} is a single value; put it in a list")
        rows = len(pairs[0][1]) if pairs else len(value)
        return Columns(
            [column for _, column in pairs], [str(name) for name, _ in pairs], rows, False
        )

    if library == "astropy" and hasattr(value, "itercols"):
        return Columns(list(value.itercols()), list(value.colnames), len(value), False)
    if hasattr(type(value), "map_partitions"):
        raise TypeError(
            "a Dask frame is lazy: fit it with orthofit.dask.fit, "
            "and predict with its map_partitions"
        )

    import narwhals as nw

    if library == "pyarrow" and isinstance(value, nw.dependencies.get_pyarrow().RecordBatch):
        return Columns(list(value.columns), value.schema.names, len(value), False)
    frame = nw.from_native(value, pass_through=True, allow_series=True)
    if isinstance(frame, nw.LazyFrame):
        raise TypeError("a lazy frame must be collected first")
    if isinstance(frame, nw.DataFrame):
        columns = [column.to_native() for column in frame.iter_columns()]
        return Columns(columns, frame.columns, len(frame), False)
    if not library or not hasattr(value, "__len__"):
        return None
    name = getattr(value, "name", None)
    return Columns([value], None if name in (None, "") else [str(name)], len(value), True)


def _read_column(column: Any, place: str) -> tuple[Chunks, str | None]:
    library = library_of(column)
    if library == "astropy" and hasattr(column, "datetime64"):
        column = column.utc.datetime64
    if library == "pandas" and isinstance(column.dtype, np.dtype):
        column, library = column.values, ""
    if library in ("", "astropy"):
        values, unit = as_numbers(as_objects(column), place)
        return [values], unit

    import narwhals as nw

    if library == "pandas":
        series = nw.dependencies.get_pandas().Series(column, copy=False)
        pieces = [series.dt.start_time if series.dtype.name.startswith("period") else series]
    elif library == "polars":
        is_fragmented = len(column) < _SHORTEST_CHUNKS * column.n_chunks()
        pieces = [column.rechunk()] if is_fragmented else column.get_chunks()
    else:
        count = getattr(column, "num_chunks", 1)
        is_fragmented = count != 1 and len(column) <= _SHORTEST_CHUNKS * count
        chunks = [column.combine_chunks()] if is_fragmented else getattr(column, "chunks", [column])
        pieces = [nw.dependencies.get_pyarrow().chunked_array([chunk]) for chunk in chunks]
    read = [_read_series(nw.from_native(piece, series_only=True), place) for piece in pieces]
    return [values for values, _ in read], next((unit for _, unit in read if unit), None)


def _read_series(series: Any, place: str) -> Numbers:
    import narwhals as nw

    dtype = series.dtype
    if dtype in (nw.Categorical, nw.Enum):
        raise NotNumbersError(place, "categories")
    if dtype == nw.Datetime and dtype.time_zone is not None:
        in_utc = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
        return as_numbers(in_utc.to_numpy(), place)[0], INSTANTS
    # NumPy has no 128-bit integers, and Polars would give short ones with nulls as float32.
    if dtype in (nw.Int128, nw.UInt128) or (dtype.is_integer() and series.null_count()):
        series = series.cast(nw.Float64)
    return as_numbers(series.to_numpy(), place)
