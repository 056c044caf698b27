"""formulaic's transforms of numbers, such as ``scale`` and ``bs``, on rows that may have gaps."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from orthofit._formula import functions
from orthofit._formula.steps import Outcome
from orthofit._formula.values import missing_in, unwrapped
from orthofit._input.arrays import Array
from orthofit._input.sample import as_matrix, read_columns


def on_observations(
    function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], rows: int, observed: Array | None
) -> Outcome:
    """Run a transform of numbers, which learns from the ``observed`` rows, or from all."""
    table = read_columns(unwrapped(args[0]), "its argument")
    values = as_matrix(table)
    gaps = missing_in(values)
    if table.is_vector:
        values = values[:, 0]
    usable = np.ones(rows, bool) if gaps is None else ~gaps
    if observed is not None:
        usable &= np.isin(np.arange(rows), observed, kind="table")
    if usable.any() and not usable.all():
        function(values[usable], *args[1:], **kwargs)
        if gaps is not None:
            values[gaps] = values[usable.argmax()]
        # A row that is left out keeps its own value, which a lag may hand to another row. That
        # value may be beyond the ends of a spline.
        default = "raise" if functions.transform_name(function) == "bs" else None
        if kwargs.get("extrapolation", default) == "raise":
            kwargs = {**kwargs, "extrapolation": "extend"}
    return Outcome(function(values, *args[1:], **kwargs), gaps)
