"""Two-stage least squares: fits a joint design, and makes a `Fit` of each stage."""

from collections.abc import Callable
from typing import Any

import numpy as np

from orthofit import _orthofit
from orthofit._design.design import Design
from orthofit._design.instruments import stages_of
from orthofit._design.method import Method
from orthofit._errors import NoObservationsError
from orthofit._input.sample import Sample
from orthofit._model.fit import Fit
from orthofit._report.instruments import InstrumentTests, refuse_too_few, warn_of_instruments


class TwoStages:
    """A model with instruments, ready to be fitted to rows or to their summaries."""

    def __init__(self, joint: Design, spec: _orthofit.Spec, method: Method) -> None:
        first, second = stages_of(joint)
        self.first = first.design
        self.second = second.design
        self.method = method
        refuse_too_few(self.first.instrument_names, self.second.endogenous_names)
        self.core = _orthofit.TwoStageModel(
            spec, (self.first.layout, first.inputs), (self.second.layout, second.inputs)
        )

    def fit(
        self, sample: Sample, progress: Callable[[int], Any] | None, min_obs: int | None
    ) -> Fit:
        fields = self.core.fit(sample, progress)
        if not fields["second"].has_observations():
            raise NoObservationsError(sample.why_unfitted(fields["second"]))
        return self._finished(fields, sample.structure.factors)._warn(min_obs)

    def fit_summaries(self, summaries: _orthofit.Summaries, min_obs: int | None) -> Fit:
        return self._finished(self.core.fit_summaries(summaries), ())._warn(min_obs)

    def _finished(self, fields: dict[str, Any], factors: Any) -> Fit:
        first_stages = fields["first_stages"]
        tests = self._tests(first_stages)
        warn_of_instruments(self.first, self.second, first_stages, tests)
        fit = Fit(self.second, fields["second"], self.method, factors)
        fit._instrument_tests = tests
        if len(first_stages) == 1:
            method = self.method
            if method.is_known:
                method = method._replace(cov_type="classical")
            fit._first_stage = Fit(self.first, first_stages[0]["fitted"], method, factors)
        return fit

    def _tests(self, first_stages: list[dict[str, Any]]) -> InstrumentTests:
        """Gather the tests of each group of targets. A target that has none gets NaN."""
        targets = self.second.targets.width
        weak = np.full((4, self.first.targets.width, targets), np.nan)
        sargan = np.full((4, targets), np.nan)
        wu_hausman = sargan.copy()
        for stage in first_stages:
            weak[..., stage["targets"]] = stage["weak_instruments"][..., np.newaxis]
            if stage["sargan"].size:
                sargan[:, stage["targets"]] = stage["sargan"]
                wu_hausman[:, stage["targets"]] = stage["wu_hausman"]
        # The core gives chi-squared over its degrees of freedom.
        sargan[0] *= sargan[1]
        return InstrumentTests(self.first.instrument_names, weak, sargan, wu_hausman)
