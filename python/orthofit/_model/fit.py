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

    It can be pickled. It keeps none of the rows, so the methods that need them take them again. If
    the model came from a formula, pass them as one table in place of ``x``, and leave ``y`` out.

    Below, ``p`` is the number of coefficients. If ``y`` had ``k`` columns, each is a target, and
    every result gains a last axis of length ``k``. If ``y`` had more axes, every result ends with
    all but the first of them. Statistics are as statsmodels defines them.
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
            Equations in the coefficients' `names`, such as ``"a = b, 2 * c = 1"``, or the matrix
            ``R`` of the hypothesis ``R @ coef = q``. It may also name whole terms, such as a
            factor. Those are tested jointly, in the way that `anova` of type 2 tests one term.
        q : float or (r,) array_like, optional
            The right side of the hypothesis, if that is given as a matrix. The default is 0.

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
        """Return the analysis-of-variance table, which tests each term of the model.

        Each test is Wald's F under the fit's covariance. ``type`` chooses which other terms are
        allowed for: 1 means those that come before the term, 2 means all that do not contain it,
        and 3 means all the others.

        The table prints as `summary` does, and has ``to_frame()``. Its columns are also the arrays
        ``names``, ``df``, ``sum_sq``, ``statistic``, ``df_denom`` and ``pvalue``.
        """
        require_inference(self._method, "anova")
        return term_table(self, type)

    def estimate(self, function: Any, q: Any = None) -> Estimates:
        """Return linear combinations of the coefficients, with their standard errors.

        ``function`` is an expression in the coefficients' `names`, such as
        ``"male + 12 * male:educ"``, or a list of such expressions. It may also be a matrix ``R``,
        and the estimates are then ``R @ coef - q``, where ``q`` is 0 by default.
        """
        require_inference(self._method, "estimate")
        return estimate_functions(self, function, q)

    def means(self, factor: Any, data: Any = None, by: Any = None) -> Estimates:
        """Return the estimated marginal mean at each level of a factor, as R's emmeans does.

        The model predicts every combination of the levels of its factors, with each numeric input
        at its mean. Those predictions are averaged over the other factors, with equal weights.

        Parameters
        ----------
        factor : str or list of str
            The input whose levels get a mean each. A list gives one for each combination.
        data : table, optional
            The rows that give the numeric inputs' means. A model of factors alone needs none.
        by : str or list of str, optional
            Another input, within each level of which the means are given and compared.
        """
        require_inference(self._method, "means")
        return marginal_means(self, factor, data, by)

    def slopes(self, input: Any, data: Any, by: Any = None) -> Estimates:
        """Return the average marginal effect of an input, over the rows of ``data``.

        For a number, this is the mean derivative of the prediction, through every term that uses
        the input. For a factor, it is the mean change in the prediction when every row is moved
        from the reference level to each other level.

        Parameters
        ----------
        input : str, int, or a list of them
            The name of the input, or its position if the model was fitted to an array.
        data : table or array_like
            The rows to average over. Those that have a missing input are left out.
        by : str or list of str, optional
            Columns of ``data``. Each combination of their levels gets an average of its own.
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
        """Return the leverage, the studentized residual and Cook's distance of each fitted row.

        Pass the same ``x``, ``y`` and ``weights`` as the fit had. Weights that it took by name may
        be left out. A row that was not an observation has NaN in each field of the named tuple.

        Returns
        -------
        leverage : ndarray
            The diagonal of the hat matrix.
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
        """Return the weight that a Huber or bisquare fit gives each row for its residual.

        It is 1 for a row that fits exactly, and falls towards 0 for an outlier. It is not
        multiplied by ``weights``. The rows are given as in `influence`, but may be new ones. A row
        that is not an observation gets NaN.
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

        The value is NaN for a row that has a missing input. It is NaN too for a level, or a
        combination of levels, that the fitted rows did not have.

        Parameters
        ----------
        x : array_like or table
            Columns are matched by name if both ``x`` and the model have names, else by position.
        absorb : column of labels, or list of such columns, optional
            The new rows' levels of the absorbed factors. By default they are columns of ``x``.
        """
        inputs = self._design.read_inputs(x)
        return np.asarray(self._design.by_target(self._predicted(inputs, x, absorb)))

    def residuals(self, x: Any, y: Any = None, *, absorb: Any = None) -> Array:
        """Return ``y - predict(x)``. If ``y`` is left out, it is read from the table ``x``."""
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
        """Return the mean of the squared, or of the absolute, `residuals` of these rows.

        The mean is not weighted, and it leaves out the rows that have a missing value.
        """
        if loss not in ("squared", "absolute"):
            raise ValueError(f'loss must be "squared" or "absolute", not {loss!r}')
        power = 2 if loss == "squared" else 1
        return np.nanmean(np.abs(self.residuals(x, y, absorb=absorb)) ** power, axis=0)

    def predict_interval(
        self, x: Any, level: float = 0.95, kind: Literal["observation", "mean"] = "observation"
    ) -> tuple[Array, Array]:
        """Return the ``(lower, upper)`` limits of the prediction for each row of ``x``.

        The limits are infinite for a row whose prediction the data do not identify.

        Parameters
        ----------
        x : array_like or table
            As in `predict`.
        level : float
            The confidence level.
        kind : {"observation", "mean"}
            "observation" gives the prediction interval of a new observation of weight 1. "mean"
            gives the confidence interval of the fitted value itself.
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
        """Return the ``(lower, upper)`` limits of `forecast`, at the confidence ``level``.

        They allow for future shocks, but not for the uncertainty of the coefficients.
        """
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
        """Return a table of the coefficients and the statistics.

        It is a string, which a notebook shows as HTML. It also has the methods ``to_html()``,
        ``to_latex()`` and ``to_markdown()``.
        """
        return report(self._described())

    def to_frame(self, backend: Any = "pandas", level: float = 0.95) -> Any:
        """Return a data frame with a row for each coefficient of each target.

        Its columns are ``name``, ``coef``, ``stderr``, ``t``, ``p``, and the confidence limits
        ``lower`` and ``upper`` at ``level``. If ``y`` was not 1-D, it also has ``target``.
        ``backend`` is ``"pandas"``, ``"polars"`` or ``"pyarrow"``, or one of those modules.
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
        """Draw the data, the curve, its 95% bands and the residuals, and return the main axes.

        Parameters
        ----------
        x, y, absorb
            The rows to draw, as in `residuals`.
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default a new figure is made.
        against : str or int, optional
            The name or the position of an input, whose partial effect is then drawn. The other
            inputs are held at their medians, or at their most common levels.
        by : str or int, optional
            With ``against``, another input, each of whose values gets a curve.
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
        """Draw coefficients with their confidence intervals at ``level``, and return the axes.

        If the coefficients are those of one factor, they are drawn against its levels, with the
        reference level at zero, as in an event study. Otherwise they are listed by name. A
        coefficient that the data do not identify is not drawn.

        Parameters
        ----------
        term : str, optional
            A term as the formula spells it, or an input that only one term uses. By default every
            term is drawn, apart from the intercept and any smooth.
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default a new figure is made.
        """
        level = read_confidence_level(level)
        columns = None if term is None else ModelTerms(self._design).columns_using(str(term))
        return plot_coefficients(self._described(level), self._core.aliased(), columns, level, ax)

    def plot_diagnostics(
        self, x: Any, y: Any = None, weights: Any = None, *, absorb: Any = None
    ) -> Any:
        """Draw a residual plot, a normal Q-Q plot and a leverage plot, and return their axes.

        Pass the fitted rows again, as for `influence`. The three most influential rows are
        labelled. If `influence` is not defined for this fit, there is no leverage plot.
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
