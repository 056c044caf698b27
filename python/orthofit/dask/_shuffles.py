"""Refuses inputs whose rows a join or a shuffle may have put in different orders."""

from orthofit._input.shuffles import shuffles_of
from orthofit.dask._graph import Roles
from orthofit.dask._pairing import is_frame


def relies_on_labels(given: Roles) -> bool:
    """Whether the inputs' rows are sure to match only if their index labels are unique.

    A join or a shuffle puts its rows in another order on each run. So all the inputs must come
    from the same run, unless the shuffle was a sort by the index, which fixes the order of unique
    labels. Any other inputs that come from a shuffle are refused.
    """
    shuffles = {role: shuffles_of(value) for role, value in given.items()}
    shuffled = [role for role in given if shuffles[role]]
    is_one_kind = len(set(map(is_frame, given.values()))) == 1
    if not shuffled or (len(set(shuffles.values())) == 1 and is_one_kind):
        return False
    is_sorted = all(getattr(given[role], "known_divisions", False) for role in shuffled)
    if is_sorted and all(is_frame(value) or hasattr(value, "iloc") for value in given.values()):
        return True
    others = [role for role in given if role != shuffled[0]]
    raise ValueError(
        f"{shuffled[0]} comes from a join or a shuffle, which orders its rows anew on each run, "
        f"and {' or '.join(others)} is not from the same run; pass columns of the one DataFrame "
        "as they are, or persist the DataFrame and then take them"
    )
