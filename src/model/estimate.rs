//! A model's coefficients, from its summary and, where they are at hand, its rows.
//!
//! Least squares is solved on the summary's well-conditioned axes and converted to plain powers in
//! double-double. Penalties and the shortest solution refer to the plain columns, so those problems
//! are solved on the plain triangle.

use std::borrow::Cow;

use super::data::Data;
use super::summary::{Summary, is_ill_conditioned};
use super::{Loss, Objective, exact_fit};
use crate::design::{Axis, Change, Design, Layout, Scaled, System};
use crate::error::{Error, Result};
use crate::factor::dense::subtract;
use crate::factor::triangle::Triangle;
use crate::interrupt;
use crate::matrix::{Columns, ColumnsMut, Matrix, tabulate, zeros};
use crate::scalar::{NOISE_FLOOR, Scalar};
use crate::solve::absolute::fit_quantile;
use crate::solve::extended::Extended;
use crate::solve::faint::{self, Suspect};
use crate::solve::inverse::{Inverse, Truncation};
use crate::solve::rank::Threshold;
use crate::solve::reduced::{
    CHEAP_ENTRIES, Problem, Start, at_full_rank, dependent_columns, invert_at_face_value,
    solve_reduced,
};
use crate::solve::{self, Options, Settings, TOLERANCE, noise};
/// Residual norms that differ by less than this share of a target's variation belong to one fit.
const SAME_FIT: f64 = 1e-11;
/// The most columns that are solved in scalar double-double, which then takes about a second.
const MOST_EXTENDED: usize = 500;
/// A tolerance that only double-double can meet, for when every digit is cheap.
const LAST_DIGIT: f64 = 1e-22;

pub struct Estimate {
    /// Of the plain columns.
    pub coef: Matrix<f64>,
    /// The axes that it was solved on, and the coefficients there, which predict more accurately.
    pub axes: Vec<Axis>,
    pub internal: Matrix<f64>,
    pub residual_norm: Vec<f64>,
    pub rank: usize,
    /// The plain columns whose coefficients the data cannot identify.
    pub entangled: Vec<usize>,
    /// Those of them that are not zero, but were dropped as rounding noise.
    pub noise: Vec<usize>,
    /// The targets, by position, that are fitted exactly. Their zero coefficients have no error.
    pub exact: Vec<usize>,
    /// Of an iterative solver, for each target.
    pub iterations: Vec<usize>,
    /// The triangle on those axes and the problem's inverse, where they were found on the way.
    pub factors: Option<(Triangle<f64>, Inverse<'static, f64>)>,
}

impl Estimate {
    pub fn on_plain_columns(coef: Matrix<f64>, residual_norm: Vec<f64>, rank: usize) -> Self {
        let (axes, entangled, iterations) = (Vec::new(), Vec::new(), Vec::new());
        Self {
            internal: coef.clone(),
            coef,
            axes,
            residual_norm,
            rank,
            entangled,
            noise: Vec::new(),
            exact: Vec::new(),
            iterations,
            factors: None,
        }
    }
}

/// One group's estimation problem.
pub struct Estimator<'a> {
    pub layout: &'a Layout,
    /// With its faint columns judged.
    pub summary: Cow<'a, Summary>,
    /// Without the rows there is no refinement, and only the squared loss.
    pub data: Option<&'a Data<'a>>,
}

impl<'a> Estimator<'a> {
    pub fn new(
        layout: &'a Layout,
        summary: &'a Summary,
        data: Option<&'a Data<'a>>,
    ) -> Result<Self> {
        let mut estimator = Self { layout, summary: Cow::Borrowed(summary), data };
        let present = summary.small.iter().filter(|(_, grain)| grain.peak() > 0.0);
        let suspects: Vec<_> =
            present.map(|(&j, &grain)| Suspect { grain, family: layout.family(j) }).collect();
        if !suspects.is_empty() {
            let found = faint::noise_among(&estimator.plain()?, summary.observations(), suspects)?;
            let Summary { triangle, powers, .. } = estimator.summary.to_mut();
            powers.iter_mut().chain([triangle]).for_each(|each| faint::condemn(each, &found));
        }
        Ok(estimator)
    }

    /// There must be an observation.
    pub fn estimate(&self, objective: &Objective<'_>) -> Result<Estimate> {
        let mut estimate = match objective.loss {
            Loss::Quantile(quantile) => self.quantile(quantile, objective.l1),
            Loss::Squared if !objective.l1.is_empty() => self.lasso(objective),
            Loss::Squared if !objective.l2.is_empty() => self.ridge(objective.l2),
            Loss::Squared => self.least_squares(),
        }?;
        exact_fit::settle(self, objective, &mut estimate)?;
        Ok(estimate)
    }

    pub fn options(&self) -> Options<'static> {
        let uncounted = usize::from(self.layout.intercept);
        let threshold = Threshold::for_face_value(None, 0.0);
        let truncation = Truncation { uncounted, name_entangled: true, ..Truncation::default() };
        let cheap = self.summary.rows.saturating_mul(self.layout.columns()) <= CHEAP_ENTRIES;
        let tolerance = if cheap { LAST_DIGIT } else { TOLERANCE };
        Options { truncation, tolerance, keep_extended: true, ..Options::new(threshold, false) }
    }

    /// Calls `work` with the rows on `axes`, if there are rows.
    fn with_system<R>(
        &self,
        axes: &[Axis],
        work: impl FnOnce(Option<&System<'_, f64>>) -> Result<R>,
    ) -> Result<R> {
        let Some(data) = self.data else { return work(None) };
        work(Some(&System::new(
            &Design { layout: self.layout, axes, x: &data.x },
            &data.y,
            data.weights()?,
        )))
    }

    /// Whether this is a polynomial that even its own axes leave ill conditioned.
    pub fn is_doubtful(&self) -> Result<bool> {
        Ok(self.summary.powers.is_some() && is_ill_conditioned(&self.summary.triangle)?)
    }

    /// Whether this is a polynomial whose plain powers are ill conditioned.
    pub fn has_dependent_powers(&self) -> Result<bool> {
        self.summary.powers.as_ref().map_or(Ok(false), is_ill_conditioned)
    }

    /// The triangle of the plain columns.
    pub fn plain(&self) -> Result<Triangle<f64>> {
        let mut plain = self.summary.targets_on_axes(self.layout, &[])?;
        if self.summary.powers.is_none() && !self.summary.axes.is_empty() {
            // A faint column was condemned at its size about its centre, which may be less.
            let faint = noise::pure_noise(&self.summary.triangle);
            let is_faint = |j: &usize| self.summary.small.contains_key(j);
            faint::condemn(&mut plain, &faint.into_iter().filter(is_faint).collect::<Vec<_>>());
        }
        Ok(plain)
    }

    fn least_squares(&self) -> Result<Estimate> {
        /// The axes are preferred unless they are this many times worse conditioned.
        const PREFERENCE: f64 = 16.0;
        let (plain, Summary { triangle, axes, .. }) = (self.plain()?, &*self.summary);
        let start = invert_at_face_value(&plain, &self.options())?;
        let better = if axes.is_empty() {
            None
        } else if start.0.rank == plain.unknowns() {
            at_full_rank(triangle, |shifted| {
                shifted.cond() <= PREFERENCE * start.0.extremes.cond()
            })?
        } else if self.summary.powers.is_some() {
            // High powers of inputs far from zero are dependent in `f64`, though the polynomials are not.
            let truncation = Truncation { uncounted: 0, ..self.options().truncation };
            let on_axes =
                invert_at_face_value(triangle, &Options { truncation, ..self.options() })?;
            Some(on_axes).filter(|on_axes| on_axes.0.rank > start.0.rank)
        } else {
            None
        };
        match better {
            Some(better) => self.finish(triangle, axes, better),
            None => self.finish(&plain, &[], start),
        }
    }

    fn finish(
        &self,
        triangle: &Triangle<f64>,
        axes: &[Axis],
        (inverse, y): Start<'_, f64>,
    ) -> Result<Estimate> {
        let change = self.layout.change(&[], axes);
        let mut options = self.options();
        options.tolerance =
            options.tolerance.min(self.tolerance(triangle, &inverse, &y, &change)?).max(LAST_DIGIT);
        let mut solution = self.with_system(axes, |system| {
            Problem { data: triangle, whole: triangle, l2: &[], system }
                .finish(&inverse, y, &options)
        })?;
        if let Some(dependencies) = inverse.dependencies.as_ref().filter(|_| !axes.is_empty()) {
            // Move along the null space to where the plain coefficients are shortest, unless that
            // is so far that the null space's own errors would change the fit.
            let null = dependencies.null_space()?;
            let (directions, coef) =
                (change.apply(null.all(), None)?, change.apply(solution.x.all(), None)?);
            let excess = solve::solve::<f64>(
                directions.rows_range(1..).into(),
                coef.rows_range(1..).into(),
                &Settings::default(),
            )?;
            let mut moved = solution.x.clone();
            subtract(moved.all_mut(), null.all(), excess.x.all())?;
            for (target, after) in triangle.residual_norms(moved.all())?.into_iter().enumerate() {
                let (before, total) =
                    (solution.residuals[target].norm(), self.summary.variation(target).1);
                if (after - before).abs() <= SAME_FIT * total {
                    solution.x.set_column(target, &moved.column(target));
                }
            }
        }
        let noise = noise::pure_noise(triangle);
        let in_plain = |&j: &usize| {
            let is_dropped = noise.contains(&j);
            change.0[j].iter().map(|term| term.0).filter(move |&i| i == j || !is_dropped)
        };
        let mut entangled: Vec<usize> = solution.entangled.iter().flat_map(in_plain).collect();
        entangled.sort_unstable();
        entangled.dedup();
        Ok(Estimate {
            coef: change.apply(solution.x.all(), solution.low.as_ref())?,
            axes: axes.to_vec(),
            internal: solution.x,
            residual_norm: solution.residuals.iter().map(|residual| residual.norm()).collect(),
            rank: solution.rank,
            entangled,
            noise,
            exact: Vec::new(),
            iterations: Vec::new(),
            factors: Some((triangle.copy()?, inverse.into_owned()?)),
        })
    }

    /// The relative error that `y` as a whole may have, if thirteen digits are to survive in the
    /// slopes beside a large intercept, and in every coefficient that the conversion makes a sum.
    fn tolerance(
        &self,
        triangle: &Triangle<f64>,
        inverse: &Inverse<'_, f64>,
        y: &Matrix<f64>,
        change: &Change,
    ) -> Result<f64> {
        /// The bound on the error is about this many times the error itself.
        const CAUTION: f64 = 8.0;
        let (n, exponents) = (y.nrows(), &triangle.exponents);
        // Only a refined residual can show whether a fit is exact.
        let rss = triangle.residuals_of(y.all())?;
        let is_nearly_exact =
            |target: usize| rss[target] <= NOISE_FLOOR.powi(2) * triangle.square(n + target);
        if self.summary.rows > inverse.rank && (0..y.ncols()).any(is_nearly_exact) {
            return Ok(LAST_DIGIT);
        }
        if !self.layout.intercept || n == 1 {
            return Ok(TOLERANCE);
        }
        let coef = change.apply(
            tabulate(n, y.ncols(), |j, target| y[(j, target)].ldexp(-exponents[j]))?.all(),
            None,
        )?;
        // The error in each plain coefficient, for a unit error in `y`, and its number of terms.
        let mut exposure = vec![(0.0, 0); n];
        for (j, column) in change.0.iter().enumerate() {
            for &(i, entry) in column {
                exposure[i] = (
                    exposure[i].0 + (entry.hi.abs() / inverse.weights[j]).ldexp(-exponents[j]),
                    exposure[i].1 + 1,
                );
            }
        }
        let share = |target| {
            let y = y.col(target);
            let slopes = inverse.length([0.0].into_iter().chain(y[1..].iter().copied()));
            let sums =
                coef.col(target).iter().zip(&exposure).filter(|(_, exposure)| exposure.1 > 1);
            CAUTION * sums.map(|(coef, exposure)| coef.abs() / exposure.0).fold(slopes, f64::min)
                / inverse.length(y.iter().copied())
        };
        Ok(TOLERANCE * (0..y.ncols()).map(share).fold(1.0, f64::min))
    }

    fn ridge(&self, l2: &[f64]) -> Result<Estimate> {
        if self.has_dependent_powers()?
            && !self.is_doubtful()?
            && let Some(estimate) = self.extended_ridge(l2)?
        {
            return Ok(estimate);
        }
        let (mut plain, options) = (self.plain()?, Options { l2, ..self.options() });
        let (solution, inverse) =
            self.with_system(&[], |system| solve_reduced(&mut plain, system, &options, true))?;
        let residual_norm = solution.residuals.iter().map(|residual| residual.norm()).collect();
        Ok(Estimate {
            entangled: solution.entangled,
            noise: solution.lost,
            factors: inverse.map(|inverse| (plain, inverse)),
            ..Estimate::on_plain_columns(solution.x, residual_norm, solution.rank)
        })
    }

    /// Ridge where `f64` cannot hold the plain columns apart, though the axes can.
    fn extended_ridge(&self, l2: &[f64]) -> Result<Option<Estimate>> {
        let Summary { triangle, axes, .. } = &*self.summary;
        if triangle.unknowns() > MOST_EXTENDED {
            return Ok(None);
        }
        let change = self.layout.change(axes, &[]);
        let Some((found, root)) = Extended::new(triangle, &change, l2).ridge()? else {
            return Ok(None);
        };
        Ok(Some(Estimate {
            axes: axes.clone(),
            residual_norm: triangle.residual_norms(found.before.all())?,
            internal: found.before,
            factors: Some((triangle.copy()?, Inverse::from_root(root))),
            ..Estimate::on_plain_columns(found.after, Vec::new(), triangle.unknowns())
        }))
    }

    /// The columns with no penalty at all that the noise rule finds dependent among themselves.
    pub fn dependent_free_columns(
        &self,
        plain: &Triangle<f64>,
        l1: &[f64],
        l2: &[f64],
    ) -> Result<Vec<usize>> {
        let is_free = |&j: &usize| l1[j] == 0.0 && l2.get(j).is_none_or(|&l2| l2 == 0.0);
        let free: Vec<usize> = (0..l1.len()).filter(is_free).collect();
        if free.len() <= usize::from(self.layout.intercept) {
            return Ok(Vec::new());
        }
        dependent_columns(plain, &free)
    }

    fn quantile(&self, quantile: f64, l1: &[f64]) -> Result<Estimate> {
        let summary = Cow::Borrowed(&*self.summary);
        let squared = Estimator { summary, data: None, ..*self }.least_squares()?;
        let dependent = if l1.is_empty() {
            let found = squared.factors.iter().flat_map(|(_, inverse)| &inverse.dependencies);
            found.flat_map(|found| found.dependants()).copied().collect()
        } else {
            let plain = self.plain()?;
            self.refuse_collapsed_powers(&plain, l1, |_| self.summary.weight.sqrt())?;
            self.dependent_free_columns(&plain, l1, &[])?
        };
        let axes = if l1.is_empty() { squared.axes } else { Vec::new() };
        let triangle = self.summary.targets_on_axes(self.layout, &axes)?;
        let (n, k) = (triangle.unknowns(), triangle.targets());
        let (mut internal, mut iterations) = (zeros(n, k)?, Vec::new());
        let data = self
            .data
            .ok_or_else(|| Error::Invalid("the absolute loss needs the rows themselves".into()))?;
        // Columns that the rank rule found dependent would only invite huge coefficients.
        let mut factors = vec![1.0; n];
        dependent.into_iter().for_each(|j: usize| factors[j] = 0.0);
        let (design, weights) =
            (Design { layout: self.layout, axes: &axes, x: &data.x }, data.weights()?);
        let independent = Scaled { source: &design, factors: &factors };
        for target in 0..k {
            let y = data.y.with_columns(&[target]);
            let found = fit_quantile(&System::new(&independent, &y, weights), 0, quantile, l1)?;
            internal.col_mut(target).copy_from_slice(&found.x);
            iterations.push(found.iterations);
            interrupt::poll()?;
        }
        if let Some((triangle, inverse)) =
            squared.factors.filter(|_| l1.is_empty() && squared.rank < n)
        {
            let shift =
                |j: usize, target: usize| triangle.exponents[j] - triangle.exponents[n + target];
            let short = inverse.shorten(tabulate(n, k, |j, target| {
                internal[(j, target)].ldexp(shift(j, target))
            })?)?;
            internal = tabulate(n, k, |j, target| short[(j, target)].ldexp(-shift(j, target)))?;
        }
        Ok(Estimate {
            coef: self.layout.change(&[], &axes).apply(internal.all(), None)?,
            residual_norm: triangle.residual_norms(internal.all())?,
            entangled: if l1.is_empty() { squared.entangled } else { Vec::new() },
            noise: if l1.is_empty() { squared.noise } else { Vec::new() },
            exact: Vec::new(),
            rank: squared.rank,
            factors: None,
            axes,
            internal,
            iterations,
        })
    }
}
