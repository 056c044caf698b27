//! An interaction: every product of one column of each factor, which is the row-wise Kronecker
//! product. The first factor's columns vary fastest.
//!
//! If the design also has a product's lower terms, its polynomial factors follow the domains of
//! their inputs. That changes the coefficients but not the fit, and keeps `lat * lon` from looking
//! like a sum of `lat` and `lon`.

use super::{Coding, ColumnRef, Combination, Domain, InputSample, Kind, Motion, Noise, Term};
use crate::design::fold_rows;
use crate::double::Double;
use crate::error::Result;
use crate::kernel::{largest_magnitude, vectorized};
use crate::matrix::{Columns, ColumnsMut, Matrix, View, ViewMut, copy_into, tabulate, zeros};

pub struct Product {
    /// The factors. Their `inputs` are positions among the product's inputs.
    factors: Vec<Term>,
    /// The Kronecker product of the factors' codings, or `None` if all the factors are dense.
    coding: Option<Coding>,
    lower: Option<LowerTerms>,
}

/// Where the design has the lower-order terms of a product. A change of domains turns a polynomial
/// factor into a combination of its lower powers, and so brings in those terms.
pub struct LowerTerms {
    /// The number of choices for each factor. A polynomial factor's choices are a constant and then
    /// its powers, or its inputs. Any other factor's choices are its columns.
    pub choices: Vec<usize>,
    /// For each way of making one choice for every factor, their product as a linear combination of
    /// the design's columns. The first factor's choice varies fastest.
    pub columns: Vec<Vec<(usize, f64)>>,
}

impl Product {
    /// Makes the product of `factors`. The caller must have checked that it has not too many
    /// columns.
    pub fn new(factors: Vec<Term>, lower: Option<LowerTerms>) -> Result<Self> {
        let times = |all: Coding, factor: &Term| match factor.kind.coding() {
            Some(coding) => all.times(coding),
            None => all.times(&Coding::identity(factor.kind.columns())?),
        };
        let is_sparse = factors.iter().any(|factor| factor.kind.coding().is_some());
        let coding = if is_sparse {
            Some(factors.iter().try_fold(Coding::identity(1)?, times)?)
        } else {
            None
        };
        Ok(Self { coding, factors, lower })
    }

    /// The domains on which the factors are evaluated: `domains` if the design has the product's
    /// lower terms, and otherwise none.
    fn factor_domains<'a>(&self, domains: &'a [Domain]) -> &'a [Domain] {
        if self.lower.is_some() { domains } else { &[] }
    }

    /// A Kronecker product with `join` in place of multiplication. `by_factor` has a value for each
    /// column of each factor, and the result has one for each column of the product.
    fn outer<V: Copy>(
        by_factor: &[Vec<V>],
        identity: V,
        join: impl Fn(V, V) -> V + Copy,
    ) -> Vec<V> {
        by_factor.iter().fold(vec![identity], |so_far, of_factor| {
            of_factor.iter().flat_map(|&b| so_far.iter().map(move |&a| join(a, b))).collect()
        })
    }
}

/// The compact rows of one factor: each row's cell, and its values there in double-double.
struct FactorRows {
    cells: Vec<f64>,
    hi: Matrix<f64>,
    lo: Matrix<f64>,
}

/// Evaluates `factor` on the rows `x` of the product's inputs.
fn locate_factor(factor: &Term, x: View<'_, f64>, domains: &[Domain]) -> Result<FactorRows> {
    let mut cells = vec![0.0; x.nrows()];
    let mut hi = zeros(x.nrows(), factor.kind.width())?;
    let mut lo = hi.clone();
    let domains = factor.domains(domains);
    factor.on_inputs(x, |x| {
        factor.kind.locate(x, &domains, &mut cells, hi.all_mut(), Some(lo.all_mut()))
    })?;
    Ok(FactorRows { cells, hi, lo })
}

impl Kind for Product {
    fn columns(&self) -> usize {
        self.factors.iter().map(|factor| factor.kind.columns()).product()
    }

    fn fill(
        &self,
        x: View<'_, f64>,
        domains: &[Domain],
        hi: ViewMut<'_, f64>,
        lo: Option<ViewMut<'_, f64>>,
    ) -> Result<()> {
        match &self.coding {
            Some(coding) => super::term::expand(coding, self, x, domains, hi, lo),
            None => self.locate(x, domains, &mut vec![0.0; x.nrows()], hi, lo),
        }
    }

    fn is_rounded(&self) -> bool {
        true
    }

    fn coding(&self) -> Option<&Coding> {
        self.coding.as_ref()
    }

    fn locate(
        &self,
        x: View<'_, f64>,
        domains: &[Domain],
        cells: &mut [f64],
        mut hi: ViewMut<'_, f64>,
        lo: Option<ViewMut<'_, f64>>,
    ) -> Result<()> {
        cells.fill(0.0);
        if hi.is_empty() {
            return Ok(());
        }
        let mut unused_lo = zeros(hi.nrows(), if lo.is_some() { 0 } else { hi.ncols() })?;
        let mut lo = lo;
        let mut lo = lo.as_mut().map_or(unused_lo.all_mut(), ColumnsMut::all_mut);
        let mut stride = 1.0;
        let mut done = 1;
        hi.col_mut(0).fill(1.0);
        for factor in &self.factors {
            let FactorRows { cells: factor_cells, hi: factor_hi, lo: factor_lo } =
                locate_factor(factor, x, self.factor_domains(domains))?;
            let width = factor_hi.ncols();
            // Column `a` of the product so far is copied here, since `b = 0` overwrites it.
            let (mut left_hi, mut left_lo) = (Vec::new(), Vec::new());
            vectorized(
                #[inline(always)]
                || {
                    for (cell, factor_cell) in cells.iter_mut().zip(factor_cells) {
                        *cell += stride * factor_cell;
                    }
                    for a in 0..done {
                        hi.col(a).clone_into(&mut left_hi);
                        lo.col(a).clone_into(&mut left_lo);
                        for b in 0..width {
                            let out =
                                hi.col_mut(a + done * b).iter_mut().zip(lo.col_mut(a + done * b));
                            let left = left_hi.iter().zip(&left_lo);
                            let right = factor_hi.col(b).iter().zip(factor_lo.col(b));
                            for (((out_hi, out_lo), (&a_hi, &a_lo)), (&b_hi, &b_lo)) in
                                out.zip(left).zip(right)
                            {
                                Double { hi: *out_hi, lo: *out_lo } =
                                    Double { hi: a_hi, lo: a_lo } * Double { hi: b_hi, lo: b_lo };
                            }
                        }
                    }
                },
            );
            stride *= factor.kind.cells() as f64;
            done *= width;
        }
        Ok(())
    }

    /// This is Leibniz's rule, for one factor after another.
    fn differentiate(
        &self,
        motion: Motion<'_>,
        domains: &[Domain],
        cells: &mut [f64],
        mut out: ViewMut<'_, f64>,
    ) -> Result<()> {
        if out.is_empty() {
            return Ok(());
        }
        let rows = motion.x.nrows();
        let domains = self.factor_domains(domains);
        let mut values = tabulate(rows, 1, |_, _| 1.0)?;
        let mut rates = zeros(rows, 1)?;
        let mut stride = 1.0;
        for factor in &self.factors {
            let width = factor.kind.width();
            let domains = factor.domains(domains);
            let mut factor_cells = vec![0.0; rows];
            let mut factor_values = zeros(rows, width)?;
            let mut factor_rates = zeros(rows, width)?;
            factor.on_motion(motion, |motion| {
                let kind = &factor.kind;
                kind.differentiate(motion, &domains, &mut factor_cells, factor_rates.all_mut())?;
                kind.locate(motion.x, &domains, &mut factor_cells, factor_values.all_mut(), None)
            })?;
            cells.iter_mut().zip(factor_cells).for_each(|(cell, added)| *cell += stride * added);
            stride *= factor.kind.cells() as f64;
            let done = values.ncols();
            let mut next_values = zeros(rows, done * width)?;
            let mut next_rates = zeros(rows, done * width)?;
            for j in 0..done * width {
                let [a, a_rate] = [&values, &rates].map(|part| &part.col(j % done)[..rows]);
                let [b, b_rate] =
                    [&factor_values, &factor_rates].map(|part| &part.col(j / done)[..rows]);
                let value = &mut next_values.col_mut(j)[..rows];
                let rate = &mut next_rates.col_mut(j)[..rows];
                for i in 0..rows {
                    value[i] = a[i] * b[i];
                    rate[i] = a_rate[i] * b[i] + a[i] * b_rate[i];
                }
            }
            values = next_values;
            rates = next_rates;
        }
        copy_into(out.all_mut(), rates.all());
        Ok(())
    }

    fn cells_per_level(&self, input: usize) -> usize {
        let mut cells = 0;
        let mut stride = 1;
        for factor in &self.factors {
            cells += stride * factor.cells_per_level(input);
            stride *= factor.kind.cells();
        }
        cells
    }

    fn degree(&self, input: usize) -> usize {
        if self.lower.is_none() {
            return 0;
        }
        let of_factor = |factor: &Term| {
            Some(factor.kind.degree(factor.inputs.iter().position(|&j| j == input)?))
        };
        self.factors.iter().filter_map(of_factor).sum()
    }

    fn has_lower_terms(&self) -> bool {
        self.lower.is_some()
    }

    fn change(&self, from: &[Domain], to: &[Domain]) -> Option<Vec<Combination>> {
        let lower = self.lower.as_ref()?;
        // Each column so far is a linear combination of products of choices, which are numbered as
        // in `lower.columns`.
        let mut columns = vec![vec![(0, Double::ONE)]];
        let mut stride = 1;
        for (factor, choices) in self.factors.iter().zip(&lower.choices) {
            let choice = |(source, weight)| match source {
                ColumnRef::OfTerm(j) => (j + 1, weight),
                _ => (0, weight),
            };
            let of_factor: Vec<Vec<(usize, Double)>> =
                match factor.kind.change(&factor.domains(from), &factor.domains(to)) {
                    Some(change) => change
                        .into_iter()
                        .map(|sum| sum.into_iter().map(choice).collect())
                        .collect(),
                    None => (0..factor.kind.columns()).map(|j| vec![(j, Double::ONE)]).collect(),
                };
            let times = |a: &[(usize, Double)], b: &[(usize, Double)]| {
                let pairs = b.iter().flat_map(|b| a.iter().map(move |a| (a, b)));
                pairs
                    .map(|(&(i, a_weight), &(j, b_weight))| (i + stride * j, a_weight * b_weight))
                    .collect()
            };
            columns =
                of_factor.iter().flat_map(|b| columns.iter().map(move |a| times(a, b))).collect();
            stride *= choices;
        }
        let in_design = |sum: Vec<(usize, Double)>| {
            let expand = |(choices, weight): (usize, Double)| {
                let terms = lower.columns[choices].iter();
                terms.map(move |&(j, part)| (ColumnRef::OfDesign(j), weight.times(part)))
            };
            sum.into_iter().flat_map(expand).collect()
        };
        Some(columns.into_iter().map(in_design).collect())
    }

    /// An input's rounding error acts as a shift of its domain, so the error in each column is the
    /// difference that such a change of domains makes.
    fn perturbations(
        &self,
        domains: &[Domain],
        sample: &InputSample<'_>,
    ) -> Result<Vec<(usize, Combination)>> {
        let mut perturbations = Vec::new();
        if self.factor_domains(domains).is_empty() {
            return Ok(perturbations);
        }
        let unchanged = self.change(domains, domains).unwrap_or_default();
        for factor in self.factors.iter().filter(|factor| factor.kind.degree(0) > 0) {
            // Column `i` of a polynomial factor is made from its input `i`, and has that input's
            // noise.
            for (&input, noise) in
                factor.inputs.iter().zip(factor.kind.noise(&[], &sample.of(factor))?)
            {
                let Domain { low, high } = domains[input];
                let error = noise.relative * low.abs().max(high.abs());
                let mut shifted = domains.to_vec();
                shifted[input] = Domain { low: low + error, high: high + error };
                let change = self.change(domains, &shifted).unwrap_or_default();
                for (j, mut difference) in change.into_iter().enumerate() {
                    difference
                        .extend(unchanged[j].iter().map(|&(source, weight)| (source, -weight)));
                    perturbations.push((j, difference));
                }
            }
        }
        Ok(perturbations)
    }

    fn given(&self) -> usize {
        self.columns()
    }

    fn is_multiple_of(&self, mut column: usize, input: usize) -> bool {
        self.factors.iter().any(|factor| {
            let of_factor = column % factor.kind.columns();
            column /= factor.kind.columns();
            let place = factor.inputs.iter().position(|&j| j == input);
            place.is_some_and(|place| factor.kind.is_multiple_of(of_factor, place))
        })
    }

    fn noise(&self, domains: &[Domain], sample: &InputSample<'_>) -> Result<Vec<Noise>> {
        let noise_of = |factor: &Term| factor.kind.noise(&[], &sample.of(factor));
        let noise = self.factors.iter().map(noise_of).collect::<Result<Vec<_>>>()?;
        // One factor's absolute noise is multiplied by the other factors' entries, so their peaks
        // are needed. The entries of a sparse factor are about 1.
        let is_scaled = noise.iter().flatten().any(|noise| noise.absolute > 0.0);
        let peaks = |factor: &Term| match &sample.rows {
            Some(rows) if is_scaled && factor.kind.coding().is_none() => {
                let each = |peaks: &mut Vec<f64>, _, x: View<'_, f64>| {
                    let values = locate_factor(factor, x, self.factor_domains(domains))?.hi;
                    for (j, peak) in peaks.iter_mut().enumerate() {
                        *peak = peak.max(largest_magnitude(values.col(j)));
                    }
                    Ok(())
                };
                fold_rows(rows, vec![0.0; factor.kind.columns()], each, |a, b| {
                    a.into_iter().zip(b).map(|(a, b)| a.max(b)).collect()
                })
            }
            _ => Ok(vec![1.0; factor.kind.columns()]),
        };
        let with_peaks = |(factor, noise): (&Term, Vec<Noise>)| {
            Ok(noise.into_iter().zip(peaks(factor)?).collect())
        };
        let by_factor =
            self.factors.iter().zip(noise).map(with_peaks).collect::<Result<Vec<_>>>()?;
        let join = |(a, a_peak): (Noise, f64), (b, b_peak): (Noise, f64)| {
            let absolute = a.absolute * b_peak + b.absolute * a_peak;
            (Noise { relative: a.relative + b.relative, absolute }, a_peak * b_peak)
        };
        let joined = Self::outer(&by_factor, (Noise::default(), 1.0), join);
        Ok(joined.into_iter().map(|(noise, _)| noise).collect())
    }

    fn roughness(&self) -> Vec<Vec<f64>> {
        let ones =
            Vec::from_iter(self.factors.iter().map(|factor| vec![1.0; factor.kind.columns()]));
        let mut penalties = Vec::new();
        for (index, factor) in self.factors.iter().enumerate() {
            for penalty in factor.kind.roughness() {
                let mut by_factor = ones.clone();
                by_factor[index] = penalty;
                penalties.push(Self::outer(&by_factor, 1.0, |a, b| a * b));
            }
        }
        penalties
    }

    fn shows_missing(&self) -> bool {
        self.factors.iter().all(|factor| factor.kind.shows_missing())
    }
}
