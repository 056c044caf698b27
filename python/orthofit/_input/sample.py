"""A model's ``x``, ``y`` and ``weights``, as checked tables."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from orthofit import _orthofit
from orthofit._errors import BadEntryError, NotNumbersError
from orthofit._input.arrays import Array, has_masked_rows, is_sparse
from orthofit._input.cubes import blocks_of_columns
from orthofit._input.factors import Factor
from orthofit._input.keys import Keys
from orthofit._input.numbers import as_numbers, as_objects
from orthofit._input.options import check_missing
from orthofit._input.shuffles import computed
from orthofit._input.tables import Labelled, Table, check_aligned, read_columns_into, read_table


def read_columns(
    value: Any,
    role: str,
    wanted: Sequence[str] | None = None,
    labelled: Labelled = False,
    any_axes: bool = False,
) -> Table:
    """Read 1-D or 2-D real data of any kind as a `Table`. ``role`` names the data in messages.

    ``wanted`` and ``labelled`` are as in `read_table`. With ``any_axes``, an array may have more
    dimensions, as the targets may.
    """
    if type(value) is np.ndarray and value.dtype.char in "df" and value.ndim in (1, 2):
        if isinstance(labelled, bool) or not labelled:
            is_vector = value.ndim == 1
            return Table([[value]], len(value), 1 if is_vector else value.shape[1], is_vector)
    elif isinstance(value, Table):
        return value
    if isinstance(value, dict):
        check_aligned(**{role: value})
    table = None if isinstance(value, (list, tuple)) else read_table(value, role, wanted, labelled)
    if table is None:
        table = _read_array(value, role, labelled, any_axes)
    if any(chunks[0].dtype.kind == "c" for chunks in table.parts):
        raise TypeError(f"{role} is complex; models take real data, and orthofit.solve takes both")
    return table


def _read_array(value: Any, role: str, labelled: Labelled, any_axes: bool) -> Table:
    if is_sparse(value):
        raise TypeError(f"{role} is sparse; convert it with toarray(), or use orthofit.sklearn")
    if isinstance(value, str):
        raise TypeError(
            f"{role} must be the column itself, not its name {value!r}, unless data is given"
        )
    is_masked = isinstance(value, (list, tuple)) and has_masked_rows(value)
    array = np.ma.array(value) if is_masked else as_objects(computed(value))
    if any_axes and array.ndim > 2:
        return _read_cube(array, role)
    if array.ndim not in (1, 2):
        expected = "have a value for each row" if any_axes else "be 1-D or 2-D"
        raise ValueError(f"{role} must {expected}, but it has shape {array.shape}")
    width = 1 if array.ndim == 1 else array.shape[1]
    if array.dtype.kind in "OSUT" or (labelled and labelled is not True):
        # The columns may be of different kinds, so they are read one by one.
        columns = [array] if array.ndim == 1 else list(array.T)
        return read_columns_into(
            columns, Table([], len(array), width, array.ndim == 1), role, labelled
        )
    values, unit = as_numbers(array, role)
    units = dict.fromkeys(range(width), unit) if unit else {}
    return Table([[values]], len(values), width, array.ndim == 1, None, units)


def _read_cube(array: Any, role: str) -> Table:
    """Read an array that has several axes after its rows, with a column for each place on them."""
    values, unit = as_numbers(array, role)
    axes = values.shape[1:]
    width = math.prod(axes)
    units = dict.fromkeys(range(width), unit) if unit else {}
    parts = [[block] for block in blocks_of_columns(values)]
    return Table(parts, len(values), width, False, None, units, axes=axes)


def as_matrix(table: Table) -> Any:
    """Gather a table into one float64 matrix."""
    return linear_layout(table.width, False).matrix(table)


def linear_layout(width: int, intercept: bool) -> _orthofit.Layout:
    """Return the layout that takes ``width`` inputs as they are, after an intercept if asked."""
    return _orthofit.Layout(width, intercept, [{"kind": "linear", "inputs": range(width)}])


def _read_weights(weights: Any, targets: Table, by_target: bool) -> Table:
    """Read one column of weights, or with ``by_target`` perhaps one for each of ``targets``."""
    table = read_columns(weights, "weights", any_axes=True)
    most_columns = targets.width if by_target else 1
    if by_target:
        table.check_order(targets, "weights")
    if table.width not in (1, most_columns):
        alternative = ""
        if most_columns > 1:
            alternative = f" or one for each of the {targets.width} targets,"
        raise ValueError(f"weights must be one column,{alternative} not {table.width}")
    if table.times:
        raise NotNumbersError("weights", "dates")
    return table


class Structure(NamedTuple):
    """How the rows are related, where they are not independent."""

    absorb: Table | None = None
    """A column of codes for each absorbed factor."""
    cluster: Table | None = None
    """A column of codes for each way of clustering the rows."""
    time: Table | None = None
    """The time of each row, in whole steps."""
    covariance: Table | None = None
    """The known covariance of the rows' errors."""
    factors: tuple[Factor, ...] = ()
    """The factors whose codes are in ``absorb``, and then those whose codes are in ``slopes``."""
    slopes: Table | None = None
    """A column of codes for each varying slope, and after all those a column for each variable."""
    unit: Table | None = None
    """The code of each row's unit, if the rows are a panel."""
    by: Table | None = None
    """The code of each row's group, where groups are fitted apart."""
    keys: Keys | None = None
    """What the codes in ``by`` stand for."""
    sigma_x: Table | None = None
    """The standard deviation of each entry of ``x``."""


class Sample(NamedTuple):
    """Rows of a model, ready for the core."""

    x: Table
    y: Table
    weights: Table | None
    missing: str = "raise"
    structure: Structure = Structure()
    weights_role: str = "weights"
    """The name of the argument that the weights come from: "weights" or "sigma"."""

    @property
    def tables(self) -> dict[str, Table]:
        """The sample's tables that may have missing values, by the core's names for them."""
        given = {
            "x": self.x,
            "y": self.y,
            "weights": self.weights,
            "absorb": self.structure.absorb,
            "slopes": self.structure.slopes,
            "unit": self.structure.unit,
            "cluster": self.structure.cluster,
            "by": self.structure.by,
            "time": self.structure.time,
            "sigma_x": self.structure.sigma_x,
        }
        return {role: table for role, table in given.items() if table is not None}

    @classmethod
    def read(
        cls,
        x: Any,
        y: Any,
        weights: Any = None,
        missing: str = "raise",
        wanted: tuple[Sequence[str] | None, Sequence[str] | None] = (None, None),
        labelled: Labelled = False,
        weights_by_target: bool = False,
    ) -> "Sample":
        """Check and read the rows.

        ``wanted`` picks the columns of ``x`` and of ``y`` by name, and ``labelled`` says which
        columns of ``x`` are labels. If ``weights_by_target`` is set, ``weights`` may have a
        column for each target.
        """
        check_missing(missing)
        check_aligned(x=x, y=y, weights=weights)
        input_names, target_names = wanted
        inputs = read_columns(x, "x", input_names, labelled)
        targets = read_columns(y, "y", target_names, any_axes=True)
        if not inputs.width and not inputs.rows:
            inputs = inputs._replace(rows=targets.rows, parts=[])
        if not targets.width:
            raise ValueError("y has no columns")
        weight_table = None
        if weights is not None:
            weight_table = _read_weights(weights, targets, weights_by_target)
        for role, table in (("y", targets), ("weights", weight_table)):
            if table is not None and table.rows != inputs.rows:
                raise ValueError(f"x has {inputs.rows} rows, but {role} has {table.rows}")
        return cls(inputs, targets, weight_table, missing)

    def why_empty(self) -> str:
        """Say why no row is an observation."""
        most_missing = 0
        emptiest = ""
        for role, table in self.tables.items():
            if not (table.rows and table.width):
                continue
            missing_counts = np.hstack(
                [sum(np.isnan(chunk).sum(axis=0) for chunk in chunks) for chunks in table.parts]
            )
            # A row is dropped only if it lacks every target, so y is judged by its fullest column.
            column = int(missing_counts.argmin() if role == "y" else missing_counts.argmax())
            if missing_counts[column] == table.rows:
                return f"{table.place(role, column)} has only missing values"
            if missing_counts[column] > most_missing:
                most_missing = int(missing_counts[column])
                emptiest = table.place(role, column)
        reason = "every row has a missing value in x, y or the weights, or a weight of zero"
        if most_missing:
            reason += (
                f"; the emptiest is {emptiest}, which lacks {most_missing:,} of {self.x.rows:,}"
            )
        return reason

    def refuse_missing(self, roles: Sequence[str] = (), excused: Array | None = None) -> None:
        """Refuse a missing value in the tables of some ``roles``, or in any table.

        The rows that ``excused`` marks are not looked at.
        """
        for role, table in self.tables.items():
            if roles and role not in roles:
                continue
            is_missing = table.missing()
            if excused is not None:
                is_missing[excused] = False
            if is_missing.any():
                row, column = np.argwhere(is_missing)[0].tolist()
                raise ValueError(self.describe_fault(BadEntryError(role, row, column, True)))

    def why_unfitted(self, core: _orthofit.Fitted) -> str:
        """Say why a fit of these rows has no observations."""
        if core["singletons"].any():
            return "every row is a singleton, alone in some absorbed level"
        return self.why_empty()

    def naming_faults(self) -> "_NamingFaults":
        """Return a context that rewords the core's reports of NaN and inf, to name the column."""
        return _NamingFaults(self)

    def describe_fault(self, error: BadEntryError) -> str:
        role, row, column, is_missing = error.args
        table = self.tables.get(role)
        if role == "weights":
            role = self.weights_role
        if table is None:
            return f"the basis gives NaN or inf in design column {column} at row {row}"
        if is_missing:
            return (
                f"{table.place(role, column)} has a missing value (NaN, null or masked) at "
                f'row {row}; pass missing="drop" to leave such rows out'
            )
        return f"{table.place(role, column)} has inf at row {row}"


class _NamingFaults:
    """The context of `Sample.naming_faults`. A generator would cost a small fit a tenth more."""

    def __init__(self, sample: Sample) -> None:
        self.sample = sample

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, BadEntryError):
            raise ValueError(self.sample.describe_fault(error)) from None
