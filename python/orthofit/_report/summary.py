"""A fit's results for each target, and the tables of `Fit.summary` and `Fit.to_frame`."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from orthofit import _orthofit
from orthofit._design.design import Design
from orthofit._design.method import Method
from orthofit._input.arrays import Array
from orthofit._report.answers import long_frame
from orthofit._report.instruments import InstrumentTests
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
    "scale",
    "fvalue",
    "aic",
    "bic",
)
_COLUMN_FORMATS = {
    "coef": ".6g",
    "stderr": ".4g",
    "t": ".4g",
    "p": ".3g",
    "lower": ".5g",
    "upper": ".5g",
}
"""The columns of a table of coefficients, each with the format of its numbers."""
_NAMES_OF_LOSSES = {
    "squared": "least squares",
    "absolute": "least absolute deviations",
    "quantile": "quantile regression",
    "huber": "Huber M-estimate",
    "bisquare": "bisquare M-estimate",
    "distance": "orthogonal distance regression",
}
_ERRORS_OF_LOSSES = {
    "absolute": "Hendricks-Koenker",
    "quantile": "Hendricks-Koenker",
    "huber": "M-estimate",
    "bisquare": "M-estimate",
    "distance": "known sigma and sigma_x",
}


class SmoothSummary(NamedTuple):
    """What the tables show of a smooth term."""

    name: str
    edf: float
    """The effective degrees of freedom."""
    width: int
    """The number of columns."""


class Described(NamedTuple):
    """What the tables show of one target of a fit."""

    target: str
    design: Design
    method: Method
    columns: Mapping[str, Array]
    """The columns of the table of coefficients. A fit with no inference has only ``coef``."""
    statistics: Mapping[str, float]
    smooths: list[SmoothSummary]
    absorbed: list[str]
    """The names of the absorbed factors."""
    counts: list[int]
    """The number of clusters in each clustering, or the lags and then any panel's periods."""
    test_df: Array | None
    """The degrees of freedom of each coefficient's t, where each has its own."""
    instrument_notes: Sequence[str] = ()
    """The lines that name any instruments, and give their tests."""

    @property
    def shown(self) -> dict[str, int]:
        """The position of each coefficient that the tables show, by name.

        A smooth's coefficients are left out, since its curve is what matters.
        """
        hidden = {j for _, span in self.design.smooths for j in span}
        return {name: j for j, name in enumerate(self.design.names) if j not in hidden}

    @property
    def method_name(self) -> str:
        """The method, in words."""
        return _method_in_words(self.method, bool(self.instrument_notes))

    @property
    def shows_r2(self) -> bool:
        """Whether the tables show R², which says little of a quantile or of a robust fit."""
        return self.method.tuning is None and self.method.loss != "quantile"

    @property
    def errors(self) -> str:
        """The kind of standard errors, in words."""
        if not self.method.is_least_squares:
            return _ERRORS_OF_LOSSES[self.method.loss]
        kind = self.method.cov_type
        counts = self.counts
        if self.method.clusters and counts:
            names = (
                f"{name} ({count:,})"
                for name, count in zip(self.method.clusters, counts, strict=True)
            )
            correction = "" if kind == "cluster" else f"{kind}, "
            return f"{correction}clustered by {' and '.join(names)}"
        if kind in ("HAC", "DK") and counts:
            lags, *periods = counts
            name = "Newey-West" if kind == "HAC" else "Driscoll-Kraay"
            if kind == "HAC" and periods:
                name += " within units"
            return f"{name}, {lags} {'lag' if lags == 1 else 'lags'}"
        return {"known": "known sigma", "GLS": "known covariance"}.get(kind, kind)


def describe(
    design: Design,
    core: _orthofit.Fitted,
    method: Method,
    absorbed: list[str],
    level: float = 0.95,
    tests: InstrumentTests | None = None,
) -> list[Described]:
    """Return what the tables show of each target, with intervals at ``level``."""
    columns = [core["coef"]]
    if method.has_inference:
        columns += [core["stderr"], core["tvalues"], core["pvalues"], *core.conf_int(level)]
    statistics = {name: core[name] for name in _STATISTICS}
    edf = core["column_edf"]
    counts = core.counts()
    test_df = core["df_test"] if method.cov_type == "CR2" else None
    return [
        Described(
            target,
            design,
            method,
            {name: values[:, i] for name, values in zip(_COLUMN_FORMATS, columns, strict=False)},
            {name: values[i] for name, values in statistics.items()},
            [SmoothSummary(name, edf[span, i].sum(), len(span)) for name, span in design.smooths],
            absorbed,
            counts[i],
            None if test_df is None else test_df[:, i],
            tests.notes(design.endogenous_names, i) if tests else (),
        )
        for i, target in enumerate(design.targets.labels("y"))
    ]


def _method_in_words(method: Method, is_instrumented: bool) -> str:
    """Return the name of a method, such as "weighted least squares"."""
    words = []
    if method.penalised:
        words.append("penalised")
    if method.bounded:
        words.append("bounded")
    if method.weighted:
        words.append("weighted")
    if method.cov_type == "GLS":
        words.append("generalised")
    if is_instrumented:
        words.append("two-stage")
    words.append(_NAMES_OF_LOSSES[method.loss])
    if method.loss == "quantile" and not isinstance(method.quantile, tuple):
        words.append(f"at {method.quantile:.12g}")
    return " ".join(words)


def _notes(fit: Described) -> list[str]:
    """Return the lines that follow the table of coefficients."""
    method = fit.method
    statistics = {**fit.statistics, "df_resid": round(fit.statistics["df_resid"], 2)}
    notes = [
        f"{smooth.name}: {smooth.edf:.2f} effective df of {smooth.width}" for smooth in fit.smooths
    ]
    singletons = statistics["singletons"]
    if fit.absorbed:
        dropped = f"; singletons dropped: {singletons:,}" if singletons else ""
        notes.append(f"Fixed effects: {', '.join(fit.absorbed)}{dropped}")
    dropped_rows = 0 if method.rows is None else method.rows - statistics["nobs"] - singletons
    if dropped_rows:
        cause = "a missing value or a weight of zero" if method.weighted else "a missing value"
        notes.append(f"Rows dropped for {cause}: {dropped_rows:,}")
    notes.append(
        "Observations {nobs:,}, rank {rank}, residual df {df_resid:,.10g}".format(**statistics)
    )
    goodness = "R² {r2:.6g}, adjusted {adj_r2:.6g}"
    if fit.absorbed:
        goodness += ", within {r2_within:.6g}"
    goodness += ", sigma {sigma:.6g}"
    if method.tuning is not None:
        notes.append(f"Scale {statistics['scale']:.6g}, tuning {method.tuning:g}")
    elif fit.shows_r2:
        notes.append(goodness.format(**statistics))
    if not method.has_inference:
        notes.append("Standard errors are defined only for a fit with no penalty or bound.")
        return notes
    criteria = "F {fvalue:.6g}"
    if method.is_least_squares and not fit.instrument_notes:
        criteria += ", AIC {aic:.6g}, BIC {bic:.6g}"
    if method.is_known:
        criteria += ", chi² {rss:.6g}"
    notes.append(criteria.format(**statistics))
    notes.append(f"Standard errors: {fit.errors}")
    notes += fit.instrument_notes
    if statistics["rank"] < len(fit.design.names):
        notes.append("nan: the data cannot identify this coefficient.")
    elif method.quantile is not None and np.isnan(fit.columns["stderr"]).any():
        notes.append("nan: the rows are too few, or too often tied, to give a density here.")
    return notes


def _section(fit: Described) -> Section:
    headings = {"lower": "2.5%", "upper": "97.5%"}
    if fit.method.is_known:
        headings["t"] = "z"
    columns = [
        (headings.get(column, column), values, _COLUMN_FORMATS[column])
        for column, values in fit.columns.items()
    ]
    if fit.test_df is not None:
        columns.insert(list(fit.columns).index("p"), ("df", fit.test_df, ".4g"))
    head = ["", *(heading for heading, _, _ in columns)]
    rows = [
        [name, *(format(values[j], style) for _, values, style in columns)]
        for name, j in fit.shown.items()
    ]
    return Section(f"{fit.target}: {fit.method_name}", [[head], rows], _notes(fit))


def report(targets: Sequence[Described]) -> Report:
    """Return the result of `Fit.summary`, which has a table for each target."""
    return Report.of(list(map(_section, targets)))


def frame(targets: Sequence[Described], backend: Any) -> Any:
    """Return the result of `Fit.to_frame`, which has a row for each target and coefficient."""
    design = targets[0].design
    unknown = np.full(len(design.names), np.nan)
    columns = {
        name: np.column_stack([fit.columns.get(name, unknown) for fit in targets])
        for name in _COLUMN_FORMATS
    }
    return long_frame(design, {"name": design.names}, columns, backend)
