"""Finds a term's lower terms among the other columns of a design.

If the design has them all, an input of the term can be shifted without changing the fit. The core
then works on centred inputs, where ``lat * lon`` does not look like a sum of ``lat`` and ``lon``.
In the same way, a smooth can lose its mean if the design has whatever multiplies it.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from orthofit._terms.basis import Combination, Linear, Polynomial, Term
from orthofit._terms.inputs import Inputs
from orthofit._terms.levels import Levels
from orthofit._terms.placement import On, Product
from orthofit._terms.splines import CentredSmooth, Smooth

Monomial = tuple[tuple[int, int], ...]
"""Pairs of an input and its power, in ascending order of input."""


Multiple = tuple[float, Monomial]
"""A number times a monomial."""


class Powers(NamedTuple):
    """A factor whose columns are powers of inputs."""

    columns: Sequence[Monomial]
    choices: Sequence[Monomial]
    """What its columns may be lowered to: a constant, and then each power or input."""
    core: dict[str, Any]


class Dummies(NamedTuple):
    """A factor with a dummy for each level in ``columns``."""

    columns: Sequence[Any]
    key: Hashable
    levels: Sequence[Any]
    is_reduced: bool
    core: dict[str, Any]


class Opaque(NamedTuple):
    """Any other factor. It matches only the same factor of another term."""

    columns: range
    key: Hashable
    term: Term
    core: dict[str, Any]


BlockFactor = Powers | Dummies | Opaque


class Column(NamedTuple):
    """A product of a monomial, some dummies and a column of each opaque factor."""

    monomial: Monomial
    levels: dict[Hashable, Any]
    opaque: dict[Hashable, int]

    @classmethod
    def of(cls, factors: Sequence[BlockFactor], chosen: Sequence[Any]) -> "Column":
        pairs = list(zip(factors, chosen, strict=True))
        powers = (power for factor, value in pairs if isinstance(factor, Powers) for power in value)
        return cls(
            tuple(sorted(powers)),
            {factor.key: value for factor, value in pairs if isinstance(factor, Dummies)},
            {factor.key: value for factor, value in pairs if isinstance(factor, Opaque)},
        )


def _all_choices(options: Sequence[Sequence[Any]]) -> Iterator[tuple[Any, ...]]:
    """Yield every choice of one option from each list. That from the first changes fastest."""
    return (chosen[::-1] for chosen in itertools.product(*reversed(options)))


@dataclass(eq=False)
class Block:
    """Adjacent columns of the design, which are every product of one column of each factor."""

    first: int
    factors: list[BlockFactor]
    core: dict[str, Any]
    """The description of the block that the core reads if no input is centred."""

    def __post_init__(self) -> None:
        self.dummies = {
            factor.key: factor for factor in self.factors if isinstance(factor, Dummies)
        }
        self.opaque = frozenset(factor.key for factor in self.factors if isinstance(factor, Opaque))
        powers = [factor for factor in self.factors if isinstance(factor, Powers)]
        self.monomials = self._monomials([factor.columns for factor in powers])
        self.lower_monomials = self._monomials([factor.choices for factor in powers])
        self.scale = math.prod(factor.core.get("scale", 1.0) for factor in powers)
        self._positions: dict[Hashable, int] = {}

    @staticmethod
    def _monomials(options: Sequence[Sequence[Monomial]]) -> set[Monomial]:
        return {tuple(sorted(sum(chosen, ()))) for chosen in itertools.product(*options)}

    @property
    def degree(self) -> int:
        return max(sum(power for _, power in monomial) for monomial in self.monomials)

    def columns(self) -> Iterator[Column]:
        options = [factor.columns for factor in self.factors]
        return (Column.of(self.factors, chosen) for chosen in _all_choices(options))

    def position(self, column: Column) -> int | None:
        """Return the position of a column in the design, if it is one of these."""

        def key(column: Column) -> Hashable:
            levels = frozenset(column.levels.items())
            return column.monomial, levels, frozenset(column.opaque.items())

        if not self._positions:
            self._positions = {key(other): j for j, other in enumerate(self.columns(), self.first)}
        return self._positions.get(key(column))

    def spans(self, keys: set[Hashable]) -> bool:
        """Return whether its dummies, summed over its other factors, give those of ``keys``."""
        others = self.dummies.keys() - keys
        return keys <= self.dummies.keys() and not any(self.dummies[k].is_reduced for k in others)


class Span:
    """The columns that some blocks span."""

    def __init__(self, blocks: Sequence[Block]) -> None:
        self._blocks: dict[Hashable, list[Block]] = defaultdict(list)
        for block in sorted(blocks, key=lambda block: len(block.dummies)):
            for monomial in block.monomials:
                self._blocks[monomial, block.opaque].append(block)

    def covers(self, monomial: Monomial, opaque: frozenset[Hashable], of: Block) -> bool:
        """Return whether the span has a monomial times opaque factors and a block's dummies.

        The answer does not depend on the levels, so every chunk of a stream gets the same.
        """
        options = [
            [{key}] if factor.is_reduced else [{key}, set()] for key, factor in of.dummies.items()
        ]
        return all(
            any(block.spans(set().union(*chosen)) for block in self._blocks[monomial, opaque])
            for chosen in itertools.product(*options)
        )

    def express(self, column: Column) -> Combination:
        """Return a column that it covers as a sum of the design's columns."""
        blocks = self._blocks[column.monomial, frozenset(column.opaque)]
        blocks = [block for block in blocks if block.spans(set(column.levels))]
        for block in blocks:
            if all(level in block.dummies[key].columns for key, level in column.levels.items()):
                summed = [key for key in block.dummies if key not in column.levels]
                parts = (
                    column._replace(levels=column.levels | dict(zip(summed, chosen, strict=True)))
                    for chosen in itertools.product(*(block.dummies[k].columns for k in summed))
                )
                return [(j, 1 / block.scale) for j in map(block.position, parts) if j is not None]

        # The dummy of a reference level is 1 less those of the other levels.
        dummies = blocks[0].dummies
        key = next(key for key, level in column.levels.items() if level not in dummies[key].columns)
        rest = {other: level for other, level in column.levels.items() if other != key}
        combination = self.express(column._replace(levels=rest))
        for level in dummies[key].columns:
            part = self.express(column._replace(levels=rest | {key: level}))
            combination += [(j, -weight) for j, weight in part]
        return combination


def _factors_of(
    on: On, inputs: Inputs, width: int, monomials: Mapping[int, Multiple]
) -> list[BlockFactor]:
    """Return the factors of a simple term. An input that is a monomial has one for each power."""
    core = on._core(inputs, width)
    if isinstance(on.term, Linear):
        if len(on.columns) == 1 and on.columns[0] in monomials:
            scale, monomial = monomials[on.columns[0]]
            return [
                Powers(
                    [((j, power),)],
                    [(), *(((j, lower),) for lower in range(1, power + 1))],
                    {
                        "kind": "power",
                        "inputs": [j],
                        "exponent": power,
                        "scale": scale if i == 0 else 1.0,
                    },
                )
                for i, (j, power) in enumerate(monomial)
            ]
        linear = [((j, 1),) for j in on.columns]
        return [Powers(linear, [(), *linear], core)]
    if isinstance(on.term, Polynomial) and len(on.columns) == 1:
        powers = [((on.columns[0], power),) for power in range(1, width + 1)]
        return [Powers(powers, [(), *powers], core)]
    if isinstance(on.term, Levels) and on.term.contrasts is None:
        levels = inputs.levels[on.columns[0]].values
        kept = [levels[i] for i in core["kept"]]
        return [Dummies(kept, (on.columns, on.label), levels, on.term.is_reduced, core)]
    key = (on.columns, on.label, repr(on.term))
    return [Opaque(range(width), key, on.term, core)]


def blocks_of(
    terms: Sequence[Term],
    widths: Sequence[int],
    inputs: Inputs,
    has_intercept: bool,
    monomials: Mapping[int, Multiple],
) -> list[Block]:
    """Cut a design into blocks. ``monomials`` are the inputs that are products of other inputs."""
    blocks = [Block(0, [], {})] if has_intercept else []
    first = len(blocks)
    for term, width in zip(terms, widths, strict=True):
        if not isinstance(term, (On, Product)):
            term = On(term, tuple(range(inputs.width)), is_vector=inputs.is_vector)
        if isinstance(term, On) and isinstance(term.term, Linear):
            parts: list[tuple[Any, int]] = [(On(term.term, (j,)), 1) for j in term.columns]
        else:
            parts = [(term, width)]
        for part, count in parts:
            if isinstance(part, Product):
                sized = [(on, on._width(inputs, None)) for on in part.factors]
            else:
                sized = [(part, count)]
            factors = [
                factor for on, size in sized for factor in _factors_of(on, inputs, size, monomials)
            ]
            blocks.append(Block(first, factors, part._core(inputs, count)))
            first += count
    return blocks


def _is_simple(block: Block) -> bool:
    """Return whether a block needs no lower term but a constant, and so is always centred."""
    if not any(isinstance(factor, Powers) for factor in block.factors):
        return True
    return len(block.factors) == 1 and block.factors[0].core["kind"] != "power"


def _may_be_centred(block: Block) -> bool:
    """Return whether a block's inputs could be centred, if the design had its lower terms.

    A smooth's penalty is on plain columns, and an input that comes twice has no single power.
    """
    powers = [factor for factor in block.factors if isinstance(factor, Powers)]
    inputs = [j for factor in powers for j in factor.core["inputs"]]
    return len(set(inputs)) == len(inputs) and not _smooths_of(block) and bool(block.monomials)


def _centred_core(block: Block, span: Span) -> dict[str, Any]:
    """Describe a block to the core as a product of centred inputs, with its lower terms."""
    inputs = list(dict.fromkeys(j for factor in block.factors for j in factor.core["inputs"]))
    factors = [
        factor.core | {"inputs": [inputs.index(j) for j in factor.core["inputs"]]}
        for factor in block.factors
    ]
    options = [
        factor.choices if isinstance(factor, Powers) else factor.columns for factor in block.factors
    ]
    lower = [span.express(Column.of(block.factors, chosen)) for chosen in _all_choices(options)]
    choices = list(map(len, options))
    return {"kind": "product", "inputs": inputs, "factors": factors, "lower": (choices, lower)}


def centre_products(blocks: Sequence[Block]) -> tuple[list[dict[str, Any]], Combination] | None:
    """Return the terms for the core with their products centred, and the constant as a sum.

    Return None if no product of degree 2 or more can be centred, since nothing else would gain.
    """
    centred = [block for block in blocks if not _is_simple(block) and _may_be_centred(block)]
    simple = [block for block in blocks if _is_simple(block)]
    while True:
        # A lower term must be centred too.
        span = Span([*simple, *centred])
        covered = [
            block
            for block in centred
            if all(span.covers(lower, block.opaque, block) for lower in block.lower_monomials)
        ]
        if len(covered) == len(centred):
            break
        centred = covered
    has_constant = span.covers((), frozenset(), Block(0, [], {}))
    if not has_constant or all(block.degree < 2 for block in centred):
        return None
    terms = [_centred_core(block, span) if block in centred else block.core for block in blocks]
    return [term for term in terms if term], span.express(Column((), {}, {}))


def _smooths_of(block: Block) -> list[Opaque]:
    opaque = (factor for factor in block.factors if isinstance(factor, Opaque))
    return [factor for factor in opaque if isinstance(factor.term, Smooth)]


def can_lose_mean(block: Block, span: Span) -> bool:
    """Return whether a block has one smooth, and the design has whatever multiplies that."""
    smooths = _smooths_of(block)
    if len(smooths) != 1:
        return False
    others = block.opaque - {smooths[0].key}
    return all(span.covers(monomial, others, block) for monomial in block.monomials)


def less_means(block: Block, span: Span, smooth: CentredSmooth) -> list[Combination]:
    """Return a block's columns with a centred ``smooth``, as sums of the present ones."""
    key = _smooths_of(block)[0].key
    combinations = []
    for j, column in enumerate(block.columns(), block.first):
        mean = smooth.means[column.opaque.pop(key)]
        combinations.append(
            [(j, 1.0), *((i, -mean * block.scale * weight) for i, weight in span.express(column))]
        )
    return combinations
