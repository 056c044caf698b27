"""A formula that has met its data: how a table gives ``x`` and ``y``, and which terms they make."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from orthofit._formula.binding import OWN_TERMS, Factor, Parsed
from orthofit._formula.coding import coded_terms
from orthofit._formula.functions import Reach
from orthofit._formula.settings import Setting
from orthofit._formula.syntax import monomial_in, parts_of
from orthofit._formula.variables import Evaluation, Learnt, Variable
from orthofit._input.arrays import Array
from orthofit._input.data import Data
from orthofit._input.factors import Factor as Absorbed
from orthofit._input.factors import crossed, in_order
from orthofit._input.relations import Relations
from orthofit._input.sample import Sample
from orthofit._input.tables import Table
from orthofit._terms.basis import Linear, Sum, Term
from orthofit._terms.hierarchy import Multiple
from orthofit._terms.inputs import Inputs
from orthofit._terms.levels import Levels
from orthofit._terms.placement import On, Product, joined
from orthofit._terms.survey import Survey


@dataclass(frozen=True)
class Formula:
    text: str
    inputs: tuple[Variable, ...]
    targets: tuple[Variable, ...]
    context: Mapping[str, Any] = field(compare=False)
    """The caller's functions by name, and the plain parts of the expressions by their text."""
    absorbed: tuple[tuple[Variable, ...], ...] = ()
    outside: frozenset[str] = field(default=frozenset(), compare=False)
    """The entries of ``context`` that have a value for each row. They are not stored."""
    reaches: Mapping[str, Reach] = field(default_factory=dict, compare=False)
    """What each term that looks beyond its own row depends on. It is known only at the fit."""

    def check(self, setting: Setting) -> None:
        """Refuse a term that depends on other rows than a setting allows."""
        for name, reach in self.reaches.items():
            setting.check(name, reach)

    def monomials(self, inputs: Inputs) -> dict[int, Multiple]:
        """Return the inputs that are multiples of products of others, as ``I(x**2)`` is."""
        names = inputs.labels("x")
        numbers = {
            name: j
            for j, name in enumerate(names)
            if j not in inputs.levels and j not in inputs.units
        }
        plain = {each.name for each in self.inputs if each.code is None} & numbers.keys()
        found: dict[int, Multiple] = {}
        for each in self.inputs:
            if each.code is None:
                continue
            tree, columns = parts_of(each.code), dict(each.columns)
            if not self.context.keys().isdisjoint(tree.functions | tree.names - columns.keys()):
                continue
            if tree.name == "poly" and tree.functions and not each.state:
                # Raw powers learn nothing, and the first is the input itself.
                own = [j for j, name in enumerate(names) if name.startswith(f"{each.name}[")]
                found |= {j: (1.0, ((own[0], power),)) for power, j in enumerate(own[1:], 2)}
            elif each.name in numbers and (monomial := monomial_in(tree)):
                scale, powers = monomial
                if powers.total() > 1 and all(columns.get(name) in plain for name in powers):
                    pairs = ((numbers[columns[name]], power) for name, power in powers.items())
                    found[numbers[each.name]] = scale, tuple(sorted(pairs))
        return found

    def read_absorbed(self, data: Data) -> list[Absorbed]:
        evaluation = Evaluation(data, self.context)
        return [
            _crossed([(each, evaluation.read(each)) for each in term]) for term in self.absorbed
        ]

    def read(self, data: Data, variables: tuple[Variable, ...], is_stream: bool = False) -> Table:
        """Return ``x`` or ``y``, for the ``inputs`` or the ``targets``."""
        evaluation = Evaluation(data, self.context, is_stream)
        if not is_stream:
            return Table.beside([evaluation.read(each) for each in variables], data.rows)
        # Each chunk is another chance to show that a function looks at other rows.
        learnt = [evaluation.learn(each) for each in variables]
        for each in learnt:
            Setting.STREAM.check(each.variable.name, each.reach)
        return Table.beside([each.table for each in learnt], data.rows)


def _crossed(term: Sequence[tuple[Variable, Table]]) -> Absorbed:
    factors = []
    for variable, table in term:
        if table.width != 1:
            raise ValueError(f"{variable.name} has several columns, so it cannot be absorbed")
        labels = table.levels[0]
        factors.append(in_order(Absorbed(variable.name, table.parts[0], labels.values), labels))
    return crossed(factors)


class Reading(NamedTuple):
    """How the rows of a table are to be read, apart from the formula."""

    weights: Any
    relations: Relations | None
    missing: str
    is_stream: bool = False
    training: Array | None = None
    """The rows that terms learn from, if not all."""


def apply(
    parsed: Parsed, data: Data, reading: Reading, intercept: bool
) -> tuple[Formula, Sample, Sum]:
    """Evaluate a formula for the first time. With no left side, ``y`` is zeros."""
    factors = _distinct(parsed.terms)
    inputs = list(dict.fromkeys(factor.variable for factor in factors))
    absorbed = [variable for term in parsed.absorbed for variable in term]
    evaluation = Evaluation(data, parsed.context, reading.is_stream)
    learnt = {each: evaluation.learn(each) for each in [*inputs, *parsed.targets, *absorbed]}

    def gathered() -> Sample:
        x = Table.beside([learnt[each].table for each in inputs], data.rows)
        if parsed.targets:
            y = Table.beside([learnt[each].table for each in parsed.targets], data.rows)
            y = y._replace(is_vector=y.width == 1)
        else:
            y = Survey.of_inputs(x).sample.y
        weights, is_apart = data.pick(reading.weights), reading.relations is not None
        plain = Sample.read(x, y, weights, reading.missing, apart=is_apart)
        effects = [_crossed([learnt[each][:2] for each in term]) for term in parsed.absorbed]
        return (reading.relations or Relations()).added_to(plain, data, effects, table=data.table)

    sample = gathered()
    learning = [each for each in learnt if learnt[each].reach & Reach.LEARNT]
    if learning and not reading.is_stream:
        observed = Survey(sample).observed
        if reading.training is not None or 0 < len(observed) < data.rows:
            for each in learning:
                learnt[each] = _learnt_again(each, evaluation, observed.rows(), reading.training)
            sample = gathered()

    terms, reaches = {}, {each.variable.name: each.reach for each in learnt.values() if each.reach}
    for factor in factors:
        if factor.term is not None:
            terms[factor.label], is_learnt = _term_of(factor, evaluation, reading.training)
            if is_learnt:
                reaches[factor.label] = Reach.KNOTS
    formula = Formula(
        parsed.text,
        tuple(learnt[each].variable for each in inputs),
        tuple(learnt[each].variable for each in parsed.targets),
        {text: value for each in learnt.values() for text, value in each.context.items()},
        tuple(tuple(learnt[each].variable for each in term) for term in parsed.absorbed),
        frozenset().union(*(each.outside for each in learnt.values())),
        reaches,
    )
    if reading.is_stream:
        formula.check(Setting.STREAM)
    if sample.structure.absorb is not None or sample.structure.cluster is not None:
        formula.check(Setting.PANEL)
    has_constant = intercept or sample.structure.absorb is not None
    made = _coded(parsed, factors, terms, {each: learnt[each] for each in inputs}, has_constant)
    return formula, sample, joined(made, Inputs.of(sample.x))


def _learnt_again(
    variable: Variable, evaluation: Evaluation, observed: Array, training: Array | None
) -> Learnt:
    """Learn a variable from the ``observed`` rows, or from those among the ``training`` rows."""
    if training is None:
        return dataclasses.replace(evaluation, observed=observed).learn(variable)
    among = np.flatnonzero(np.isin(training, observed))
    part = evaluation.data.rows_of(training, variable.sources)
    found = Evaluation(part, evaluation.context, observed=among).learn(variable)
    whole = Evaluation(evaluation.data, found.context, extends_splines=True)
    return found._replace(table=whole.read(found.variable))


def _term_of(factor: Factor, evaluation: Evaluation, training: Array | None) -> tuple[Term, bool]:
    """Return one of our own terms, and whether its arguments were learnt from the rows."""
    family = OWN_TERMS[factor.term or ""]
    arguments = factor.arguments or Variable(factor.label, "_term()")
    data = evaluation.data
    if training is not None and arguments.columns:
        data = data.rows_of(training, arguments.sources)
    term, reach = Evaluation(data, {**evaluation.context, "_term": family}).constant(arguments)
    return term, bool(reach)


def _coded(
    parsed: Parsed,
    factors: list[Factor],
    terms: Mapping[str, Term],
    inputs: Mapping[Variable, Learnt],
    has_constant: bool,
) -> list[Term]:
    """Return the formula's terms on the columns of ``x``, with the levels that full rank needs."""
    columns, end = {}, 0
    for variable, learnt in inputs.items():
        columns[variable] = tuple(range(end, end + learnt.table.width))
        end += learnt.table.width

    def spans_constant(factor: Factor) -> bool:
        if factor.term is not None:
            return factor.term == "C"
        learnt = inputs[factor.variable]
        return bool(learnt.table.levels or (learnt.notes and learnt.notes.spans_intercept))

    def placed(number: int, is_reduced: bool) -> On:
        factor = factors[number]
        learnt, own = inputs[factor.variable], columns[factor.variable]
        term = terms.get(factor.label)
        if learnt.table.levels:
            levels = term if isinstance(term, Levels) else Levels()
            return On(levels if is_reduced else levels.in_full(), own, factor.label)
        if term is not None:
            return On(term, own, factor.label)
        dropped = f"{factor.variable.name}[{learnt.notes.drop_field}]" if is_reduced else None
        names = learnt.table.names or []
        return On(Linear(), tuple(j for j, name in zip(own, names, strict=True) if name != dropped))

    number = {factor.label: i for i, factor in enumerate(factors)}
    numbered = [tuple(number[factor.label] for factor in term) for term in parsed.terms]
    spanning = frozenset(i for i, factor in enumerate(factors) if spans_constant(factor))
    coded = coded_terms(((), *numbered) if has_constant else tuple(numbered), spanning)
    products = [tuple(placed(*each) for each in product) for product in coded]
    return [each[0] if len(each) == 1 else Product(each) for each in products]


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
    if not numbers:
        return list(factors)
    return [each._replace(variable=numbers.get(each.variable, each.variable)) for each in factors]
