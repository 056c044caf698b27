//! The summary of a model's rows: all that a squared-loss fit needs of them, in a size that does
//! not depend on their number.
//!
//! Summaries [merge](super::merge), which gives streaming, distributed fits and cross-validation.
//! They can also be [recoded](Summary::recoded) for other columns.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::design::tiny::{Digits, TINY};
use crate::design::{Design, Domain, Layout};
use crate::error::{Error, Result};
use crate::factor::sparse::{Condensed, Elimination};
use crate::factor::triangle::Triangle;
use crate::factor::{Graded, svd};
use crate::matrix::{Columns, check_room, tabulate};
use crate::model::data::{Data, Missing};
use crate::model::lopsided::{LOST_RATIO, lopsided_columns};
use crate::model::prepare::domains;
use crate::model::prepare::whitening::Whitening;
use crate::model::reduce::{add_noise, reduce_design};
use crate::model::weights::{WeightSums, weight_sums};
use crate::parallel::map_groups;
use crate::rank::{noise, residues};
use crate::scalar::{EPS, norm};
use crate::solve::dense::triangle::at_full_rank;

/// From this condition number on, a triangle that is converted from its domains may have lost what
/// plain columns would keep, as when a few rows in a corner of the range carry all the weight.
const DOUBTFUL_CONDITION: f64 = 1e7;

/// A column of ones that is fitted to this relative error is in the span of the design.
const LARGEST_MISFIT_OF_ONES: f64 = 1e-11;

/// The rounding error that reduction to a triangle leaves in a target, relative to the target's
/// norm. Only refinement can remove it. Long sums of equal terms leave 20 eps.
pub(super) const REDUCTION_ERROR: f64 = 32.0 * EPS;

/// Whether the columns of a triangle, scaled to unit length, are dependent or have a condition
/// number of [`DOUBTFUL_CONDITION`] or more.
pub(super) fn is_ill_conditioned(triangle: &Triangle<f64>) -> Result<bool> {
    Ok(at_full_rank(triangle, |extremes| extremes.cond() < DOUBTFUL_CONDITION)?.is_none())
}

/// Whether the weights of `rows` rows are alike, judged by their sum `weight` and the sum of their
/// logarithms `log_weight`.
pub(super) fn are_even(rows: usize, weight: f64, log_weight: f64) -> bool {
    /// The arithmetic mean of even weights is at most this many times their geometric mean.
    const LARGEST_RATIO_OF_MEANS: f64 = 256.0;
    (weight / rows as f64).ln() - log_weight / rows as f64 <= LARGEST_RATIO_OF_MEANS.ln()
}

/// What a summary records of the fixed effects that were projected out of its rows.
#[derive(Clone, Debug, Default)]
pub struct Absorbed {
    /// The degrees of freedom of the absorbed dummies, beyond that of a constant.
    pub df: usize,
    /// The part of `df` that is left without the factors that are nested in some clustering.
    pub unnested: usize,
    /// For each column of `[A | B]`, a norm to which its rounding errors are proportional. The
    /// vector is empty if nothing is absorbed.
    pub sizes: Vec<f64>,
    /// The elimination that projected a sparse design, from which its scores can be summed.
    pub elimination: Option<Arc<Elimination>>,
}

/// The weighted variation of a target: about its mean if the design spans a constant, and otherwise
/// about zero.
#[derive(Clone, Copy)]
pub struct Variation {
    /// The square root of the sum of squares that all the columns explain.
    pub explained: f64,
    /// The square root of the total sum of squares.
    pub total: f64,
}

/// The reduced observations of a group of targets that share their rows.
#[derive(Clone, Debug)]
pub struct Summary {
    /// The positions of the group's targets among those of the model.
    pub targets: Vec<usize>,
    /// The domain of each input, or empty if the columns are the plain ones.
    pub domains: Vec<Domain>,
    /// The triangle of the weighted design on `domains`. Without an intercept it has one more
    /// target, a column of ones, which shows whether the design spans a constant after all.
    pub triangle: Triangle<f64>,
    /// The triangle of the plain powers, for a polynomial on domains. It is kept as well because a
    /// column that is zero, or small on most rows, cannot be recovered from Chebyshev polynomials
    /// of size 1.
    pub powers: Option<Triangle<f64>>,
    /// The sums of a sparse design, which refinement may read in place of the rows. They are
    /// dropped as soon as the rows change.
    pub condensed: Option<Arc<Condensed>>,
    /// The digits of each column that holds the user's numbers as given, and whose entries are all
    /// tiny.
    pub tiny: BTreeMap<usize, Digits>,
    /// The targets that seem to be fitted exactly only because a few huge entries hide the others
    /// in their rounding errors.
    pub lopsided: Vec<usize>,
    /// The number of observations.
    pub rows: usize,
    pub absorbed: Absorbed,
    /// The sum of the weights.
    pub weight: f64,
    /// The sum of the logarithms of the weights.
    pub log_weight: f64,
}

/// Splits `data` into groups of targets that share their observations, and calls `then` with the
/// rows and the summary of each group.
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

/// Splits `data` into groups of targets that share their observations, and calls `work` with each
/// group. The rows may not have been screened, so `work` must fail if it meets NaN.
pub fn for_groups<'a, R: Send>(
    layout: &Layout,
    data: &Data<'a>,
    missing: Missing,
    work: impl Fn(Data<'a>) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    let groups = data.groups_for(layout, missing, true)?;
    let outcome = map_groups(groups, data.rows() * layout.columns(), work);
    if matches!(outcome, Err(Error::NotFinite { .. })) {
        data.screen(missing)?;
    }
    outcome
}

impl Summary {
    /// Summarises `data`, all of whose rows must be observations.
    pub fn of(layout: &Layout, data: &Data<'_>) -> Result<Self> {
        let m = data.rows();
        let n = layout.columns();
        check_room::<f64>(m.min(n), n)?;
        let mut domains = domains::choose(layout, data)?;
        let whitening = data.structure.covariance.as_ref().map(Whitening::of).transpose()?;
        let WeightSums { weight, log_weight } = match (&whitening, &data.weights) {
            (Some(whitening), _) => whitening.weight_sums()?,
            (None, Some(weights)) => weight_sums(weights)?,
            (None, None) => WeightSums { weight: m as f64, log_weight: 0.0 },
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
                let (powers, _) = reduce_design(layout, data, &[], whitening.as_ref())?;
                summary.powers = Some(powers);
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

    /// Summarises `data`, whose plain columns have been reduced to this `triangle` and these `sums`.
    /// The rows must be alike in size, and no column may hold the user's numbers as given.
    pub fn of_reduced(data: &Data<'_>, triangle: Triangle<f64>, sums: Condensed) -> Result<Self> {
        let rows = data.rows();
        let WeightSums { weight, log_weight } = match &data.weights {
            Some(weights) => weight_sums(weights)?,
            None => WeightSums { weight: rows as f64, log_weight: 0.0 },
        };
        Ok(Self {
            targets: data.targets.clone(),
            triangle,
            condensed: Some(Arc::new(sums)),
            powers: None,
            tiny: BTreeMap::new(),
            lopsided: Vec::new(),
            domains: Vec::new(),
            rows,
            absorbed: Absorbed::default(),
            weight,
            log_weight,
        })
    }

    /// Sets the noise of a summary that was stored without any, from its domains and the
    /// `precision` that all its inputs share.
    pub fn infer_noise(&mut self, layout: &Layout, precision: f64) -> Result<()> {
        let implied = layout.noise(&self.domains, &vec![precision; layout.inputs], None)?;
        add_noise(&mut self.triangle, implied, self.weight.sqrt());
        self.powers = if self.has_polynomial_domains(layout) {
            Some(self.on_domains(layout, &[])?)
        } else {
            None
        };
        Ok(())
    }

    /// Records each target that is nearly fitted and for whose position `is_lopsided` holds. Beside
    /// a fill value in a target, all that the other rows hold passes for rounding. So the residual
    /// of such a target is raised to what rounding may be hiding.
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
            let rss = &mut self.triangle.rss[place];
            if *rss < LOST_RATIO.powi(2) * square && is_lopsided(place)? {
                *rss = rss.max((4.0 * REDUCTION_ERROR).powi(2) * square);
                self.lopsided.push(target);
            }
        }
        Ok(())
    }

    pub(super) fn has_polynomial_domains(&self, layout: &Layout) -> bool {
        layout.is_polynomial && !self.domains.is_empty()
    }

    /// Returns the tiny columns that are only what rounding left of zeros.
    pub fn residues(&self) -> Vec<usize> {
        self.tiny.iter().filter(|(_, digits)| digits.is_residue()).map(|(&j, _)| j).collect()
    }

    /// Returns the tiny columns that look like the last principal component of dependent data: they
    /// have both signs, and are within rounding of the largest centred column.
    pub fn null_components(&self, layout: &Layout) -> Vec<usize> {
        let spreads = self.spreads(layout);
        let rounding =
            32.0 * EPS * spreads[layout.intercepts..].iter().copied().fold(0.0, f64::max);
        let is_null =
            |&(&j, digits): &(&usize, &Digits)| digits.has_both_signs() && spreads[j] <= rounding;
        self.tiny.iter().filter(is_null).map(|(&j, _)| j).collect()
    }

    /// Marks the `given` columns, which hold the user's numbers, and their multiples as nothing but
    /// noise.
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

    /// Finds the value of [`Summary::tiny`]. Only the columns that the triangle shows to be small,
    /// but not zero, are read from `data`.
    fn tiny_columns(&self, layout: &Layout, data: &Data<'_>) -> Result<BTreeMap<usize, Digits>> {
        let plain = self.on_domains(layout, &[])?;
        let norm_of_ones = self.weight.sqrt();
        let candidates =
            layout.given_columns().filter(|&j| residues::may_be_tiny(&plain, j, norm_of_ones));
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

    /// Returns the summary of the `wanted` targets, which are given by their positions in the
    /// model.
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

    /// Returns the summary with every weight multiplied by `factor`, or `None` if the total weight
    /// is then zero.
    pub fn weighted(&self, factor: f64) -> Result<Option<Self>> {
        let mut copy = self.of_targets(&self.targets)?;
        let weight = self.weight * factor;
        if factor != 1.0 && weight > 0.0 {
            for triangle in copy.powers.iter_mut().chain([&mut copy.triangle]) {
                triangle.scale_rows(factor.sqrt());
            }
            copy.weight = weight;
            copy.log_weight = self.log_weight + self.rows as f64 * factor.ln();
        }
        Ok((weight > 0.0).then_some(copy))
    }

    /// Returns the triangle on `domains`, without the column of ones that a model with no intercept
    /// has as its last target.
    pub fn targets_on_domains(&self, layout: &Layout, domains: &[Domain]) -> Result<Triangle<f64>> {
        let triangle = self.on_domains(layout, domains)?;
        if layout.intercepts > 0 {
            Ok(triangle)
        } else {
            triangle.with_targets(&(0..self.targets.len()).collect::<Vec<_>>())
        }
    }

    /// Returns the triangle on `domains`, with all its targets. Empty `domains` give the plain
    /// columns.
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

    /// The position of the column of ones in the triangle: that of the intercept, or else of the
    /// last target.
    fn column_of_ones(&self) -> usize {
        if self.has_intercept() { 0 } else { self.triangle.data.ncols() - 1 }
    }

    /// Returns the unit vector along a constant, in the basis of the triangle's rows, if the design
    /// spans a constant.
    pub(super) fn constant(&self) -> Option<Vec<f64>> {
        self.constant_in(&self.triangle)
    }

    /// Returns the unit vector along a constant in the basis of the rows of `triangle`, if the
    /// design spans a constant. The triangle is one of this summary's, such as that of the plain
    /// columns.
    pub(super) fn constant_in(&self, triangle: &Triangle<f64>) -> Option<Vec<f64>> {
        let has_intercept = self.has_intercept();
        let ones = triangle.data.col(self.column_of_ones());
        let length = norm(ones);
        let spanned = has_intercept
            || triangle.rss[self.targets.len()].sqrt() <= LARGEST_MISFIT_OF_ONES * length;
        (spanned && length > 0.0).then(|| ones.iter().map(|entry| entry / length).collect())
    }

    /// Measures the variation of the target at this position in the summary. A target that varies
    /// only by rounding has none.
    pub fn variation(&self, target: usize) -> Variation {
        let triangle = &self.triangle;
        let j = triangle.unknowns() + target;
        let mut z = triangle.data.col(j).to_vec();
        let mut mean = 0.0;
        if let Some(constant) = self.constant() {
            mean = z.iter().zip(&constant).map(|(z, c)| z * c).sum();
            z.iter_mut().zip(constant).for_each(|(z, c)| *z -= mean * c);
        }
        let explained = norm(&z);
        let total = explained.hypot(triangle.rss[target].sqrt());
        let is_flat = |graded: &Graded<f64>| {
            let ones = self.column_of_ones();
            let residual_norm = triangle.rss[target].sqrt();
            let mean = mean / norm(triangle.data.col(ones));
            total == 0.0 || graded.is_multiple((j, residual_norm), ones, mean, REDUCTION_ERROR)
        };
        if total <= REDUCTION_ERROR * triangle.squared_norm(j).sqrt()
            && triangle.graded.as_deref().is_none_or(is_flat)
        {
            return Variation { explained: 0.0, total: 0.0 };
        }
        Variation {
            explained: triangle.to_user_units(j, explained),
            total: triangle.to_user_units(j, total),
        }
    }

    /// Returns the weighted standard deviation of each plain column, or 1 where the deviation is
    /// lost in the column's noise.
    pub fn deviations(&self, layout: &Layout) -> Result<Vec<f64>> {
        let plain = self.on_domains(layout, &[])?;
        // Without an intercept, part of the column of ones may lie outside the span of the design.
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

    /// Returns the norm of each weighted plain column, taken about its mean if there is an
    /// intercept.
    pub fn spreads(&self, layout: &Layout) -> Vec<f64> {
        // Centring alone changes only the first row.
        let plain = self.powers.as_ref().unwrap_or(&self.triangle);
        (0..plain.unknowns())
            .map(|j| plain.to_user_units(j, norm(&plain.data.col(j)[layout.intercepts..])))
            .collect()
    }

    /// Returns the singular values of the weighted plain columns, which are centred if there is an
    /// intercept.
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
