"""Reads pandas, Polars and Arrow tables and columns as NumPy arrays, with no copy where it can."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from orthofit._errors import NotNumbersError
from orthofit._input.coordinates import check_data_arrays, have_same_labels, is_data_array
from orthofit._input.labels import Labels, as_level, holds_labels, read_labels
from orthofit._input.lazy_tables import is_lazy_table
from orthofit._input.numbers import INSTANTS, TIMES, Numbers, as_numbers, as_objects, library_of
from orthofit._input.text import misread_text

Chunks = list[Any]
"""Arrays or `Coded` chunks that lie one below another."""
Labelled = bool | Collection[int]
"""Which columns to read as labels: their positions, or True for all that hold text or categories.

With False, every column must hold numbers.
"""

_SHORTEST_CHUNKS = 8192
"""Below this many rows on average, copying a column costs less than visiting its chunks."""

# Columns of these types need no conversion, so they are spared the fixed cost of Narwhals.
_PLAIN_POLARS_TYPES = ("Float64", "Float32", "Int64", "Int32")
_PLAIN_ARROW_TYPES = ("double", "float", "int64", "int32")


class Table(NamedTuple):
    """Columns of numbers, in which NaN stands for a missing value."""

    parts: list[Chunks]
    """The parts lie side by side. Each is a list of 1-D or 2-D arrays, one below another."""
    rows: int
    width: int
    is_vector: bool
    """Whether the data were given as one 1-D column."""
    names: list[str] | None = None
    units: Mapping[int, str] = {}
    """The unit of each column that did not hold plain numbers, by the column's position."""
    unused: tuple[str, ...] = ()
    """The names of the columns that were given but not wanted."""
    levels: Mapping[int, Labels] = {}
    """What the numbers in each column of labels stand for, by the column's position."""
    inherited: Sequence[tuple[int, float]] = ()
    """The position of each part that was computed from less precise columns, and that precision."""
    axes: tuple[int, ...] = ()
    """The lengths of the axes after the rows, if there were several. The last changes fastest."""

    @classmethod
    def beside(cls, tables: Sequence["Table"], rows: int) -> "Table":
        """Return several tables joined side by side. All their columns must have names."""
        parts: list[Chunks] = []
        names: list[str] = []
        units: dict[int, str] = {}
        levels: dict[int, Labels] = {}
        inherited: list[tuple[int, float]] = []
        for table in tables:
            inherited += [(len(parts) + i, precision) for i, precision in table.inherited]
            units |= {len(names) + j: unit for j, unit in table.units.items()}
            levels |= {len(names) + j: labels for j, labels in table.levels.items()}
            names += table.names or []
            parts += table.parts
        return cls(parts, rows, len(names), False, names, units, levels=levels, inherited=inherited)

    def select(self, columns: Sequence[int]) -> "Table":
        """Return the table of the columns at these positions, with their names and units."""
        by_column: list[Chunks] = []
        for chunks in self.parts:
            if chunks[0].ndim == 1:
                by_column.append(chunks)
            else:
                by_column += [[chunk[:, j] for chunk in chunks] for j in range(chunks[0].shape[1])]
        names = None if self.names is None else [self.names[j] for j in columns]
        units = {i: self.units[j] for i, j in enumerate(columns) if j in self.units}
        return Table([by_column[j] for j in columns], self.rows, len(columns), False, names, units)

    def missing(self) -> NDArray[np.bool_]:
        """Return a matrix of booleans that marks the missing values."""
        by_part = (np.concatenate(list(map(np.isnan, chunks))) for chunks in self.parts)
        return np.column_stack([np.empty((self.rows, 0), bool), *by_part])

    @property
    def times(self) -> set[int]:
        """The positions of the columns that held dates or durations."""
        return {j for j, unit in self.units.items() if unit in TIMES}

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the data as they were given."""
        return (self.rows,) if self.is_vector else (self.rows, *(self.axes or [self.width]))

    def check_order(self, targets: "Table", role: str) -> None:
        """Refuse this table if its columns are not laid out as those of ``targets`` are."""
        if self.width > 1 and self.axes != targets.axes:
            raise ValueError(
                f"{role} must have a value for each row, or the shape of y, {targets.shape}, "
                f"not {self.shape}"
            )
        names = self.names or []
        target_names = targets.names or []
        if names != target_names and sorted(names) == sorted(target_names):
            raise ValueError(
                f"{role} has the columns of y in another order; pass {role}[y.columns]"
            )

    def place(self, role: str, column: int) -> str:
        """Return the words that name a column in a message, which calls the table ``role``."""
        if self.names is not None:
            return f"{role} column {self.names[column]!r}"
        if self.axes:
            return f"{role}[:, {', '.join(map(str, np.unravel_index(column, self.axes)))}]"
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
    ``labelled`` says which columns are read as labels, and ``role`` names the table in messages.
    """
    unread = find_columns(value)
    if unread is None:
        return None
    columns, names, rows, is_vector = unread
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
        columns = [by_name[name] for name in wanted]
        names = list(wanted)
    unfilled = Table([], rows, len(columns), is_vector, names, unused=unused)
    return read_columns_into(columns, unfilled, role, labelled)


def read_columns_into(columns: Sequence[Any], table: Table, role: str, labelled: Labelled) -> Table:
    """Read ``columns`` one by one into ``table``, which has only their shape and names so far."""
    parts = []
    units = {}
    levels = {}
    chunks: Chunks
    for j, column in enumerate(columns):
        place = table.place(role, j)
        if isinstance(labelled, bool):
            is_labels = labelled and holds_labels(column)
        else:
            is_labels = j in labelled
        if not is_labels:
            try:
                chunks, unit = _read_numbers(column, place)
                if unit:
                    units[j] = unit
            except NotNumbersError as error:
                if error.is_text and labelled is True:
                    # A column of objects shows that it holds text only when it is read.
                    is_labels = True
                elif error.is_text and (advice := _advice_on_text(column, place)):
                    raise NotNumbersError(place, "text", advice) from None
                else:
                    raise
        if is_labels:
            chunks, labels = read_labels(column, place)
            levels[j] = labels if labelled is True else labels._replace(is_text=False)
        if any(chunk.ndim != 1 for chunk in chunks) or sum(map(len, chunks)) != table.rows:
            raise ValueError(f"{place} must be one column of {table.rows} rows")
        parts.append(chunks)
    return table._replace(parts=parts, units=units, levels=levels)


def _advice_on_text(column: Any, place: str) -> str | None:
    """Return advice on a column of text, if the text is really numbers or dates."""
    _, labels = read_labels(column, place)
    return misread_text([label for label in labels.values if as_level(label) is not None])


def index_of(*given: Any) -> Any:
    """Return the index of the first argument that is a pandas DataFrame or Series, or None."""
    for value in given:
        if library_of(value) == "pandas" and hasattr(value, "iloc"):
            return value.index
    return None


def check_aligned(**given: Any) -> None:
    """Refuse pandas objects or DataArrays whose labels differ, since rows pair by position."""
    indexed = []
    data_arrays = {}
    for role, value in given.items():
        if value is None or type(value) is np.ndarray:
            continue
        columns = value.items() if isinstance(value, dict) else [(None, value)]
        for name, column in columns:
            place = role if name is None else f"{role} column {name!r}"
            if (index := index_of(column)) is not None:
                indexed.append((place, index))
            elif is_data_array(column):
                data_arrays[place] = column
    if data_arrays:
        check_data_arrays(data_arrays, indexed[:1])
    if not indexed:
        return
    first_role, first_index = indexed[0]
    for role, index in indexed[1:]:
        if len(index) == len(first_index) and not have_same_labels(index, first_index):
            raise ValueError(
                f"the pandas indexes of {first_role} and {role} disagree, so their rows may "
                "not match; align them, or pass arrays to pair the rows by position"
            )


def check_same_index(index: Any, value: Any, name: str) -> None:
    """Refuse a pandas ``value`` whose rows are not those of the data, which has this ``index``."""
    value_index = None if index is None else index_of(value)
    if value_index is None:
        return
    if len(value_index) == len(index) and not have_same_labels(value_index, index):
        raise ValueError(
            f"the pandas indexes of data and {name} disagree, so their rows may not match; "
            "align them, or pass arrays to pair the rows by position"
        )


def _has_one_numpy_dtype(frame: Any) -> bool:
    dtypes = set(frame.dtypes)
    return len(dtypes) == 1 and all(isinstance(dtype, np.dtype) for dtype in dtypes)


def find_columns(value: Any) -> Columns | None:
    """Return the columns of a table or a lone column, unread. Anything else gives None."""
    if isinstance(value, Named):
        return Columns([value.column], [value.name], len(value), True)
    if isinstance(value, np.ndarray):
        if value.dtype.names is None:
            return None
        fields = list(value.dtype.names)
        return Columns([value[field] for field in fields], fields, len(value), False)
    library = library_of(value)
    if isinstance(value, dict) or (library == "pandas" and getattr(value, "ndim", 1) == 2):
        # The columns are taken by position, because pandas allows a name to repeat.
        if library == "pandas" and len(value) < _SHORTEST_CHUNKS and _has_one_numpy_dtype(value):
            pairs = list(zip(value.columns, value.to_numpy().T, strict=True))
        else:
            pairs = list(value.items())
        if scalars := [name for name, column in pairs if not hasattr(column, "__len__")]:
            raise ValueError(f"column {scalars[0]!r} is a single value; put it in a list")
        columns = [column for _, column in pairs]
        rows = len(columns[0]) if columns else len(value)
        return Columns(columns, [str(name) for name, _ in pairs], rows, False)

    if library == "astropy" and hasattr(value, "itercols"):
        return Columns(list(value.itercols()), list(value.colnames), len(value), False)
    if hasattr(type(value), "map_partitions"):
        raise TypeError(
            "a Dask frame is lazy: fit it with orthofit.dask.fit, "
            "and predict with its map_partitions"
        )

    if is_lazy_table(value):
        raise TypeError(
            "only fit reads a lazy table or a stream, which it takes as data, a batch at a time; "
            "here the rows must be in memory, so collect them or pass a batch"
        )

    import narwhals as nw

    if library == "pyarrow" and isinstance(value, nw.dependencies.get_pyarrow().RecordBatch):
        return Columns(list(value.columns), value.schema.names, len(value), False)
    frame = nw.from_native(value, pass_through=True, allow_series=True)
    if isinstance(frame, nw.LazyFrame):
        raise TypeError("this kind of lazy frame must be collected, or given as an Arrow stream")
    if isinstance(frame, nw.DataFrame):
        columns = [column.to_native() for column in frame.iter_columns()]
        return Columns(columns, frame.columns, len(frame), False)
    if not library or not hasattr(value, "__len__"):
        return None
    name = getattr(value, "name", None)
    return Columns([value], None if name in (None, "") else [str(name)], len(value), True)


def _read_numbers(column: Any, place: str) -> tuple[Chunks, str | None]:
    """Return the chunks of one column as numbers, and their unit if they have one."""
    library = library_of(column)
    if library == "astropy" and hasattr(column, "datetime64"):
        column = column.utc.datetime64
    if library == "pandas" and isinstance(column.dtype, np.dtype):
        column = column.values if hasattr(column, "values") else np.asarray(column)
        library = ""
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
        if str(column.dtype) in _PLAIN_POLARS_TYPES and not column.null_count():
            return [piece.to_numpy() for piece in pieces], None
    else:
        count = getattr(column, "num_chunks", 1)
        is_fragmented = count != 1 and len(column) <= _SHORTEST_CHUNKS * count
        chunks = [column.combine_chunks()] if is_fragmented else getattr(column, "chunks", [column])
        if str(column.type) in _PLAIN_ARROW_TYPES and not column.null_count:
            return [chunk.to_numpy() for chunk in chunks], None
        pieces = [nw.dependencies.get_pyarrow().chunked_array([chunk]) for chunk in chunks]
    converted = [_read_series(nw.from_native(piece, series_only=True), place) for piece in pieces]
    first_unit = next((unit for _, unit in converted if unit), None)
    return [values for values, _ in converted], first_unit


def _read_series(series: Any, place: str) -> Numbers:
    """Return a Narwhals series as numbers, with their unit."""
    import narwhals as nw

    dtype = series.dtype
    if dtype in (nw.Categorical, nw.Enum):
        raise NotNumbersError(place, "categories")
    if dtype == nw.Datetime and dtype.time_zone is not None:
        in_utc = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
        days, _ = as_numbers(in_utc.to_numpy(), place)
        return days, INSTANTS
    # NumPy has no 128-bit integers, and Polars would give short integers with nulls as float32.
    if dtype in (nw.Int128, nw.UInt128) or (dtype.is_integer() and series.null_count()):
        series = series.cast(nw.Float64)
    return as_numbers(series.to_numpy(), place)
