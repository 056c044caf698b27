"""A comparison with a peer, and the speed-up that it must reach."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from benches.problems import Problem
from benches.timing import Answer


@dataclass(frozen=True)
class Contest:
    """Two calls on the same input, whose answers must agree to `tolerance`."""

    ours: Callable[[], Answer]
    peer: Callable[[], Answer]
    tolerance: float = 1e-9
    read: Callable[[Any], Answer] = list
    """Takes either result to what is compared, outside the timing."""
    reference: Callable[[], Answer] | None = None
    """Gives the answer to check ours against, if the peer solves another problem."""
    shows_errors: bool = False
    """Whether each side's error against that is reported beside its time."""
    peer_reference: Callable[[], Answer] | None = None
    """Gives the answer to measure the peer's error against, if that is not the same."""


@dataclass(frozen=True)
class Case:
    name: str
    peer: str
    prepare: Callable[[], Contest]
    required: float | None = None
    goal: float | None = None
    problem: Problem | None = None
    """Set for the `lstsq` rows, which are also compared with the machine's limit."""
