"""What `fit` does with a lazy table: it hands the batches to an `Accumulator`."""

from collections import Counter
from contextlib import closing, nullcontext
from typing import Any

import numpy as np

from orthofit._design.request import Missing, formula_and_table
from orthofit._errors import NoObservationsError, placing_faults
from orthofit._formula.binding import Text, parse
from orthofit._formula.variables import sources_of
from orthofit._input.data import unknown_column
from orthofit._input.lazy_tables import open_table
from orthofit._input.options import check_missing, check_penalties
from orthofit._input.relations import weights_of
from orthofit._input.sample import read_columns
from orthofit._model.accumulator import Accumulator
from orthofit._model.conflicts import Feature, refuse_conflicts
from orthofit._model.fit import Fit
from orthofit._model.spec import Spec
from orthofit._report.progress import progress_bar
from orthofit._terms.placement import Bases


def _names_in(value: Any, role: str) -> list[str]:
    """Return the names that an argument gives. It cannot hold values, since no row is at hand."""
    if value is None:
        return []
    names = [value] if isinstance(value, str) else value
    if not isinstance(names, (list, tuple)) or not all(isinstance(name, str) for name in names):
        raise TypeError(f"with a lazy table, {role} must name its columns, and cannot hold values")
    return list(names)


def _check_columns(wanted: set[str], names: list[str]) -> None:
    """Refuse a table that does not have each of the ``wanted`` columns exactly once."""
    counts = Counter(names)
    for name in sorted(wanted):
        if not counts[name]:
            raise unknown_column(name, names)
        if counts[name] > 1:
            raise ValueError(f"data has {counts[name]} columns named {name!r}")


def _refuse_second_look(spec: Spec, absorbs: bool) -> None:
    """Refuse the options that need the rows again once there is a fit."""
    features = {Feature.LAZY_TABLE, *spec.features}
    if absorbs:
        features.add(Feature.ABSORB)
    refuse_conflicts(features, spec.cov_type, spec.loss.words)


def fit_lazy_table(
    x: Any,
    y: Any,
    data: Any,
    spec: Spec,
    *,
    basis: Bases,
    intercept: bool,
    weights: Any,
    sigma: Any,
    absorb: Any,
    endogenous: Any,
    instruments: Any,
    missing: Missing,
    progress: bool,
) -> Fit:
    """Fit a lazy table, which is ``data``, or ``y`` after a formula. The rest is as in `fit`.

    Whatever can be refused without the rows is refused before any is read.
    """
    check_missing(missing)
    check_penalties(spec.l2, spec.l1)
    formula, source = formula_and_table(x, y, data) or (None, data)
    if formula is None and (y is None or data is None):
        raise TypeError("a lazy table is given as data, with a formula or with names for x and y")
    accumulator = Accumulator(formula, basis=basis, intercept=intercept, endogenous=endogenous)
    accumulator._request.check_instruments(instruments)
    table = open_table(source)
    if not isinstance(weights, str | None):
        raise TypeError("with a lazy table, weights must be the name of one of its columns")
    if not (sigma is None or np.isscalar(sigma)):
        raise TypeError("with a lazy table, sigma must be a number or the name of a column")
    if formula is None:
        _refuse_second_look(spec, absorb is not None)
        used = {*_names_in(x, "x"), *_names_in(y, "y"), *_names_in(instruments, "instruments")}
        if not _names_in(y, "y"):
            raise ValueError("y has no columns")
    else:
        parsed = parse(Text.of(formula), table.names, [weights, sigma])
        _refuse_second_look(spec, absorb is not None or bool(parsed.absorbed or parsed.slopes))
        parsed.require_target()
        used = set(sources_of(parsed.variables))
        x = y = None
    used.update(_names_in(weights, "weights"))
    wanted = used | {sigma} if isinstance(sigma, str) else used
    _check_columns(wanted, table.names)
    if not wanted:
        raise ValueError(f"the formula {formula!r} uses no column of data")

    rows = 0
    batches = table.batches([name for name in table.names if name in wanted])
    in_model = [name for name in table.names if name in used]
    with progress_bar(progress, None, "row") as move, closing(batches):
        for batch in batches:
            with placing_faults(f"counting from row {rows:,}") if rows else nullcontext():
                if sigma is not None:
                    deviations = batch[sigma] if sigma in wanted else np.full(len(batch), sigma)
                    weights = weights_of(read_columns(deviations, "sigma"))
                columns = {name: batch[name] for name in in_model}
                accumulator.add(x, y, weights, missing, data=columns, instruments=instruments)
            rows += len(batch)
            if move is not None:
                move(rows)
    if not rows:
        raise NoObservationsError(
            "the table gave no rows. Either it is empty, or it is a stream that was already read"
        )
    fitted = accumulator._fit_as(spec)
    if isinstance(weights, str):
        fitted._method = fitted._method._replace(weights=weights)
    return fitted
