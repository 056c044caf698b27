//! The lasso: which columns its solver sees, and whether `f64` can be trusted with them.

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

/// The share of the least cost that rounding may be allowed to add.
const TOLERATED_COST: f64 = 1e-7;

fn too_ill_conditioned() -> Error {
    Error::Numerical(
        "the powers of x are too nearly dependent for this l1 penalty to be minimised; centre x \
         and scale it to about [-1, 1], or lower the degree"
            .into(),
    )
}

/// The lassos of one summary, each of which starts from the last. Their estimates come without a
/// rank or residuals.
pub struct Lassos<'a> {
    fitter: &'a Fitter<'a>,
    pub plain: Triangle<f64>,
    /// Whether the rows that the intercept leaves are far apart in size, and the small ones are
    /// needed.
    pub is_graded: bool,
    /// With the columns that it leaves out.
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

    /// Whether this penalty must decide between powers that only the domains hold apart.
    pub fn is_beyond_double(&self, l1: &[f64]) -> Result<bool> {
        /// From this many half-widths away from zero, plain powers are never the better columns.
        const FAR: f64 = 4.0;
        let (fitter, summary) = (self.fitter, &*self.fitter.summary);
        Ok(summary.powers.is_some()
            && is_at_risk(&self.plain, l1, |target| summary.variation(target).total)
            && fitter.has_dependent_powers()?
            && (summary.domains.iter().any(|domain| domain.stretch() > FAR)
                || !fitter.is_doubtful()?))
    }

    pub fn by_active_set(&mut self, l1: &[f64], l2: &[f64], is_positive: bool) -> Result<Estimate> {
        let (fitter, plain, first) = (self.fitter, &self.plain, self.fitter.layout.intercepts);

        refuse_collapsed_powers(fitter, plain, l1, |target| {
            fitter.summary.variation(target).total
        })?;
        let dependent =
            if is_positive { Vec::new() } else { dependent_free_columns(fitter, plain, l1, l2)? };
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
        let found = solver.solve(&l1[first..], l2.get(first..).unwrap_or_default())?;
        let mut coef = zeros(plain.unknowns(), plain.targets())?;
        copy_into(coef.rows_range_mut(first..), found.x.all());
        if first == 1 {
            let (n, stored) = (plain.unknowns(), plain.stored_coefficients(coef.all())?);
            for target in 0..plain.targets() {
                let slopes: f64 = (1..n).map(|j| plain.data[(0, j)] * stored[(j, target)]).sum();
                let left = plain.data[(0, n + target)] - slopes;
                coef[(0, target)] = plain.coefficient(0, n + target, left / plain.data[(0, 0)]);
            }
        }
        Ok(Estimate {
            iterations: found.iterations,
            ..Estimate::on_plain_columns(coef, Vec::new(), 0)
        })
    }

    pub fn extended(&self, l1: &[f64], l2: &[f64], is_positive: bool) -> Result<Estimate> {
        let (fitter, summary) = (self.fitter, &*self.fitter.summary);
        let domains: &[Domain] = if self.is_beyond_double(l1)? { &summary.domains } else { &[] };
        let dependent = if is_positive {
            Vec::new()
        } else {
            dependent_free_columns(fitter, &self.plain, l1, l2)?
        };
        let (triangle, change) = (
            summary.targets_on_domains(fitter.layout, domains)?,
            fitter.layout.change(domains, &[]),
        );
        let refusal = || {
            if self.is_graded {
                Task::Lasso(l1.len()).refusal(Vec::new())
            } else {
                too_ill_conditioned()
            }
        };
        let mut l1 = l1.to_vec();
        dependent.iter().for_each(|&j| l1[j] = f64::INFINITY);
        let (found, iterations) = Extended::new(&triangle, &change, l2)
            .lasso(&l1, is_positive.then_some(fitter.layout.intercepts))?
            .ok_or_else(refusal)?;
        // Huge coefficients on the domains themselves would be fitting the triangle's own errors.
        for target in 0..triangle.targets() {
            let terms = found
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
            coef_on_domains: found.before,
            iterations,
            ..Estimate::on_plain_columns(found.after, Vec::new(), 0)
        })
    }
}

/// The columns with no penalty at all that the noise rule finds dependent among themselves.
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

/// The rank of some plain columns.
pub fn rank_of(fitter: &Fitter<'_>, plain: &Triangle<f64>, columns: &[usize]) -> Result<usize> {
    let rank = noise::rank(&plain.select(columns, &[])?)?;
    if rank == columns.len() || fitter.summary.powers.is_none() {
        return Ok(rank);
    }
    // Leaving out a column takes at most one from the rank of them all.
    let whole = noise::rank(&fitter.summary.triangle)?;
    Ok(rank.max(whole.saturating_sub(plain.unknowns() - columns.len())))
}

/// Whether the penalty is so small that the solution may use a direction lost in rounding.
/// `pull` is the norm of the slopes of a target's loss.
fn is_at_risk(plain: &Triangle<f64>, l1: &[f64], pull: impl Fn(usize) -> f64) -> bool {
    let pull = (0..plain.targets()).map(pull).fold(0.0, f64::max);
    let mut penalised = (0..l1.len()).filter(|&j| l1[j] > 0.0);
    penalised.any(|j| NOISE_FLOOR * plain.length(j) * pull > TOLERATED_COST * l1[j])
}

/// Refuses an `l1` that is too small to decide between powers which `f64` cannot hold apart.
pub fn refuse_collapsed_powers(
    fitter: &Fitter<'_>,
    plain: &Triangle<f64>,
    l1: &[f64],
    pull: impl Fn(usize) -> f64,
) -> Result<()> {
    /// Exact dependencies leave a gap above them, and collapsing powers do not.
    const NO_GAP: f64 = 1e9;
    if !fitter.layout.is_polynomial || !is_at_risk(plain, l1, pull) {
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
