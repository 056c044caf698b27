"""A fitted model, and what can be done with it. The numbers that it holds are in `results`."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from orthofit import _orthofit
from orthofit._design.design import Design
from orthofit._design.method import Method
from orthofit._input.arrays import Array
from orthofit._input.data import Data
from orthofit._input.factors import Factor
from orthofit._input.options import as_count
from orthofit._input.sample import Sample, as_matrix
from orthofit._input.tables import Table, index_of
from orthofit._model.effects import Effects
from orthofit._model.inference import (
    read_confidence_level,
    require_diagnostics,
    require_inference,
    require_least_squares,
)
from orthofit._model.instrumented import Instrumented
from orthofit._model.questions.estimates import Estimates, estimate_functions
from orthofit._model.questions.hypotheses import TermTable, WaldTest, term_table, wald_test
from orthofit._model.questions.means import marginal_means
from orthofit._model.questions.slopes import average_slopes
from orthofit._model.questions.terms import ModelTerms
from orthofit._model.results import Results
from orthofit._report.coefficient_plot import plot_coefficients
from orthofit._report.diagnostic_plot import plot_diagnostics
from orthofit._report.effect_plot import plot_effect
from orthofit._report.fit_plot import plot_fit
from orthofit._report.sections import Report
from orthofit._report.shortfalls import warn_of_shortfalls
from orthofit._report.summary import Described, describe, frame, report
from orthofit._storage import form
from orthofit._storage.migrations import State


class Series(NamedTuple):
    """What an autoregression needs in order to forecast: its lags, and the series' last values."""

    lags: list[int]
    recent: list[float]


class Influence(NamedTuple):
    """The result of `Fit.influence`. A row that is no observation has NaN in each field."""

    leverage: Array
    studentized: Array
    """The residual over its standard error, with sigma estimated from the other rows."""
    cooks_distance: Array


def _with_quantiles(design: Design, method: Method) -> Design:
    """Return the design of a fit's results, which have a target for each of several quantiles."""
    return design.for_quantiles(method.quantile) if isinstance(method.quantile, tuple) else design


class Fit(Results, Instrumented):
    """A fitted model, from `fit`, `autoregress`, `cross_validate` or an `Accumulator`.

    It keeps none of the rows, and it pickles. Everything that belongs to a target ends with the
    axes that ``y`` has after its first, such as one of length ``k`` for ``k`` targets. Statistics
    are as statsmodels defines them.
    """

    __module__ = "orthofit"

    def __init__(
        self, design: Design, core: _orthofit.Fitted, method: Method, factors: Sequence[Factor] = ()
    ) -> None:
        self._design = _with_quantiles(design, method)
        self._core = core
        self._method = method
        self._effects = Effects(self._design, core, factors)
        self._series: Series | None = None

    def __repr__(self) -> str:
        pairs = ", ".join(f"{name}={getattr(self, name)}" for name in ("nobs", "rank", "r2"))
        return f"Fit({len(self.names)} coefficients, {pairs})"

    def test(self, hypothesis: Any, q: Any = None) -> WaldTest:
        """Test linear restrictions on the coefficients, by Wald's F under the fit's covariance.

        Parameters
        ----------
        hypothesis : str, list of str, or (r, p) array_like
            Equations in `names`, such as ``"a = b, 2 * c = 1"``; or ``R``, for ``R @ coef = q``; or
            the names of whole terms, which are tested together as `anova` of type 2 tests one.
        q : float or (r,) array_like, optional
            Only with ``R``. The default is 0.

        Returns
        -------
        statistic : float or (k,) ndarray
        df : tuple
            The degrees of freedom of the numerator and of the denominator.
        pvalue : float or (k,) ndarray
        """
        require_inference(self._method, "test")
        return wald_test(self, hypothesis, q)

    def anova(self, type: Literal[1, 2, 3] = 2) -> TermTable:
        """Test each term, by Wald's F under the fit's covariance.

        With ``type=1`` a term comes after those before it, with 2 after all that do not contain it,
        and with 3 after all the others. The table has the arrays ``names``, ``df``, ``sum_sq``,
        ``statistic``, ``df_denom`` and ``pvalue``, and ``to_frame()``.
        """
        require_inference(self._method, "anova")
        return term_table(self, type)

    def estimate(self, function: Any, q: Any = None) -> Estimates:
        """Estimate linear functions of the coefficients, such as ``"male + 12 * male:educ"``.

        The arguments are as in `test`: text, a list of texts, or ``R``, for ``R @ coef - q``.
        """
        require_inference(self._method, "estimate")
        return estimate_functions(self, function, q)

    def means(self, factor: Any, data: Any = None, by: Any = None) -> Estimates:
        """Return the mean prediction at each level of a factor, within each level of ``by``.

        Other factors are averaged with equal weights, and numbers are held at their means over the
        rows of ``data``. ``factor`` and ``by`` name inputs of the model, and each may be a list.
        """
        require_inference(self._method, "means")
        return marginal_means(self, factor, data, by)

    def slopes(self, input: Any, data: Any, by: Any = None) -> Estimates:
        """Return the derivative of the prediction in an input, averaged over the rows of ``data``.

        For a factor it is the mean difference of each level from the reference. ``by`` names
        columns of ``data``, whose levels divide the rows. Both it and ``input`` may be lists.
        """
        require_inference(self._method, "slopes")
        return average_slopes(self, input, data, by)

    def _read_fitted_rows(self, x: Any, y: Any, weights: Any) -> Sample:
        """Read the rows of the fit again. Weights that it took by name need not be given again."""
        if weights is None:
            weights = self._method.weights
        if weights is None and self._method.weighted:
            raise TypeError(
                "the fit has weights, so pass them again; for sigma they are 1 / sigma**2"
            )
        if isinstance(weights, str) and self._design.formula is None:
            weights = Data(x)[weights]
        return self._design.read_sample(x, y, weights)

    def influence(self, x: Any, y: Any = None, weights: Any = None) -> Influence:
        """Return how much the fit rests on each of its own rows, which must be given again.

        Each field of the named tuple has a value for each row, or NaN if it is no observation.

        Returns
        -------
        leverage : ndarray
        studentized : ndarray
            The residual over its standard error, with sigma estimated from the other rows.
        cooks_distance : ndarray
        """
        require_diagnostics(self._method, "influence")
        require_least_squares(self._method, "influence", "look at the residuals instead")
        if self._design.endogenous_names:
            raise ValueError("two-stage least squares has no leverages; its first_stage has")
        if self._design.absorbs or self._method.cov_type == "GLS":
            raise ValueError(
                "leverage is not known with absorbed factors or a covariance sigma; for a "
                "few levels, fit them in C()"
            )
        fields = self._core.influence(self._read_fitted_rows(x, y, weights))
        return Influence(**{name: self._design.by_target(field) for name, field in fields.items()})

    def robust_weights(self, x: Any, y: Any = None, weights: Any = None) -> Array:
        """Return how far a Huber or bisquare fit trusts each row, from 1 down to 0.

        The rows are given as in `influence`, and may be new ones. A row that is no observation has
        NaN. The result does not include ``weights``.
        """
        self._require_robust("robust_weights")
        sample = self._read_fitted_rows(x, y, weights)
        if sample.weights is not None and (as_matrix(sample.weights) < 0).any():
            raise ValueError("weights must not be negative")
        found = self._core.robust_weights(sample, (self._method.loss, self._method.tuning))
        return np.asarray(self._design.by_target(found))

    def _predicted(self, inputs: Table, x: Any, absorb: Any) -> Array:
        """Return a column of predictions for each target. ``inputs`` were read from ``x``."""
        return self._core.predict(inputs, self._effects.codes_of(x, absorb, inputs.rows))

    def predict(self, x: Any, *, absorb: Any = None) -> Array:
        """Return the fitted value for each row of ``x``.

        It is NaN where an input is missing, and for a level, or a combination of levels, that the
        data did not have.

        Parameters
        ----------
        x : array_like or table
            Columns are matched by name if both ``x`` and the model have names, else by position.
        absorb : a label for each row, or a list of such columns; optional
            The labels of the absorbed factors, unless ``x`` has them by name.
        """
        inputs = self._design.read_inputs(x)
        return np.asarray(self._design.by_target(self._predicted(inputs, x, absorb)))

    def residuals(self, x: Any, y: Any = None, *, absorb: Any = None) -> Array:
        """Return ``y - predict(x)``. With no ``y``, the table ``x`` has the targets too."""
        sample = self._design.read_sample(x, y)
        codes = self._effects.codes_of(x, absorb, sample.x.rows)
        residuals = self._core.predict(sample.x, codes, sample.y)
        return np.asarray(self._design.by_target(residuals))

    def mean_error(
        self,
        x: Any,
        y: Any = None,
        loss: Literal["squared", "absolute"] = "squared",
        *,
        absorb: Any = None,
    ) -> Any:
        """Return the mean squared or absolute residual, over the rows with no missing value."""
        if loss not in ("squared", "absolute"):
            raise ValueError(f'loss must be "squared" or "absolute", not {loss!r}')
        power = 2 if loss == "squared" else 1
        return np.nanmean(np.abs(self.residuals(x, y, absorb=absorb)) ** power, axis=0)

    def predict_interval(
        self, x: Any, level: float = 0.95, kind: Literal["observation", "mean"] = "observation"
    ) -> tuple[Array, Array]:
        """Return the ``(lower, upper)`` limits of the prediction for each row of ``x``.

        They are infinite for a row that the data say nothing about.

        Parameters
        ----------
        x : array_like or table
            As in `predict`.
        level : float
            The chance that the interval covers.
        kind : {"observation", "mean"}
            For a new observation of weight 1, or for the curve itself.
        """
        require_inference(self._method, "predict_interval")
        if kind not in ("observation", "mean"):
            raise ValueError(f'kind must be "observation" or "mean", not {kind!r}')
        if self._design.absorbs:
            raise ValueError(
                "absorbed effects have no standard errors, so there are no intervals; for "
                "a few levels, fit them in C()"
            )
        if kind == "observation" and self._method.is_known:
            raise ValueError('the sigma of a new observation is not known; pass kind="mean"')
        if kind == "observation":
            advice = (
                'pass kind="mean" for the interval of the fitted curve, or bound new observations '
                "with predict on a fit of two quantiles, such as quantile=[0.05, 0.95]"
            )
            require_least_squares(self._method, "the interval of a new observation", advice)
        level = read_confidence_level(level)
        table = self._design.read_inputs(x)
        lower, upper = self._core.predict_interval(table, level, observed=kind == "observation")
        return self._design.by_target(lower), self._design.by_target(upper)

    def _require_series(self) -> Series:
        if self._series is None:
            raise ValueError("only a fit from autoregress can forecast; use predict")
        return self._series

    def forecast(self, steps: int) -> Array:
        """Return the next ``steps`` values of the series that `autoregress` fitted."""
        series = self._require_series()
        return self._core.forecast(series.lags, series.recent, as_count(steps, "steps", 0))

    def forecast_interval(self, steps: int, level: float = 0.95) -> tuple[Array, Array]:
        """Return the ``(lower, upper)`` limits of `forecast`, taking the coefficients as known."""
        series = self._require_series()
        steps = as_count(steps, "steps", 0)
        require_inference(self._method, "forecast_interval")
        level = read_confidence_level(level)
        lower, upper = self._core.forecast_interval(series.lags, series.recent, steps, level)
        return lower[:, 0], upper[:, 0]

    def _described(self, level: float = 0.95) -> list[Described]:
        """Return what the tables show of each target, with intervals at ``level``."""
        absorbed = [
            factor.name if isinstance(factor.name, str) else f"factor {factor.name}"
            for factor in self._effects.factors
        ]
        return describe(
            self._design, self._core, self._method, absorbed, level, self._instrument_tests
        )

    def summary(self) -> Report:
        """Return a table of the coefficients and statistics: text, and HTML in a notebook.

        It has ``to_html()``, ``to_latex()`` and ``to_markdown()``.
        """
        return report(self._described())

    def to_frame(self, backend: Any = "pandas", level: float = 0.95) -> Any:
        """Return a table with a row for each coefficient and target.

        Its columns are ``name``, ``coef``, ``stderr``, ``t``, ``p``, and the limits ``lower`` and
        ``upper`` at ``level``; and ``target`` if ``y`` was 2-D. ``backend`` is ``"pandas"``,
        ``"polars"`` or ``"pyarrow"``, or that module.
        """
        return frame(self._described(read_confidence_level(level)), backend)

    def plot(
        self,
        x: Any,
        y: Any = None,
        ax: Any = None,
        *,
        against: Any = None,
        by: Any = None,
        absorb: Any = None,
    ) -> Any:
        """Draw the data, the curve, its bands and the residuals, and return the main axes.

        Parameters
        ----------
        x, y, absorb
            The rows to draw, as in `residuals`.
        ax : matplotlib.axes.Axes, optional
            By default, those of a new figure.
        against : str or int, optional
            One input, whose partial effect is drawn with the others held at typical values.
        by : str or int, optional
            With ``against``, another input, each of whose levels gets a curve.
        """
        if against is None and by is not None:
            raise TypeError("by draws a curve for each level, so it needs against")
        sample = self._design.read_sample(x, y)
        fitted = self._predicted(sample.x, x, absorb)
        if against is None:
            return plot_fit(self._core, self._design, self._method, x, sample, fitted, ax)
        residuals = as_matrix(sample.y) - fitted
        return plot_effect(
            self._core, self._design, self._method, x, sample.x, residuals, against, by, ax
        )

    def plot_coef(self, term: str | None = None, ax: Any = None, *, level: float = 0.95) -> Any:
        """Draw coefficients with their intervals at ``level``, and return the axes.

        A lone term with a coefficient for each level is drawn along its levels, in order and with
        the reference at zero. Other coefficients are listed by name. One that the data do not
        identify is not drawn.

        Parameters
        ----------
        term : str, optional
            A term as the formula has it, or an input that only one term uses. By default every term
            is drawn, but for the intercept and any smooth.
        ax : matplotlib.axes.Axes, optional
            By default, those of a new figure.
        """
        level = read_confidence_level(level)
        columns = None if term is None else ModelTerms(self._design).columns_using(str(term))
        return plot_coefficients(self._described(level), self._core.aliased(), columns, level, ax)

    def plot_diagnostics(
        self, x: Any, y: Any = None, weights: Any = None, *, absorb: Any = None
    ) -> Any:
        """Draw the residual, Q-Q and leverage panels of the fit's own rows, and return their axes.

        The most influential rows are labelled. A fit that has no `influence` has no leverage panel.
        """
        if self._method.loss == "distance":
            require_least_squares(self._method, "plot_diagnostics", "use plot, and chi2")
        sample = self._read_fitted_rows(x, y, weights)
        fitted = self._predicted(sample.x, x, absorb)
        labels = index_of(x, y)
        return plot_diagnostics(self._core, self._design, self._method, sample, fitted, labels)

    def _warn(self, min_obs: int | None = None) -> "Fit":
        """Warn of whatever the data could not give, and return this fit."""
        warn_of_shortfalls(self._design, self._core, self._method, min_obs)
        return self

    def __getstate__(self) -> State:
        series = None
        if self._series is not None:
            series = {"lags": self._series.lags, "recent": self._series.recent}
        return {
            "format": form.FORMAT,
            "design": form.pack_design(self._design.as_given()),
            "groups": self._core.state(),
            "method": {name: getattr(self._method, name) for name in form.METHOD},
            "absorbed": self._effects.pack(),
            "series": series,
            **self._pack_instruments(),
        }

    def __setstate__(self, stored: State) -> None:
        with form.opening(stored, "Fit") as state:
            self._method = Method(**{name: state["method"][name] for name in form.METHOD})
            self._design = _with_quantiles(form.unpack_design(state["design"]), self._method)
            groups = form.check_covered(state["groups"], self._design)
            self._core = _orthofit.Fitted.from_state(self._design.layout, groups)
            self._effects = Effects.unpack(self._design, self._core, state["absorbed"])
            series = state["series"]
            self._series = Series(series["lags"], series["recent"]) if series else None
            self._unpack_instruments(state)
