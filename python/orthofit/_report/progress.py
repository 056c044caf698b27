"""Progress bars."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

Move = Callable[[int], None]
"""A function that moves a bar to a count."""

_NO_BAR = nullcontext()


def progress_bar(wanted: bool, total: int | None, unit: str) -> AbstractContextManager[Move | None]:
    """Return a context that gives the function that moves a bar, or None if no bar is wanted.

    With no ``total``, the bar shows the count and the rate.
    """
    return _bar(total, unit) if wanted else _NO_BAR


@contextmanager
def _bar(total: int | None, unit: str) -> Iterator[Move]:
    """Show a bar that grows by ``total`` when it is full, since a fit may take several passes."""
    try:
        from tqdm.auto import tqdm
    except ImportError as error:
        raise ImportError(
            "progress=True needs tqdm: install orthofit's `progress` extra"
        ) from error

    if total is None:
        with tqdm(unit=unit, unit_scale=True) as counter:
            yield lambda count: counter.update(count - counter.n)
        return

    total = max(total, 1)
    with tqdm(total=total, unit=unit, unit_scale=total >= 10_000) as bar:

        def move(count: int) -> None:
            passes_begun = (count + total - 1) // total
            bar.total = max(bar.total, passes_begun * total)
            bar.update(count - bar.n)

        yield move
        move(bar.total)
