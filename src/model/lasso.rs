//! A model's lasso: which columns the solver sees, and in what precision it must work.

use super::Objective;
use super::estimate::{Estimate, Estimator};
use crate::design::Axis;
use crate::error::{Error, Result};
use crate::factor::graded::EVEN_ORDERS;
use crate::factor::triangle::Triangle;
use crate::matrix::{Columns, ColumnsMut, copy_into, zeros};
use crate::scalar::{EPS, NOISE_FLOOR, Scalar, norm};
use crate::solve::extended::Extended;
use crate::solve::lasso::Lasso;
use crate::solve::noise;
use crate::solve::reduced::invert_at_face_value;

/// The share of the least cost that rounding may be allowed to add.
const TOLERATED_COST: f64 = 1e-7;
/// The most columns for the lasso in double-double, which then takes about a second.
const MOST_EXTENDED: usize = 70;
/// The most binary orders between rows that double-double bridges.
const WIDEST_GRADES: i32 = 64;

fn too_ill_conditioned() -> Error {
    Error::Numerical(
        "the powers of x are too nearly dependent for this l1 penalty to be minimised; centre x \
         and scale it to about [-1, 1], or lower the degree"
            .into(),
    )
}

/// The lassos of one summary, each of which starts from the last.
pub(super) struct Lassos<'a> {
    estimator: &'a Estimator<'a>,
    plain: Triangle<f64>,
    /// With the columns that it leaves out.
    solver: Option<(Vec<usize>, Lasso)>,
}

impl<'a> Lassos<'a> {
    pub fn new(estimator: &'a Estimator<'a>) -> Result<Self> {
        Ok(Self { estimator, plain: estimator.plain()?, solver: None })
    }

    /// The estimate, without its rank or its residuals.
    pub fn solve(&mut self, l1: &[f64], l2: &[f64]) -> Result<Estimate> {
        let (plain, first) = (&self.plain, usize::from(self.estimator.layout.intercept));
        let dependent = self.estimator.dependent_free_columns(plain, l1, l2)?;
        if let Some(estimate) = self.in_extended_precision(l1, l2, &dependent)? {
            return Ok(estimate);
        }
        if self.solver.as_ref().is_none_or(|(left_out, _)| *left_out != dependent) {
            // Taking the intercept out first keeps the columns' means out of every rounding error.
            let mut centred = plain.after(first)?;
            for j in first..plain.unknowns() {
                let noise = noise::share(plain, j).min(1.0) * plain.square(j).sqrt();
                let is_constant =
                    plain.grades.is_empty() && norm(centred.data.col(j - first)) <= noise;
                if is_constant || dependent.contains(&j) {
                    centred.data.col_mut(j - first).fill(0.0);
                }
            }
            self.solver = Some((dependent, Lasso::new(&centred)?));
        }
        let (_, solver) = self.solver.as_mut().expect("just made");
        let found = solver.solve(&l1[first..], l2.get(first..).unwrap_or_default())?;
        let mut coef = zeros(plain.unknowns(), plain.targets())?;
        copy_into(coef.rows_range_mut(first..), found.x.all());
        if first == 1 {
            let (n, exponents) = (plain.unknowns(), &plain.exponents);
            for target in 0..plain.targets() {
                let stored =
                    |j: usize| coef[(j, target)].ldexp(exponents[j] - exponents[n + target]);
                let slopes: f64 = (1..n).map(|j| plain.data[(0, j)] * stored(j)).sum();
                coef[(0, target)] = ((plain.data[(0, n + target)] - slopes) / plain.data[(0, 0)])
                    .ldexp(exponents[n + target] - exponents[0]);
            }
        }
        Ok(Estimate {
            iterations: found.iterations,
            ..Estimate::on_plain_columns(coef, Vec::new(), 0)
        })
    }

    /// The estimate, if `f64` cannot be trusted with it.
    fn in_extended_precision(
        &self,
        l1: &[f64],
        l2: &[f64],
        dependent: &[usize],
    ) -> Result<Option<Estimate>> {
        /// From this many half-widths away from zero, plain powers are never the better columns.
        const FAR: f64 = 4.0;
        let (estimator, summary, plain) = (self.estimator, &*self.estimator.summary, &self.plain);
        let grades = plain.grades.iter().skip(estimator.layout.intercept.into());
        let spread = grades.clone().max().zip(grades.min()).map_or(0, |(most, least)| most - least);
        let of_target = |target| summary.variation(target).1;
        let is_far = || summary.axes.iter().any(|axis| axis.stretch() > FAR);
        let axes: &[Axis] = if summary.powers.is_some()
            && estimator.is_at_risk(plain, l1, of_target)
            && estimator.has_dependent_powers()?
            && (is_far() || !estimator.is_doubtful()?)
            && plain.unknowns() <= MOST_EXTENDED
        {
            &summary.axes
        } else if spread > EVEN_ORDERS {
            &[]
        } else {
            return estimator.refuse_collapsed_powers(plain, l1, of_target).map(|()| None);
        };
        if spread > WIDEST_GRADES || plain.unknowns() > 2 * MOST_EXTENDED {
            return Err(Error::Numerical(
                "a few rows or weights are too large beside the others for the lasso; bring the weights \
                 within a ratio of 1e9"
                    .into(),
            ));
        }
        let (triangle, change) =
            (summary.targets_on_axes(estimator.layout, axes)?, estimator.layout.change(axes, &[]));
        let mut l1 = l1.to_vec();
        dependent.iter().for_each(|&j| l1[j] = f64::INFINITY);
        let (found, iterations) =
            Extended::new(&triangle, &change, l2).lasso(&l1)?.ok_or_else(too_ill_conditioned)?;
        // Huge coefficients on the axes themselves would be fitting the triangle's own errors.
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
                return Err(too_ill_conditioned());
            }
        }
        Ok(Some(Estimate {
            axes: axes.to_vec(),
            internal: found.before,
            iterations,
            ..Estimate::on_plain_columns(found.after, Vec::new(), 0)
        }))
    }
}

impl Estimator<'_> {
    pub(super) fn lasso(&self, objective: &Objective<'_>) -> Result<Estimate> {
        let mut lassos = Lassos::new(self)?;
        let found = lassos.solve(objective.l1, objective.l2)?;
        let on_axes = self.summary.targets_on_axes(self.layout, &found.axes)?;
        // Columns with a ridge penalty are independent of all others.
        let n = on_axes.unknowns();
        let bare: Vec<usize> =
            (0..n).filter(|&j| objective.l2.get(j).is_none_or(|&l2| l2 == 0.0)).collect();
        Ok(Estimate {
            rank: n - bare.len() + self.rank_of(&lassos.plain, &bare)?,
            residual_norm: on_axes.residual_norms(found.internal.all())?,
            ..found
        })
    }

    /// The rank of some plain columns.
    pub(super) fn rank_of(&self, plain: &Triangle<f64>, columns: &[usize]) -> Result<usize> {
        let rank = noise::rank(&plain.select(columns, &[])?)?;
        if rank == columns.len() || self.summary.powers.is_none() {
            return Ok(rank);
        }
        // Leaving out a column takes at most one from the rank of them all.
        let whole = noise::rank(&self.summary.triangle)?;
        Ok(rank.max(whole.saturating_sub(plain.unknowns() - columns.len())))
    }

    /// Whether the penalty is so small that the solution may use a direction lost in rounding.
    /// `pull` is the norm of the slopes of a target's loss.
    fn is_at_risk(&self, plain: &Triangle<f64>, l1: &[f64], pull: impl Fn(usize) -> f64) -> bool {
        let pull = (0..plain.targets()).map(pull).fold(0.0, f64::max);
        let mut penalised = (0..l1.len()).filter(|&j| l1[j] > 0.0);
        penalised.any(|j| NOISE_FLOOR * plain.length(j) * pull > TOLERATED_COST * l1[j])
    }

    /// Refuses an `l1` that is too small to decide between powers which `f64` cannot hold apart.
    pub(super) fn refuse_collapsed_powers(
        &self,
        plain: &Triangle<f64>,
        l1: &[f64],
        pull: impl Fn(usize) -> f64,
    ) -> Result<()> {
        /// Exact dependencies leave a gap above them, and collapsing powers do not.
        const NO_GAP: f64 = 1e9;
        if self.layout.degree() < 2 || !self.is_at_risk(plain, l1, pull) {
            return Ok(());
        }
        let (inverse, _) = invert_at_face_value(plain, &self.options())?;
        let has_collapsed = inverse.rank < plain.data.nrows()
            && match self.summary.powers {
                Some(_) => noise::rank(&self.summary.triangle)? > inverse.rank,
                None => self.layout.inputs == 1 && inverse.extremes.cond() > NO_GAP,
            };
        if has_collapsed { Err(too_ill_conditioned()) } else { Ok(()) }
    }
}
