"""A formula that has met its data: how a table gives ``x`` and ``y``, and which terms they make."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from orthofit._formula.binding import OWN_TERMS, Parsed
from orthofit._formula.coding import NumberedTerm, coded_terms
from orthofit._formula.functions import Reach
from orthofit._formula.meaning import with_change_noted
from orthofit._formula.settings import Setting
from orthofit._formula.slopes import AbsorbedSlope
from orthofit._formula.syntax import monomial_in, parts_of
from orthofit._formula.variables import BoundFactor, Evaluation, Learnt, Variable
from orthofit._input.arrays import Array
from orthofit._input.data import Data
from orthofit._input.factors import Factor, crossed, in_order, with_codes
from orthofit._input.labels import Coded
from orthofit._input.panel import Panel
from orthofit._input.relations import Relations
from orthofit._input.sample import Sample
from orthofit._input.tables import Table
from orthofit._terms.absorption import is_absorbed
from orthofit._terms.basis import Linear, Sum, Term
from orthofit._terms.hierarchy import Multiple
from orthofit._terms.inputs import Inputs
from orthofit._terms.levels import Levels
from orthofit._terms.placement import On, Product, joined
from orthofit._terms.roles import TermRoles, in_roles
from orthofit._terms.survey import Survey


@dataclass(frozen=True)
class Formula:
    """The variables of a formula, with all that they need to be read from a table."""

    text: str
    inputs: tuple[Variable, ...]
    targets: tuple[Variable, ...]
    context: Mapping[str, Any] = field(compare=False)
    """The caller's functions by name, and the plain parts of the expressions by their text."""
    absorbed: tuple[tuple[Variable, ...], ...] = ()
    """The variables of each absorbed factor. One with none stands for the intercept."""
    outside: frozenset[str] = field(default=frozenset(), compare=False)
    """The entries of ``context`` that have a value for each row. They are not stored."""
    reaches: Mapping[str, Reach] = field(default_factory=dict, compare=False)
    """What each term that looks beyond its own row depends on. It is known only at the fit."""
    slopes: tuple[AbsorbedSlope, ...] = ()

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
        plain = {variable.name for variable in self.inputs if variable.code is None}
        plain &= numbers.keys()
        multiples: dict[int, Multiple] = {}
        for variable in self.inputs:
            if variable.code is None:
                continue
            tree = parts_of(variable.code)
            columns = dict(variable.columns)
            if not self.context.keys().isdisjoint(tree.functions | tree.names - columns.keys()):
                continue
            if tree.name == "poly" and tree.functions and not variable.state:
                # Raw powers learn nothing, and the first is the input itself.
                places = [j for j, name in enumerate(names) if name.startswith(f"{variable.name}[")]
                for power, j in enumerate(places[1:], 2):
                    multiples[j] = 1.0, ((places[0], power),)
            elif variable.name in numbers and (monomial := monomial_in(tree)):
                scale, powers = monomial
                if powers.total() > 1 and all(columns.get(name) in plain for name in powers):
                    pairs = ((numbers[columns[name]], power) for name, power in powers.items())
                    multiples[numbers[variable.name]] = scale, tuple(sorted(pairs))
        return multiples

    def read_absorbed(self, data: Data) -> list[Factor]:
        evaluation = Evaluation(data, self.context)
        return [
            _crossed([Learnt(variable, evaluation.read(variable)) for variable in term], data.rows)
            for term in self.absorbed
        ]

    def read_slopes(self, data: Data) -> tuple[list[Factor], Table]:
        """Return the factor of each absorbed slope, and a table of their variables."""
        evaluation = Evaluation(data, self.context)
        variables = dict.fromkeys(_variables_of(self.slopes))
        learnt = {variable: Learnt(variable, evaluation.read(variable)) for variable in variables}
        factors, table = _slopes_of(self.slopes, learnt, data.rows)
        for j, slope in enumerate(self.slopes):
            if (j in table.times) != slope.is_time and not table.missing()[:, j].all():
                wanted = "dates or durations" if slope.is_time else "numbers"
                raise ValueError(f"{slope.variable.name} must hold {wanted}, as it did in the fit")
        return factors, table

    def read(self, data: Data, variables: tuple[Variable, ...], is_stream: bool = False) -> Table:
        """Return ``x`` or ``y``, for the ``inputs`` or the ``targets``."""
        evaluation = Evaluation(data, self.context, is_stream)
        if not is_stream:
            return Table.beside(list(map(evaluation.read, variables)), data.rows)
        tables = []
        for variable in variables:
            # Each chunk is another chance to show that a function looks at other rows.
            learnt = evaluation.learn(variable)
            Setting.STREAM.check(variable.name, learnt.reach)
            tables.append(learnt.table)
        return Table.beside(tables, data.rows)


def _variables_of(slopes: Sequence[AbsorbedSlope]) -> list[Variable]:
    return [variable for slope in slopes for variable in (*slope.factor, slope.variable)]


def _slopes_of(
    slopes: Sequence[AbsorbedSlope], learnt: Mapping[Variable, Learnt], rows: int
) -> tuple[list[Factor], Table]:
    """Return the factor of each slope, named as ``g[[t]]``, and a table of their variables."""
    terms = dict.fromkeys(slope.factor for slope in slopes)
    by_term = {term: _crossed([learnt[variable] for variable in term], rows) for term in terms}
    factors = []
    for slope in slopes:
        if learnt[slope.variable].table.width != 1:
            raise ValueError(f"{slope.variable.name} has several columns, so it cannot be a slope")
        factor = by_term[slope.factor]
        factors.append(factor._replace(name=f"{factor.name}[[{slope.variable.name}]]"))
    return factors, Table.beside([learnt[slope.variable].table for slope in slopes], rows)


def _crossed(term: Sequence[Learnt], rows: int) -> Factor:
    """Return the factor that has a level for each combination of the variables' levels."""
    if not term:
        return Factor("intercept", [Coded(np.zeros(rows, np.int32), np.zeros(1))], range(1, 2))
    factors = []
    for learnt in term:
        name = learnt.variable.name
        if learnt.table.width != 1:
            raise ValueError(f"{name} has several columns, so it cannot be absorbed")
        labels = learnt.table.levels[0]
        factors.append(in_order(Factor(name, learnt.table.parts[0], labels.values), labels))
    return crossed(factors)


class Reading(NamedTuple):
    """How the rows of a table are to be read, apart from the formula."""

    weights: Any
    relations: Relations | None
    missing: str
    is_stream: bool = False
    training: Array | None = None
    """The rows that terms learn from, or None for all."""


def apply(
    parsed: Parsed, data: Data, reading: Reading, intercept: bool
) -> tuple[Formula, Sample, Sum, TermRoles | None]:
    """Evaluate a formula for the first time. With no left side, ``y`` is zeros.

    The terms have roles only if there are instruments.
    """
    factors = _distinct(parsed.all_terms)
    inputs = list(dict.fromkeys(factor.variable for factor in factors))
    relations = reading.relations or Relations()
    if parsed.slopes and not parsed.absorbed and relations.absorb is None:
        if not intercept:
            raise ValueError(
                f"the slopes in {parsed.text!r} are absorbed with an intercept; for a model with "
                "none, write them as a term, as in C(g):t"
            )
        parsed = parsed._replace(absorbed=[()])
    absorbed = [variable for term in parsed.absorbed for variable in term]
    absorbed += _variables_of(parsed.slopes)
    evaluation = Evaluation(data, parsed.context, reading.is_stream)
    if relations.panel is not None:
        evaluation.panel = Panel.read(relations.panel, data.rows, data, table=data.table)
        reading = reading._replace(relations=relations._replace(panel=evaluation.panel))
    learnt = {
        variable: evaluation.learn(variable)
        for variable in dict.fromkeys([*inputs, *parsed.targets, *absorbed])
    }
    sample = _sample_of(parsed, inputs, learnt, data, reading)
    learning = [variable for variable in learnt if learnt[variable].reach & Reach.LEARNT]
    if learning and not reading.is_stream:
        observed = Survey(sample).observed
        if reading.training is not None or 0 < len(observed) < data.rows:
            rows = observed.rows()
            for variable in learning:
                learnt[variable] = _learnt_again(variable, evaluation, rows, reading.training)
            sample = _sample_of(parsed, inputs, learnt, data, reading)

    reaches = {
        variable.name: learnt[variable].reach for variable in learnt if learnt[variable].reach
    }
    terms = {}
    for factor in factors:
        if factor.term is not None:
            terms[factor.label] = _term_of(factor, evaluation, reading.training)
            if factor.arguments is not None and factor.arguments.columns:
                reaches[factor.label] = Reach.KNOTS
    context: dict[str, Any] = {}
    for result in learnt.values():
        context |= result.context

    def fitted(variables: Sequence[Variable]) -> tuple[Variable, ...]:
        results = (learnt[variable] for variable in variables)
        if reading.is_stream:
            return tuple(with_change_noted(result, data) for result in results)
        return tuple(result.variable for result in results)

    formula = Formula(
        parsed.text,
        fitted(inputs),
        fitted(parsed.targets),
        context,
        tuple(map(fitted, parsed.absorbed)),
        frozenset().union(*(result.outside for result in learnt.values())),
        reaches,
        slopes=tuple(
            AbsorbedSlope(fitted(factor), learnt[slope].variable, bool(learnt[slope].table.times))
            for factor, slope, _ in parsed.slopes
        ),
    )
    if reading.is_stream:
        formula.check(Setting.STREAM)
    structure = sample.structure
    if any(table is not None for table in (structure.absorb, structure.cluster, structure.unit)):
        formula.check(Setting.PANEL)
    has_constant = intercept or sample.structure.absorb is not None
    learnt_inputs = {variable: learnt[variable] for variable in inputs}
    coded = _coded(parsed, factors, terms, learnt_inputs, has_constant, sample)
    if not parsed.endogenous:
        return formula, sample, joined(coded(parsed.terms), Inputs.of(sample.x)), None
    basis, roles = in_roles(
        coded(parsed.terms),
        coded(parsed.instruments),
        coded(parsed.endogenous),
        Inputs.of(sample.x),
    )
    variables = (
        i for i, variable in enumerate(inputs) for _ in range(learnt[variable].table.width)
    )
    return formula, sample, basis, roles._replace(variables=tuple(variables))


def _sample_of(
    parsed: Parsed,
    inputs: Sequence[Variable],
    learnt: Mapping[Variable, Learnt],
    data: Data,
    reading: Reading,
) -> Sample:
    """Put the columns of the variables together with the weights and the absorbed factors."""
    x = Table.beside([learnt[variable].table for variable in inputs], data.rows)
    if parsed.targets:
        y = Table.beside([learnt[variable].table for variable in parsed.targets], data.rows)
        y = y._replace(is_vector=y.width == 1)
    else:
        y = Survey.of_inputs(x).sample.y
    weights = data.pick(reading.weights)
    plain = Sample.read(
        x, y, weights, reading.missing, weights_by_target=reading.relations is not None
    )
    effects = [
        _crossed([learnt[variable] for variable in term], data.rows) for term in parsed.absorbed
    ]
    sample = (reading.relations or Relations()).added_to(plain, data, effects, table=data.table)
    if parsed.slopes:
        factors, variables = _slopes_of(parsed.slopes, learnt, data.rows)
        structure = sample.structure._replace(
            factors=(*sample.structure.factors, *factors),
            slopes=with_codes(factors, variables),
        )
        sample = sample._replace(structure=structure)
    left_out = [result.left_out for result in learnt.values() if result.left_out is not None]
    if left_out and sample.missing == "raise":
        # The rows that a gap in time leaves without a lag are dropped, but no others are.
        sample.refuse_missing(excused=np.logical_or.reduce(left_out))
        sample = sample._replace(missing="drop")
    return sample


def _learnt_again(
    variable: Variable, evaluation: Evaluation, observed: Array, training: Array | None
) -> Learnt:
    """Learn a variable from the ``observed`` rows, or from those among the ``training`` rows."""
    if training is None:
        return dataclasses.replace(evaluation, observed=observed).learn(variable)
    among = np.flatnonzero(np.isin(training, observed))
    part = evaluation.data.rows_of(training, variable.sources)
    learnt = Evaluation(part, evaluation.context, observed=among).learn(variable)
    whole = Evaluation(evaluation.data, learnt.context, extends_splines=True)
    return learnt._replace(table=whole.read(learnt.variable))


def _term_of(factor: BoundFactor, evaluation: Evaluation, training: Array | None) -> Term:
    """Return the term that a factor such as ``spline(x, 5)`` applies to its variable."""
    family = OWN_TERMS[factor.term or ""]
    arguments = factor.arguments or Variable(factor.label, "_term()")
    data = evaluation.data
    if training is not None and arguments.columns:
        data = data.rows_of(training, arguments.sources)
    term: Term = Evaluation(data, {**evaluation.context, "_term": family}).constant(arguments)
    return term


def _coded(
    parsed: Parsed,
    factors: list[BoundFactor],
    terms: Mapping[str, Term],
    inputs: Mapping[Variable, Learnt],
    has_constant: bool,
    sample: Sample,
) -> Callable[[Sequence[list[BoundFactor]]], list[Term]]:
    """Return the function that puts one part of the formula on the columns of ``x``.

    Each term gets the levels that full rank needs, beside the earlier terms and the controls.
    """
    columns = {}
    end = 0
    for variable, learnt in inputs.items():
        columns[variable] = tuple(range(end, end + learnt.table.width))
        end += learnt.table.width

    def spans_constant(factor: BoundFactor) -> bool:
        if factor.term is not None:
            return factor.term == "C"
        learnt = inputs[factor.variable]
        return bool(learnt.table.levels or (learnt.notes and learnt.notes.spans_intercept))

    def placed(number: int, is_reduced: bool) -> On:
        factor = factors[number]
        learnt = inputs[factor.variable]
        places = columns[factor.variable]
        term = terms.get(factor.label)
        if learnt.table.levels:
            levels = term if isinstance(term, Levels) else Levels()
            return On(levels if is_reduced else levels.in_full(), places, factor.label)
        if term is not None:
            return On(term, places, factor.label)
        dropped = f"{factor.variable.name}[{learnt.notes.drop_field}]" if is_reduced else None
        names = learnt.table.names or []
        kept = (j for j, name in zip(places, names, strict=True) if name != dropped)
        return On(Linear(), tuple(kept))

    number = {factor.label: i for i, factor in enumerate(factors)}
    spanning = frozenset(i for i, factor in enumerate(factors) if spans_constant(factor))

    def numbered(part: Sequence[list[BoundFactor]]) -> list[NumberedTerm]:
        return [tuple(number[factor.label] for factor in term) for term in part]

    def absorbs(term: NumberedTerm) -> bool:
        return is_absorbed([placed(i, is_reduced=False) for i in term], sample)

    test = None if sample.structure.absorb is None else functools.cache(absorbs)

    def coded(part: Sequence[list[BoundFactor]]) -> list[Term]:
        earlier: list[NumberedTerm] = [()] if has_constant else []
        if part is not parsed.terms:
            earlier += numbered(parsed.terms)
        codings = coded_terms(earlier, numbered(part), spanning, test)
        products = [tuple(placed(*factor) for factor in product) for product in codings]
        return [product[0] if len(product) == 1 else Product(product) for product in products]

    return coded


def _distinct(terms: list[list[BoundFactor]]) -> list[BoundFactor]:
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
    return [
        factor._replace(variable=numbers.get(factor.variable, factor.variable))
        for factor in factors
    ]
