"""What runs on the workers: chunks become triangles, and triangles merge."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from orthofit import _orthofit
from orthofit._design.design import Design
from orthofit._design.request import Request, Rows
from orthofit._errors import NotNumbersError
from orthofit._input.sample import read_columns
from orthofit._input.tables import check_aligned
from orthofit._model.contents import Contents, Unobserved, first_contents
from orthofit._terms.basis import Sum
from orthofit._terms.placement import placed
from orthofit.dask._graph import Roles


class UnlikeChunksError(ValueError):
    """Chunks that were taken to hold the same rows differ in length."""


class _Part(NamedTuple):
    """What travels between tasks. It leaves out the basis, which may be large or a lambda."""

    design: Design
    weighted: bool
    summaries: list[dict[str, Any]]
    witness: Any
    smooth_totals: Any
    rows: int | None


Outcome = _Part | Unobserved | None
"""Of some chunks: their part; or why their rows are no observations; or None if they have none."""


@dataclasses.dataclass(frozen=True)
class Model:
    """The work of the tasks. Each uses one thread, since Dask runs one task on each core."""

    request: Request
    missing: str
    wanted: tuple[list[str] | None, list[str] | None]
    needs_unique_labels: bool
    weights: str | None = None
    """Under a formula, their name in the table, which is ``x``."""

    def summarise(self, number: int, *pieces: Roles) -> Outcome:
        chunk = {role: rows for piece in pieces for role, rows in piece.items()}
        for role, rows in chunk.items():
            if len(rows) != len(chunk["x"]):
                raise UnlikeChunksError(
                    f"in chunk {number}: x has {len(chunk['x'])} rows, but {role} has {len(rows)}"
                )
        if not len(chunk["x"]):
            return None

        def work() -> Outcome:
            if self.needs_unique_labels and not chunk["x"].index.is_unique:
                raise ValueError(
                    "the index repeats labels, and a sort leaves such rows in any order; pass "
                    "columns of the one DataFrame as they are, or persist it and then take them"
                )
            rows = Rows(chunk["x"], chunk.get("y"), chunk.get("weights", self.weights))
            if self.request.formula is None:
                check_aligned(**chunk)
                x = read_columns(rows.x, "x", self.wanted[0], labelled=True)
                rows = rows._replace(x=x, y=read_columns(rows.y, "y", self.wanted[1]))
            found = first_contents(self.request, rows, self.missing)
            return self.pack(found) if isinstance(found, Contents) else found

        return _as_task(work, f"in chunk {number}")

    def merge(self, chunks: range, *parts: Outcome) -> Outcome:
        def work() -> Outcome:
            unobserved = [part for part in parts if isinstance(part, Unobserved)]
            skipped = sum(part.rows for part in unobserved)
            if found := [self.unpack(part) for part in parts if isinstance(part, _Part)]:
                return self.pack(functools.reduce(Contents.joined, found).with_more_rows(skipped))
            return Unobserved(skipped, unobserved[0].reason) if unobserved else None

        return _as_task(work, f"in chunks {chunks[0]} to {chunks[-1]}")

    def pack(self, contents: Contents) -> _Part:
        design = contents.design
        design = design if design.formula else dataclasses.replace(design, basis=Sum(()))
        return _Part(
            design,
            contents.weighted,
            contents.total().state(),
            contents.witness,
            contents.smooth_totals,
            contents.rows,
        )

    def unpack(self, part: _Part) -> Contents:
        design = part.design
        if design.formula is None:
            basis = placed(self.request.basis, design.inputs, design.intercept)
            design = dataclasses.replace(
                design, basis=Sum(tuple(term._learnt(None, ()) for term in basis.terms))
            )
        summaries = _orthofit.Summaries.from_state(design.layout, part.summaries)
        return Contents(
            design, part.weighted, ((1, summaries),), part.witness, part.smooth_totals, part.rows
        )


def _as_task(work: Callable[[], Outcome], place: str) -> Outcome:
    """Call ``work`` on this thread alone, and say where any fault in the data is."""
    try:
        part: Outcome = _orthofit.serially(work)
    except NotNumbersError as error:
        raise NotNumbersError(f"{place}: {error.args[0]}", *error.args[1:]) from None
    except (ValueError, TypeError) as error:
        if type(error) not in (ValueError, TypeError):
            raise
        raise type(error)(f"{place}: {error}") from error
    return part
