"""What runs on the workers: chunks become triangles, and triangles merge."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from orthofit import _orthofit
from orthofit._design.design import Design
from orthofit._design.request import Request, Rows
from orthofit._errors import placing_faults
from orthofit._input.sample import read_columns
from orthofit._input.tables import check_aligned
from orthofit._model.contents import Contents, Unobserved, first_contents
from orthofit._terms.basis import Sum
from orthofit._terms.placement import placed
from orthofit.dask._graph import Roles


class UnlikeChunksError(ValueError):
    """Chunks that were taken to hold the same rows differ in length."""


class PackedContents(NamedTuple):
    """The `Contents` of some chunks, in the form that travels between tasks.

    With no formula or instruments, its design leaves out the basis, which may be large.
    """

    design: Design
    weighted: bool
    summaries: list[dict[str, Any]]
    witness: Any
    smooth_totals: Any
    rows: int | None


TaskResult = PackedContents | Unobserved | None
"""The result of a task on some chunks.

It is `Unobserved` if none of their rows is an observation, and None if they have no rows.
"""


@dataclasses.dataclass(frozen=True)
class ChunkWork:
    """The work that the tasks do. Each task uses one thread, since Dask runs one on each core."""

    request: Request
    missing: str
    wanted: tuple[list[str] | None, list[str] | None]
    """The names of the columns of ``x`` and of ``y``, for each that is a Dask DataFrame."""
    needs_unique_labels: bool
    """Whether the rows of the inputs match only if no label of the index repeats."""
    weights: str | None = None
    """Under a formula, the name of the column of weights in the table, which travels as ``x``."""

    def summarise(self, number: int, *pieces: Roles) -> TaskResult:
        """Summarise chunk ``number``, whose ``x``, ``y`` and weights are spread over ``pieces``."""
        chunk = {role: rows for piece in pieces for role, rows in piece.items()}
        for role, rows in chunk.items():
            if len(rows) != len(chunk["x"]):
                raise UnlikeChunksError(
                    f"in chunk {number}: x has {len(chunk['x'])} rows, but {role} has {len(rows)}"
                )
        if not len(chunk["x"]):
            return None

        def work() -> TaskResult:
            if self.needs_unique_labels and not chunk["x"].index.is_unique:
                raise ValueError(
                    "the index repeats labels, and a sort leaves such rows in any order; pass "
                    "columns of the one DataFrame as they are, or persist it and then take them"
                )
            rows = Rows(
                chunk["x"],
                chunk.get("y"),
                chunk.get("weights", self.weights),
                None,
                chunk.get("instruments"),
            )
            if self.request.formula is None:
                check_aligned(**chunk)
                input_names, target_names = self.wanted
                x = read_columns(rows.x, "x", input_names, labelled=True)
                y = read_columns(rows.y, "y", target_names, any_axes=True)
                rows = rows._replace(x=x, y=y)
            contents = first_contents(self.request, rows, self.missing)
            return self.pack(contents) if isinstance(contents, Contents) else contents

        return _as_task(work, f"in chunk {number}")

    def merge(self, chunks: range, *parts: TaskResult) -> TaskResult:
        """Merge the results of earlier tasks. ``chunks`` numbers their chunks, for messages."""

        def work() -> TaskResult:
            unobserved = [part for part in parts if isinstance(part, Unobserved)]
            skipped = sum(part.rows for part in unobserved)
            contents = [self.unpack(part) for part in parts if isinstance(part, PackedContents)]
            if contents:
                joined = functools.reduce(Contents.joined, contents)
                return self.pack(joined.with_more_rows(skipped))
            return Unobserved(skipped, unobserved[0].reason) if unobserved else None

        return _as_task(work, f"in chunks {chunks[0]} to {chunks[-1]}")

    def pack(self, contents: Contents) -> PackedContents:
        """Return ``contents`` in the form that travels between tasks."""
        design = contents.design
        if design.formula is None and design.roles is None:
            design = dataclasses.replace(design, basis=Sum(()))
        return PackedContents(
            design,
            contents.weighted,
            contents.total().state(),
            contents.witness,
            contents.smooth_totals,
            contents.rows,
        )

    def unpack(self, part: PackedContents) -> Contents:
        """Return the contents that `pack` was given, with the basis made again from the request."""
        design = part.design
        if design.formula is None and design.roles is None:
            basis = placed(self.request.basis, design.inputs, design.intercept)
            design = dataclasses.replace(
                design, basis=Sum(tuple(term._learnt(None, ()) for term in basis.terms))
            )
        summaries = _orthofit.Summaries.from_state(design.layout, part.summaries)
        return Contents(
            design, part.weighted, ((1, summaries),), part.witness, part.smooth_totals, part.rows
        )


def _as_task(work: Callable[[], TaskResult], place: str) -> TaskResult:
    """Call ``work`` on this thread alone, and say where any fault in the data is."""
    with placing_faults(place):
        outcome: TaskResult = _orthofit.serially(work)
    return outcome
