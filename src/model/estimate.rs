//! A model's coefficients, from its summary and, where they are at hand, its rows.
//!
//! Least squares is solved on the summary's well-conditioned axes and converted to plain powers in
//! double-double. Penalties and the shortest solution refer to the plain columns, so those problems
//! are solved on the plain triangle.

use super::data::Data;
use super::summary::Summary;
use super::{Loss, Objective};
use crate::design::{Axis, Change, Design, Layout, Scaled, System, Term};
use crate::error::{Error, Result};
use crate::factor::dense::subtract;
use crate::factor::triangle::Triangle;
use crate::matrix::{Columns, ColumnsMut, Matrix, tabulate, zeros};
use crate::scalar::{EPS, Scalar};
use crate::solve::absolute::fit_quantile;
use crate::solve::extended::ridge_after_change;
use crate::solve::inverse::{Inverse, Truncation};
use crate::solve::lasso::Lasso;
use crate::solve::rank::{Cutoff, FACE_VALUE_RATIO, Threshold, Verdict};
use crate::solve::reduced::{
    CHEAP_ENTRIES, Problem, Start, at_full_rank, invert_at_face_value, solve_reduced,
};
use crate::solve::{self, Options, Settings, TOLERANCE};

/// A triangle that is converted from axes this ill conditioned may have lost what plain columns
/// would keep, as when a few rows in a corner of the range carry all the weight.
const DOUBTFUL_AXES: f64 = 1e7;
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
            iterations,
            factors: None,
        }
    }
}

/// One group's estimation problem.
#[derive(Clone, Copy)]
pub struct Estimator<'a> {
    pub layout: &'a Layout,
    pub summary: &'a Summary,
    /// Without the rows there is no refinement, and only the squared loss.
    pub data: Option<&'a Data<'a>>,
}

impl Estimator<'_> {
    pub fn estimate(&self, objective: &Objective<'_>) -> Result<Estimate> {
        if self.summary.rows == 0 {
            let target = self.summary.targets[0];
            return Err(Error::Invalid(format!(
                "there are no observations of target {target}: every row has a missing value in x, y or the weights, or a weight of zero"
            )));
        }
        match objective.loss {
            Loss::Quantile(quantile) => self.quantile(quantile, objective.l1),
            Loss::Squared if !objective.l1.is_empty() => self.lasso(objective),
            Loss::Squared if !objective.l2.is_empty() => self.ridge(objective.l2),
            Loss::Squared => self.least_squares(),
        }
    }

    pub fn options(&self) -> Options<'static> {
        let uncounted = usize::from(self.layout.intercept);
        let threshold = Threshold::for_face_value(None, self.layout.columns(), self.summary.single);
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

    fn is_ill_conditioned(&self, triangle: impl FnOnce() -> Result<Triangle<f64>>) -> Result<bool> {
        let on_polynomial_axes = self.layout.degree() > 1 && !self.summary.axes.is_empty();
        Ok(on_polynomial_axes && at_full_rank(&triangle()?, |cond| cond < DOUBTFUL_AXES)?.is_none())
    }

    /// Whether this is a polynomial that even its own axes leave ill conditioned.
    pub fn is_doubtful(&self) -> Result<bool> {
        self.is_ill_conditioned(|| Ok(self.summary.triangle.clone()))
    }

    /// Whether this is a polynomial whose plain powers are ill conditioned.
    pub fn has_dependent_powers(&self) -> Result<bool> {
        self.is_ill_conditioned(|| self.summary.targets_on_axes(self.layout, &[]))
    }

    /// The triangle of the plain columns.
    pub fn plain(&self) -> Result<Triangle<f64>> {
        let Self { layout, summary, .. } = *self;
        if let Some(data) = self.data
            && self.is_doubtful()?
        {
            return Summary::of(layout, data, Vec::new())?.targets_on_axes(layout, &[]);
        }
        summary.targets_on_axes(layout, &[])
    }

    fn least_squares(&self) -> Result<Estimate> {
        /// The axes are preferred unless they are this many times worse conditioned.
        const PREFERENCE: f64 = 16.0;
        let plain = self.plain()?;
        let start = invert_at_face_value(&plain, &self.options())?;
        if !self.summary.axes.is_empty() {
            let shifted = &self.summary.triangle;
            let better = if start.0.rank == plain.unknowns() {
                at_full_rank(shifted, |cond| cond <= PREFERENCE * start.0.extremes.cond())?
            } else {
                self.of_higher_rank(start.0.rank)?
            };
            if let Some(better) = better {
                return self.finish(shifted, &self.summary.axes, better);
            }
        }
        self.finish(&plain, &[], start)
    }

    /// High powers of inputs far from zero are dependent in `f64` though the polynomials are not.
    /// So rank is also judged on the Chebyshev columns, which are of size 1 by design and are not
    /// scaled up, with a cut-off that allows for the rounding of the inputs.
    fn of_higher_rank(&self, rank: usize) -> Result<Option<Start<'_, f64>>> {
        let (Summary { triangle, axes, .. }, degree) = (self.summary, self.layout.degree());
        if degree < 2 {
            return Ok(None);
        }
        let mut divisors = Verdict::unit_divisors(triangle);
        for (_, span) in self
            .layout
            .spans()
            .filter(|(term, _)| matches!(term, Term::Linear | Term::Polynomial(_)))
        {
            let of_constant = divisors[0];
            divisors[span].fill(of_constant);
        }
        // A Chebyshev polynomial's slope is at most its degree squared.
        let noise = EPS
            * (degree * degree) as f64
            * axes.iter().map(|axis| axis.stretch()).fold(1.0, f64::max);
        let verdict = Verdict::with_divisors(
            triangle,
            divisors,
            Threshold::default(Cutoff::Relative(noise.max(FACE_VALUE_RATIO))),
        )?;
        if verdict.rank <= rank {
            Ok(None)
        } else if verdict.rank == triangle.unknowns() {
            at_full_rank(triangle, f64::is_finite)
        } else {
            Inverse::truncated(
                triangle,
                &verdict,
                Truncation { uncounted: 0, ..self.options().truncation },
            )
            .map(Some)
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
        let mut entangled: Vec<usize> = solution
            .entangled
            .iter()
            .flat_map(|&j| change.0[j].iter().map(|term| term.0))
            .collect();
        entangled.sort_unstable();
        entangled.dedup();
        Ok(Estimate {
            coef: change.apply(solution.x.all(), solution.low.as_ref())?,
            axes: axes.to_vec(),
            internal: solution.x,
            residual_norm: solution.residuals.iter().map(|residual| residual.norm()).collect(),
            rank: solution.rank,
            entangled,
            iterations: Vec::new(),
            factors: Some((triangle.clone(), inverse.into_owned()?)),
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
        let (plain, options) = (self.plain()?, Options { l2, ..self.options() });
        let solution = self.with_system(&[], |system| solve_reduced(plain, system, &options))?;
        let residual_norm = solution.residuals.iter().map(|residual| residual.norm()).collect();
        Ok(Estimate {
            entangled: solution.entangled,
            ..Estimate::on_plain_columns(solution.x, residual_norm, solution.rank)
        })
    }

    /// Ridge where `f64` cannot hold the plain columns apart, though the axes can.
    fn extended_ridge(&self, l2: &[f64]) -> Result<Option<Estimate>> {
        let Summary { triangle, axes, .. } = self.summary;
        if triangle.unknowns() > MOST_EXTENDED {
            return Ok(None);
        }
        let Some(found) = ridge_after_change(triangle, &self.layout.change(axes, &[]), l2)? else {
            return Ok(None);
        };
        Ok(Some(Estimate {
            axes: axes.clone(),
            residual_norm: triangle.residual_norms(found.before.all())?,
            internal: found.before,
            factors: Some((triangle.clone(), Inverse::from_root(found.root))),
            ..Estimate::on_plain_columns(found.after, Vec::new(), triangle.unknowns())
        }))
    }

    fn lasso(&self, objective: &Objective<'_>) -> Result<Estimate> {
        let plain = self.plain()?;
        let (coef, iterations) =
            Lasso::solve_each(&mut Lasso::for_each_target(&plain)?, objective.l1, objective.l2)?;
        // Columns with a ridge penalty are independent of all others.
        let bare: Vec<usize> = (0..plain.unknowns())
            .filter(|&j| objective.l2.get(j).is_none_or(|&l2| l2 == 0.0))
            .collect();
        let rank = plain.unknowns() - bare.len()
            + Verdict::at_face_value(&plain.select(&bare, &[])?, self.options().threshold)?.rank;
        let residual_norm = plain.residual_norms(coef.all())?;
        Ok(Estimate { iterations, ..Estimate::on_plain_columns(coef, residual_norm, rank) })
    }

    fn quantile(&self, quantile: f64, l1: &[f64]) -> Result<Estimate> {
        let squared = Self { data: None, ..*self }.least_squares()?;
        let axes = if l1.is_empty() { squared.axes } else { Vec::new() };
        let triangle = self.summary.targets_on_axes(self.layout, &axes)?;
        let (n, k) = (triangle.unknowns(), triangle.targets());
        let (mut internal, mut iterations) = (zeros(n, k)?, Vec::new());
        self.with_system(&axes, |system| {
            let system = system.ok_or_else(|| {
                Error::Invalid("the absolute loss needs the rows themselves".into())
            })?;
            // Columns that the rank rule found dependent would only invite huge coefficients.
            let mut factors = vec![1.0; n];
            let dependencies =
                squared.factors.as_ref().and_then(|(_, inverse)| inverse.dependencies.as_ref());
            dependencies
                .filter(|_| l1.is_empty())
                .iter()
                .flat_map(|found| found.dependants())
                .for_each(|&j| factors[j] = 0.0);
            let independent = Scaled { source: system.a, factors: &factors };
            for target in 0..k {
                let found =
                    fit_quantile(&System { a: &independent, ..*system }, target, quantile, l1)?;
                internal.col_mut(target).copy_from_slice(&found.x);
                iterations.push(found.iterations);
            }
            Ok(())
        })?;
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
            rank: squared.rank,
            factors: None,
            axes,
            internal,
            iterations,
        })
    }
}
