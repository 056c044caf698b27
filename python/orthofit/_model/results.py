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
        """The rank of the coefficients' columns: with the intercept, and without fixed effects."""
        return self._count("rank")

    @property
    def nobs(self) -> Any:
        """The number of observations. Rows of weight 0 are not observations."""
        return self._count("nobs")

    @property
    def df_resid(self) -> Any:
        """``nobs - edf``; a whole number unless there is a penalty or a smooth."""
        if self._method.penalised or self._design.smooths:
            return self._result("df_resid")
        return self._count("df_resid")

    @property
    def edf(self) -> Any:
        """The degrees of freedom used: the rank plus the fixed effects; fewer under a penalty."""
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
        """R squared: about the mean if the columns span a constant, and otherwise about zero."""
        return self._result("r2")

    @property
    def adj_r2(self) -> Any:
        """R squared, adjusted for the degrees of freedom."""
        return self._result("adj_r2")

    @property
    def fvalue(self) -> Any:
        """The F statistic against a constant alone; Wald's unless the errors are classical."""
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
        """R squared of what the fixed effects leave; NaN if there are none."""
        return self._result("r2_within")

    @property
    def effects(self) -> dict[str | int, dict[Any, Any]]:
        """The fixed effects, as ``effects[factor][level]``.

        A factor goes by its name, or by its position if it has none. The slopes of ``t`` for the
        levels of ``g`` go by ``"g[[t]]"``.
        """
        return self._effects.by_level()

    @property
    def chi2(self) -> Any:
        """The sum of the squared residuals, each in units of its known standard deviation."""
        if not self._method.is_known:
            raise ValueError("chi2 needs errors of known size: fit with sigma, or use rss")
        return self.rss

    @property
    def scale(self) -> Any:
        """The robust size of the residuals, ``median(abs(residual)) / 0.6745``.

        Only a Huber or bisquare fit has one. Each residual is taken times the root of its weight.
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
        """The standard errors; NaN for a coefficient that the data cannot identify."""
        return self._inferred("stderr")

    @property
    def cov(self) -> Array:
        """The covariance of the coefficients: ``(p, p)``, or ``(p, p, k)``."""
        flat = self._inferred("cov")
        p = len(self._design.names)
        return flat.reshape(p, p, *flat.shape[1:])

    @property
    def tvalues(self) -> Array:
        """``coef / stderr``."""
        return self._inferred("tvalues")

    @property
    def df_test(self) -> Array:
        """The degrees of freedom of each t value. They differ between coefficients under CR2."""
        return self._inferred("df_test")

    @property
    def pvalues(self) -> Array:
        """Two-sided p-values, from Student's t."""
        return self._inferred("pvalues")

    def conf_int(self, level: float = 0.95) -> Array:
        """Return the lower and upper limits of each coefficient: ``(p, 2)``, or ``(p, 2, k)``."""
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
        """The variance inflation of each coefficient after the intercept; inf if it is aliased."""
        require_diagnostics(self._method, "vif")
        return np.asarray(self._result("vif"))
