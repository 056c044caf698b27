"""A fitted model."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from orthofit import _orthofit, _storage
from orthofit._arrays import Array, as_reals
from orthofit._design import Design
from orthofit._errors import listing, noise_message, warn_of_rank
from orthofit._inputs import as_count, as_matrix
from orthofit._report import Report, report
from orthofit._tables import Table

Loss = Literal["squared", "absolute"]

MOST_WARNINGS = 10
"""Each group of targets with its own gaps may have its own warning."""
LEAST_LEVEL = 0.1
"""A level this low is a significance level, which is what statsmodels' ``conf_int`` takes."""


def quantile_of(loss: str) -> float | None:
    """Return the quantile that the core fits for ``loss``; None is least squares."""
    if loss not in ("squared", "absolute"):
        raise ValueError(f'loss must be "squared" or "absolute", not {loss!r}')
    return 0.5 if loss == "absolute" else None


@dataclass(frozen=True)
class Group:
    """The core's fit of targets that share their rows. ``docs/storage.md`` describes the fields."""

    targets: list[int]
    nobs: int
    rank: int
    entangled: list[int]
    noise: list[int]
    constant: list[int]
    edf: list[float]
    iterations: list[int]
    axes: list[tuple[float, float]]
    coef: Array
    internal: Array
    statistics: Array
    roots: list[Array] = field(default_factory=list)
    scales: list[float] = field(default_factory=list)
    stderr: Array | None = None
    aliasing: dict[str, Any] | None = None
    unknown: list[Array] | None = None

    def root(self, position: int) -> Array:
        """Return the covariance root of one of the targets, which may share it."""
        return self.roots[position % len(self.roots)]


class Method(NamedTuple):
    """How a model was fitted."""

    loss: str = "squared"
    penalised: bool = False
    weighted: bool = False
    cov_type: str = "classical"


class Series(NamedTuple):
    """What an autoregression needs to go on: its lags, and the last values of the series."""

    lags: list[int]
    recent: list[float]


def _statistic(row: int, doc: str) -> Any:
    return property(lambda self: self._gather(lambda group: group.statistics[row]), doc=doc)


class Fit:
    """A fitted model, from `fit`, `autoregress`, `cross_validate` or an `Accumulator`.

    It keeps none of the rows, and it pickles. With ``k`` targets, everything that belongs to a
    target has a last axis of length ``k``. Statistics are as statsmodels defines them.
    """

    __module__ = "orthofit"

    def __init__(
        self, design: Design, groups: list[Group], method: Method, series: Series | None = None
    ) -> None:
        self._design, self._groups, self._method, self._series = design, groups, method, series

    def __repr__(self) -> str:
        pairs = ", ".join(f"{name}={getattr(self, name)}" for name in ("nobs", "rank", "r2"))
        return f"Fit({len(self.names)} coefficients, {pairs})"

    def _gather(self, values: Callable[[Group], Any]) -> Any:
        """Join ``values(group)``, whose last axis is that of the group's targets."""
        parts = [values(group) for group in self._groups]
        joined = np.concatenate(parts, axis=-1)
        if len(parts) > 1:
            joined = joined[..., np.argsort([t for group in self._groups for t in group.targets])]
        return self._design.by_target(joined)

    def _count(self, count: Callable[[Group], int]) -> Any:
        counts = self._gather(lambda group: np.full(len(group.targets), count(group)))
        return counts if counts.ndim else int(counts)

    @property
    def names(self) -> list[str]:
        """The names of the coefficients."""
        return list(self._design.names)

    @property
    def coef(self) -> Array:
        """The coefficients, the intercept first: ``(p,)``, or ``(p, k)`` for ``k`` targets."""
        return np.asarray(self._gather(lambda group: group.coef))

    @property
    def rank(self) -> Any:
        """The rank of the design, the intercept included."""
        return self._count(lambda group: group.rank)

    @property
    def nobs(self) -> Any:
        """The number of observations. Rows of weight 0 are not observations."""
        return self._count(lambda group: group.nobs)

    @property
    def edf(self) -> Any:
        """The degrees of freedom that the fit uses: the rank, or fewer under a penalty."""
        return self._gather(lambda group: group.edf)

    @property
    def df_resid(self) -> Any:
        """``nobs - edf``; a whole number unless there is a penalty."""
        return self.nobs - (self.edf if self._method.penalised else self.rank)

    rss = _statistic(0, "The weighted residual sum of squares, without the penalties.")
    sigma = _statistic(1, "The residual standard deviation, ``sqrt(rss / df_resid)``.")
    r2 = _statistic(2, "R squared: about the mean if the design spans a constant, else about 0.")
    adj_r2 = _statistic(3, "R squared, adjusted for the degrees of freedom.")
    fvalue = _statistic(4, "The F statistic against a constant; Wald's with a robust covariance.")
    aic = _statistic(5, "Akaike's information criterion.")
    bic = _statistic(6, "The Bayesian information criterion.")

    def _require_inference(self, what: str) -> None:
        if self._method.loss != "squared":
            raise ValueError(
                f"{what} is not defined for an absolute-loss fit: the formulas hold for least "
                "squares alone. Use the bootstrap"
            )
        if self._method.penalised:
            raise ValueError(
                f"{what} is not defined for a penalised fit: the penalty biases the coefficients, "
                "so the usual formulas would mislead. Refit without it, or use cross_validate"
            )

    @property
    def stderr(self) -> Array:
        """The standard errors; NaN for a coefficient that the data cannot identify."""
        self._require_inference("stderr")
        return np.asarray(self._gather(lambda group: group.stderr))

    @property
    def cov(self) -> Array:
        """The covariance of the coefficients: ``(p, p)``, or ``(p, p, k)``."""
        self._require_inference("cov")

        def of_group(group: Group) -> Array:
            each = [
                _orthofit.covariance(self._design.layout, group.axes, group.root(i), scale)
                for i, scale in enumerate(group.scales)
            ]
            unknown = np.isnan(np.asarray(group.stderr))
            return np.where(unknown | unknown[:, np.newaxis], np.nan, np.stack(each, axis=-1))

        return np.asarray(self._gather(of_group))

    @property
    def tvalues(self) -> Array:
        """``coef / stderr``."""
        self._require_inference("tvalues")
        with np.errstate(all="ignore"):
            return np.asarray(self.coef / self.stderr)

    @property
    def pvalues(self) -> Array:
        """Two-sided p-values, from Student's t."""
        self._require_inference("pvalues")
        t, df = np.broadcast_arrays(self.tvalues, self.df_resid)
        return np.reshape(
            _orthofit.two_sided_tail(t.ravel().tolist(), df.ravel().tolist()), t.shape
        )

    def _critical_value(self, level: float) -> Any:
        level = as_reals(level, "level").item()
        if not 0 < level < 1:
            raise ValueError(f"level must be between 0 and 1, such as 0.95, not {level!r}")
        if level <= LEAST_LEVEL:
            raise ValueError(
                f"level is the chance that the interval covers, so {level:g} is too low to be "
                f"meant; for a significance level, pass 1 - level, here {1 - level:g}"
            )
        df, places = np.unique(self.df_resid, return_inverse=True)
        return np.array([_orthofit.critical_value(level, each) for each in df])[places]

    def conf_int(self, level: float = 0.95) -> Array:
        """Return the lower and upper limits of each coefficient: ``(p, 2)``, or ``(p, 2, k)``."""
        self._require_inference("conf_int")
        margin = self._critical_value(level) * self.stderr
        return np.stack([self.coef - margin, self.coef + margin], axis=1)

    def _predict(self, x: Table) -> Array:
        layout, rows = self._design.layout, (x.rows, x.parts)
        if len(self._groups) == 1:
            (only,) = self._groups
            fitted = self._design.by_target(
                _orthofit.predict(layout, only.axes, only.internal, rows)
            )
        else:
            fitted = self._gather(lambda g: _orthofit.predict(layout, g.axes, g.internal, rows))
        if self._design.may_hide_missing:
            fitted[np.isnan(as_matrix(x)).any(axis=1)] = np.nan
        return np.asarray(fitted)

    def predict(self, x: Any) -> Array:
        """Return the fitted value for each row of ``x``; NaN where an input is missing.

        Columns are matched by name if both ``x`` and the model have names, else by position.
        """
        return self._predict(self._design.read_inputs(x))

    def residuals(self, x: Any, y: Any) -> Array:
        """Return ``y - predict(x)``."""
        sample = self._design.read_sample(x, y)
        return np.asarray(self._design.by_target(as_matrix(sample.y)) - self._predict(sample.x))

    def mean_error(self, x: Any, y: Any, loss: Loss = "squared") -> Any:
        """Return the mean squared or absolute residual, over the rows with no missing value."""
        power = 2 if quantile_of(loss) is None else 1
        return np.nanmean(np.abs(self.residuals(x, y)) ** power, axis=0)

    def predict_interval(
        self, x: Any, level: float = 0.95, kind: Literal["observation", "mean"] = "observation"
    ) -> tuple[Array, Array]:
        """Return ``(lower, upper)``, for a new observation of weight 1 or for the curve itself.

        The limits are infinite for a row that the data say nothing about.
        """
        self._require_inference("predict_interval")
        if kind not in ("observation", "mean"):
            raise ValueError(f'kind must be "observation" or "mean", not {kind!r}')
        critical, table = self._critical_value(level), self._design.read_inputs(x)

        def of_group(group: Group) -> Array:
            layout, rows = self._design.layout, (table.rows, table.parts)
            spreads = [_orthofit.spread(layout, group.axes, root, rows) for root in group.roots]
            spread = np.hstack(spreads) * group.scales
            if group.aliasing or group.unknown:
                flags = _orthofit.unbounded(layout, group.axes, group.aliasing, group.unknown, rows)
                spread[flags[:, 0] > 0] = np.inf
            return np.asarray(spread)

        spread = self._gather(of_group)
        margin = critical * (spread if kind == "mean" else np.hypot(spread, self.sigma))
        centre = self._predict(table)
        return centre - margin, centre + margin

    def forecast(self, steps: int) -> Array:
        """Return the next ``steps`` values of the series that `autoregress` fitted."""
        if self._series is None:
            raise ValueError("only a fit from autoregress can forecast; use predict")
        coef, (lags, recent) = self.coef.tolist(), self._series
        constant = coef.pop(0) if self._design.intercept else 0.0
        return _orthofit.forecast(recent, lags, coef, constant, as_count(steps, "steps", 0))

    def summary(self) -> Report:
        """Return a table of the coefficients and statistics: text, and HTML in a notebook."""
        return report(self, self._design, *self._method)

    def plot(self, x: Any, y: Any, ax: Any = None) -> Any:
        """Draw the data, the curve, its band and the residuals, and return the main axes."""
        from orthofit._plots import plot_fit

        return plot_fit(self, self._design, x, y, ax)

    def _warn(self) -> "Fit":
        """Warn of targets with no observations, and of columns that the data cannot identify."""
        design = self._design
        if empty := [t for group in self._groups if not group.nobs for t in group.targets]:
            names = listing(design.targets.labels("y"), empty)
            warn_of_rank(f"these targets have no observations, so their results are NaN: {names}")
        deficient = [group for group in self._groups if group.entangled]
        for group in deficient[:MOST_WARNINGS]:
            message = f"the design has rank {group.rank} for {len(group.coef)} columns. "
            if dependent := [j for j in group.entangled if j not in group.noise]:
                message += (
                    f"Dependent or zero: {listing(design.names, dependent)}. The data cannot "
                    "identify their coefficients, so the shortest solution is given. "
                )
            if group.constant:
                message += (
                    f"{design.names[group.constant[0]]!r} is constant, like the intercept: leave "
                    "it out, or pass intercept=False. "
                )
            if group.noise:
                message += noise_message(design.names, group.noise)
            warn_of_rank(message.removesuffix(". "))
        return self

    def __getstate__(self) -> _storage.State:
        return {
            "format": _storage.FORMAT,
            "design": _storage.pack_design(self._design),
            "groups": [_storage.pack(vars(group)) for group in self._groups],
            "method": self._method._asdict(),
            "series": self._series and self._series._asdict(),
        }

    def __setstate__(self, state: _storage.State) -> None:
        with _storage.opening(state, "Fit"):
            state = _storage.upgrade_fit(state) if state["format"] == 1 else state
            self._design = _storage.unpack_design(state["design"])
            fields = Group.__dataclass_fields__
            groups = _storage.unpack(state["groups"])
            self._groups = [Group(**{name: group[name] for name in fields}) for group in groups]
            self._method = Method(*(state["method"][name] for name in Method._fields))
            self._series = state["series"] and Series(**state["series"])
            expected = (len(self._design.names), self._design.targets.width)
            if self.coef.reshape(len(self.coef), -1).shape != expected:
                raise ValueError("its coefficients do not match its columns")
