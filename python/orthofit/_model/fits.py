"""The result of `rolling` and `fit_by`."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from orthofit import _orthofit
from orthofit._design.design import Design, numbered
from orthofit._input.arrays import Array
from orthofit._lazy import lazy
from orthofit._report.frames import as_frame
from orthofit._report.path_plot import plot_paths

_STATISTICS_BY_FIT = ("nobs", "rank", "rss", "sigma", "r2")


class Places(NamedTuple):
    """What tells many fits apart: the group of each, and for a window the row at which it ends."""

    keys: Mapping[str, Array]
    """For each column of ``by``, under its name, the key of each fit."""
    are_groups: bool
    """Whether each fit is of a whole group, and not of a window."""
    labels: Any = None
    """The pandas index of the rows, if they have one and the fits are windows."""
    times: Mapping[str, Array] = {}
    """The time of each window, under the name of its column, unless the index holds the times."""


class Fits:
    """Many fits of one model: one for each row from `rolling`, or for each group from `fit_by`.

    If ``y`` has several targets, every array but ``keys`` ends with their axes.

    Attributes
    ----------
    names : list of str
        The names of the ``p`` coefficients.
    coef : (fits, p) ndarray
        The coefficients. All are NaN in a fit with too few observations, and otherwise only those
        that its rows do not identify. `stderr`, `tvalues` and `pvalues` are NaN in the same places.
    nobs, rank, rss, sigma, r2 : (fits,) ndarray
        The statistics of each fit, as on a `Fit`. A fit with too few observations has the rank 0.
    fitted, resid : (m,) ndarray
        The fitted value and the residual of each of the ``m`` input rows, in the order of the
        input. Each comes from the fit of that row's own window or group.
    """

    __module__ = "orthofit"

    def __init__(self, design: Design, fields: Mapping[str, Array], places: Places) -> None:
        self.names = list(design.names)
        self._places = places
        self._targets = design.targets
        # The core's results are flat arrays, in the order of target, then fit, then coefficient.
        self._fields = dict(fields)
        self.coef = self._shaped(fields["coef"], len(self.names))
        self.nobs = self._shaped(fields["nobs"])
        self.rank = self._shaped(fields["rank"])
        self.rss = self._shaped(fields["rss"])
        self.sigma = self._shaped(fields["sigma"])
        self.r2 = self._shaped(fields["r2"])
        self.fitted = self._shaped(fields["fitted"])
        self.resid = self._shaped(fields["resid"])

    def __repr__(self) -> str:
        kind = "groups" if self._places.are_groups else "windows"
        return f"Fits({len(self):,} {kind}, names={self.names})"

    def __len__(self) -> int:
        return len(self.nobs)

    def _by_target(self, flat: Array, *shape: int) -> Array:
        """Give one of the core's flat results the shape ``(targets, fits, *shape)``.

        ``shape`` is the number of coefficients, for a result that has a value for each.
        """
        targets = self._targets.width
        fits = len(flat) // targets // max(shape, default=1)
        return flat.reshape(targets, fits, *shape)

    def _shaped(self, flat: Array, *shape: int) -> Array:
        """Give one of the core's flat results its public shape, with any axis of targets last."""
        return np.asarray(self._targets.shaped(np.moveaxis(self._by_target(flat, *shape), 0, -1)))

    @lazy
    def keys(self) -> Array | None:
        """The group of each fit, or None if there was no ``by``.

        A key is a tuple if ``by`` has several columns.
        """
        columns = list(self._places.keys.values())
        if len(columns) < 2:
            return columns[0] if columns else None
        lists = (
            list(column) if column.dtype.kind in "mM" else column.tolist() for column in columns
        )
        return np.fromiter(zip(*lists, strict=True), object, len(self))

    @property
    def _has_errors(self) -> bool:
        return len(self._fields["stderr"]) == len(self._fields["coef"])

    @property
    def _df(self) -> Array:
        """The residual degrees of freedom, flat. The core gives them only if weights decay."""
        if len(self._fields["df"]):
            return self._fields["df"]
        return np.asarray(self._fields["nobs"] - self._fields["rank"], np.float64)

    @property
    def stderr(self) -> Array:
        """The classical standard errors, of the shape of ``coef``. Penalised fits have none."""
        if not self._has_errors:
            raise ValueError("standard errors are not defined for penalised fits; refit without l2")
        return self._shaped(self._fields["stderr"], len(self.names))

    @lazy
    def tvalues(self) -> Array:
        """The t statistics, ``coef / stderr``."""
        with np.errstate(all="ignore"):
            return np.asarray(self.coef / self.stderr)

    @lazy
    def pvalues(self) -> Array:
        """The two-sided p-values of `tvalues`, from Student's t."""
        by_target = self.tvalues.reshape(len(self), len(self.names), self._targets.width)
        flat = np.ravel(np.moveaxis(by_target, -1, 0))
        return self._shaped(_orthofit.t_pvalues(flat, self._df), len(self.names))

    def to_frame(self, backend: Any = "pandas") -> Any:
        """Return a data frame with a row for each fit of each target.

        It has any keys and times, the coefficients, their standard errors and the statistics.
        ``backend`` is as in `Fit.to_frame`. After `rolling`, it keeps any pandas index of the rows.
        """
        places = self._places
        targets = self._targets.width
        columns = [
            (name, np.tile(values, targets))
            for name, values in (*places.keys.items(), *places.times.items())
        ]
        if not self._targets.is_vector:
            labels = np.array(self._targets.labels("y"), object)
            columns.append(("target", np.repeat(labels, len(self))))
        coef = self._fields["coef"].reshape(-1, len(self.names))
        columns += zip(self.names, coef.T, strict=True)
        if self._has_errors:
            stderr = self._fields["stderr"].reshape(-1, len(self.names))
            columns += zip([f"stderr({name})" for name in self.names], stderr.T, strict=True)
        columns += [(name, self._fields[name]) for name in _STATISTICS_BY_FIT]
        headings = numbered([name for name, _ in columns])
        by_heading = dict(zip(headings, (values for _, values in columns), strict=True))
        index = None
        if places.labels is not None:
            index = places.labels.append([places.labels] * (targets - 1))
        return as_frame(by_heading, backend, index)

    def plot(self, names: Any = None) -> Any:
        """Draw each coefficient from fit to fit, with its 95% band, and return the panels' axes.

        ``names`` chooses the coefficients, of which there may be up to twelve. The default is all.
        """
        if names is None:
            names = self.names
        chosen = [names] if isinstance(names, str) else list(names)
        if unknown := [name for name in chosen if name not in self.names]:
            raise ValueError(
                f"the fits have no coefficient {unknown[0]!r}; they are {self.names[:20]}"
            )
        coef = self._by_target(self._fields["coef"], len(self.names))
        stderr = self._by_target(self._fields["stderr"], len(self.names))
        panels = {
            name: (coef[..., j], stderr[..., j] if self._has_errors else None)
            for j, name in enumerate(self.names)
            if name in chosen
        }
        return plot_paths(
            panels,
            self._by_target(self._df),
            self._targets.labels("y"),
            self._horizontal_axis(),
            self.keys,
            self._places.are_groups,
        )

    def _horizontal_axis(self) -> tuple[str, Array]:
        """Return the label of a plot's horizontal axis, and the position of each fit on it."""
        places = self._places
        if places.times:
            return next(iter(places.times.items()))
        if places.labels is not None and places.labels.dtype.kind in "iufM":
            return str(places.labels.name or ""), places.labels.values
        label = ", ".join(places.keys) if places.are_groups else "row"
        return label, np.arange(len(self))
