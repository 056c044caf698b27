//! All that a squared-loss fit needs of its rows, in a size that does not depend on their number.
//! Summaries [merge](super::merge), which gives streaming, distributed fits and cross-validation.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::design::{Change, Design, Domain, Grain, Layout, lopsided_columns};
use crate::double::Double;
use crate::error::{Error, Result};
use crate::factor::sparse::Condensed;
use crate::factor::triangle::Triangle;
use crate::factor::{Graded, svd};
use crate::matrix::{Columns, check_room, tabulate};
use crate::model::data::{Data, Missing};
use crate::model::domains;
use crate::model::reduce::{add_noise, reduce_design, weight_sums};
use crate::model::whitening::Whitening;
use crate::parallel::map_groups;
use crate::scalar::{EPS, norm};
use crate::solve::faint;
use crate::solve::rank::noise;
use crate::solve::routes::triangle::at_full_rank;

/// A triangle that is converted from domains this ill conditioned may have lost what plain columns
/// would keep, as when a few rows in a corner of the range carry all the weight.
const DOUBTFUL_DOMAINS: f64 = 1e7;

/// A column of ones that is fitted to this relative error is in the span of the design.
const CONSTANT_FIT: f64 = 1e-11;

/// The rounding errors of a reduced target, relative to its norm, which only refinement can remove.
/// Long sums of equal terms leave 20 eps.
pub(super) const REDUCTION: f64 = 32.0 * EPS;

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
    /// Those of the user's own columns that are small enough to be rounding noise.
    pub small: BTreeMap<usize, Grain>,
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
            small: BTreeMap::new(),
            domains,
            rows: m,
            absorbed: Absorbed::default(),
            weight,
            log_weight,
        };
        if summary.has_polynomial_domains(layout) {
            summary.powers = Some(match is_ill_conditioned(&summary.triangle)? {
                true => reduce_design(layout, data, &[], whitening.as_ref())?.0,
                false => summary.on_domains(layout, &[])?,
            });
        }
        summary
            .doubt_exactness(|target| Ok(lopsided_columns(&data.y.with_columns(&[target]))?[0]))?;
        summary.small = summary.small_columns(layout, data)?;
        // Later rows may not show it, and only the noise is stored.
        let sines = summary.small.iter().filter(|(_, grain)| grain.is_sine);
        summary.condemn(&Vec::from_iter(sines.flat_map(|(&j, _)| layout.family(j))));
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

    /// Beside a fill value in a target, all that the other rows hold passes for rounding. If a target that
    /// seems to be fitted exactly `is_lopsided`, this gives it the residual that rounding may be hiding.
    pub(super) fn doubt_exactness(
        &mut self,
        is_lopsided: impl Fn(usize) -> Result<bool>,
    ) -> Result<()> {
        let n = self.triangle.unknowns();
        let is_judged = self.rows > n && self.triangle.graded.is_none();
        for target in (0..self.targets.len()).filter(|_| is_judged) {
            let hidden = (4.0 * REDUCTION).powi(2) * self.triangle.square(n + target);
            if self.triangle.rest[target] < hidden && is_lopsided(target)? {
                self.triangle.rest[target] = hidden;
            }
        }
        Ok(())
    }

    fn has_polynomial_domains(&self, layout: &Layout) -> bool {
        layout.degree > 1 && !self.domains.is_empty()
    }

    /// Marks some columns as nothing but noise.
    pub fn condemn(&mut self, columns: &[usize]) {
        self.powers
            .iter_mut()
            .chain([&mut self.triangle])
            .for_each(|each| faint::condemn(each, columns));
    }

    /// The number of rows, less the degrees of freedom that are absorbed.
    pub fn free_rows(&self) -> usize {
        self.rows.saturating_sub(self.absorbed.df)
    }

    pub fn has_even_weights(&self) -> bool {
        are_even(self.rows, self.weight, self.log_weight)
    }

    pub fn observations(&self) -> faint::Observations {
        (self.rows, self.weight.sqrt())
    }

    fn small_columns(&self, layout: &Layout, data: &Data<'_>) -> Result<BTreeMap<usize, Grain>> {
        let plain = self.on_domains(layout, &[])?;
        let small =
            layout.given_columns().filter(|&j| faint::is_small(&plain, j, self.observations()));
        let (zero, others): (Vec<usize>, Vec<usize>) = small.partition(|&j| plain.square(j) == 0.0);
        let of_zeros = Grain { zeros: self.rows, ..Grain::default() };
        let mut grains: BTreeMap<_, _> = zero.into_iter().map(|j| (j, of_zeros)).collect();
        if !others.is_empty() {
            let design = Design { layout, domains: &[], x: &data.x };
            grains.extend(others.iter().copied().zip(Grain::of_columns(&design, None, &others)?));
        }
        Ok(grains)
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
            small: self.small.clone(),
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

    /// The summary of other columns, which `change` makes from these. It may combine only those that
    /// the domains leave alone, as when a factor gets more levels or other contrasts.
    pub fn recoded(&self, change: &Change) -> Result<Self> {
        let copied = |(j, terms): (usize, &Vec<_>)| match terms[..] {
            [(own, Double::ONE)] => Some((j, *self.small.get(&own)?)),
            _ => None,
        };
        Ok(Self {
            targets: self.targets.clone(),
            domains: self.domains.clone(),
            triangle: self.triangle.combined(change)?,
            powers: self.powers.as_ref().map(|powers| powers.combined(change)).transpose()?,
            condensed: None,
            small: change.0.iter().enumerate().filter_map(copied).collect(),
            absorbed: Absorbed::default(),
            ..*self
        })
    }

    /// The triangle of the model's own targets, on `domains`.
    pub fn targets_on_domains(&self, layout: &Layout, domains: &[Domain]) -> Result<Triangle<f64>> {
        let triangle = self.on_domains(layout, domains)?;
        if layout.free > 0 {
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

    /// The triangle's column of ones: the intercept, or else the last target.
    fn ones(&self) -> usize {
        let has_intercept = self.triangle.targets() == self.targets.len();
        if has_intercept { 0 } else { self.triangle.data.ncols() - 1 }
    }

    /// The unit vector along a constant, in the rows of the triangle, if the design spans one.
    pub(super) fn constant(&self) -> Option<Vec<f64>> {
        let triangle = &self.triangle;
        let (has_intercept, ones) = (self.ones() == 0, triangle.data.col(self.ones()));
        let length = norm(ones);
        let spanned =
            has_intercept || triangle.rest[self.targets.len()].sqrt() <= CONSTANT_FIT * length;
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
        let (explained, total) = (norm(&z), norm(&z).hypot(triangle.rest[target].sqrt()));
        let is_flat = |graded: &Graded<f64>| {
            let (ones, rest) = (self.ones(), triangle.rest[target].sqrt());
            let mean = mean / norm(triangle.data.col(ones));
            total == 0.0 || graded.is_multiple((j, rest), ones, mean, REDUCTION)
        };
        if total <= REDUCTION * triangle.square(j).sqrt()
            && triangle.graded.as_deref().is_none_or(is_flat)
        {
            return (0.0, 0.0);
        }
        (triangle.unstored(j, explained), triangle.unstored(j, total))
    }

    /// The weighted standard deviation of each plain column, or 1 where that is lost in its noise.
    pub fn deviations(&self, layout: &Layout) -> Result<Vec<f64>> {
        let plain = self.on_domains(layout, &[])?;
        let (ones, outside) = match layout.free {
            0 => (plain.data.col(plain.data.ncols() - 1), plain.rest[self.targets.len()].sqrt()),
            _ => (plain.data.col(0), 0.0),
        };
        let length = norm(ones).hypot(outside);
        let deviation = |j: usize| {
            let column = plain.data.col(j);
            let mean =
                column.iter().zip(ones).map(|(a, one)| a * (one / length)).sum::<f64>() / length;
            let centred = Vec::from_iter(column.iter().zip(ones).map(|(a, one)| a - mean * one));
            let spread = norm(&centred).hypot(mean * outside);
            let varies = spread > noise::share(&plain, j) * plain.square(j).sqrt() / 4.0;
            if varies { plain.unstored(j, spread) / self.weight.sqrt() } else { 1.0 }
        };
        Ok((0..plain.unknowns()).map(deviation).collect())
    }

    /// The norm of each weighted plain column: about its mean, if there is an intercept.
    pub fn spreads(&self, layout: &Layout) -> Vec<f64> {
        // Centring alone changes only the first row.
        let plain = self.powers.as_ref().unwrap_or(&self.triangle);
        (0..plain.unknowns())
            .map(|j| plain.unstored(j, norm(&plain.data.col(j)[layout.free..])))
            .collect()
    }

    /// The singular values of the weighted plain columns: about their means, if there is an intercept.
    pub fn singular_values(&self, layout: &Layout) -> Result<Vec<f64>> {
        let centred = self.on_domains(layout, &[])?.after(layout.free)?;
        let (rows, columns) = centred.r().shape();
        let block = tabulate(rows, columns, |i, j| centred.unstored(j, centred.data[(i, j)]))?;
        let mut values =
            if block.is_empty() { Vec::new() } else { svd::singular_values(block.all())? };
        values.resize(self.rows.min(columns), 0.0);
        Ok(values)
    }
}
