//! An interaction: every product of one column of each factor. The first factor's change fastest.
//!
//! If the design also has a product's lower terms, its polynomial factors follow the domains of
//! their inputs. That changes the coefficients but not the fit, and keeps `lat * lon` from looking
//! like a sum of `lat` and `lon`.

use super::{Coding, Combination, Domain, Kind, Noise, Sample, Source, Term};
use crate::design::fold_rows;
use crate::double::Double;
use crate::error::Result;
use crate::kernel::{largest_magnitude, vectorized};
use crate::matrix::{Columns, ColumnsMut, Matrix, View, ViewMut, zeros};

pub struct Product {
    /// Their inputs are positions among the product's.
    factors: Vec<Term>,
    /// Unless all the factors are dense.
    coding: Option<Coding>,
    lower: Option<LowerTerms>,
}

/// Where the design has each column that a product's columns become when factors are lowered.
pub struct LowerTerms {
    /// The number of choices for each factor. Those of a polynomial factor are a constant and then its
    /// powers, or its inputs. Those of any other are its columns.
    pub choices: Vec<usize>,
    /// The product of each set of choices as a sum of the design's columns. The first factor's
    /// choice changes fastest.
    pub columns: Vec<Vec<(usize, f64)>>,
}

impl Product {
    /// The caller bounds the number of columns.
    pub fn new(factors: Vec<Term>, lower: Option<LowerTerms>) -> Result<Self> {
        let times = |all: Coding, factor: &Term| match factor.kind.coding() {
            Some(coding) => all.times(coding),
            None => all.times(&Coding::identity(factor.kind.columns())?),
        };
        let is_sparse = factors.iter().any(|factor| factor.kind.coding().is_some());
        let coding = is_sparse.then(|| factors.iter().try_fold(Coding::identity(1)?, times));
        Ok(Self { coding: coding.transpose()?, factors, lower })
    }

    /// The domains that the factors are on, which are none without the lower terms.
    fn followed<'a>(&self, domains: &'a [Domain]) -> &'a [Domain] {
        if self.lower.is_some() { domains } else { &[] }
    }

    /// One value for each column, joined from one for each column of each factor.
    fn outer<V: Copy>(each: &[Vec<V>], first: V, join: impl Fn(V, V) -> V + Copy) -> Vec<V> {
        each.iter().fold(vec![first], |all, own| {
            own.iter().flat_map(|&b| all.iter().map(move |&a| join(a, b))).collect()
        })
    }
}

/// A factor's cells, and its values in double-double.
fn located(
    factor: &Term,
    x: View<'_, f64>,
    domains: &[Domain],
) -> Result<(Vec<f64>, [Matrix<f64>; 2])> {
    let (mut cells, mut hi) = (vec![0.0; x.nrows()], zeros(x.nrows(), factor.kind.width())?);
    let mut lo = hi.clone();
    let domains = factor.domains(domains);
    factor.on_inputs(x, |x| {
        factor.kind.locate(x, &domains, &mut cells, hi.all_mut(), Some(lo.all_mut()))
    })?;
    Ok((cells, [hi, lo]))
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
            Some(coding) => coding.expand(self, x, domains, hi, lo),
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
        let mut unwanted = zeros(hi.nrows(), if lo.is_some() { 0 } else { hi.ncols() })?;
        let mut lo = lo;
        let mut lo = lo.as_mut().map_or(unwanted.all_mut(), ColumnsMut::all_mut);
        let (mut stride, mut done) = (1.0, 1);
        hi.col_mut(0).fill(1.0);
        for factor in &self.factors {
            let (own, values) = located(factor, x, self.followed(domains))?;
            let (width, mut before) = (values[0].ncols(), [Vec::new(), Vec::new()]);
            vectorized(
                #[inline(always)]
                || {
                    cells.iter_mut().zip(own).for_each(|(cell, own)| *cell += stride * own);
                    for a in 0..done {
                        hi.col(a).clone_into(&mut before[0]);
                        lo.col(a).clone_into(&mut before[1]);
                        for b in 0..width {
                            let out =
                                hi.col_mut(a + done * b).iter_mut().zip(lo.col_mut(a + done * b));
                            let ours = before[0].iter().zip(&before[1]);
                            let theirs = values[0].col(b).iter().zip(values[1].col(b));
                            for ((out, ours), theirs) in out.zip(ours).zip(theirs) {
                                Double { hi: *out.0, lo: *out.1 } =
                                    Double { hi: *ours.0, lo: *ours.1 }
                                        * Double { hi: *theirs.0, lo: *theirs.1 };
                            }
                        }
                    }
                },
            );
            stride *= factor.kind.coding().map_or(1.0, |coding| coding.cells as f64);
            done *= width;
        }
        Ok(())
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
        // Each column so far is a sum of sets of choices, which are numbered as in `lower`.
        let mut columns = vec![vec![(0, Double::ONE)]];
        let mut stride = 1;
        for (factor, choices) in self.factors.iter().zip(&lower.choices) {
            let choice = |(source, weight)| match source {
                Source::Own(j) => (j + 1, weight),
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
                pairs.map(|(a, b)| (a.0 + stride * b.0, a.1 * b.1)).collect()
            };
            columns =
                of_factor.iter().flat_map(|b| columns.iter().map(move |a| times(a, b))).collect();
            stride *= choices;
        }
        let in_design = |sum: Vec<(usize, Double)>| {
            let expand = |(choices, weight): (usize, Double)| {
                let terms = lower.columns[choices].iter();
                terms.map(move |&(j, part)| (Source::Design(j), weight.times(part)))
            };
            sum.into_iter().flat_map(expand).collect()
        };
        Some(columns.into_iter().map(in_design).collect())
    }

    /// An input's rounding error acts as a shift of its domain, so a change of domains shows it.
    fn perturbations(
        &self,
        domains: &[Domain],
        sample: &Sample<'_>,
    ) -> Result<Vec<(usize, Combination)>> {
        let mut found = Vec::new();
        if self.followed(domains).is_empty() {
            return Ok(found);
        }
        let unchanged = self.change(domains, domains).unwrap_or_default();
        for factor in self.factors.iter().filter(|factor| factor.kind.degree(0) > 0) {
            // The first columns of a polynomial factor go with its inputs.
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
                    found.push((j, difference));
                }
            }
        }
        Ok(found)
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

    fn noise(&self, domains: &[Domain], sample: &Sample<'_>) -> Result<Vec<Noise>> {
        let own = |factor: &Term| factor.kind.noise(&[], &sample.of(factor));
        let noise = self.factors.iter().map(own).collect::<Result<Vec<_>>>()?;
        // One factor's absolute noise is scaled by the others' entries, and sparse ones are about 1.
        let is_scaled = noise.iter().flatten().any(|noise| noise.absolute > 0.0);
        let peaks = |factor: &Term| match &sample.rows {
            Some(rows) if is_scaled && factor.kind.coding().is_none() => {
                let each = |peaks: &mut Vec<f64>, _, x: View<'_, f64>| {
                    let (_, [values, _]) = located(factor, x, self.followed(domains))?;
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
        let sized = |(factor, noise): (&Term, Vec<Noise>)| {
            Ok(noise.into_iter().zip(peaks(factor)?).collect())
        };
        let each = self.factors.iter().zip(noise).map(sized).collect::<Result<Vec<_>>>()?;
        let join = |(a, a_peak): (Noise, f64), (b, b_peak): (Noise, f64)| {
            let absolute = a.absolute * b_peak + b.absolute * a_peak;
            (Noise { relative: a.relative + b.relative, absolute }, a_peak * b_peak)
        };
        Ok(Self::outer(&each, (Noise::default(), 1.0), join).into_iter().map(|all| all.0).collect())
    }

    fn roughness(&self) -> Vec<Vec<f64>> {
        let ones = Vec::from_iter(self.factors.iter().map(|each| vec![1.0; each.kind.columns()]));
        let mut found = Vec::new();
        for (index, factor) in self.factors.iter().enumerate() {
            for own in factor.kind.roughness() {
                let mut each = ones.clone();
                each[index] = own;
                found.push(Self::outer(&each, 1.0, |a, b| a * b));
            }
        }
        found
    }

    fn shows_missing(&self) -> bool {
        self.factors.iter().all(|factor| factor.kind.shows_missing())
    }
}
