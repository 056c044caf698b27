"""A formula that has met its data: how a table gives ``x`` and ``y``, and which terms they make."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from orthofit._design.basis import Linear, Sum, Term
from orthofit._design.hierarchy import Monomial
from orthofit._design.inputs import Inputs
from orthofit._design.levels import Levels
from orthofit._design.parsing import Factor, Parsed, coded_terms
from orthofit._design.placement import On, Product, joined
from orthofit._design.survey import Survey
from orthofit._input.data import Data
from orthofit._input.expressions import Evaluation, Variable
from orthofit._input.factors import Factor as Absorbed
from orthofit._input.factors import crossed, in_order
from orthofit._input.relations import Relations
from orthofit._input.sample import Sample
from orthofit._input.tables import Table


@dataclass(frozen=True)
class Formula:
    text: str
    inputs: tuple[Variable, ...]
    targets: tuple[Variable, ...]
    context: Mapping[str, Any] = field(compare=False)
    absorbed: tuple[tuple[Variable, ...], ...] = ()

    def monomials(self, inputs: Inputs) -> dict[int, Monomial]:
        """Return the inputs that are products of powers of plain ones, as ``I(x**2)`` is."""
        numbers = {
            name: j
            for j, name in enumerate(inputs.labels("x"))
            if j not in inputs.levels and j not in inputs.units
        }
        plain = {each.name for each in self.inputs if each.code is None} & numbers.keys()
        found = {}
        for each in self.inputs:
            if each.code is None or each.name not in numbers or self.context.keys() & {"I", "np"}:
                continue
            columns = dict(each.columns)
            powers = each.syntax.powers()
            if powers and all(columns[name] in plain for name in powers):
                pairs = ((numbers[columns[name]], power) for name, power in powers.items())
                found[numbers[each.name]] = tuple(sorted(pairs))
        return found

    def read_absorbed(self, data: Data) -> list[Absorbed]:
        evaluation = Evaluation(data, self.context)
        return [_crossed([(own, evaluation.read(own)) for own in term]) for term in self.absorbed]

    def read(self, data: Data, variables: tuple[Variable, ...], is_stream: bool = False) -> Table:
        """Return ``x`` or ``y``, for the ``inputs`` or the ``targets``."""
        evaluation = Evaluation(data, self.context, None, is_stream)
        if is_stream:
            # Each chunk is another chance to show that an expression looks at other rows.
            return Table.beside([evaluation.learn(each)[1] for each in variables], data.rows)
        return Table.beside([evaluation.read(each) for each in variables], data.rows)


def _crossed(term: Sequence[tuple[Variable, Table]]) -> Absorbed:
    if wide := [own.name for own, table in term if table.width != 1]:
        raise ValueError(f"{wide[0]} has several columns, so it cannot be absorbed")
    return crossed(
        [
            in_order(Absorbed(own.name, table.parts[0], table.levels[0].values), table.levels[0])
            for own, table in term
        ]
    )


def apply(
    parsed: Parsed,
    data: Data,
    weights: Any,
    relations: Relations | None,
    missing: str,
    intercept: bool,
    is_stream: bool,
) -> tuple[Formula, Sample, Sum]:
    """Evaluate a formula for the first time. With no left side, ``y`` is zeros."""
    factors = _distinct(parsed.terms)
    variables = list(dict.fromkeys(factor.variable for factor in factors))
    evaluation = Evaluation(data, parsed.context, None, is_stream)
    learnt = {each: evaluation.learn(each) for each in [*variables, *parsed.targets]}

    effects = [[evaluation.learn(own)[:2] for own in term] for term in parsed.absorbed]

    def gathered() -> Sample:
        x, y = (
            Table.beside([learnt[v][1] for v in side], data.rows)
            for side in (variables, parsed.targets)
        )
        y = y._replace(is_vector=y.width == 1) if parsed.targets else Survey.of_inputs(x).sample.y
        plain = Sample.read(x, y, data.pick(weights), missing, apart=relations is not None)
        return (relations or Relations()).added_to(
            plain, data, list(map(_crossed, effects)), table=data.table
        )

    sample = gathered()
    intercept |= sample.structure.absorb is not None
    if (learning := [each for each in learnt if learnt[each][0].state]) and not is_stream:
        observed = Survey(sample).observed
        if 0 < len(observed) < data.rows:
            evaluation.observed = observed.rows()
            learnt |= {each: evaluation.learn(each) for each in learning}
            sample = gathered()

    columns, end = {}, 0
    for each in variables:
        columns[each] = tuple(range(end, end := end + learnt[each][1].width))

    def spans(factor: Factor) -> bool:
        _, table, notes = learnt[factor.variable]
        if factor.term is not None:
            return isinstance(factor.term, Levels)
        return bool(table.levels) if notes is None or not notes.spans_intercept else True

    def placed(number: int, is_reduced: bool) -> On:
        factor = factors[number]
        variable = factor.variable
        (_, table, notes), own = learnt[variable], columns[variable]
        if table.levels:
            levels = factor.term if isinstance(factor.term, Levels) else Levels()
            return On(levels if is_reduced else levels.in_full(), own, factor.label)
        if factor.term is not None:
            return On(factor.term, own, factor.label)
        dropped = f"{variable.name}[{notes.drop_field}]" if is_reduced else None
        names = table.names or []
        return On(Linear(), tuple(j for j, name in zip(own, names, strict=True) if name != dropped))

    number = {factor.label: i for i, factor in enumerate(factors)}
    terms = [()] * intercept + [tuple(number[f.label] for f in term) for term in parsed.terms]
    spanning = frozenset(i for i, factor in enumerate(factors) if spans(factor))
    products = [
        tuple(placed(*each) for each in product) for product in coded_terms(tuple(terms), spanning)
    ]
    made: list[Term] = [each[0] if len(each) == 1 else Product(each) for each in products]
    inputs, targets = (
        tuple(learnt[each][0] for each in side) for side in (variables, parsed.targets)
    )
    absorbed = tuple(tuple(own for own, _ in term) for term in effects)
    formula = Formula(parsed.text, inputs, targets, parsed.context, absorbed)
    return formula, sample, joined(made, Inputs.of(sample.x))


def _distinct(terms: list[list[Factor]]) -> list[Factor]:
    """Return each factor once.

    A variable that some basis takes as numbers is numbers everywhere.
    """
    factors = {factor.label: factor for term in terms for factor in term}.values()
    numbers = {
        dataclasses.replace(factor.variable, is_labels=None): factor.variable
        for factor in factors
        if factor.variable.is_labels is False
    }
    return [each._replace(variable=numbers.get(each.variable, each.variable)) for each in factors]
