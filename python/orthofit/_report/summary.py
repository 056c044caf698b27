"""A fit's results for each target, and the tables of `Fit.summary` and `Fit.to_frame`."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from orthofit import _orthofit
from orthofit._design.design import Design, Method
from orthofit._input.arrays import Array
from orthofit._report.frames import as_frame
from orthofit._report.sections import Report, Section

_STATISTICS = (
    "nobs",
    "rank",
    "singletons",
    "df_resid",
    "rss",
    "r2",
    "adj_r2",
    "r2_within",
    "sigma",
    "fvalue",
    "aic",
    "bic",
)
_COLUMNS = {"coef": ".6g", "stderr": ".4g", "t": ".4g", "p": ".3g", "lower": ".5g", "upper": ".5g"}


class Described(NamedTuple):
    """One target of a fit."""

    target: str
    design: Design
    method: Method
    columns: Mapping[str, Array]
    """A value for each coefficient. There are only ``coef`` if the fit has no inference."""
    statistics: Mapping[str, float]
    smooths: list[tuple[str, float, int]]
    """The name, the effective degrees of freedom and the number of columns of each."""
    absorbed: list[str]
    counts: list[int]
    """Of clusters, or of lags."""

    @property
    def shown(self) -> dict[str, int]:
        """The position of each coefficient but a smooth's, since its curve is what matters."""
        hidden = {j for _, span in self.design.smooths for j in span}
        return {name: j for j, name in enumerate(self.design.names) if j not in hidden}

    @property
    def errors(self) -> str:
        """The kind of standard errors."""
        kind, counts = self.method.cov_type, self.counts
        if kind == "cluster" and counts:
            names = (
                f"{name} ({count:,})"
                for name, count in zip(self.method.clusters, counts, strict=True)
            )
            return f"clustered by {' and '.join(names)}"
        if kind == "HAC" and counts:
            return f"Newey-West, {counts[0]} lag{'s' * (counts[0] != 1)}"
        return {"known": "known sigma", "GLS": "known covariance"}.get(kind, kind)


def describe(
    design: Design, core: _orthofit.Fitted, method: Method, absorbed: list[str], level: float = 0.95
) -> list[Described]:
    columns = [core["coef"]]
    if method.has_inference:
        columns += [core["stderr"], core["tvalues"], core["pvalues"], *core.conf_int(level)]
    statistics = {name: core[name] for name in _STATISTICS}
    edf, counts = core["column_edf"], core.counts()
    return [
        Described(
            target,
            design,
            method,
            {name: values[:, i] for name, values in zip(_COLUMNS, columns, strict=False)},
            {name: values[i] for name, values in statistics.items()},
            [(name, edf[span, i].sum(), len(span)) for name, span in design.smooths],
            absorbed,
            counts[i],
        )
        for i, target in enumerate(design.targets.labels("y"))
    ]


def _section(fit: Described) -> Section:
    method, own = fit.method, {**fit.statistics, "df_resid": round(fit.statistics["df_resid"], 2)}
    title = "least squares" if method.loss == "squared" else "least absolute deviations"
    title = (
        "penalised " * method.penalised
        + "bounded " * method.bounded
        + "weighted " * method.weighted
        + "generalised " * (method.cov_type == "GLS")
        + title
    )
    head = ["", *({"lower": "2.5%", "upper": "97.5%"}.get(name, name) for name in fit.columns)]
    if method.is_known:
        head = [{"t": "z"}.get(name, name) for name in head]
    rows = [
        [name, *(format(values[j], _COLUMNS[kind]) for kind, values in fit.columns.items())]
        for name, j in fit.shown.items()
    ]
    notes = [f"{name}: {edf:.2f} effective df of {count}" for name, edf, count in fit.smooths]
    if fit.absorbed:
        dropped = f"; singletons dropped: {own['singletons']:,}" if own["singletons"] else ""
        notes.append(f"Fixed effects: {', '.join(fit.absorbed)}{dropped}")
    within = ", within {r2_within:.6g}" if fit.absorbed else ""
    if method.rows is not None and (count := method.rows - own["nobs"] - own["singletons"]):
        cause = "a missing value or a weight of zero" if method.weighted else "a missing value"
        notes.append(f"Rows dropped for {cause}: {count:,}")
    notes += [
        "Observations {nobs:,}, rank {rank}, residual df {df_resid:,.10g}".format(**own),
        ("R² {r2:.6g}, adjusted {adj_r2:.6g}" + within + ", sigma {sigma:.6g}").format(**own),
    ]
    if not method.has_inference:
        notes.append("Standard errors are defined only for least squares with no penalty or bound.")
    else:
        chi2 = ", chi² {rss:.6g}" * method.is_known
        notes.append(("F {fvalue:.6g}, AIC {aic:.6g}, BIC {bic:.6g}" + chi2).format(**own))
        notes.append(f"Standard errors: {fit.errors}")
        if own["rank"] < len(fit.design.names):
            notes.append("nan: the data cannot identify this coefficient.")
    return Section(f"{fit.target}: {title}", [[head], rows], notes)


def report(targets: Sequence[Described]) -> Report:
    return Report.of(list(map(_section, targets)))


def frame(targets: Sequence[Described], backend: Any) -> Any:
    design = targets[0].design
    columns: dict[str, Any] = {"name": design.names * len(targets)}
    if not design.targets.is_vector:
        columns = {"target": [each.target for each in targets for _ in design.names], **columns}
    unknown = np.full(len(design.names), np.nan)
    for name in _COLUMNS:
        columns[name] = np.concatenate([each.columns.get(name, unknown) for each in targets])
    return as_frame(columns, backend)
