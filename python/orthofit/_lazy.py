"""Attributes that are computed once."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar, cast

Value = TypeVar("Value")


class lazy(Generic[Value]):
    """As ``functools.cached_property``, but with no lock.

    Before Python 3.12 that takes one, which a fork can copy while it is held.
    """

    def __init__(self, compute: Callable[[Any], Value]) -> None:
        self._compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> Value:
        if instance is None:
            return cast(Value, self)
        value: Value = vars(instance).setdefault(self._compute.__name__, self._compute(instance))
        return value
