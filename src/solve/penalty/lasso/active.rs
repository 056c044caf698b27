//! The active-set method of Osborne, Presnell and Turlach, on an updated QR factorisation.
//!
//! The *members* of the active set are independent columns, each with a sign `s`. On that *face*
//! the objective is a quadratic, whose minimiser has `R x = Qᵀ b - t` with `Rᵀ t = s bounds`. The
//! method walks towards that point, dropping each member that reaches zero on the way, and then
//! admits the columns whose correlation with the residual most exceeds their bound. A column that
//! depends on the members takes the place of one of them, as in the simplex method. A member's
//! ridge is one more row.
//!
//! In exact arithmetic the objective falls from face to face, so no face is met twice. If one is,
//! columns are tried one by one. A column that leads back to a known face only seemed to exceed its
//! bound, and is passed over.

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};

use super::dual;
use super::gram::{self, GramColumns};
use super::screen::{CandidateColumn, Screen};
use super::standardized::Standardized;
use crate::error::{Error, Result};
use crate::factor::dense::{inner, solve_upper, solve_upper_adjoint, subtract};
use crate::factor::updated::{DEPENDENCE_TOLERANCE, UpdatedQr};
use crate::interrupt;
use crate::matrix::{Columns, ColumnsMut, Matrix, as_column, as_column_mut, zeros};
use crate::scalar::{EPS, norm, sum_of_squares};

/// The most columns admitted at once: enough for the products to run near their peak.
const MOST_ENTERING_COLUMNS: usize = 64;
/// One column is admitted for this many members, so wrong guesses cost a share of the work so far.
const MEMBERS_PER_ENTERING_COLUMN: usize = 4;
/// A relative size that a few roundings explain. It is below [`Standardized::rounding`], so what is
/// dropped for being this small is not admitted again.
const LASSO_ROUNDING: f64 = 4.0 * EPS;
/// Columns seldom enter more than a few times each. After this many steps each, the search is taken
/// to be wandering among dependent columns, and settles for the accuracy with which `b - A x` can
/// be evaluated.
const STRICT_STEPS_PER_COLUMN: usize = 20;
/// After this many steps for each column, the search has failed.
const LASSO_STEPS_PER_COLUMN: usize = 10 * STRICT_STEPS_PER_COLUMN;
/// The largest excess, relative to the terms of the residual, of a column that was passed over.
/// It allows for a dependency with coefficients of a thousand.
const TOLERATED_EXCESS: f64 = 1e3 * DEPENDENCE_TOLERANCE;

/// The state of the search for one target, which is kept from one penalty to the next.
#[derive(Clone, Debug)]
pub struct ActiveSet {
    /// The QR factorisation of the members' columns, in the order of `members`.
    qr: UpdatedQr,
    members: Vec<usize>,
    x: Vec<f64>,
    /// ±1 for a member, and 0 for any other column. A member with no bound may cross zero.
    signs: Vec<f64>,
    /// Whether `qr` is out of date.
    stale: bool,
    /// The penalties that `qr` was made for: the root of each column's ridge, and whether its bound
    /// was zero.
    factored_for: Vec<(f64, bool)>,
    steps: usize,
    screen: Screen,
    gram: GramColumns,
}

/// The minimiser on a face, as the two parts of `R x = Qᵀ b - t`.
struct FaceMinimum {
    /// The vector `Qᵀ b`.
    projection: Matrix<f64>,
    /// The vector `t`, by which the penalty shrinks the fit.
    shrinkage: Matrix<f64>,
}

impl ActiveSet {
    pub fn new(rows: usize, unknowns: usize) -> Result<Self> {
        Ok(Self {
            qr: UpdatedQr::new(rows)?,
            members: Vec::new(),
            x: vec![0.0; unknowns],
            signs: vec![0.0; unknowns],
            stale: true,
            factored_for: Vec::new(),
            steps: 0,
            screen: Screen::default(),
            gram: GramColumns::default(),
        })
    }

    pub fn x(&self) -> &[f64] {
        &self.x
    }

    /// Frees the factors, which may be as large as the design, and keeps the solution.
    pub fn release(&mut self) -> Result<()> {
        self.qr = UpdatedQr::new(0)?;
        self.stale = true;
        self.screen = Screen::default();
        self.gram = GramColumns::default();
        Ok(())
    }

    /// Moves `x` to the optimum. Returns its residual and the number of steps.
    pub fn minimize(&mut self, problem: &Standardized) -> Result<(Vec<f64>, usize)> {
        let (m, n) = problem.a.shape();
        self.steps = 0;
        let penalties: Vec<_> =
            (0..n).map(|j| (problem.ridge_roots[j], problem.bounds[j] == 0.0)).collect();
        self.stale |= penalties != self.factored_for;
        self.factored_for = penalties;
        (0..n).filter(|&j| problem.bounds[j].is_infinite()).for_each(|j| self.x[j] = 0.0);
        let is_released = self.qr.q().nrows() == 0;
        if self.stale
            && !is_released
            && gram::suits(problem, &self.x)
            && let Some(residual) = self.gram.minimize(problem, &mut self.x, &mut self.steps)?
        {
            return Ok((residual, self.steps));
        }
        let mut seen_faces = HashSet::new();
        let mut passed_over = HashSet::new();
        // The column that entered last, if it entered alone.
        let mut alone = None;
        let mut dual_tried = false;
        loop {
            if !dual_tried && dual::suits(problem, &self.x) {
                dual_tried = true;
                self.stale = true;
                if let Some(residual) = dual::minimize(problem, &mut self.x, &mut self.steps)? {
                    return Ok((residual, self.steps));
                }
            }
            // The ridge rows of former members stay until they outnumber the useful rows.
            let rebuild = self.stale || self.qr.q().nrows() > 2 * (m + self.members.len());
            // An interruption leaves the factors marked as unusable.
            self.stale = true;
            if rebuild {
                self.rebuild(problem)?;
            }
            let minimum = self.descend(problem)?;
            let mut residual = self.residual(problem, &minimum)?;
            let terms =
                norm(problem.b) + self.members.iter().map(|&j| self.x[j].abs()).sum::<f64>();
            let is_late = self.steps > STRICT_STEPS_PER_COLUMN * (n + 1);
            let noise = problem.rounding() * if is_late { terms } else { norm(&residual) };
            residual.truncate(m);

            let is_new = seen_faces.insert(self.fingerprint());
            if is_new {
                passed_over.clear();
            } else {
                passed_over.extend(alone);
            }
            let mut entering = self.screen.candidates(problem, &residual, &self.signs)?;
            entering.retain(|candidate| candidate.correlation > 0.0 || !problem.is_positive);
            let excess = |&CandidateColumn { column: j, correlation }: &CandidateColumn| {
                (correlation.abs() - problem.bounds[j]) / problem.lengths[j]
            };
            let mut are_excesses_tolerable = true;
            entering.retain(|candidate| {
                let is_passed_over = passed_over.contains(&candidate.column);
                are_excesses_tolerable &=
                    !is_passed_over || excess(candidate) <= TOLERATED_EXCESS * terms;
                excess(candidate) > noise && !is_passed_over
            });
            if entering.is_empty() {
                if !(terms.is_finite() && are_excesses_tolerable) {
                    return Err(self.failure());
                }
                self.stale = false;
                return Ok((residual, self.steps));
            }

            let count = if is_new { self.entering_count(problem) } else { 1 };
            let by_excess =
                |a: &CandidateColumn, b: &CandidateColumn| excess(b).total_cmp(&excess(a));
            if count < entering.len() {
                entering.select_nth_unstable_by(count, by_excess);
                entering.truncate(count);
            }
            entering.sort_by(by_excess);
            let first = entering[0];
            let columns = Vec::from_iter(entering.iter().map(|candidate| candidate.column));
            alone = if entering.len() == 1 { Some(first.column) } else { None };
            let sign = |j| {
                let candidate = entering.iter().find(|candidate| candidate.column == j);
                candidate.map_or(0.0, |candidate| candidate.correlation.signum())
            };
            self.admit(problem, &columns, sign)?;
            if columns.iter().all(|&j| self.signs[j] == 0.0) {
                // All of them depend on the members.
                self.exchange(problem, first.column, first.correlation.signum(), &minimum)?;
            }
            self.stale = false;
        }
    }

    fn failure(&self) -> Error {
        Error::Numerical(format!(
            "the lasso did not converge in {} steps; raise the penalty, or remove columns that \
             nearly repeat others",
            self.steps
        ))
    }

    /// Returns the number of columns to admit at once.
    fn entering_count(&self, problem: &Standardized) -> usize {
        let room = self.qr.q().nrows() - self.members.len();
        let wanted = (self.members.len() / MEMBERS_PER_ENTERING_COLUMN).min(MOST_ENTERING_COLUMNS);
        let has_ridge = self.qr.q().nrows() > problem.b.len();
        if has_ridge { wanted } else { wanted.min(room / 2) }.max(1)
    }

    /// Returns a hash that identifies the face, whatever the order of its members.
    fn fingerprint(&self) -> u64 {
        let hash = |&j: &usize| {
            let mut hasher = DefaultHasher::new();
            (j, self.signs[j] > 0.0).hash(&mut hasher);
            hasher.finish()
        };
        self.members.iter().map(hash).fold(0, u64::wrapping_add)
    }

    /// Factors the face afresh: first the columns with no `l1` penalty, then the other members and
    /// the columns whose coefficients are not zero.
    fn rebuild(&mut self, problem: &Standardized) -> Result<()> {
        let sign = |(&x, &sign): (&f64, &f64)| if x == 0.0 { sign } else { x.signum() };
        let signs: Vec<_> = self.x.iter().zip(&self.signs).map(sign).collect();
        let is_free = |j: &usize| problem.bounds[*j] == 0.0;
        let is_used = |j: &usize| !is_free(j) && problem.bounds[*j].is_finite() && signs[*j] != 0.0;
        let all = 0..signs.len();
        let columns: Vec<_> = all.clone().filter(is_free).chain(all.filter(is_used)).collect();
        self.qr = UpdatedQr::new(problem.b.len())?;
        self.members.clear();
        self.signs.fill(0.0);
        for batch in columns.chunks(MOST_ENTERING_COLUMNS) {
            self.admit(problem, batch, |j| signs[j].signum())?;
            interrupt::poll()?;
        }
        Ok(())
    }

    /// Makes members of those `columns` that are independent, and zeroes the others' coefficients.
    fn admit(
        &mut self,
        problem: &Standardized,
        columns: &[usize],
        sign: impl Fn(usize) -> f64,
    ) -> Result<()> {
        let mut row = self.qr.q().nrows();
        let ridges = columns.iter().filter(|&&j| problem.ridge_roots[j] > 0.0).count();
        let mut block = zeros(row + ridges, columns.len())?;
        for (place, &j) in columns.iter().enumerate() {
            block.col_mut(place)[..problem.b.len()].copy_from_slice(problem.a.col(j));
            if problem.ridge_roots[j] > 0.0 {
                block[(row, place)] = problem.ridge_roots[j];
                row += 1;
            }
        }
        for (&j, taken) in columns.iter().zip(self.qr.append(block.all_mut())?) {
            if taken {
                self.members.push(j);
                self.signs[j] = sign(j);
            } else {
                self.x[j] = 0.0;
            }
        }
        Ok(())
    }

    /// Removes the member at `position`, and zeroes its coefficient.
    fn remove_member(&mut self, position: usize) {
        let j = self.members.remove(position);
        self.x[j] = 0.0;
        self.signs[j] = 0.0;
        self.qr.remove(position);
    }

    /// Walks towards the minimiser of the face, and drops each member that reaches zero on the way.
    /// Returns the minimiser of the face that is left.
    fn descend(&mut self, problem: &Standardized) -> Result<FaceMinimum> {
        while let Some(position) =
            self.members.iter().rposition(|&j| problem.bounds[j].is_infinite())
        {
            self.remove_member(position);
        }
        loop {
            interrupt::poll()?;
            self.steps += 1;
            if self.steps > LASSO_STEPS_PER_COLUMN * (self.x.len() + 1) {
                return Err(self.failure());
            }
            let projection = inner(self.qr.q().rows(0, problem.b.len()), as_column(problem.b))?;
            let signed_bounds = self.members.iter().map(|&j| self.signs[j] * problem.bounds[j]);
            let mut shrinkage = Matrix::from_iterator(self.members.len(), 1, signed_bounds);
            solve_upper_adjoint(self.qr.r(), shrinkage.all_mut())?;
            let mut goal = &projection - &shrinkage;
            solve_upper(self.qr.r(), goal.all_mut())?;

            let noise = LASSO_ROUNDING * norm(shrinkage.as_slice());
            // The ratio test gives the share of the step at which a member reaches zero.
            let reaches_zero = |(position, &j): (usize, &usize)| {
                let from = self.signs[j] * self.x[j];
                let to = self.signs[j] * goal[position];
                let curvature = problem.lengths[j].powi(2) + problem.ridge_roots[j].powi(2);
                let blocks =
                    problem.bounds[j] > 0.0 && to * curvature <= noise * problem.lengths[j];
                if !blocks {
                    return None;
                }
                let share = if from > 0.0 { from / (from - to.min(0.0)) } else { 0.0 };
                Some((position, share))
            };
            let blocked = shortest_step(self.members.iter().enumerate().filter_map(reaches_zero));
            let share = blocked.map_or(1.0, |(_, share)| share);
            for (&j, goal) in self.members.iter().zip(&goal) {
                self.x[j] = (1.0 - share) * self.x[j] + share * goal;
            }
            match blocked {
                Some((position, _)) => self.remove_member(position),
                None => return Ok(FaceMinimum { projection, shrinkage }),
            }
        }
    }

    /// Computes the residual as `(I - Q Qᵀ) b + Q t`, with the ridge rows. Unlike `b - A x`, its
    /// products with the members are accurate relative to its length, however short it is.
    fn residual(&self, problem: &Standardized, minimum: &FaceMinimum) -> Result<Vec<f64>> {
        let q = self.qr.q();
        let mut residual = problem.b.to_vec();
        residual.resize(q.nrows(), 0.0);
        subtract(as_column_mut(&mut residual), q, minimum.projection.all())?;
        let mut reprojection = inner(q, as_column(&residual))?;
        let outside = sum_of_squares(&residual) - sum_of_squares(reprojection.as_slice());
        if outside <= LASSO_ROUNDING.powi(2) * sum_of_squares(problem.b) {
            residual.fill(0.0);
            reprojection.fill(0.0);
        }
        subtract(as_column_mut(&mut residual), q, (reprojection - &minimum.shrinkage).all())?;
        Ok(residual)
    }

    /// Makes a simplex pivot on column `j`, which depends on the members. It shifts weight to `j`
    /// from the members that add up to it, which leaves the fit as it is, until one of them reaches
    /// zero. It does nothing unless the penalty falls.
    fn exchange(
        &mut self,
        problem: &Standardized,
        j: usize,
        sign: f64,
        minimum: &FaceMinimum,
    ) -> Result<()> {
        let shares = self.qr.solve(problem.a.columns(j, 1))? * sign;
        let rates = || {
            let members =
                self.members.iter().enumerate().filter(|(_, i)| problem.bounds[**i] > 0.0);
            members.map(|(position, &i)| (position, i, self.signs[i] * shares[position]))
        };
        let saved: f64 = rates().map(|(_, i, rate)| problem.bounds[i] * rate).sum();
        let size = norm(shares.as_slice());
        if saved - problem.bounds[j]
            <= problem.rounding() * size * norm(minimum.shrinkage.as_slice())
        {
            return Ok(());
        }
        let falling = rates().filter(|&(_, _, rate)| rate > DEPENDENCE_TOLERANCE * size);
        let steps = falling.map(|(position, i, rate)| (position, self.x[i].abs() / rate));
        let Some((position, step)) = shortest_step(steps) else { return Ok(()) };
        self.members.iter().zip(&shares).for_each(|(&i, share)| self.x[i] -= step * share);
        self.remove_member(position);
        self.x[j] = sign * step;
        self.admit(problem, &[j], |_| sign)
    }
}

/// Returns the position with the shortest step, and that step. Of equal steps it takes the last,
/// whose column is the cheapest to remove.
fn shortest_step(steps: impl DoubleEndedIterator<Item = (usize, f64)>) -> Option<(usize, f64)> {
    steps.rev().min_by(|(_, a), (_, b)| a.total_cmp(b))
}
