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

_STATISTICS = ("nobs", "rank", "rss", "sigma", "r2")


class Places(NamedTuple):
    """What tells the fits apart. Each column has a value for each."""

    keys: Mapping[str, Array]
    are_groups: bool
    """Whether each fit is of a whole group, and not of a window."""
    labels: Any = None
    """The pandas index of the rows."""
    times: Mapping[str, Array] = {}


class Fits:
    """Many fits of one model: one for each row from `rolling`, or for each key from `fit_by`.

    With ``k`` targets, every array but ``keys`` has a last axis of length ``k``.

    Attributes
    ----------
    names : list of str
        The names of the coefficients.
    coef : (fits, p) ndarray
        NaN for a fit with too few observations, and for a coefficient that its rows cannot
        identify. So are its `stderr`, `tvalues` and `pvalues`.
    nobs, rank, rss, sigma, r2 : (fits,) ndarray
        As on a `Fit`. One with too few observations has the rank 0.
    fitted, resid : (m,) ndarray
        For each row of the input, in its order, from its own window or group.
    """

    __module__ = "orthofit"

    def __init__(self, design: Design, fields: Mapping[str, Array], places: Places) -> None:
        self.names, self._places = list(design.names), places
        self._targets, self._is_vector = design.targets.labels("y"), design.targets.is_vector
        self._fields = dict(fields)
        self.coef = self._shaped(fields["coef"], len(self.names))
        self.nobs, self.rank, self.rss, self.sigma, self.r2 = (
            self._shaped(fields[name]) for name in _STATISTICS
        )
        self.fitted, self.resid = self._shaped(fields["fitted"]), self._shaped(fields["resid"])

    def __repr__(self) -> str:
        kind = "groups" if self._places.are_groups else "windows"
        return f"Fits({len(self):,} {kind}, names={self.names})"

    def __len__(self) -> int:
        return len(self.nobs)

    def _by_target(self, flat: Array, *shape: int) -> Array:
        return flat.reshape(
            len(self._targets), len(flat) // len(self._targets) // max(shape, default=1), *shape
        )

    def _shaped(self, flat: Array, *shape: int) -> Array:
        values = self._by_target(flat, *shape)
        return values[0] if self._is_vector else np.moveaxis(values, 0, -1)

    @lazy
    def keys(self) -> Array | None:
        """The key of each fit: a tuple if ``by`` has several columns. It is None with no ``by``."""
        columns = list(self._places.keys.values())
        if len(columns) < 2:
            return columns[0] if columns else None
        lists = (list(own) if own.dtype.kind in "mM" else own.tolist() for own in columns)
        return np.fromiter(zip(*lists, strict=True), object, len(self))

    @property
    def _has_errors(self) -> bool:
        return len(self._fields["stderr"]) == len(self._fields["coef"])

    @property
    def _df(self) -> Array:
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
        """``coef / stderr``."""
        with np.errstate(all="ignore"):
            return np.asarray(self.coef / self.stderr)

    @lazy
    def pvalues(self) -> Array:
        """Two-sided p-values, from Student's t."""
        flat = np.ravel(self.tvalues if self._is_vector else np.moveaxis(self.tvalues, -1, 0))
        return self._shaped(_orthofit.t_pvalues(flat, self._df), len(self.names))

    def to_frame(self, backend: Any = "pandas") -> Any:
        """Return a table of keys, coefficients, errors and statistics, by fit and target.

        ``backend`` is as in `Fit.to_frame`. A pandas table of windows has the index of the rows.
        """
        places, count = self._places, len(self._targets)
        columns = [
            (name, np.tile(own, count))
            for name, own in (*places.keys.items(), *places.times.items())
        ]
        if not self._is_vector:
            columns.append(("target", np.repeat(np.array(self._targets, object), len(self))))
        for field in ("coef", "stderr")[: 1 + self._has_errors]:
            names = self.names if field == "coef" else [f"stderr({name})" for name in self.names]
            columns += zip(names, self._fields[field].reshape(-1, len(names)).T, strict=True)
        columns += [(name, self._fields[name]) for name in _STATISTICS]
        named = dict(
            zip(numbered([name for name, _ in columns]), (own for _, own in columns), strict=True)
        )
        return as_frame(
            named,
            backend,
            None if places.labels is None else places.labels.append([places.labels] * (count - 1)),
        )

    def plot(self, names: Any = None) -> Any:
        """Draw each coefficient, or those in ``names``, with its 95% band, and return the axes."""
        chosen = self.names if names is None else [names] if isinstance(names, str) else list(names)
        if unknown := [name for name in chosen if name not in self.names]:
            raise ValueError(
                f"the fits have no coefficient {unknown[0]!r}; they are {self.names[:20]}"
            )
        coef, stderr = (
            self._by_target(self._fields[own], len(self.names)) for own in ("coef", "stderr")
        )
        panels = {
            name: (coef[..., j], stderr[..., j] if self._has_errors else None)
            for j, name in enumerate(self.names)
            if name in chosen
        }
        places = self._places
        if places.times:
            across, along = next(iter(places.times.items()))
        elif places.labels is not None and places.labels.dtype.kind in "iufM":
            across, along = str(places.labels.name or ""), places.labels.values
        else:
            across = ", ".join(places.keys) if places.are_groups else "row"
            along = np.arange(len(self))
        return plot_paths(
            panels,
            self._by_target(self._df),
            self._targets,
            (across, along),
            self.keys,
            places.are_groups,
        )
