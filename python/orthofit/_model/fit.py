"""A fitted model."""

from typing import Any, Literal, NamedTuple

import numpy as np

from orthofit import _orthofit
from orthofit._design.design import Design, Method
from orthofit._errors import listing, noise_message, warn_of_rank
from orthofit._input.arrays import Array, as_reals
from orthofit._input.sample import as_count, as_matrix
from orthofit._report.fit_plot import plot_fit
from orthofit._report.summary import Report, report
from orthofit._storage import form
from orthofit._storage.migrations import State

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


def _checked_level(level: float) -> float:
    level = as_reals(level, "level").item()
    if not 0 < level < 1:
        raise ValueError(f"level must be between 0 and 1, such as 0.95, not {level!r}")
    if level <= LEAST_LEVEL:
        raise ValueError(
            f"level is the chance that the interval covers, so {level:g} is too low to be "
            f"meant; for a significance level, pass 1 - level, here {1 - level:g}"
        )
    return level


class Series(NamedTuple):
    """What an autoregression needs to go on: its lags, and the last values of the series."""

    lags: list[int]
    recent: list[float]


def _statistic(name: str, doc: str) -> Any:
    return property(lambda self: self._result(name), doc=doc)


class Fit:
    """A fitted model, from `fit`, `autoregress`, `cross_validate` or an `Accumulator`.

    It keeps none of the rows, and it pickles. With ``k`` targets, everything that belongs to a
    target has a last axis of length ``k``. Statistics are as statsmodels defines them.
    """

    __module__ = "orthofit"

    def __init__(self, design: Design, core: _orthofit.Fitted, method: Method) -> None:
        self._design, self._core, self._method = design, core, method
        self._series: Series | None = None

    def __repr__(self) -> str:
        pairs = ", ".join(f"{name}={getattr(self, name)}" for name in ("nobs", "rank", "r2"))
        return f"Fit({len(self.names)} coefficients, {pairs})"

    def _result(self, name: str) -> Any:
        return self._design.by_target(self._core[name])

    def _count(self, name: str) -> Any:
        counts = self._result(name)
        return counts.astype(np.int64) if counts.ndim else int(counts)

    @property
    def names(self) -> list[str]:
        """The names of the coefficients."""
        return list(self._design.names)

    @property
    def coef(self) -> Array:
        """The coefficients, the intercept first: ``(p,)``, or ``(p, k)`` for ``k`` targets."""
        return np.asarray(self._result("coef"))

    @property
    def rank(self) -> Any:
        """The rank of the design, the intercept included."""
        return self._count("rank")

    @property
    def nobs(self) -> Any:
        """The number of observations. Rows of weight 0 are not observations."""
        return self._count("nobs")

    @property
    def df_resid(self) -> Any:
        """``nobs - edf``; a whole number unless there is a penalty or a smooth."""
        is_whole = not (self._method.penalised or self._design.smooths)
        return (self._count if is_whole else self._result)("df_resid")

    edf = _statistic("edf", "The degrees of freedom used: the rank, or fewer under a penalty.")
    rss = _statistic("rss", "The weighted residual sum of squares, without the penalties.")
    sigma = _statistic("sigma", "The residual standard deviation, ``sqrt(rss / df_resid)``.")
    r2 = _statistic("r2", "R squared: about the mean if the design spans a constant, or else 0.")
    adj_r2 = _statistic("adj_r2", "R squared, adjusted for the degrees of freedom.")
    fvalue = _statistic("fvalue", "F against a constant; Wald's with a robust covariance.")
    aic = _statistic("aic", "Akaike's information criterion.")
    bic = _statistic("bic", "The Bayesian information criterion.")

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

    def _inferred(self, name: str) -> Array:
        self._require_inference(name)
        return np.asarray(self._result(name))

    @property
    def stderr(self) -> Array:
        """The standard errors; NaN for a coefficient that the data cannot identify."""
        return self._inferred("stderr")

    @property
    def cov(self) -> Array:
        """The covariance of the coefficients: ``(p, p)``, or ``(p, p, k)``."""
        flat, p = self._inferred("cov"), len(self._design.names)
        return flat.reshape(p, p, *flat.shape[1:])

    @property
    def tvalues(self) -> Array:
        """``coef / stderr``."""
        return self._inferred("tvalues")

    @property
    def pvalues(self) -> Array:
        """Two-sided p-values, from Student's t."""
        return self._inferred("pvalues")

    def conf_int(self, level: float = 0.95) -> Array:
        """Return the lower and upper limits of each coefficient: ``(p, 2)``, or ``(p, 2, k)``."""
        self._require_inference("conf_int")
        limits = self._core.conf_int(_checked_level(level))
        return np.asarray(self._design.by_target(np.stack(limits, axis=1)))

    def predict(self, x: Any) -> Array:
        """Return the fitted value for each row of ``x``; NaN where an input is missing.

        So is a row with a level, or a combination of levels, that the data did not have.
        Columns are matched by name if both ``x`` and the model have names, else by position.
        """
        return np.asarray(self._design.by_target(self._core.predict(self._design.read_inputs(x))))

    def residuals(self, x: Any, y: Any = None) -> Array:
        """Return ``y - predict(x)``. With no ``y``, the table ``x`` has the targets too."""
        sample = self._design.read_sample(x, y)
        return np.asarray(
            self._design.by_target(as_matrix(sample.y) - self._core.predict(sample.x))
        )

    def mean_error(self, x: Any, y: Any = None, loss: Loss = "squared") -> Any:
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
        level, table = _checked_level(level), self._design.read_inputs(x)
        lower, upper = self._core.predict_interval(table, level, observed=kind == "observation")
        return self._design.by_target(lower), self._design.by_target(upper)

    def forecast(self, steps: int) -> Array:
        """Return the next ``steps`` values of the series that `autoregress` fitted."""
        if self._series is None:
            raise ValueError("only a fit from autoregress can forecast; use predict")
        return self._core.forecast(*self._series, as_count(steps, "steps", 0))

    def summary(self) -> Report:
        """Return a table of the coefficients and statistics: text, and HTML in a notebook."""
        return report(self, self._design, self._method, self._core["column_edf"])

    def plot(self, x: Any, y: Any = None, ax: Any = None) -> Any:
        """Draw the data, the curve, its band and the residuals, and return the main axes."""
        return plot_fit(self, self._design, self._method, x, y, ax)

    def _warn(self) -> "Fit":
        """Warn of targets with no observations, and of columns that the data cannot identify."""
        design = self._design
        if empty := np.flatnonzero(self._core["nobs"] == 0).tolist():
            names = listing(design.targets.labels("y"), empty)
            warn_of_rank(f"these targets have no observations, so their results are NaN: {names}")
        for found in self._core.deficiencies(MOST_WARNINGS):
            message = f"the design has rank {found['rank']} for {len(design.names)} columns. "
            if dependent := [j for j in found["aliased"] if j not in found["noise"]]:
                message += (
                    f"Dependent or zero: {listing(design.names, dependent)}. The data cannot "
                    "identify their coefficients, so the shortest solution is given. "
                )
            if found["constant"]:
                message += (
                    f"{design.names[found['constant'][0]]!r} is constant, like the intercept: "
                    "leave it out, or pass intercept=False. "
                )
            if found["noise"]:
                message += noise_message(design.names, found["noise"])
            warn_of_rank(message.removesuffix(". "))
        return self

    def __getstate__(self) -> State:
        series = self._series
        return {
            "format": form.FORMAT,
            "design": form.pack_design(self._design),
            "groups": self._core.state(),
            "method": {name: getattr(self._method, name) for name in form.METHOD},
            "series": series and {"lags": series.lags, "recent": series.recent},
        }

    def __setstate__(self, stored: State) -> None:
        with form.opening(stored, "Fit") as state:
            self._design = form.unpack_design(state["design"])
            groups, series = form.check_covered(state["groups"], self._design), state["series"]
            self._core = _orthofit.Fitted.from_state(self._design.layout, groups)
            self._method = Method(**{name: state["method"][name] for name in form.METHOD})
            self._series = series and Series(series["lags"], series["recent"])
