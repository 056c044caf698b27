"""The results that only a fit with instruments has."""

from typing import Any, NamedTuple, TypeVar

from orthofit._design.design import Design
from orthofit._input.arrays import Array
from orthofit._report.instruments import InstrumentTests
from orthofit._storage import form
from orthofit._storage.migrations import State

_SameFit = TypeVar("_SameFit", bound="Instrumented")
_STORED_TESTS = ("weak_instruments", "sargan", "wu_hausman")


class InstrumentTest(NamedTuple):
    """A test of a fit's instruments. With several targets, each number has a last axis of them."""

    statistic: Any
    df: Any
    """The degrees of freedom: one number for chi-squared, and a pair for F."""
    pvalue: Any


class Instrumented:
    """The part of `Fit` that holds its first stage and the tests of its instruments."""

    _design: Design
    _instrument_tests: InstrumentTests | None = None
    _first_stage: Any = None

    def _require_instruments(self, what: str) -> InstrumentTests:
        if self._instrument_tests is None:
            raise ValueError(f"{what} needs a fit with instruments, as in y ~ w | x ~ z")
        return self._instrument_tests

    def _degrees(self, df: Array) -> Any:
        """Return degrees of freedom as a plain number, or an array if there are several targets."""
        if not self._design.targets.is_vector:
            return self._design.by_target(df.copy())
        return int(df[0]) if df[0].is_integer() else float(df[0])

    @property
    def first_stage(self: _SameFit) -> _SameFit:
        """The `Fit` of the endogenous columns on the controls and the instruments.

        It has the same rows, weights, absorbed effects and kind of standard errors as this fit.
        """
        self._require_instruments("first_stage")
        if self._first_stage is None:
            raise ValueError(
                "the targets share no first stage, since they have different gaps or weights, or "
                "too few rows; fit one target to see its own"
            )
        first_stage: _SameFit = self._first_stage
        return first_stage

    @property
    def weak_instruments(self) -> InstrumentTest:
        """The test that the excluded instruments predict each endogenous column.

        This is Wald's F in the first stage, under that stage's covariance. The result has the
        fields ``statistic``, ``df`` and ``pvalue``, of which the first and the last have an entry
        for each endogenous column. By a rule of thumb, instruments are weak if F is below 10.
        """
        statistic, *df, pvalue = self._require_instruments("weak_instruments").weak_instruments
        statistic, pvalue = (self._design.by_target(each.copy()) for each in (statistic, pvalue))
        return InstrumentTest(statistic, tuple(self._degrees(each[0]) for each in df), pvalue)

    @property
    def sargan(self) -> InstrumentTest:
        """Sargan's chi-squared test of the hypothesis that all the instruments are valid.

        A small p-value suggests that some instrument is correlated with the errors. The test
        assumes classical errors. Its result has the fields ``statistic``, ``df`` and ``pvalue``. It
        is NaN, with 0 degrees of freedom, unless the instruments outnumber the endogenous columns.
        """
        statistic, df, _, pvalue = self._require_instruments("sargan").sargan.copy()
        by_target = self._design.by_target
        return InstrumentTest(by_target(statistic), self._degrees(df), by_target(pvalue))

    @property
    def wu_hausman(self) -> InstrumentTest:
        """Wu and Hausman's F test of the hypothesis that the endogenous columns are exogenous.

        A small p-value suggests that ordinary least squares would be biased. The test assumes
        classical errors. Its result has the fields ``statistic``, ``df`` and ``pvalue``.
        """
        statistic, *df, pvalue = self._require_instruments("wu_hausman").wu_hausman.copy()
        by_target = self._design.by_target
        return InstrumentTest(
            by_target(statistic), tuple(map(self._degrees, df)), by_target(pvalue)
        )

    def _pack_instruments(self) -> State:
        """Return the fields that instruments add to the stored form."""
        if (tests := self._instrument_tests) is None:
            return {}
        first_stage = self._first_stage and self._first_stage.__getstate__()
        arrays = {name: form.pack_array(getattr(tests, name)) for name in _STORED_TESTS}
        return {"stages": {"instruments": tests.instruments, "first_stage": first_stage, **arrays}}

    def _unpack_instruments(self, state: State) -> None:
        if "stages" not in state and not self._design.endogenous_names:
            return
        stored = state["stages"]
        weak, sargan, wu_hausman = (form.unpack_array(stored[name]) for name in _STORED_TESTS)
        shape = (4, len(self._design.endogenous_names), self._design.targets.width)
        if weak.shape != shape or not sargan.shape == wu_hausman.shape == shape[::2]:
            raise ValueError("the tests of its instruments do not match its columns")
        self._instrument_tests = InstrumentTests(stored["instruments"], weak, sargan, wu_hausman)
        if stored["first_stage"] is not None:
            first_stage: Any = object.__new__(type(self))
            first_stage.__setstate__(stored["first_stage"])
            self._first_stage = first_stage
