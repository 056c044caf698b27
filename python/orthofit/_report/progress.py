"""Progress bars."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def progress_bar(wanted: bool, total: int, unit: str) -> Iterator[Callable[[int], None] | None]:
    """Yield a function that moves a bar to a count, or None if no bar is wanted.

    How many passes a fit takes depends on the data, so the bar grows by ``total`` when it is full.
    """
    if not wanted:
        yield None
        return
    try:
        from tqdm.auto import tqdm
    except ImportError as error:
        raise ImportError(
            "progress=True needs tqdm: install orthofit's `progress` extra"
        ) from error

    total = max(total, 1)
    with tqdm(total=total, unit=unit, unit_scale=total >= 10_000) as bar:

        def move(count: int) -> None:
            passes_begun = (count + total - 1) // total
            bar.total = max(bar.total, passes_begun * total)
            bar.update(count - bar.n)

        yield move
        move(bar.total)
