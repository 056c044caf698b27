"""Runs an expression through formulaic, and looks after the state of the transforms that learn."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from orthofit._input.arrays import Array
from orthofit._input.sample import as_matrix, read_columns


def load_formulaic() -> Any:
    try:
        import formulaic
    except ImportError as error:
        raise ImportError(
            "a formula needs formulaic: install the extra orthofit[formula]"
        ) from error
    return formulaic


def _has_no_ends(given: Mapping[str, Any]) -> bool:
    is_centred = isinstance(given.get("constraints"), str)
    return None in (given["lower_bound"], given["upper_bound"]) or bool(given["df"]) or is_centred


_LEARNS: dict[str, Callable[[Mapping[str, Any]], bool]] = {
    "center": lambda given: True,
    "poly": lambda given: not given["raw"],
    "scale": lambda given: given["center"] is True or given["scale"] is True,
    "standardize": lambda given: given["center"] is True or given["rescale"] is True,
    **dict.fromkeys(("bs", "cc", "cr", "cs"), _has_no_ends),
}
"""formulaic's transforms with state, and whether each learns from the rows, given its arguments."""


def evaluate(
    code: str,
    name: str,
    columns: Mapping[str, Any],
    context: Mapping[str, Any],
    state: dict[str, Any] | None = None,
    wrap: Callable[[Any], Any] = lambda transform: transform,
) -> Any:
    """Run ``code``, with each of formulaic's transforms that learn passed through ``wrap``."""
    load_formulaic()
    from formulaic.transforms import TRANSFORMS
    from formulaic.utils.layered_mapping import LayeredMapping
    from formulaic.utils.stateful_transforms import stateful_eval

    learning = {word: wrap(TRANSFORMS[word]) for word in _LEARNS if word in code}
    names = LayeredMapping(LayeredMapping(columns, name="data"), context, learning, TRANSFORMS)
    try:
        with np.errstate(all="ignore"):
            return stateful_eval(code, names, None, state, None)
    except MemoryError:
        raise
    except Exception as error:
        raise ValueError(f"cannot evaluate {name}: {error}") from error


@dataclass
class Careful:
    """Lets a transform learn from the observations alone.

    One NaN would make every ``center`` NaN.
    """

    gaps: Array
    observed: Array | None
    is_stream: bool

    def wrap(self, transform: Any) -> Any:
        from formulaic.transforms import TRANSFORMS, stateful_transform

        def careful(data: Any, *args: Any, _state: Any = None, **options: Any) -> Any:
            if self.is_stream:
                given = inspect.signature(transform).bind(data, *args, **options)
                given.apply_defaults()
                learns = next(own for word, own in _LEARNS.items() if TRANSFORMS[word] is transform)
                if learns(given.arguments):
                    raise ValueError(
                        "it learns from all the rows, so a stream needs its values given"
                    )
            table = read_columns(getattr(data, "__wrapped__", data), "its argument")
            values = as_matrix(table)
            usable = ~np.isnan(values).any(axis=1)
            self.gaps |= ~usable
            if self.observed is not None:
                usable &= np.isin(np.arange(len(usable)), self.observed, kind="table")
            values = values[:, 0] if table.is_vector else values
            if usable.any() and not usable.all():
                transform(values[usable], *args, _state=_state, **options)
                values[~usable] = values[usable.argmax()]
            return transform(values, *args, _state=_state, **options)

        return stateful_transform(careful)


def pack_state(state: Any) -> Any:
    """Return a transform's state in built-in types, where a tuple holds an array."""
    if isinstance(state, dict):
        return {key: pack_state(value) for key, value in state.items()}
    if isinstance(state, (list, tuple)):
        return list(map(pack_state, state))
    if isinstance(state, np.ndarray):
        return (state.tolist(),)
    return state.item() if isinstance(state, np.generic) else state


def unpack_state(state: Any) -> Any:
    if isinstance(state, dict):
        return {key: unpack_state(value) for key, value in state.items()}
    if isinstance(state, list):
        return list(map(unpack_state, state))
    return np.array(state[0]) if isinstance(state, tuple) else state
