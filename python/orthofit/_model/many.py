"""`rolling` and `fit_by`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from orthofit import _orthofit
from orthofit._design.design import Design
from orthofit._design.request import Missing, Request, Rows
from orthofit._errors import listing, warn_of_rank
from orthofit._formula.settings import Setting
from orthofit._input.arrays import Array
from orthofit._input.data import Data
from orthofit._input.keys import Keys
from orthofit._input.numbers import is_duration
from orthofit._input.options import as_count
from orthofit._input.relations import Relations
from orthofit._input.sample import Sample
from orthofit._input.tables import check_aligned, index_of
from orthofit._input.window import Window, read_times
from orthofit._model.conflicts import Feature
from orthofit._model.fits import Fits, Places
from orthofit._model.spec import Spec
from orthofit._report.progress import progress_bar
from orthofit._report.shortfalls import warn_of_lone_levels
from orthofit._terms.placement import Bases

MOST_COEFFICIENTS = 256
"""The most coefficients in each of many fits.

With this many, a window holds 140 MB of sums on each thread.
"""


def _read(
    request: Request, rows: Rows, l2: ArrayLike, by: Any, missing: Missing, *reserved: Any
) -> tuple[_orthofit.Spec, Design, Sample]:
    """Return the core's spec, the design and the sample of `rolling` or `fit_by`.

    ``reserved`` are other arguments that may name columns, which a formula's dot leaves out.
    """
    design, sample = request.read(rows, missing, reserved=reserved, relations=Relations(by=by))
    spec, _ = Spec(l2, features=frozenset([Feature.MANY_FITS])).for_design(design)
    if design.formula and by is not None:
        design.formula.check(Setting.GROUPS)
    warn_of_lone_levels(design)
    if len(design.names) > MOST_COEFFICIENTS:
        raise ValueError(
            f"the model has {len(design.names):,} coefficients, and the limit for many fits "
            f"is {MOST_COEFFICIENTS}"
        )
    return spec, design, sample


def _run(
    work: Callable[..., dict[str, Array]],
    spec: _orthofit.Spec,
    sample: Sample,
    min_obs: int,
    progress: bool,
) -> dict[str, Array]:
    """Call ``work``, which is the core's ``rolling`` or ``by_group``, and return its results."""
    with (
        progress_bar(progress, sample.x.rows * sample.y.width, "row") as move,
        sample.naming_faults(),
    ):
        return work(spec, sample, min(min_obs, sample.x.rows + 1), move)


def _warn_of_nan_fits(fields: dict[str, Array], design: Design, min_obs: int, kind: str) -> None:
    """Issue one warning for all the fits that gave NaN. ``kind`` is "windows" or "groups".

    The first windows are expected to be short, so short windows count only if all are short.
    """
    coefficients = len(design.names)
    is_fitted = fields["nobs"] >= min_obs
    notes = []
    is_singular = is_fitted & (fields["rank"] < coefficients)
    if singular := np.count_nonzero(is_singular):
        is_ever_nan = np.isnan(fields["coef"].reshape(-1, coefficients)[is_singular]).any(axis=0)
        names = listing(design.names, np.flatnonzero(is_ever_nan).tolist())
        notes.append(f"{singular:,} cannot identify some of {names}, which are NaN there")
    short = np.count_nonzero(~is_fitted)
    if short and (kind == "groups" or short == len(is_fitted)):
        notes.append(f"{short:,} have fewer than min_obs={min_obs} observations, and are NaN")
    if notes:
        warn_of_rank(f"of {len(is_fitted):,} {kind}, {'; '.join(notes)}")


def _read_min_obs(min_obs: int | None, default: int) -> int:
    """Return the fewest observations that a fit may have, which is at least 1 if it is given."""
    if min_obs is None:
        return default
    return max(as_count(min_obs, "min_obs", 0), 1)


def _keys_by_row(keys: Keys | None) -> dict[str, Array]:
    """Return each row's key in each column of ``by``, with a null for a row that has no group."""
    if keys is None:
        return {}
    codes = keys.factor.codes
    has_group = ~np.isnan(codes)
    columns = {}
    for name, values in zip(keys.names, keys.at(codes[has_group].astype(np.intp)), strict=True):
        if has_group.all():
            columns[name] = values
        else:
            nullable_type = values.dtype if values.dtype.kind in "mM" else object
            columns[name] = np.full(len(codes), None, nullable_type)
            columns[name][has_group] = values
    return columns


def rolling(
    x: Any,
    y: Any = None,
    window: Any = None,
    *,
    data: Any = None,
    halflife: Any = None,
    time: Any = None,
    by: Any = None,
    min_obs: int | None = None,
    basis: Bases = None,
    intercept: bool = True,
    weights: Any = None,
    l2: ArrayLike = 0.0,
    missing: Missing = "raise",
    progress: bool = False,
) -> Fits:
    """Fit the window that ends at each row, and includes it. Each is `fit` on those rows.

    Parameters
    ----------
    window : int, timedelta or None
        A number of rows, or with ``time`` a length of it. None takes every row so far.
    halflife : float or timedelta, optional
        In place of a window: every row so far, with a weight that halves at this age.
    time : (m,) dates or numbers, optional
        Sorted, within each group. For a timedelta, a pandas index of dates will do.
    by : a label for each row, or a list of such columns
        Each group has windows of its own.
    min_obs : int, optional
        A fit with fewer observations is NaN. By default it is a full window of rows, or else the
        number of coefficients.
    x, y, data, basis, intercept, weights, l2, missing, progress
        As in `fit`. A dropped row still takes its place in a window.

    Warns
    -----
    numpy.exceptions.RankWarning
        Once, if any windows cannot identify a coefficient.
    """
    request, rows = Request.of_call(x, y, weights, data, basis, intercept)
    spec, design, sample = _read(request, rows, l2, by, missing, time)
    if design.formula:
        design.formula.check(Setting.WINDOWS)
    if design.learning:
        raise ValueError(
            f"{design.learning[0]} learns from all the rows, so later rows would change an earlier "
            "window. Give its knots and domain"
        )
    table = rows.data if request.formula is None else Data(rows.x)
    index = index_of(table.table) if table else index_of(x, y)
    needs_time = is_duration(window) or is_duration(halflife)
    if time is None and needs_time and index is not None and index.dtype.kind in "mMO":
        time = index
    check_aligned(x=x, y=y, time=time)
    times = None if time is None else read_times(table.pick(time) if table else time, sample.x.rows)
    extent = Window.read(window, halflife, times)
    rows_in_window = int(extent.length) if extent.length and times is None else None
    min_obs = _read_min_obs(min_obs, default=rows_in_window or len(design.names))
    if rows_in_window and min_obs > rows_in_window:
        raise ValueError(f"min_obs is {min_obs}, but a window has only {rows_in_window} rows")
    fields = _run(partial(_orthofit.rolling, window=extent), spec, sample, min_obs, progress)
    _warn_of_nan_fits(fields, design, min_obs, "windows")
    time_column = {}
    if times is not None and time is not index:
        time_column[time if isinstance(time, str) else "time"] = times.copy()
    keys = _keys_by_row(sample.structure.keys)
    return Fits(design, fields, Places(keys, are_groups=False, labels=index, times=time_column))


def fit_by(
    x: Any,
    y: Any = None,
    by: Any = None,
    *,
    data: Any = None,
    min_obs: int | None = None,
    basis: Bases = None,
    intercept: bool = True,
    weights: Any = None,
    l2: ArrayLike = 0.0,
    missing: Missing = "raise",
    progress: bool = False,
) -> Fits:
    """Fit each group of rows on its own. Each is `fit` on those rows.

    Parameters
    ----------
    by : a label for each row, or a list of such columns
        Of any type, and in any order. The fits are in the order of the sorted ``keys``.
    min_obs : int, optional
        A fit with fewer observations is NaN. By default it is the number of coefficients.
    x, y, data, basis, intercept, weights, l2, missing, progress
        As in `fit`.

    Warns
    -----
    numpy.exceptions.RankWarning
        Once, if any groups are too short or cannot identify a coefficient.
    """
    request, rows = Request.of_call(x, y, weights, data, basis, intercept)
    spec, design, sample = _read(request, rows, l2, by, missing)
    keys = sample.structure.keys
    if keys is None:
        raise TypeError("fit_by needs by, with the group of each row")
    min_obs = _read_min_obs(min_obs, default=len(design.names))
    fields = _run(_orthofit.by_group, spec, sample, min_obs, progress)
    _warn_of_nan_fits(fields, design, min_obs, "groups")
    keys_by_fit = dict(zip(keys.names, keys.at(fields["codes"]), strict=True))
    return Fits(design, fields, Places(keys_by_fit, are_groups=True))
