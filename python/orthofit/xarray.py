"""A fit along one dimension of a DataArray, for every place on its other dimensions."""

import dataclasses
from collections.abc import Hashable, Mapping
from contextlib import nullcontext
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from orthofit import _orthofit
from orthofit._design.design import Design, numbered
from orthofit._design.request import Missing, Request
from orthofit._errors import NoObservationsError, placing_faults, without_warnings
from orthofit._input.arrays import Array
from orthofit._input.coordinates import check_coordinates
from orthofit._input.options import as_count
from orthofit._input.relations import Relations
from orthofit._input.sample import Sample
from orthofit._input.tables import Named, Table, check_aligned
from orthofit._model.conflicts import Feature
from orthofit._model.losses import Loss, choose_loss
from orthofit._model.regression import fit_sample
from orthofit._model.spec import CovType, Spec
from orthofit._terms.inputs import Inputs
from orthofit._terms.placement import Bases

try:
    import xarray as xr
except ImportError as error:
    raise ImportError("orthofit.xarray needs xarray: install the extra orthofit[xarray]") from error

__all__ = ["fit"]

_TERM_DIM = "term"
_BY_TERM = {"coef": "coef", "stderr": "stderr", "pvalue": "pvalues"}
"""The variables that lie along the terms, each with its name on a `Fit`."""
_BY_PLACE = {"nobs": "nobs", "rss": "rss", "r2": "r2"}


@dataclasses.dataclass(frozen=True)
class _Dimension:
    """The dimension of ``y`` along which the fits are made. It reads the other arguments."""

    y: xr.DataArray
    name: Hashable

    def has_coordinate(self, name: str) -> bool:
        """Whether ``name`` is a coordinate of ``y``, or a part of its dates, as "time.month" is."""
        if name in self.y.coords:
            return True
        dates, _, part = name.partition(".")
        return dates in self.y.coords and hasattr(getattr(self.y[dates], "dt", None), part)

    def lookup(self, value: Any, role: str) -> Any:
        """Return the coordinate that ``value`` names, or else ``value``, checked against ``y``."""
        if isinstance(value, str):
            if not self.has_coordinate(value):
                raise ValueError(
                    f"y has no coordinate {value!r} to serve as {role}; its coordinates are "
                    f"{list(self.y.coords)}"
                )
            value = self.y[value]
        if isinstance(value, xr.DataArray):
            check_coordinates(**{role: value}, y=self.y)
            for dim, length in value.sizes.items():
                if self.y.sizes.get(dim, length) != length:
                    raise ValueError(
                        f"along {dim!r}, y has {self.y.sizes[dim]} entries and {role} has {length}"
                    )
        else:
            check_aligned(y=self.y.transpose(self.name, ...), **{role: value})
        return value

    def inputs(self, x: Any, role: str) -> Any:
        """Return the inputs or the instruments as `orthofit.fit` takes them, with their names."""
        if isinstance(x, Mapping):
            return self.table(list(x), list(x.values()), role)
        if self.lists_columns(x):
            columns = [self.lookup(own, role) for own in x]
            return self.table([column.name for column in columns], columns, role)
        x = self.lookup(x, role)
        if not isinstance(x, xr.DataArray):
            return x
        others = [dim for dim in x.dims if dim != self.name]
        if len(others) == 1 and others[0] not in self.y.dims:
            # The other dimension runs over the columns, and its coordinate names them.
            columns = list(x.transpose(others[0], ...).compute())
            has_names = others[0] in x.coords
            names = x[others[0]].values.tolist() if has_names else [None] * len(columns)
            return self.table(names, columns, role)
        return Named(role if x.name is None else str(x.name), self.column(x, role))

    def table(self, names: list[Any], columns: list[Any], role: str) -> dict[str, Any]:
        """Return columns by name. One whose name is None goes by its position."""
        labels = [f"{role}{j}" if name is None else str(name) for j, name in enumerate(names)]
        pairs = zip(numbered(labels), columns, strict=True)
        return {label: self.column(column, role) for label, column in pairs}

    def column(self, value: Any, role: str) -> Any:
        """Return an argument that is one column, in memory."""
        value = self.lookup(value, role)
        if not isinstance(value, xr.DataArray):
            return value
        if value.dims != (self.name,):
            raise ValueError(
                f"{role} must lie along {self.name!r} alone, since every place has the same "
                f"design, but it has the dimensions {value.dims}"
            )
        return value.values

    def labels(self, value: Any, role: str) -> Any:
        """Return an argument that is one column of labels, or a list of such columns."""
        if self.lists_columns(value):
            return [self.column(own, role) for own in value]
        return self.column(value, role)

    def lists_columns(self, value: Any) -> bool:
        """Whether ``value`` lists DataArrays or names of coordinates, and not the rows' values."""
        if not isinstance(value, (list, tuple)):
            return False
        could_be_rows = len(value) == self.y.sizes[self.name]
        return all(
            isinstance(own, xr.DataArray)
            or (isinstance(own, str) and (self.has_coordinate(own) or not could_be_rows))
            for own in value
        )

    def by_place(self, value: Any, role: str) -> xr.DataArray | None:
        """Return ``weights`` or ``sigma`` if it differs from place to place, and otherwise None."""
        value = self.lookup(value, role)
        if not isinstance(value, xr.DataArray):
            shape = getattr(value, "shape", ())
            is_covariance = role == "sigma" and shape == (self.y.sizes[self.name],) * 2
            if len(shape) > 1 and shape == self.y.shape and not is_covariance:
                raise TypeError(
                    f"to vary from place to place, {role} must be a DataArray, whose dimensions "
                    f"have names; pass y.copy(data={role})"
                )
            return None
        if unknown := [dim for dim in value.dims if dim not in self.y.dims]:
            raise ValueError(f"{role} has the dimension {unknown[0]!r}, which y lacks")
        return None if value.dims == (self.name,) else value

    def operand(self, array: xr.DataArray) -> xr.Variable:
        """Return the data with this dimension whole in each chunk. Dask then sizes the others."""
        variable = array.variable
        if self.name not in array.dims:
            variable = (
                xr.DataArray(variable).expand_dims({self.name: self.y.sizes[self.name]}).variable
            )
        if len(variable.chunksizes.get(self.name, ())) > 1:
            return variable.chunk(dict.fromkeys(variable.dims, "auto") | {self.name: -1})
        return variable


@dataclasses.dataclass(frozen=True)
class _BlockFit:
    """Fits a block of places. The design is made beforehand, so that all blocks have the same."""

    spec: Spec
    design: Design
    x: Table
    weights: Any
    relations: Relations
    missing: str
    role_by_place: str | None
    """Which of "weights" and "sigma" comes with each block, if either does."""
    variables: tuple[str, ...]
    terms: int
    """The number of coefficients."""
    is_task: bool
    """Whether Dask runs this. A task uses one thread, and has nobody to warn."""
    dims: tuple[Hashable, ...]
    """The dimensions of ``y``, in the order in which an error about an entry indexes them."""

    def __call__(self, y: Array, by_place: Array | None = None) -> tuple[Array, ...]:
        """Return the ``variables``. The arguments have the rows last, and the results the terms."""
        if not self.is_task:
            with placing_faults(f"indexing by {self.dims}"):
                return self._results(y, by_place)
        with without_warnings(), placing_faults(f"indexing one chunk by {self.dims}"):
            return tuple(_orthofit.serially(lambda: self._results(y, by_place)))

    def _results(self, y: Array, by_place: Array | None) -> tuple[Array, ...]:
        if not y.size:
            return self._blank(y.shape[:-1])
        if y.ndim > 1 and y.size == y.shape[-1]:
            # Only among several targets does one get NaN for what its gaps leave unidentified.
            twins = np.broadcast_to(y, (2, *y.shape))
            return tuple(values[0] for values in self._results(twins, by_place))
        weights, relations = self.weights, self.relations
        targets = np.moveaxis(y, -1, 0)
        if targets.ndim == 2 and self.spec.cov_type == "known":
            # With a third axis, a square sigma cannot be both a covariance and of the shape of y.
            targets = targets[..., np.newaxis]
        if by_place is not None:
            values = np.moveaxis(np.broadcast_to(by_place, y.shape), -1, 0).reshape(targets.shape)
            if self.role_by_place == "weights":
                weights = values
            else:
                relations = relations._replace(sigma=values)
        sample = Sample.read(self.x, targets, weights, self.missing, weights_by_target=True)
        sample = relations.added_to(sample, None)
        design = dataclasses.replace(self.design, targets=Inputs.of(sample.y))
        try:
            model = fit_sample(self.spec, design, sample, weights=None)
        except NoObservationsError:
            return self._blank(y.shape[:-1])
        results = []
        for name in self.variables:
            values = np.asarray(getattr(model, (_BY_TERM | _BY_PLACE)[name]))
            if name in _BY_TERM:
                results.append(np.moveaxis(values.reshape(-1, *y.shape[:-1]), 0, -1))
            else:
                results.append(values.reshape(y.shape[:-1]))
        return tuple(results)

    def _blank(self, shape: tuple[int, ...]) -> tuple[Array, ...]:
        """Return the results of a block that has no observation."""

        def blank(name: str) -> Array:
            if name == "nobs":
                return np.zeros(shape, np.int64)
            return np.full((*shape, self.terms) if name in _BY_TERM else shape, np.nan)

        return tuple(map(blank, self.variables))


def fit(
    y: xr.DataArray,
    dim: Hashable,
    x: Any = None,
    *,
    basis: Bases = None,
    intercept: bool = True,
    weights: Any = None,
    absorb: Any = None,
    endogenous: Any = None,
    instruments: Any = None,
    l2: ArrayLike = 0.0,
    l1: ArrayLike = 0.0,
    bounds: Any = None,
    standardize: bool = False,
    loss: Loss = "squared",
    tuning: float | None = None,
    quantile: float | None = None,
    cov_type: CovType = "classical",
    cluster: Any = None,
    lags: int | None = None,
    time: Any = None,
    panel: Any = None,
    sigma: Any = None,
    sigma_x: Any = None,
    missing: Missing = "drop",
    min_obs: int | None = None,
) -> xr.Dataset:
    """Fit a linear model along the dimension ``dim`` of ``y``, separately at every place.

    A place is one position on all the other dimensions, such as a pixel of a series of maps. Its
    results are those that `orthofit.fit` gives for its series, or NaN if it has no observations.
    If ``y`` is backed by Dask, the result is too, and this call computes nothing of ``y``.

    Parameters
    ----------
    y : xarray.DataArray
        The values to fit.
    dim : str
        The name of the dimension of ``y`` along which to fit.
    x : optional
        The inputs, which all places share. By default they are the coordinate of ``dim``. They
        may be a DataArray along ``dim``, with a second dimension for several columns; a Dataset,
        a list or a dict of those; the name of a coordinate of ``y``, or of a part of its dates
        such as ``"time.year"``; or whatever `orthofit.fit` takes.
    instruments : optional
        In any form that ``x`` may take.
    weights, sigma : optional
        As in `orthofit.fit`, or the name of a coordinate, or a DataArray that broadcasts to ``y``.
    absorb, cluster, time, panel : optional
        As in `orthofit.fit`, or the names of coordinates, or DataArrays along ``dim``.
    sigma_x : optional
        As in `orthofit.fit`, or the name of a coordinate, or a DataArray along ``dim``.
    tuning, quantile : float, optional
        As in `orthofit.fit`.
    missing : {"drop", "raise"}
        Gaps are dropped by default, as they are in xarray's own reductions.
    basis, intercept, endogenous, l2, l1, bounds, standardize, loss, cov_type, lags, min_obs
        As in `orthofit.fit`. Knots and levels come from all of ``x``, whatever gaps ``y`` has.

    Returns
    -------
    xarray.Dataset
        It has ``coef``, ``stderr`` and ``pvalue`` along a new dimension ``term``, and ``nobs``,
        ``rss`` and ``r2``. A fit that has no standard errors lacks ``stderr`` and ``pvalue``.
    """
    coords = _kept_coordinates(y, dim)
    along = _Dimension(y, dim)
    if x is None and dim not in y.coords:
        raise ValueError(f"y has no coordinate for {dim!r}; assign one, or pass x")
    x = along.inputs(y[dim] if x is None else x, "x")
    role_by_place = "weights" if sigma is None else "sigma"
    by_place = along.by_place(weights if sigma is None else sigma, role_by_place)
    relations = Relations(
        absorb=along.labels(absorb, "absorb"),
        cluster=along.labels(cluster, "cluster"),
        time=along.column(time, "time"),
        sigma=sigma,
        panel=along.labels(panel, "panel"),
        sigma_x=along.column(sigma_x, "sigma_x"),
    )
    chosen = choose_loss(loss, tuning, quantile, sigma_x is not None)
    spec = Spec(l2, l1, bounds, standardize, chosen, cov_type, lags, frozenset([Feature.XARRAY]))
    spec = spec.with_relations(relations, weights)
    # With any min_obs, a place that has no observations draws no warning.
    spec = spec._replace(min_obs=0 if min_obs is None else as_count(min_obs, "min_obs", 0))
    weights = along.column(weights, "weights") if by_place is None else None
    relations = relations._replace(sigma=along.column(sigma, "sigma") if by_place is None else None)

    # A trial on one made-up target fixes the design, and finds any fault that is not in ``y``.
    arrays = [y] if by_place is None else [y, by_place]
    is_lazy = any(array.chunks is not None for array in arrays)
    made_up = np.random.default_rng(0).standard_normal(y.sizes[dim])
    instruments = along.inputs(instruments, "instruments")
    request, rows = Request.of_call(
        x, made_up, weights, None, basis, intercept, endogenous, instruments
    )
    design, sample = request.read(rows, missing, relations=relations)
    with nullcontext() if is_lazy else without_warnings():
        trial = fit_sample(spec, design, sample, weights=None)

    by_term = list(_BY_TERM) if trial._method.has_inference else ["coef"]
    variables = (*by_term, *_BY_PLACE)
    role = None if by_place is None else role_by_place
    work = _BlockFit(
        spec,
        design,
        sample.x,
        weights,
        relations,
        missing,
        role,
        variables,
        len(trial.names),
        is_lazy,
        y.transpose(dim, ...).dims,
    )
    results = xr.apply_ufunc(
        work,
        *map(along.operand, arrays),
        input_core_dims=[[dim]] * len(arrays),
        output_core_dims=[[_TERM_DIM] if name in _BY_TERM else [] for name in variables],
        dask="parallelized",
        output_dtypes=[np.int64 if name == "nobs" else np.float64 for name in variables],
        dask_gufunc_kwargs={"output_sizes": {_TERM_DIM: len(trial.names)}, "allow_rechunk": True},
        keep_attrs=False,
    )
    dataset = xr.Dataset(dict(zip(variables, results, strict=True)), coords)
    return dataset.assign_coords({_TERM_DIM: trial.names}).transpose(_TERM_DIM, ...)


def _kept_coordinates(y: Any, dim: Hashable) -> Any:
    """Check ``y`` and ``dim``, and return the coordinates that do not lie along ``dim``."""
    if not isinstance(y, xr.DataArray):
        hint = "pick one of its variables" if isinstance(y, xr.Dataset) else "use orthofit.fit"
        raise TypeError(f"y must be a DataArray, not {type(y).__name__}; {hint}")
    if dim not in y.dims:
        raise ValueError(f"y has no dimension {dim!r}; its dimensions are {y.dims}")
    coords = y.drop_vars([name for name, own in y.coords.items() if dim in own.dims]).coords
    for name in (_TERM_DIM, *_BY_TERM, *_BY_PLACE):
        if name in coords or name in y.dims:
            raise ValueError(f"y uses the name {name!r}, which the result needs; rename it")
    return coords
