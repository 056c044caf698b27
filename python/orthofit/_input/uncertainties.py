"""Reads ``sigma_x``, the standard deviations of the errors in the inputs."""

from typing import Any

import numpy as np

from orthofit._input.data import Data, unknown_column
from orthofit._input.numbers import TIMES
from orthofit._input.options import is_labelled
from orthofit._input.sample import as_matrix, read_columns
from orthofit._input.tables import Table, check_aligned


def read_sigma_x(value: Any, x: Table, data: Data | None, beside: dict[str, Any]) -> Table:
    """Return a table with the shape and the names of ``x``. A constant is not copied.

    ``beside`` holds the user's other arguments that have the same rows, by name.
    """
    if _is_number(value):
        table = _of_entries([value] * x.width, x, data, beside)
    elif is_labelled(value) and (isinstance(value, dict) or len(value) != x.rows):
        table = _of_entries(_by_column(value, x), x, data, beside)
    elif isinstance(value, str) or _has_names(value):
        table = _of_entries([value] if isinstance(value, str) else list(value), x, data, beside)
    else:
        table = _of_array(value, x, beside)
    for j in range(x.width):
        unit, x_unit = table.units.get(j), x.units.get(j)
        if unit and x_unit and unit != x_unit and not (unit in TIMES and x_unit in TIMES):
            raise ValueError(
                f"sigma_x holds {unit}, but {x.place('x', j)} holds {x_unit}; convert it, or give "
                "plain numbers"
            )
    return table._replace(names=x.names, is_vector=x.is_vector, units={})


def _is_number(value: Any) -> bool:
    return not isinstance(value, str) and (np.isscalar(value) or getattr(value, "ndim", 1) == 0)


def _has_names(value: Any) -> bool:
    """Whether ``value`` is a list in which some entry is the name of a column."""
    return isinstance(value, (list, tuple)) and any(isinstance(entry, str) for entry in value)


def _by_column(value: Any, x: Table) -> list[Any]:
    """Return the entry of a dict or a Series for each column of ``x``, or 0 if it has none."""
    names = x.names or (["x"] if x.is_vector else [f"x{j}" for j in range(x.width)])
    entries: list[Any] = [0.0] * x.width
    for key, entry in value.items():
        if str(key) in names:
            entries[names.index(str(key))] = entry
        elif isinstance(key, int) and 0 <= key < x.width:
            entries[key] = entry
        else:
            raise unknown_column(str(key), names, "sigma_x is given by column, but x")
    return entries


def _of_entries(entries: list[Any], x: Table, data: Data | None, beside: dict[str, Any]) -> Table:
    """Return the table whose columns are these numbers, columns, or names in ``data``."""
    if len(entries) != x.width:
        raise ValueError(
            f"x has {x.width} columns, but sigma_x names {len(entries)}; give a dict by column, in "
            "which a column that is left out is exact"
        )
    columns = []
    for entry in entries:
        if _is_number(entry):
            columns.append(_repeated(read_columns(entry * np.ones(1, float), "sigma_x"), x.rows))
            continue
        given = entry if data is None else data.pick(entry)
        check_aligned(**beside, sigma_x=given)
        column = read_columns(given, "sigma_x")
        if (column.rows, column.width) != (x.rows, 1):
            raise _shape_error(column, x)
        columns.append(column)
    parts = [part for column in columns for part in column.parts]
    units = {j: column.units[0] for j, column in enumerate(columns) if column.units}
    return Table(parts, x.rows, x.width, False, None, units)


def _of_array(value: Any, x: Table, beside: dict[str, Any]) -> Table:
    """Read one number for each column, or one for each entry of ``x``."""
    table = read_columns(value, "sigma_x")
    if (table.rows, table.width) == (x.rows, x.width):
        check_aligned(**beside, sigma_x=value)
        if table.names and x.names and sorted(table.names) == sorted(x.names):
            return table.select([table.names.index(name) for name in x.names])
        return table
    if table.is_vector and table.rows == x.width:
        return _repeated(table, x.rows)
    raise _shape_error(table, x)


def _repeated(by_column: Table, rows: int) -> Table:
    """Return the table that has the one column of ``by_column`` as each of its ``rows``."""
    values = as_matrix(by_column)[:, 0]
    is_valid = np.isfinite(values) & (values >= 0)
    if not is_valid.all():
        raise ValueError(f"sigma_x must be finite and not negative, not {values[~is_valid][0]:g}")
    units = dict.fromkeys(range(len(values)), by_column.units[0]) if by_column.units else {}
    parts = [[np.broadcast_to(value, rows)] for value in values]
    return Table(parts, rows, len(values), False, None, units)


def _shape_error(table: Table, x: Table) -> ValueError:
    return ValueError(
        f"sigma_x must be one number, one for each of the {x.width} columns, or of the shape of x, "
        f"{x.rows} x {x.width}; it is {table.rows} x {table.width}"
    )
