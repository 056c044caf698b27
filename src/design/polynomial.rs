//! Polynomial columns, as plain powers or in a better-conditioned basis of the same span.
//!
//! Each input has an [`Axis`], which fixes polynomials `P₀ = 1, P₁, P₂, …` of rising degree. The
//! column for the monomial `x^a y^b` is then `P_a(x) P_b(y)`.

use std::collections::HashMap;

use crate::double::Double;
use crate::kernel::vectorized;
use crate::matrix::{Columns, ColumnsMut, View, ViewMut, split_columns};

/// Chebyshev polynomials on the interval; or, if that is a point, powers of the distance from it.
/// The default is the point 0, and so plain powers.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Axis {
    pub low: f64,
    pub high: f64,
}

impl Axis {
    pub fn point(at: f64) -> Self {
        Self { low: at, high: at }
    }

    /// The axis of input `index`, where an empty list stands for plain powers.
    #[inline]
    pub fn of(axes: &[Self], index: usize) -> Self {
        axes.get(index).copied().unwrap_or_default()
    }

    pub fn hull(self, other: Self) -> Self {
        Self { low: self.low.min(other.low), high: self.high.max(other.high) }
    }

    #[inline]
    pub fn is_interval(self) -> bool {
        self.low < self.high
    }

    #[inline]
    pub fn centre(self) -> f64 {
        if self.is_interval() { self.low / 2.0 + self.high / 2.0 } else { self.low }
    }

    /// `P₁ = (x - centre) * scale`, exactly, with both numbers as they are rounded here.
    #[inline]
    pub fn scale(self) -> f64 {
        if self.is_interval() { 2.0 / (self.high - self.low) } else { 1.0 }
    }

    /// How many times the rounding of `x` is magnified in `P₁`.
    pub fn stretch(self) -> f64 {
        if self.is_interval() { self.low.abs().max(self.high.abs()) * self.scale() } else { 1.0 }
    }

    /// Row `k` holds the coefficients of `to`'s `P_k` in this axis's polynomials.
    pub(super) fn expansions(self, to: Self, degree: usize) -> Vec<Vec<Double>> {
        // Their P₁ is `slope` times ours, plus `offset`.
        let slope = Double::from(to.scale()) / Double::from(self.scale());
        let offset = Double::sum_of(self.centre(), -to.centre()).times(to.scale());
        let mut rows = vec![vec![Double::ONE]];
        for k in 0..degree {
            let mut next = vec![Double::ZERO; k + 2];
            for (i, &coefficient) in rows[k].iter().enumerate() {
                next[i] = next[i] + coefficient * offset;
                let mut raised = coefficient * slope;
                if self.is_interval() && i > 0 {
                    raised = raised.times(0.5);
                    next[i - 1] = next[i - 1] + raised;
                }
                next[i + 1] = next[i + 1] + raised;
            }
            if to.is_interval() && k > 0 {
                next.iter_mut().for_each(|coefficient| *coefficient = coefficient.times(2.0));
                next.iter_mut()
                    .zip(&rows[k - 1])
                    .for_each(|(next, &before)| *next = *next - before);
            }
            rows.push(next);
        }
        rows
    }
}

/// Pairs of an input and its power, in ascending order of input.
type Monomial = Vec<(usize, usize)>;

/// How a column follows from earlier ones.
#[derive(Clone, Copy, Debug)]
enum Recipe {
    Input(usize),
    /// `P_k` of one input, from the columns of `P₁`, `P_{k-1}` and, unless it is 1, `P_{k-2}`.
    Raise {
        input: usize,
        last: usize,
        before: Option<usize>,
    },
    Product(usize, usize),
}

/// Every monomial of degree 1 to `degree`: by degree, and within one in lexicographic order.
#[derive(Clone, Debug)]
pub struct Polynomial {
    pub degree: usize,
    inputs: usize,
    monomials: Vec<Monomial>,
    positions: HashMap<Monomial, usize>,
    recipes: Vec<Recipe>,
}

impl Polynomial {
    /// The caller bounds the number of columns.
    pub fn new(inputs: usize, degree: usize) -> Self {
        let (mut monomials, mut last) = (Vec::new(), vec![Monomial::new()]);
        for _ in 0..if inputs == 0 { 0 } else { degree } {
            let times_each_input = |monomial: &Monomial| {
                let monomial = monomial.clone();
                (monomial.last().map_or(0, |factor| factor.0)..inputs).map(move |input| {
                    let mut raised = monomial.clone();
                    match raised.last_mut() {
                        Some(factor) if factor.0 == input => factor.1 += 1,
                        _ => raised.push((input, 1)),
                    }
                    raised
                })
            };
            last = last.iter().flat_map(times_each_input).collect();
            monomials.extend_from_slice(&last);
        }
        let positions: HashMap<Monomial, usize> = monomials.iter().cloned().zip(0..).collect();
        let recipe = |monomial: &Monomial| match monomial[..] {
            [(input, 1)] => Recipe::Input(input),
            [(input, k)] => {
                let before = positions.get(&[(input, k - 2)][..]).copied();
                Recipe::Raise { input, last: positions[&[(input, k - 1)][..]], before }
            }
            _ => {
                let (rest, last) = monomial.split_at(monomial.len() - 1);
                Recipe::Product(positions[rest], positions[last])
            }
        };
        Self {
            degree,
            inputs,
            recipes: monomials.iter().map(recipe).collect(),
            monomials,
            positions,
        }
    }

    pub fn columns(&self) -> usize {
        self.monomials.len()
    }

    /// For each column, pairs of an input and its power.
    pub(super) fn monomials(&self) -> &[Monomial] {
        &self.monomials
    }

    pub fn fill(&self, x: View<'_, f64>, axes: &[Axis], mut out: ViewMut<'_, f64>) {
        let (rows, ones) = (x.nrows(), vec![1.0; x.nrows()]);
        vectorized(
            #[inline(always)]
            || {
                for (j, &recipe) in self.recipes.iter().enumerate() {
                    let (done, mut rest) = split_columns(out.all_mut(), j);
                    let (out, column) = (&mut rest.col_mut(0)[..rows], |j| &done.col(j)[..rows]);
                    match recipe {
                        Recipe::Input(input) => {
                            let axis = Axis::of(axes, input);
                            let (x, centre, scale) =
                                (&x.col(input)[..rows], axis.centre(), axis.scale());
                            for i in 0..rows {
                                out[i] = (x[i] - centre) * scale;
                            }
                        }
                        Recipe::Raise { input, last, before }
                            if Axis::of(axes, input).is_interval() =>
                        {
                            let (t, last, before) =
                                (column(input), column(last), before.map_or(&ones[..rows], column));
                            for i in 0..rows {
                                out[i] = 2.0 * t[i] * last[i] - before[i];
                            }
                        }
                        Recipe::Raise { input: a, last: b, .. } | Recipe::Product(a, b) => {
                            let (a, b) = (column(a), column(b));
                            for i in 0..rows {
                                out[i] = a[i] * b[i];
                            }
                        }
                    }
                }
            },
        );
    }

    /// The same in double-double.
    pub fn fill_extended(
        &self,
        x: View<'_, f64>,
        axes: &[Axis],
        mut hi: ViewMut<'_, f64>,
        mut lo: ViewMut<'_, f64>,
    ) {
        let rows = x.nrows();
        let (ones, zeros) = (vec![1.0; rows], vec![0.0; rows]);
        vectorized(
            #[inline(always)]
            || {
                for (j, &recipe) in self.recipes.iter().enumerate() {
                    let (done_hi, mut hi) = split_columns(hi.all_mut(), j);
                    let (done_lo, mut lo) = split_columns(lo.all_mut(), j);
                    let (hi, lo) = (&mut hi.col_mut(0)[..rows], &mut lo.col_mut(0)[..rows]);
                    let column = |j| [&done_hi.col(j)[..rows], &done_lo.col(j)[..rows]];
                    let at = |[hi, lo]: [&[f64]; 2], i: usize| Double { hi: hi[i], lo: lo[i] };
                    match recipe {
                        Recipe::Input(input) => {
                            let axis = Axis::of(axes, input);
                            let (x, centre, scale) =
                                (&x.col(input)[..rows], axis.centre(), axis.scale());
                            for i in 0..rows {
                                Double { hi: hi[i], lo: lo[i] } =
                                    Double::sum_of(x[i], -centre).times(scale);
                            }
                        }
                        Recipe::Raise { input, last, before }
                            if Axis::of(axes, input).is_interval() =>
                        {
                            let (t, last) = (column(input), column(last));
                            let before = before.map_or([&ones[..rows], &zeros[..rows]], column);
                            for i in 0..rows {
                                let half = at(t, i) * at(last, i);
                                Double { hi: hi[i], lo: lo[i] } =
                                    Double { hi: 2.0 * half.hi, lo: 2.0 * half.lo } - at(before, i);
                            }
                        }
                        Recipe::Raise { input: a, last: b, .. } | Recipe::Product(a, b) => {
                            let (a, b) = (column(a), column(b));
                            for i in 0..rows {
                                Double { hi: hi[i], lo: lo[i] } = at(a, i) * at(b, i);
                            }
                        }
                    }
                }
            },
        );
    }

    /// Each column on the axes `to`, as a sum of columns on the axes `from`; `None` is the constant.
    pub(super) fn change(&self, from: &[Axis], to: &[Axis]) -> Vec<Vec<(Option<usize>, Double)>> {
        let tables: Vec<_> = (0..self.inputs)
            .map(|i| Axis::of(from, i).expansions(Axis::of(to, i), self.degree))
            .collect();
        let expand = |monomial: &Monomial| {
            let mut terms = vec![(Monomial::new(), Double::ONE)];
            for &(input, power) in monomial {
                let times_each_power = |(factors, weight): &(Monomial, Double)| -> Vec<_> {
                    let present = tables[input][power]
                        .iter()
                        .enumerate()
                        .filter(|(_, coefficient)| coefficient.hi != 0.0);
                    let with =
                        |k| factors.iter().copied().chain((k > 0).then_some((input, k))).collect();
                    present.map(|(k, &coefficient)| (with(k), *weight * coefficient)).collect()
                };
                terms = terms.iter().flat_map(times_each_power).collect();
            }
            terms
                .into_iter()
                .map(|(factors, weight)| (self.positions.get(&factors).copied(), weight))
                .collect()
        };
        self.monomials.iter().map(expand).collect()
    }
}
