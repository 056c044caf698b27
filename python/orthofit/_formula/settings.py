"""Which other rows a term may depend on, in each way of fitting a model."""

from enum import Enum
from typing import NamedTuple

from orthofit._formula.functions import Reach


class _Ban(NamedTuple):
    """A reach that a setting refuses."""

    reach: Reach
    reason: str
    """The rest of the message, which starts with the name of the term."""


_GIVE_VALUES = "Give its values as numbers, as in I(x - 3.5) or bs(x, knots=…, lower_bound=…, …)"
_GROUP_IT = "Group it, as in x.groupby(g).shift(); or, for one series, make the column first"


class Setting(Enum):
    """A way of fitting, with what it cannot allow."""

    STREAM = (
        _Ban(Reach.LEARNT, f"learns from all the rows, which a stream never has. {_GIVE_VALUES}"),
        _Ban(
            Reach.OTHER_ROWS | Reach.OUTSIDE,
            "looks at other rows, which a stream does not have at hand. Make the column first",
        ),
    )
    WINDOWS = (
        _Ban(
            Reach.LEARNT,
            f"learns from all the rows, so later rows would change an earlier window. "
            f"{_GIVE_VALUES}",
        ),
        _Ban(
            Reach.LATER,
            "looks at later rows, which would change an earlier window. If that is meant, make "
            "the column first",
        ),
    )
    GROUPS = (
        _Ban(
            Reach.STATISTIC,
            "learns from the rows of all the groups of by. Give its values as numbers, or group "
            'it, as in I(x - x.groupby(g).transform("mean"))',
        ),
        _Ban(
            Reach.UNGROUPED,
            f"looks at other rows, which may be in other groups of by. {_GROUP_IT}",
        ),
    )
    PANEL = (
        _Ban(
            Reach.ORDER,
            "would run from one unit, absorbed level or cluster into the next. In a panel, pass "
            f"panel=(unit, time), which lag(x), lead(x) and diff(x) follow. {_GROUP_IT}",
        ),
    )

    def check(self, name: str, reach: Reach) -> None:
        """Refuse the term ``name`` if this setting does not allow its reach."""
        for ban in self.value:
            if reach & ban.reach:
                raise ValueError(f"{name} {ban.reason}")


def check_for_folds(name: str, reach: Reach) -> None:
    """Refuse a term that a fit to one fold's training rows could not predict the others with."""
    if reach & Reach.THIS_TABLE and reach & Reach.OTHER_ROWS:
        raise ValueError(
            f"{name} depends on the other rows, so those that a fold leaves out would leak into "
            "its fit. If that is meant, make the column first"
        )
