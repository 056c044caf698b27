//! All that a squared-loss fit needs of its rows, in a size that does not depend on their number.
//! Summaries [merge](super::merge), which gives streaming, distributed fits and cross-validation.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::design::tiny::{Digits, TINY};
use crate::design::{Change, Design, Domain, Layout};
use crate::double::Double;
use crate::error::{Error, Result};
use crate::factor::sparse::Condensed;
use crate::factor::triangle::Triangle;
use crate::factor::{Graded, svd};
use crate::matrix::{Columns, check_room, tabulate};
use crate::model::data::{Data, Missing};
use crate::model::lopsided::{LOST_RATIO, lopsided_columns};
use crate::model::prepare::domains;
use crate::model::prepare::whitening::Whitening;
use crate::model::reduce::{add_noise, reduce_design, weight_sums};
use crate::parallel::map_groups;
use crate::rank::{noise, residues};
use crate::scalar::{EPS, norm};
use crate::solve::dense::triangle::at_full_rank;

/// A triangle that is converted from domains this ill conditioned may have lost what plain columns
/// would keep, as when a few rows in a corner of the range carry all the weight.
const DOUBTFUL_DOMAINS: f64 = 1e7;

/// A column of ones that is fitted to this relative error is in the span of the design.
const CONSTANT_FIT: f64 = 1e-11;

/// The rounding errors of a reduced target, relative to its norm, which only refinement can remove.
/// Long sums of equal terms leave 20 eps.
pub(super) const REDUCTION_ERROR: f64 = 32.0 * EPS;

pub(super) fn is_ill_conditioned(triangle: &Triangle<f64>) -> Result<bool> {
    Ok(at_full_rank(triangle, |extremes| extremes.cond() < DOUBTFUL_DOMAINS)?.is_none())
}

/// Whether the weights of some `rows` are alike, by their sum and that of their logarithms.
pub(super) fn are_even(rows: usize, weight: f64, log_weight: f64) -> bool {
    /// Their mean is at most this many times their geometric mean.
    const ALIKE: f64 = 256.0;
    (weight / rows as f64).ln() - log_weight / rows as f64 <= ALIKE.ln()
}

/// The degrees of freedom, beyond a constant's, of dummies that were projected out of the rows.
#[derive(Clone, Debug, Default)]
pub struct Absorbed {
    pub df: usize,
    /// Without the factors that are nested in some clustering.
    pub unnested: usize,
    /// For each column of `[A | B]`, a norm that its rounding errors go with. Empty if nothing is absorbed.
    pub sizes: Vec<f64>,
}

/// The observations of a group of targets.
#[derive(Clone, Debug)]
pub struct Summary {
    /// The positions of its targets among the model's.
    pub targets: Vec<usize>,
    pub domains: Vec<Domain>,
    /// Of the weighted design on those domains. Without an intercept there is one more target, a
    /// column of ones, which shows whether the design holds a constant after all.
    pub triangle: Triangle<f64>,
    /// For a polynomial on domains, the triangle of its plain powers too. A column that is zero, or
    /// small on most rows, cannot be recovered from Chebyshev polynomials of size 1.
    pub powers: Option<Triangle<f64>>,
    /// What refinement may read in place of the rows. It is known only until they change.
    pub condensed: Option<Arc<Condensed>>,
    /// The columns of the user's own numbers whose entries are all tiny.
    pub tiny: BTreeMap<usize, Digits>,
    /// The targets that seem to be fitted exactly, but only beside their few huge entries.
    pub lopsided: Vec<usize>,
    pub rows: usize,
    pub absorbed: Absorbed,
    /// The sum of the weights.
    pub weight: f64,
    /// The sum of their logarithms.
    pub log_weight: f64,
}

/// Splits `data` into groups of targets that share their observations, summarises each, and passes
/// it to `then`.
pub fn summarize<'a, R: Send>(
    layout: &Layout,
    data: &Data<'a>,
    missing: Missing,
    then: impl Fn(Data<'a>, Summary) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    for_groups(layout, data, missing, |group| {
        let summary = Summary::of(layout, &group)?;
        then(group, summary)
    })
}

/// Passes each such group to `each`, which must fail if it meets NaN.
pub fn for_groups<'a, R: Send>(
    layout: &Layout,
    data: &Data<'a>,
    missing: Missing,
    each: impl Fn(Data<'a>) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    let groups = data.groups_for(layout, missing, true)?;
    let found = map_groups(groups, data.rows() * layout.columns(), each);
    if matches!(found, Err(Error::NotFinite { .. })) {
        data.screen(missing)?;
    }
    found
}

impl Summary {
    /// Of rows that are all observations.
    pub fn of(layout: &Layout, data: &Data<'_>) -> Result<Self> {
        let (m, n) = (data.rows(), layout.columns());
        check_room::<f64>(m.min(n), n)?;
        let mut domains = domains::choose(layout, data)?;
        let whitening = data.structure.covariance.as_ref().map(Whitening::of).transpose()?;
        let (weight, log_weight) = match &whitening {
            Some(whitening) => whitening.weight_sums()?,
            None => data.weights.as_ref().map_or(Ok((m as f64, 0.0)), weight_sums)?,
        };
        let (mut triangle, mut condensed) =
            reduce_design(layout, data, &domains, whitening.as_ref())?;
        let is_graded = triangle.graded.is_some();
        let is_far = domains.iter().any(|&centre| domains::swamps(centre, 0.0));
        if layout.degree == 1
            && !domains.is_empty()
            && (is_graded || is_far && is_ill_conditioned(&triangle)?)
        {
            let nearer = domains::for_uneven_rows(layout, data, &domains, is_graded)?;
            if nearer != domains {
                (triangle, condensed) = reduce_design(layout, data, &nearer, whitening.as_ref())?;
                domains = nearer;
            }
        }
        let mut summary = Self {
            targets: data.targets.clone(),
            triangle,
            condensed: condensed.map(Arc::new),
            powers: None,
            tiny: BTreeMap::new(),
            lopsided: Vec::new(),
            domains,
            rows: m,
            absorbed: Absorbed::default(),
            weight,
            log_weight,
        };
        if summary.has_polynomial_domains(layout) {
            let triangle = &summary.triangle;
            if is_ill_conditioned(triangle)? || !noise::is_surely_full(triangle)? {
                summary.powers = Some(reduce_design(layout, data, &[], whitening.as_ref())?.0);
                // Sums on such domains cannot stand in for the plain rows either.
                summary.condensed = None;
            } else {
                summary.powers = Some(summary.on_domains(layout, &[])?);
            }
        }
        summary.find_lopsided(|place| Ok(lopsided_columns(&data.y.with_columns(&[place]))?[0]))?;
        summary.tiny = summary.tiny_columns(layout, data)?;
        Ok(summary)
    }

    /// Gives a summary that was stored with no noise what its domains and the `precision` of all its
    /// inputs imply.
    pub fn infer_noise(&mut self, layout: &Layout, precision: f64) -> Result<()> {
        let implied = layout.noise(&self.domains, &vec![precision; layout.inputs], None)?;
        add_noise(&mut self.triangle, implied, self.weight.sqrt());
        self.powers = self
            .has_polynomial_domains(layout)
            .then(|| self.on_domains(layout, &[]))
            .transpose()?;
        Ok(())
    }

    /// Beside a fill value in a target, all that the other rows hold passes for rounding. This records
    /// each target that is nearly fitted and `is_lopsided`, and gives it the residual that rounding
    /// may be hiding.
    pub(super) fn find_lopsided(
        &mut self,
        is_lopsided: impl Fn(usize) -> Result<bool>,
    ) -> Result<()> {
        let n = self.triangle.unknowns();
        self.lopsided.clear();
        if self.rows <= n || self.triangle.graded.is_some() {
            return Ok(());
        }
        for (place, &target) in self.targets.iter().enumerate() {
            let square = self.triangle.squared_norm(n + place);
            let rest = &mut self.triangle.rss[place];
            if *rest < LOST_RATIO.powi(2) * square && is_lopsided(place)? {
                *rest = rest.max((4.0 * REDUCTION_ERROR).powi(2) * square);
                self.lopsided.push(target);
            }
        }
        Ok(())
    }

    fn has_polynomial_domains(&self, layout: &Layout) -> bool {
        layout.is_polynomial && !self.domains.is_empty()
    }

    /// The tiny columns that are only what rounding left of zeros.
    pub fn residues(&self) -> Vec<usize> {
        self.tiny.iter().filter(|(_, digits)| digits.is_residue()).map(|(&j, _)| j).collect()
    }

    /// The tiny columns that look like the last principal component of dependent data: they have both
    /// signs, and are within rounding of the largest centred column.
    pub fn null_components(&self, layout: &Layout) -> Vec<usize> {
        let spreads = self.spreads(layout);
        let rounding =
            32.0 * EPS * spreads[layout.intercepts..].iter().copied().fold(0.0, f64::max);
        let is_null =
            |&(&j, digits): &(&usize, &Digits)| digits.has_both_signs() && spreads[j] <= rounding;
        self.tiny.iter().filter(is_null).map(|(&j, _)| j).collect()
    }

    /// Marks some of the user's columns, and their multiples, as nothing but noise.
    pub fn mark_as_noise(&mut self, layout: &Layout, given: &[usize]) {
        let columns = Vec::from_iter(given.iter().flat_map(|&j| layout.multiples_of(j)));
        for triangle in self.powers.iter_mut().chain([&mut self.triangle]) {
            residues::mark_as_noise(triangle, &columns);
        }
    }

    /// The number of rows, less the degrees of freedom that are absorbed.
    pub fn free_rows(&self) -> usize {
        self.rows.saturating_sub(self.absorbed.df)
    }

    pub fn has_even_weights(&self) -> bool {
        are_even(self.rows, self.weight, self.log_weight)
    }

    fn tiny_columns(&self, layout: &Layout, data: &Data<'_>) -> Result<BTreeMap<usize, Digits>> {
        let plain = self.on_domains(layout, &[])?;
        let ones = self.weight.sqrt();
        let candidates = layout.given_columns().filter(|&j| residues::may_be_tiny(&plain, j, ones));
        let (zero, others): (Vec<_>, Vec<_>) =
            candidates.partition(|&j| plain.squared_norm(j) == 0.0);
        let mut tiny = BTreeMap::from_iter(zero.into_iter().map(|j| (j, Digits::default())));
        let design = Design { layout, domains: &[], x: &data.x };
        for (&j, digits) in others.iter().zip(Digits::of_columns(&design, None, &others)?) {
            if digits.peak() < TINY {
                tiny.insert(j, residues::at_precision_of(&plain, j, digits));
            }
        }
        Ok(tiny)
    }

    /// The summary of some of the targets.
    pub fn of_targets(&self, wanted: &[usize]) -> Result<Self> {
        let places = wanted.iter().filter_map(|target| self.targets.binary_search(target).ok());
        let kept: Vec<usize> = places.chain(self.targets.len()..self.triangle.targets()).collect();
        Ok(Self {
            targets: wanted.to_vec(),
            triangle: self.triangle.with_targets(&kept)?,
            powers: self.powers.as_ref().map(|powers| powers.with_targets(&kept)).transpose()?,
            condensed: None,
            tiny: self.tiny.clone(),
            lopsided: self.lopsided.clone(),
            domains: self.domains.clone(),
            absorbed: Absorbed::default(),
            ..*self
        })
    }

    /// The summary with every weight multiplied by `factor`, unless none is left.
    pub fn weighted(&self, factor: f64) -> Result<Option<Self>> {
        let (mut copy, weight) = (self.of_targets(&self.targets)?, self.weight * factor);
        if factor != 1.0 && weight > 0.0 {
            let triangles = copy.powers.iter_mut().chain([&mut copy.triangle]);
            triangles.for_each(|each| each.scale_rows(factor.sqrt()));
            (copy.weight, copy.log_weight) =
                (weight, self.log_weight + self.rows as f64 * factor.ln());
        }
        Ok((weight > 0.0).then_some(copy))
    }

    /// The summary for the columns of `new`, which `change` makes from the plain ones of `old`. Columns
    /// that follow the domains may be made only from those that follow them alike, as when a factor
    /// gets more levels or other contrasts.
    pub fn recoded(&self, old: &Layout, new: &Layout, change: &Change) -> Result<Self> {
        let to_plain = old.change(&self.domains, &[]);
        let from_plain = new.change(&[], &self.domains);
        let on_domains = |(j, sum): (usize, &Vec<_>)| {
            if from_plain.keeps(j) { to_plain.substitute(sum) } else { sum.clone() }
        };
        let copied = |(j, sum): (usize, &Vec<_>)| match sum[..] {
            [(source, Double::ONE)] => Some((j, *self.tiny.get(&source)?)),
            _ => None,
        };
        Ok(Self {
            targets: self.targets.clone(),
            domains: self.domains.clone(),
            triangle: self
                .triangle
                .times(&Change(change.0.iter().enumerate().map(on_domains).collect()))?,
            powers: self.powers.as_ref().map(|powers| powers.times(change)).transpose()?,
            condensed: None,
            tiny: change.0.iter().enumerate().filter_map(copied).collect(),
            lopsided: self.lopsided.clone(),
            absorbed: Absorbed::default(),
            ..*self
        })
    }

    /// The summary for `new`, which has the plain columns of `old`, but more that follow the domains.
    pub fn with_centred_products(&self, old: &Layout, new: &Layout) -> Result<Self> {
        let to_plain = old.change(&self.domains, &[]);
        let [before, after] = [old, new].map(|layout| layout.change(&[], &self.domains));
        let column = |j: usize| {
            if before.0[j] == after.0[j] {
                vec![(j, Double::ONE)]
            } else {
                to_plain.substitute(&after.0[j])
            }
        };
        let mut summary = self.of_targets(&self.targets)?;
        summary.triangle =
            self.triangle.times(&Change((0..new.columns()).map(column).collect()))?;
        if summary.has_polynomial_domains(new) {
            summary.powers = Some(self.on_domains(old, &[])?);
        }
        Ok(summary)
    }

    /// The triangle of the model's own targets, on `domains`.
    pub fn targets_on_domains(&self, layout: &Layout, domains: &[Domain]) -> Result<Triangle<f64>> {
        let triangle = self.on_domains(layout, domains)?;
        if layout.intercepts > 0 {
            Ok(triangle)
        } else {
            triangle.with_targets(&(0..self.targets.len()).collect::<Vec<_>>())
        }
    }

    pub(super) fn on_domains(&self, layout: &Layout, domains: &[Domain]) -> Result<Triangle<f64>> {
        match &self.powers {
            Some(powers) if domains.is_empty() => powers.copy(),
            _ if domains == self.domains => self.triangle.copy(),
            _ => self.triangle.times(&layout.change(&self.domains, domains)),
        }
    }

    pub fn has_intercept(&self) -> bool {
        self.triangle.targets() == self.targets.len()
    }

    /// The triangle's column of ones: the intercept, or else the last target.
    fn ones(&self) -> usize {
        if self.has_intercept() { 0 } else { self.triangle.data.ncols() - 1 }
    }

    /// The unit vector along a constant, in the rows of the triangle, if the design spans one.
    pub(super) fn constant(&self) -> Option<Vec<f64>> {
        self.constant_in(&self.triangle)
    }

    /// The same in the rows of another `triangle` of this summary, such as that of the plain columns.
    pub(super) fn constant_in(&self, triangle: &Triangle<f64>) -> Option<Vec<f64>> {
        let (has_intercept, ones) = (self.has_intercept(), triangle.data.col(self.ones()));
        let length = norm(ones);
        let spanned =
            has_intercept || triangle.rss[self.targets.len()].sqrt() <= CONSTANT_FIT * length;
        (spanned && length > 0.0).then(|| ones.iter().map(|entry| entry / length).collect())
    }

    /// The norms of what all the columns explain of a target and of the whole, both about its mean
    /// if the design spans a constant.
    pub fn variation(&self, target: usize) -> (f64, f64) {
        let (triangle, j) = (&self.triangle, self.triangle.unknowns() + target);
        let (mut z, mut mean) = (triangle.data.col(j).to_vec(), 0.0);
        if let Some(constant) = self.constant() {
            mean = z.iter().zip(&constant).map(|(z, c)| z * c).sum();
            z.iter_mut().zip(constant).for_each(|(z, c)| *z -= mean * c);
        }
        let (explained, total) = (norm(&z), norm(&z).hypot(triangle.rss[target].sqrt()));
        let is_flat = |graded: &Graded<f64>| {
            let (ones, rest) = (self.ones(), triangle.rss[target].sqrt());
            let mean = mean / norm(triangle.data.col(ones));
            total == 0.0 || graded.is_multiple((j, rest), ones, mean, REDUCTION_ERROR)
        };
        if total <= REDUCTION_ERROR * triangle.squared_norm(j).sqrt()
            && triangle.graded.as_deref().is_none_or(is_flat)
        {
            return (0.0, 0.0);
        }
        (triangle.to_user_units(j, explained), triangle.to_user_units(j, total))
    }

    /// The weighted standard deviation of each plain column, or 1 where that is lost in its noise.
    pub fn deviations(&self, layout: &Layout) -> Result<Vec<f64>> {
        let plain = self.on_domains(layout, &[])?;
        let (ones, outside) = match layout.intercepts {
            0 => (plain.data.col(plain.data.ncols() - 1), plain.rss[self.targets.len()].sqrt()),
            _ => (plain.data.col(0), 0.0),
        };
        let length = norm(ones).hypot(outside);
        let deviation = |j: usize| {
            let column = plain.data.col(j);
            let mean =
                column.iter().zip(ones).map(|(a, one)| a * (one / length)).sum::<f64>() / length;
            let centred = Vec::from_iter(column.iter().zip(ones).map(|(a, one)| a - mean * one));
            let spread = norm(&centred).hypot(mean * outside);
            let varies = spread > noise::share(&plain, j) * plain.squared_norm(j).sqrt() / 4.0;
            if varies { plain.to_user_units(j, spread) / self.weight.sqrt() } else { 1.0 }
        };
        Ok((0..plain.unknowns()).map(deviation).collect())
    }

    /// The norm of each weighted plain column: about its mean, if there is an intercept.
    pub fn spreads(&self, layout: &Layout) -> Vec<f64> {
        // Centring alone changes only the first row.
        let plain = self.powers.as_ref().unwrap_or(&self.triangle);
        (0..plain.unknowns())
            .map(|j| plain.to_user_units(j, norm(&plain.data.col(j)[layout.intercepts..])))
            .collect()
    }

    /// The singular values of the weighted plain columns: about their means, if there is an intercept.
    pub fn singular_values(&self, layout: &Layout) -> Result<Vec<f64>> {
        let centred = self.on_domains(layout, &[])?.trailing_block(layout.intercepts)?;
        let (rows, columns) = centred.r().shape();
        let block = tabulate(rows, columns, |i, j| centred.to_user_units(j, centred.data[(i, j)]))?;
        let mut values =
            if block.is_empty() { Vec::new() } else { svd::singular_values(block.all())? };
        values.resize(self.rows.min(columns), 0.0);
        Ok(values)
    }
}
