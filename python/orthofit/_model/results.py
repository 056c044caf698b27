"""The numbers that a fit holds: its coefficients, their errors, and its statistics."""

from typing import Any

import numpy as np

from orthofit import _orthofit
from orthofit._design.design import Design
from orthofit._design.method import Method
from orthofit._input.arrays import Array
from orthofit._model.effects import Effects
from orthofit._model.inference import read_confidence_level, require_diagnostics, require_inference
from orthofit._report.shortfalls import warn_of_no_density


class Results:
    """The part of `Fit` that reads the core's results, and gives them the axes of the targets."""

    _design: Design
    _core: _orthofit.Fitted
    _method: Method
    _effects: Effects

    def _result(self, name: str) -> Any:
        """Return one of the core's results, with the targets' axes as ``y`` had them."""
        return self._design.by_target(self._core[name])

    def _count(self, name: str) -> Any:
        """Return one of the core's results as integers."""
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
        """The rank of the design, which includes the intercept but not any absorbed effects."""
        return self._count("rank")

    @property
    def nobs(self) -> Any:
        """The number of observations. Rows of weight 0 are not observations."""
        return self._count("nobs")

    @property
    def df_resid(self) -> Any:
        """The residual degrees of freedom, ``nobs - edf``.

        This is a whole number unless there is a penalty or a smooth.
        """
        if self._method.penalised or self._design.smooths:
            return self._result("df_resid")
        return self._count("df_resid")

    @property
    def edf(self) -> Any:
        """The effective degrees of freedom that the fit uses.

        This is the rank plus the degrees of freedom of any absorbed effects. A penalty or a smooth
        makes it smaller.
        """
        return self._result("edf")

    @property
    def rss(self) -> Any:
        """The weighted residual sum of squares, without the penalties."""
        return self._result("rss")

    @property
    def sigma(self) -> Any:
        """The residual standard deviation, ``sqrt(rss / df_resid)``."""
        return self._result("sigma")

    @property
    def r2(self) -> Any:
        """R squared, the share of the target's variation that the model explains.

        Variation is measured about the mean if the columns span a constant, and otherwise about 0.
        """
        return self._result("r2")

    @property
    def adj_r2(self) -> Any:
        """R squared, adjusted for the degrees of freedom."""
        return self._result("adj_r2")

    @property
    def fvalue(self) -> Any:
        """The F statistic that tests the model against a constant alone.

        Unless the standard errors are classical, it is Wald's statistic under the fit's covariance.
        """
        return self._result("fvalue")

    @property
    def aic(self) -> Any:
        """Akaike's information criterion."""
        return self._result("aic")

    @property
    def bic(self) -> Any:
        """The Bayesian information criterion."""
        return self._result("bic")

    @property
    def r2_within(self) -> Any:
        """R squared after the absorbed effects are projected out. It is NaN if there are none."""
        return self._result("r2_within")

    @property
    def effects(self) -> dict[str | int, dict[Any, Any]]:
        """The absorbed fixed effects, as ``effects[factor][level]``.

        The key of a factor is its name, or its position if it has no name. The absorbed slopes of
        ``t`` for the levels of ``g`` have the key ``"g[[t]]"``.
        """
        return self._effects.by_level()

    @property
    def chi2(self) -> Any:
        """The sum of the squared residuals, each in units of its known standard deviation.

        Only a fit that was given ``sigma`` has this.
        """
        if not self._method.is_known:
            raise ValueError("chi2 needs errors of known size: fit with sigma, or use rss")
        return self.rss

    @property
    def scale(self) -> Any:
        """The robust estimate of the errors' size, ``median(abs(residual)) / 0.6745``.

        Each residual is first multiplied by the square root of its weight. Only a Huber or bisquare
        fit has a scale.
        """
        self._require_robust("scale")
        return self._result("scale")

    def _require_robust(self, what: str) -> None:
        if self._method.tuning is None:
            raise ValueError(f'{what} belongs to a fit with loss="huber" or "bisquare"')

    def _inferred(self, name: str) -> Array:
        """Return one of the core's results that only a fit with standard errors has."""
        require_inference(self._method, name)
        if self._method.loss == "absolute":
            # A median is often fitted for its coefficients alone, so it gave no warning then.
            warn_of_no_density(self._design, self._core)
        return np.asarray(self._result(name))

    @property
    def stderr(self) -> Array:
        """The standard errors of `coef`. One is NaN if the data do not identify its coefficient."""
        return self._inferred("stderr")

    @property
    def cov(self) -> Array:
        """The covariance of the coefficients: ``(p, p)``, or ``(p, p, k)``."""
        flat = self._inferred("cov")
        p = len(self._design.names)
        return flat.reshape(p, p, *flat.shape[1:])

    @property
    def tvalues(self) -> Array:
        """The t statistics of the coefficients, ``coef / stderr``."""
        return self._inferred("tvalues")

    @property
    def df_test(self) -> Array:
        """The degrees of freedom of each t value. They differ between coefficients under CR2."""
        return self._inferred("df_test")

    @property
    def pvalues(self) -> Array:
        """The two-sided p-values of `tvalues`, from Student's t on `df_test` degrees of freedom."""
        return self._inferred("pvalues")

    def conf_int(self, level: float = 0.95) -> Array:
        """Return the lower and the upper confidence limit of each coefficient, at ``level``.

        The result has the shape ``(p, 2)``, or ``(p, 2, k)`` for ``k`` targets.
        """
        require_inference(self._method, "conf_int")
        limits = self._core.conf_int(read_confidence_level(level))
        return np.asarray(self._design.by_target(np.stack(limits, axis=1)))

    @property
    def f_pvalue(self) -> Any:
        """The p-value of `fvalue`."""
        require_inference(self._method, "f_pvalue")
        return self._result("f_pvalue")

    @property
    def vif(self) -> Array:
        """The variance inflation factor of each coefficient but the intercept.

        It is infinite for a coefficient that the data do not identify.
        """
        require_diagnostics(self._method, "vif")
        return np.asarray(self._result("vif"))
