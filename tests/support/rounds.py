"""Runs a seeded check many times.

ORTHOFIT_STRESS_ROUNDS sets the rounds of each check, and ORTHOFIT_STRESS_SEED picks other ones.
A failure lists its rounds, and `check(generator(check, round))` repeats one.
"""

import faulthandler
import os
import sys

import pytest

from support.matrices import seeded

SEED = int(os.environ.get("ORTHOFIT_STRESS_SEED", "0"))
HANG_SECONDS = 120


def generator(check, index):
    return seeded(check.__name__, SEED, index)


def run_rounds(check, usual):
    rounds, failures = int(os.environ.get("ORTHOFIT_STRESS_ROUNDS", usual)), []
    try:
        for index in range(rounds):
            faulthandler.dump_traceback_later(HANG_SECONDS, exit=True, file=sys.__stderr__)
            try:
                check(generator(check, index))
            except (KeyboardInterrupt, pytest.skip.Exception):
                raise
            except BaseException as error:
                message = " ".join(str(error).split())[:150]
                failures.append(f"round {index}: {type(error).__name__} {message}")
    finally:
        faulthandler.cancel_dump_traceback_later()
    if failures:
        pytest.fail("\n".join([f"{len(failures)} of {rounds}", *failures[:20]]), pytrace=False)


class Checks(list):
    """A module's checks. It lists each function that it decorates."""

    def __call__(self, function):
        self.append(function)
        return function

    @property
    def each(self):
        """The mark that makes a test take each check in turn, as `function`."""
        return pytest.mark.parametrize("function", self, ids=lambda function: function.__name__)
