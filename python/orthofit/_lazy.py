"""Attributes that are computed once."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar, cast

Computed = TypeVar("Computed")


class lazy(Generic[Computed]):
    """A property that is computed once, like ``functools.cached_property``, but takes no lock.

    Before Python 3.12, ``cached_property`` takes a lock, which a fork can copy while it is held.
    """

    def __init__(self, compute: Callable[[Any], Computed]) -> None:
        self._compute = compute
        self.__doc__ = compute.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> Computed:
        if instance is None:
            return cast(Computed, self)
        value: Computed = vars(instance).setdefault(self._compute.__name__, self._compute(instance))
        return value
