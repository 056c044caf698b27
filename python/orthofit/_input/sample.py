"""A model's ``x``, ``y`` and ``weights``, as checked tables."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from orthofit import _orthofit
from orthofit._errors import BadEntryError, NotNumbersError
from orthofit._input.arrays import has_masked_rows, is_sparse
from orthofit._input.factors import Factor
from orthofit._input.keys import Keys
from orthofit._input.numbers import as_numbers, as_objects
from orthofit._input.options import check_missing
from orthofit._input.shuffles import computed
from orthofit._input.tables import Labelled, Table, check_aligned, read_each, read_table


def read_columns(
    value: Any, role: str, wanted: Sequence[str] | None = None, labelled: Labelled = False
) -> Table:
    """Read 1-D or 2-D real data of any kind. ``role`` names it in messages."""
    if isinstance(value, Table):
        return value
    if isinstance(value, dict):
        check_aligned(**{role: value})
    table = None if isinstance(value, (list, tuple)) else read_table(value, role, wanted, labelled)
    if table is None:
        table = _read_array(value, role, labelled)
    if any(chunks[0].dtype.kind == "c" for chunks in table.parts):
        raise TypeError(f"{role} is complex; models take real data, and orthofit.solve takes both")
    return table


def _read_array(value: Any, role: str, labelled: Labelled) -> Table:
    if is_sparse(value):
        raise TypeError(f"{role} is sparse; convert it with toarray(), or use orthofit.sklearn")
    if isinstance(value, str):
        raise TypeError(
            f"{role} must be the column itself, not its name {value!r}, unless data is given"
        )
    is_masked = isinstance(value, (list, tuple)) and has_masked_rows(value)
    array = np.ma.array(value) if is_masked else as_objects(computed(value))
    if array.ndim not in (1, 2):
        raise ValueError(f"{role} must be 1-D or 2-D, but it has shape {array.shape}")
    width = 1 if array.ndim == 1 else array.shape[1]
    if array.dtype.kind in "OSUT" or (labelled and labelled is not True):
        # Each column may be of another kind.
        table = Table([], len(array), width, array.ndim == 1)
        return read_each([array] if array.ndim == 1 else list(array.T), table, role, labelled)
    values, unit = as_numbers(array, role)
    units = dict.fromkeys(range(width), unit) if unit else {}
    return Table([[values]], len(values), width, array.ndim == 1, None, units)


def as_matrix(table: Table) -> Any:
    """Gather a table into one float64 matrix."""
    return linear_layout(table.width, False).matrix(table)


def linear_layout(width: int, intercept: bool) -> _orthofit.Layout:
    return _orthofit.Layout(width, intercept, [{"kind": "linear", "inputs": range(width)}])


class Structure(NamedTuple):
    """How the rows are related, where they are not independent."""

    absorb: Table | None = None
    cluster: Table | None = None
    time: Table | None = None
    """In whole steps."""
    covariance: Table | None = None
    factors: tuple[Factor, ...] = ()
    """Those whose codes are in ``absorb``."""
    by: Table | None = None
    keys: Keys | None = None
    """What the codes in ``by`` stand for."""


class Sample(NamedTuple):
    """Rows of a model, ready for the core."""

    x: Table
    y: Table
    weights: Table | None
    missing: str = "raise"
    structure: Structure = Structure()
    weights_role: str = "weights"
    """The argument that the weights come from."""

    @property
    def tables(self) -> dict[str, Table]:
        """Those that may have missing values, by the core's names for them."""
        absorb, cluster, time = self.structure[:3]
        given = {
            "x": self.x,
            "y": self.y,
            "weights": self.weights,
            "absorb": absorb,
            "cluster": cluster,
            "by": self.structure.by,
            "time": time,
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
        apart: bool = False,
    ) -> "Sample":
        """Check and read the rows. ``wanted`` picks the columns of ``x`` and ``y`` by name.

        If the targets may be weighted ``apart``, the weights may have a column for each.
        """
        check_missing(missing)
        check_aligned(x=x, y=y, weights=weights)
        inputs, targets = read_columns(x, "x", wanted[0], labelled), read_columns(y, "y", wanted[1])
        if not inputs.width and not inputs.rows:
            inputs = inputs._replace(rows=targets.rows, parts=[])
        if not targets.width:
            raise ValueError("y has no columns")
        weighting = None if weights is None else read_columns(weights, "weights")
        if weighting is not None and weighting.width not in (1, targets.width if apart else 1):
            each = f" or one for each of the {targets.width} targets," * (
                apart and targets.width > 1
            )
            raise ValueError(f"weights must be one column,{each} not {weighting.width}")
        if weighting is not None:
            weighting.check_order(targets, "weights")
        if weighting is not None and weighting.times:
            raise NotNumbersError("weights", "dates")
        for role, table in (("y", targets), ("weights", weighting)):
            if table is not None and table.rows != inputs.rows:
                raise ValueError(f"x has {inputs.rows} rows, but {role} has {table.rows}")
        return cls(inputs, targets, weighting, missing)

    def why_empty(self) -> str:
        """Say why no row is an observation."""
        emptiest = (0, "")
        for role, table in self.tables.items():
            if not (table.rows and table.width):
                continue
            by_part = (sum(np.isnan(chunk).sum(axis=0) for chunk in each) for each in table.parts)
            counts = np.hstack(list(by_part))
            # A row lacks its targets only if it lacks them all.
            column = int(counts.argmin() if role == "y" else counts.argmax())
            if counts[column] == table.rows:
                return f"{table.place(role, column)} has only missing values"
            emptiest = max(
                emptiest, (int(counts[column]), table.place(role, column)), key=lambda pair: pair[0]
            )
        reason = "every row has a missing value in x, y or the weights, or a weight of zero"
        count, place = emptiest
        if count:
            reason += f"; the emptiest is {place}, which lacks {count:,} of {self.x.rows:,}"
        return reason

    @contextmanager
    def naming_faults(self) -> Iterator[None]:
        """Give the core's reports of NaN and inf the names of the columns."""
        try:
            yield
        except BadEntryError as error:
            role, row, column, is_missing = error.args
            table, role = self.tables.get(role), self.weights_role if role == "weights" else role
            if table is None:
                message = f"the basis gives NaN or inf in design column {column} at row {row}"
            elif is_missing:
                message = (
                    f"{table.place(role, column)} has a missing value (NaN, null or masked) at "
                    f'row {row}; pass missing="drop" to leave such rows out'
                )
            else:
                message = f"{table.place(role, column)} has inf at row {row}"
            raise ValueError(message) from None
