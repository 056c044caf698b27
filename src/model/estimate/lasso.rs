//! The lasso of a model: which columns its solver is given, and whether `f64` is accurate enough
//! for them.

use super::fitter::{Estimate, Fitter};
use crate::design::Domain;
use crate::error::{Error, Result};
use crate::factor::EVEN_ORDERS;
use crate::factor::triangle::Triangle;
use crate::matrix::{Columns, ColumnsMut, copy_into, zeros};
use crate::rank::noise;
use crate::scalar::{EPS, NOISE_FLOOR, norm};
use crate::solve::dense::triangle::{dependent_columns, invert_on_unit_columns};
use crate::solve::penalty::extended::Extended;
use crate::solve::penalty::lasso::Lasso;
use crate::solve::uneven::{Task, depth_with_target};

/// The share of the objective's minimum that rounding may be allowed to add.
const TOLERATED_COST: f64 = 1e-7;

fn too_ill_conditioned() -> Error {
    Error::Numerical(
        "the powers of x are too nearly dependent for this l1 penalty to be minimised; centre x \
         and scale it to about [-1, 1], or lower the degree"
            .into(),
    )
}

/// Solves the lassos of one summary, each with a warm start from the last. Their estimates come
/// without a rank or residuals.
pub struct Lassos<'a> {
    fitter: &'a Fitter<'a>,
    /// The triangle of the plain columns.
    pub plain: Triangle<f64>,
    /// Whether the rows are far apart in size once the intercept is projected out, and the small
    /// ones are needed.
    pub is_graded: bool,
    /// The dependent columns that the active-set solver leaves out, and that solver, once it has
    /// been made.
    solver: Option<(Vec<usize>, Lasso)>,
}

impl<'a> Lassos<'a> {
    pub fn new(fitter: &'a Fitter<'a>) -> Result<Self> {
        let plain = fitter.plain()?;
        let is_deep =
            |target| depth_with_target(&plain, fitter.layout.intercepts, target) > EVEN_ORDERS;
        let is_graded = (0..plain.targets()).any(is_deep);
        Ok(Self { fitter, plain, is_graded, solver: None })
    }

    /// Whether the penalty `l1` must decide between plain powers that are dependent in `f64`, so
    /// that the problem must be solved on the domains, in double-double.
    pub fn is_beyond_double(&self, l1: &[f64]) -> Result<bool> {
        /// From this many half-widths away from zero, plain powers are never the better columns.
        const FAR_FROM_ORIGIN: f64 = 4.0;
        let fitter = self.fitter;
        let summary = &*fitter.summary;
        Ok(summary.powers.is_some()
            && is_at_risk(&self.plain, l1, |target| summary.variation(target).total)
            && fitter.has_dependent_powers()?
            && (summary.domains.iter().any(|domain| domain.stretch() > FAR_FROM_ORIGIN)
                || !fitter.is_doubtful()?))
    }

    /// Returns the unpenalised columns that a solver must leave at zero, because they depend on
    /// others. If no slope may be negative, such a column may still be needed, so none is left out.
    fn left_out_columns(&self, l1: &[f64], l2: &[f64], is_positive: bool) -> Result<Vec<usize>> {
        if is_positive {
            return Ok(Vec::new());
        }
        dependent_free_columns(self.fitter, &self.plain, l1, l2)
    }

    /// Solves one lasso or elastic net in `f64`, by the active-set method. With `is_positive`, no
    /// slope may be negative.
    pub fn by_active_set(&mut self, l1: &[f64], l2: &[f64], is_positive: bool) -> Result<Estimate> {
        let fitter = self.fitter;
        let plain = &self.plain;
        let first = fitter.layout.intercepts;

        refuse_collapsed_powers(fitter, plain, l1, |target| {
            fitter.summary.variation(target).total
        })?;
        let dependent = self.left_out_columns(l1, l2, is_positive)?;
        if self.solver.as_ref().is_none_or(|(left_out, _)| *left_out != dependent) {
            // Taking the intercept out first keeps the columns' means out of every rounding error.
            let mut centred = plain.trailing_block(first)?;
            for j in first..plain.unknowns() {
                let noise = noise::share(plain, j).min(1.0) * plain.squared_norm(j).sqrt();
                let is_constant =
                    plain.graded.is_none() && norm(centred.data.col(j - first)) <= noise;
                if is_constant || dependent.contains(&j) {
                    centred.data.col_mut(j - first).fill(0.0);
                }
            }
            self.solver = Some((dependent, Lasso::of_triangle(&centred)?));
        }
        let (_, solver) = self.solver.as_mut().expect("just made");
        solver.is_positive = is_positive;
        let solution = solver.solve(&l1[first..], l2.get(first..).unwrap_or_default())?;
        let mut coef = zeros(plain.unknowns(), plain.targets())?;
        copy_into(coef.rows_range_mut(first..), solution.x.all());
        if first == 1 {
            // The intercept follows from the first row of the triangle, by back substitution.
            let n = plain.unknowns();
            let stored = plain.stored_coefficients(coef.all())?;
            for target in 0..plain.targets() {
                let of_slopes: f64 = (1..n).map(|j| plain.data[(0, j)] * stored[(j, target)]).sum();
                let remainder = plain.data[(0, n + target)] - of_slopes;
                coef[(0, target)] =
                    plain.coefficient(0, n + target, remainder / plain.data[(0, 0)]);
            }
        }
        Ok(Estimate {
            iterations: solution.iterations,
            ..Estimate::on_plain_columns(coef, Vec::new(), 0)
        })
    }

    /// Solves one lasso or elastic net in double-double. It is an error if even that is not
    /// accurate enough.
    pub fn extended(&self, l1: &[f64], l2: &[f64], is_positive: bool) -> Result<Estimate> {
        let fitter = self.fitter;
        let summary = &*fitter.summary;
        let domains: &[Domain] = if self.is_beyond_double(l1)? { &summary.domains } else { &[] };
        let dependent = self.left_out_columns(l1, l2, is_positive)?;
        let triangle = summary.targets_on_domains(fitter.layout, domains)?;
        let change = fitter.layout.change(domains, &[]);
        let refusal = || {
            if self.is_graded {
                Task::Lasso(l1.len()).refusal(Vec::new())
            } else {
                too_ill_conditioned()
            }
        };
        let mut l1 = l1.to_vec();
        dependent.iter().for_each(|&j| l1[j] = f64::INFINITY);
        let (coefficients, iterations) = Extended::new(&triangle, &change, l2)
            .lasso(&l1, is_positive.then_some(fitter.layout.intercepts))?
            .ok_or_else(refusal)?;
        // Huge coefficients on the domains themselves would be fitting the triangle's own errors.
        for target in 0..triangle.targets() {
            let terms = coefficients
                .before
                .col(target)
                .iter()
                .enumerate()
                .map(|(j, x)| x.abs() * triangle.length(j));
            if EPS * terms.sum::<f64>()
                > TOLERATED_COST * triangle.length(triangle.unknowns() + target)
            {
                return Err(refusal());
            }
        }
        Ok(Estimate {
            domains: domains.to_vec(),
            coef_on_domains: coefficients.before,
            iterations,
            ..Estimate::on_plain_columns(coefficients.after, Vec::new(), 0)
        })
    }
}

/// Returns those of the unpenalised columns that depend on other unpenalised ones, by the noise
/// rule.
pub fn dependent_free_columns(
    fitter: &Fitter<'_>,
    plain: &Triangle<f64>,
    l1: &[f64],
    l2: &[f64],
) -> Result<Vec<usize>> {
    let is_free = |&j: &usize| l1[j] == 0.0 && l2.get(j).is_none_or(|&l2| l2 == 0.0);
    let free: Vec<usize> = (0..l1.len()).filter(is_free).collect();
    if free.len() <= fitter.layout.intercepts {
        return Ok(Vec::new());
    }
    dependent_columns(plain, &free)
}

/// Returns the rank of the listed `columns` of the triangle `plain`.
pub fn rank_of(fitter: &Fitter<'_>, plain: &Triangle<f64>, columns: &[usize]) -> Result<usize> {
    let rank = noise::rank(&plain.select(columns, &[])?)?;
    if rank == columns.len() || fitter.summary.powers.is_none() {
        return Ok(rank);
    }
    // Leaving out a column takes at most one from the rank of them all.
    let rank_of_all = noise::rank(&fitter.summary.triangle)?;
    Ok(rank.max(rank_of_all.saturating_sub(plain.unknowns() - columns.len())))
}

/// Whether the penalty is so small that the solution may use a direction that is lost in rounding.
/// `gradient_norm` gives, for a target, the size of the gradient of the loss with respect to the
/// residuals.
fn is_at_risk(plain: &Triangle<f64>, l1: &[f64], gradient_norm: impl Fn(usize) -> f64) -> bool {
    let largest_gradient = (0..plain.targets()).map(gradient_norm).fold(0.0, f64::max);
    let mut penalised = (0..l1.len()).filter(|&j| l1[j] > 0.0);
    penalised.any(|j| NOISE_FLOOR * plain.length(j) * largest_gradient > TOLERATED_COST * l1[j])
}

/// Refuses an `l1` that is too small to decide between powers that are dependent only in `f64`.
/// `gradient_norm` is as in [`is_at_risk`].
pub fn refuse_collapsed_powers(
    fitter: &Fitter<'_>,
    plain: &Triangle<f64>,
    l1: &[f64],
    gradient_norm: impl Fn(usize) -> f64,
) -> Result<()> {
    /// Exact dependencies leave a gap in the singular values, and powers that are dependent only in
    /// `f64` do not. There is no gap if the columns that are kept have a condition number above
    /// this.
    const NO_GAP: f64 = 1e9;
    if !fitter.layout.is_polynomial || !is_at_risk(plain, l1, gradient_norm) {
        return Ok(());
    }
    let (inverse, _) = invert_on_unit_columns(plain, &fitter.options())?;
    let has_collapsed = inverse.rank < plain.data.nrows()
        && match fitter.summary.powers {
            Some(_) => noise::rank(&fitter.summary.triangle)? > inverse.rank,
            None => fitter.layout.inputs == 1 && inverse.extremes.cond() > NO_GAP,
        };
    if has_collapsed { Err(too_ill_conditioned()) } else { Ok(()) }
}
