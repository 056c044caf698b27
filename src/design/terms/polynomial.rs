//! Polynomial columns, as plain powers or in a better-conditioned basis of the same span.
//!
//! Each input has a [`Domain`], and the column for the monomial `x^a y^b` is `P_a(x) P_b(y)`.

use std::collections::HashMap;

use super::{ColumnRef, Combination, Domain, InputSample, Kind, Motion, Noise};
use crate::design::Dtype;
use crate::double::Double;
use crate::error::Result;
use crate::kernel::vectorized;
use crate::matrix::{Columns, ColumnsMut, View, ViewMut, split_columns, zeros};

/// A monomial, as pairs of an input and its power, in ascending order of input.
type Monomial = Vec<(usize, usize)>;

/// How a column follows from earlier ones.
#[derive(Clone, Copy, Debug)]
enum Recipe {
    /// `P₁` of one input.
    Input(usize),
    /// `P_k` of one input, by recurrence from the columns of `P₁`, `P_{k-1}` (`last`) and `P_{k-2}`
    /// (`before`). `before` is `None` for `P₀ = 1`, which has no column.
    Raise { input: usize, last: usize, before: Option<usize> },
    /// The product of two earlier columns.
    Product(usize, usize),
}

/// The term with every monomial of total degree 1 to `degree`. They are ordered by degree, and
/// lexicographically within each degree.
#[derive(Clone, Debug)]
pub struct Polynomial {
    degree: usize,
    inputs: usize,
    monomials: Vec<Monomial>,
    positions: HashMap<Monomial, usize>,
    recipes: Vec<Recipe>,
}

impl Polynomial {
    /// Lists the monomials in `inputs` inputs. The caller must have checked that they are not too
    /// many.
    pub fn new(inputs: usize, degree: usize) -> Self {
        let mut monomials = Vec::new();
        let mut last = vec![Monomial::new()];
        let highest_degree = if inputs == 0 { 0 } else { degree };
        for _ in 0..highest_degree {
            let times_each_input = |monomial: &Monomial| {
                let monomial = monomial.clone();
                (monomial.last().map_or(0, |&(input, _)| input)..inputs).map(move |input| {
                    let mut raised = monomial.clone();
                    match raised.last_mut() {
                        Some((last_input, power)) if *last_input == input => *power += 1,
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

    /// Writes the columns for the rows `x`, computed in `f64`.
    fn fill_rounded(&self, x: View<'_, f64>, domains: &[Domain], mut out: ViewMut<'_, f64>) {
        let rows = x.nrows();
        let ones = vec![1.0; x.nrows()];
        vectorized(
            #[inline(always)]
            || {
                for (j, &recipe) in self.recipes.iter().enumerate() {
                    let (done, mut rest) = split_columns(out.all_mut(), j);
                    let out = &mut rest.col_mut(0)[..rows];
                    let column = |j| &done.col(j)[..rows];
                    match recipe {
                        Recipe::Input(input) => {
                            let domain = Domain::of(domains, input);
                            let x = &x.col(input)[..rows];
                            let centre = domain.centre();
                            let scale = domain.scale();
                            for i in 0..rows {
                                out[i] = (x[i] - centre) * scale;
                            }
                        }
                        Recipe::Raise { input, last, before }
                            if Domain::of(domains, input).is_interval() =>
                        {
                            let t = column(input);
                            let last = column(last);
                            let before = before.map_or(&ones[..rows], column);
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

    /// Writes the columns for the rows `x`, computed in double-double.
    fn fill_extended(
        &self,
        x: View<'_, f64>,
        domains: &[Domain],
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
                            let domain = Domain::of(domains, input);
                            let x = &x.col(input)[..rows];
                            let centre = domain.centre();
                            let scale = domain.scale();
                            for i in 0..rows {
                                Double { hi: hi[i], lo: lo[i] } =
                                    Double::sum_of(x[i], -centre).times(scale);
                            }
                        }
                        Recipe::Raise { input, last, before }
                            if Domain::of(domains, input).is_interval() =>
                        {
                            let t = column(input);
                            let last = column(last);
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
}

impl Kind for Polynomial {
    fn columns(&self) -> usize {
        self.monomials.len()
    }

    fn fill(
        &self,
        x: View<'_, f64>,
        domains: &[Domain],
        hi: ViewMut<'_, f64>,
        lo: Option<ViewMut<'_, f64>>,
    ) -> Result<()> {
        match lo {
            Some(lo) => self.fill_extended(x, domains, hi, lo),
            None => self.fill_rounded(x, domains, hi),
        }
        Ok(())
    }

    fn differentiate(
        &self,
        Motion { x, rates, .. }: Motion<'_>,
        domains: &[Domain],
        _: &mut [f64],
        mut out: ViewMut<'_, f64>,
    ) -> Result<()> {
        let mut values = zeros(x.nrows(), self.columns())?;
        self.fill_rounded(x, domains, values.all_mut());
        for (j, &recipe) in self.recipes.iter().enumerate() {
            let (done, mut rest) = split_columns(out.all_mut(), j);
            let out = rest.col_mut(0);
            let (a, b) = match recipe {
                Recipe::Input(input) => {
                    let scale = Domain::of(domains, input).scale();
                    out.iter_mut()
                        .zip(rates.col(input))
                        .for_each(|(out, rate)| *out = rate * scale);
                    continue;
                }
                Recipe::Raise { input: a, last: b, .. } | Recipe::Product(a, b) => (a, b),
            };
            let [a, a_rate, b, b_rate] = [values.col(a), done.col(a), values.col(b), done.col(b)];
            for i in 0..out.len() {
                out[i] = a_rate[i] * b[i] + a[i] * b_rate[i];
            }
            if let Recipe::Raise { input, before, .. } = recipe
                && Domain::of(domains, input).is_interval()
            {
                out.iter_mut().for_each(|out| *out *= 2.0);
                if let Some(before) = before {
                    out.iter_mut().zip(done.col(before)).for_each(|(out, before)| *out -= before);
                }
            }
        }
        Ok(())
    }

    /// From degree 2, rows are not sorted by their entries. The high powers of a distant row are
    /// huge, but no coefficients could then predict that row.
    fn has_meaningful_row_sizes(&self) -> bool {
        self.degree < 2
    }

    fn is_rounded(&self) -> bool {
        self.degree > 1
    }

    fn degree(&self, _: usize) -> usize {
        self.degree
    }

    fn noise(&self, domains: &[Domain], sample: &InputSample<'_>) -> Result<Vec<Noise>> {
        // The powers of a single input are exact functions of its rounded value, and only ties can
        // make them linearly dependent. So the input's precision does not count as their noise.
        let is_powers_of_one_input = self.inputs == 1 && self.degree > 1;
        let precisions =
            if is_powers_of_one_input { &[Dtype::F64.precision()] } else { &sample.precisions[..] };
        let of_monomial = |factors: &Monomial| {
            let is_on_point =
                |&&(input, _): &&(usize, usize)| !Domain::of(domains, input).is_interval();
            let on_points = factors.iter().filter(is_on_point).count();
            let mut noise = Noise::default();
            for &(input, degree) in factors {
                let domain = Domain::of(domains, input);
                let error = degree as f64 * precisions[input];
                if domain.is_interval() {
                    // A Chebyshev polynomial's derivative is about its degree, and its size about
                    // 1.
                    if on_points == 0 {
                        noise.absolute += error * domain.stretch();
                    }
                } else {
                    noise.relative += error;
                    if on_points == 1 && degree == 1 {
                        noise.absolute += error * domain.centre().abs();
                    }
                }
            }
            noise
        };
        Ok(self.monomials.iter().map(of_monomial).collect())
    }

    fn given(&self) -> usize {
        self.inputs.min(self.columns())
    }

    fn input_of(&self, given: usize) -> Option<usize> {
        Some(given)
    }

    fn is_multiple_of(&self, column: usize, input: usize) -> bool {
        self.monomials[column].iter().any(|&(factor, _)| factor == input)
    }

    fn change(&self, from: &[Domain], to: &[Domain]) -> Option<Vec<Combination>> {
        let tables: Vec<_> = (0..self.inputs)
            .map(|i| Domain::of(from, i).expansions(Domain::of(to, i), self.degree))
            .collect();
        let expand = |monomial: &Monomial| {
            let mut terms = vec![(Monomial::new(), Double::ONE)];
            for &(input, power) in monomial {
                let times_each_power = |(factors, weight): &(Monomial, Double)| -> Vec<_> {
                    let present = tables[input][power]
                        .iter()
                        .enumerate()
                        .filter(|(_, coefficient)| coefficient.hi != 0.0);
                    let times_power = |k| {
                        let new_factor = if k > 0 { Some((input, k)) } else { None };
                        factors.iter().copied().chain(new_factor).collect()
                    };
                    present
                        .map(|(k, &coefficient)| (times_power(k), *weight * coefficient))
                        .collect()
                };
                terms = terms.iter().flat_map(times_each_power).collect();
            }
            let source = |factors| {
                self.positions.get(&factors).map_or(ColumnRef::Constant, |&j| ColumnRef::OfTerm(j))
            };
            terms.into_iter().map(|(factors, weight)| (source(factors), weight)).collect()
        };
        Some(self.monomials.iter().map(expand).collect())
    }
}
