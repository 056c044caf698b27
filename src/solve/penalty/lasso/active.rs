//! The active-set method of Osborne, Presnell and Turlach, on an updated QR factorisation.
//!
//! The members are independent columns, each with a sign `s`. On that face the objective is a
//! quadratic, least at `R x = Qᵀ b - t` with `Rᵀ t = s bounds`. The method walks towards that
//! point, dropping each member that reaches zero on the way, and then admits the columns whose
//! correlation with the residual most exceeds their bound. One that depends on the members takes
//! the place of one of them, as in the simplex method. A member's ridge is one more row.
//!
//! In exact arithmetic the objective falls from face to face, so none is met twice. If one is,
//! columns are tried one by one. Any that leads back only seemed to exceed its bound, and is passed
//! over.

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};

use super::dual;
use super::screen::Screen;
use super::standardized::Standardized;
use crate::error::{Error, Result};
use crate::factor::dense::{inner, solve_upper, solve_upper_adjoint, subtract};
use crate::factor::updated::{DEPENDENCE_TOLERANCE, UpdatedQr};
use crate::interrupt;
use crate::matrix::{Columns, ColumnsMut, Matrix, as_column, as_column_mut, zeros};
use crate::scalar::{EPS, norm, sum_of_squares};

/// The most columns admitted at once: enough for the products to run near their peak.
const BATCH: usize = 64;
/// One column is admitted for this many members, so wrong guesses cost a share of the work so far.
const MEMBERS_PER_GUESS: usize = 4;
/// A relative size that a few roundings explain. It is below [`Standardized::rounding`], so what is
/// dropped for being this small is not admitted again.
const NEGLIGIBLE: f64 = 4.0 * EPS;
/// Columns seldom enter more than a few times each. After this many steps each, the search is taken
/// to be wandering among dependent columns, and settles for the accuracy with which `b - A x` can
/// be evaluated.
const PATIENCE: usize = 20;
/// Ten times as many steps means failure.
const STEPS_PER_COLUMN: usize = 10 * PATIENCE;
/// The largest excess, relative to the terms of the residual, of a column that was passed over.
/// It allows for a dependency with coefficients of a thousand.
const TOLERATED_EXCESS: f64 = 1e3 * DEPENDENCE_TOLERANCE;

#[derive(Clone, Debug)]
pub struct ActiveSet {
    /// Of the members, in order.
    qr: UpdatedQr,
    members: Vec<usize>,
    x: Vec<f64>,
    /// ±1 for a member, and 0 for any other column. A member with no bound may cross zero.
    signs: Vec<f64>,
    /// Whether `qr` is out of date.
    stale: bool,
    /// What `qr` was made for: each column's ridge, and whether it had no bound.
    factored_for: Vec<(f64, bool)>,
    steps: usize,
    screen: Screen,
}

/// The least point of a face, as `Qᵀ b` and `t`.
struct Face {
    projection: Matrix<f64>,
    pull: Matrix<f64>,
}

impl ActiveSet {
    pub fn new(rows: usize, unknowns: usize) -> Result<Self> {
        let (qr, zeros) = (UpdatedQr::new(rows)?, vec![0.0; unknowns]);
        Ok(Self {
            qr,
            members: Vec::new(),
            x: zeros.clone(),
            signs: zeros,
            stale: true,
            factored_for: Vec::new(),
            steps: 0,
            screen: Screen::default(),
        })
    }

    pub fn x(&self) -> &[f64] {
        &self.x
    }

    /// Frees the factors, which may be as large as the design, and keeps the solution.
    pub fn release(&mut self) -> Result<()> {
        (self.qr, self.stale, self.screen) = (UpdatedQr::new(0)?, true, Screen::default());
        Ok(())
    }

    /// Moves `x` to the optimum. Returns its residual and the number of steps.
    pub fn minimize(&mut self, problem: &Standardized) -> Result<(Vec<f64>, usize)> {
        let (m, n) = problem.a.shape();
        self.steps = 0;
        let wanted = (0..n).map(|j| (problem.roots[j], problem.bounds[j] == 0.0)).collect();
        self.stale |= std::mem::replace(&mut self.factored_for, wanted) != self.factored_for;
        (0..n).filter(|&j| problem.bounds[j].is_infinite()).for_each(|j| self.x[j] = 0.0);
        let (mut seen, mut passed_over, mut alone) = (HashSet::new(), HashSet::new(), None);
        let mut dual_tried = false;
        loop {
            if !dual_tried && dual::suits(problem, &self.x) {
                (dual_tried, self.stale) = (true, true);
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
            let face = self.descend(problem)?;
            let mut residual = self.residual(problem, &face)?;
            let terms =
                norm(problem.b) + self.members.iter().map(|&j| self.x[j].abs()).sum::<f64>();
            let is_late = self.steps > PATIENCE * (n + 1);
            let noise = problem.rounding() * if is_late { terms } else { norm(&residual) };
            residual.truncate(m);

            let is_new = seen.insert(self.fingerprint());
            if is_new {
                passed_over.clear();
            } else {
                passed_over.extend(alone);
            }
            let mut entering = self.screen.candidates(problem, &residual, &self.signs)?;
            entering.retain(|each| each.1 > 0.0 || !problem.is_positive);
            let excess = |&(j, correlation): &(usize, f64)| {
                (correlation.abs() - problem.bounds[j]) / problem.lengths[j]
            };
            let mut are_met = true;
            entering.retain(|each| {
                let is_passed_over = passed_over.contains(&each.0);
                are_met &= !is_passed_over || excess(each) <= TOLERATED_EXCESS * terms;
                excess(each) > noise && !is_passed_over
            });
            if entering.is_empty() {
                if !(terms.is_finite() && are_met) {
                    return Err(self.failure());
                }
                self.stale = false;
                return Ok((residual, self.steps));
            }

            let count = if is_new { self.batch(problem) } else { 1 };
            let by_excess = |a: &(usize, f64), b: &(usize, f64)| excess(b).total_cmp(&excess(a));
            if count < entering.len() {
                entering.select_nth_unstable_by(count, by_excess);
                entering.truncate(count);
            }
            entering.sort_by(by_excess);
            let ((first, correlation), columns) =
                (entering[0], Vec::from_iter(entering.iter().map(|each| each.0)));
            alone = (entering.len() == 1).then_some(first);
            let sign =
                |j| entering.iter().find(|each| each.0 == j).map_or(0.0, |each| each.1.signum());
            self.admit(problem, &columns, sign)?;
            if columns.iter().all(|&j| self.signs[j] == 0.0) {
                self.exchange(problem, first, correlation.signum(), &face)?;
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

    /// How many columns to admit at once.
    fn batch(&self, problem: &Standardized) -> usize {
        let room = self.qr.q().nrows() - self.members.len();
        let wanted = (self.members.len() / MEMBERS_PER_GUESS).min(BATCH);
        let has_ridge = self.qr.q().nrows() > problem.b.len();
        if has_ridge { wanted } else { wanted.min(room / 2) }.max(1)
    }

    /// Identifies the face, whatever the order of its members.
    fn fingerprint(&self) -> u64 {
        let hash = |&j: &usize| {
            let mut hasher = DefaultHasher::new();
            (j, self.signs[j] > 0.0).hash(&mut hasher);
            hasher.finish()
        };
        self.members.iter().map(hash).fold(0, u64::wrapping_add)
    }

    /// Factors afresh: first the columns with no bound, then the other members and columns in use.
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
        for batch in columns.chunks(BATCH) {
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
        let ridges = columns.iter().filter(|&&j| problem.roots[j] > 0.0).count();
        let mut block = zeros(row + ridges, columns.len())?;
        for (place, &j) in columns.iter().enumerate() {
            block.col_mut(place)[..problem.b.len()].copy_from_slice(problem.a.col(j));
            if problem.roots[j] > 0.0 {
                block[(row, place)] = problem.roots[j];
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

    fn dismiss(&mut self, position: usize) {
        let j = self.members.remove(position);
        (self.x[j], self.signs[j]) = (0.0, 0.0);
        self.qr.remove(position);
    }

    /// Walks to the least point of the face, or of the smaller one that blocks the way.
    fn descend(&mut self, problem: &Standardized) -> Result<Face> {
        while let Some(position) =
            self.members.iter().rposition(|&j| problem.bounds[j].is_infinite())
        {
            self.dismiss(position);
        }
        loop {
            interrupt::poll()?;
            self.steps += 1;
            if self.steps > STEPS_PER_COLUMN * (self.x.len() + 1) {
                return Err(self.failure());
            }
            let projection = inner(self.qr.q().rows(0, problem.b.len()), as_column(problem.b))?;
            let slopes = self.members.iter().map(|&j| self.signs[j] * problem.bounds[j]);
            let mut pull = Matrix::from_iterator(self.members.len(), 1, slopes);
            solve_upper_adjoint(self.qr.r(), pull.all_mut())?;
            let mut goal = &projection - &pull;
            solve_upper(self.qr.r(), goal.all_mut())?;

            let noise = NEGLIGIBLE * norm(pull.as_slice());
            let reaches_zero = |(position, &j): (usize, &usize)| {
                let (from, to) = (self.signs[j] * self.x[j], self.signs[j] * goal[position]);
                let curvature = problem.lengths[j].powi(2) + problem.roots[j].powi(2);
                let blocks =
                    problem.bounds[j] > 0.0 && to * curvature <= noise * problem.lengths[j];
                blocks
                    .then(|| (position, if from > 0.0 { from / (from - to.min(0.0)) } else { 0.0 }))
            };
            let blocked = nearest(self.members.iter().enumerate().filter_map(reaches_zero));
            let share = blocked.map_or(1.0, |(_, share)| share);
            for (&j, goal) in self.members.iter().zip(&goal) {
                self.x[j] = (1.0 - share) * self.x[j] + share * goal;
            }
            match blocked {
                Some((position, _)) => self.dismiss(position),
                None => return Ok(Face { projection, pull }),
            }
        }
    }

    /// `(I - Q Qᵀ) b + Q t`, with the ridge rows. Unlike `b - A x`, its products with the members
    /// are right relative to its own length, however short it is.
    fn residual(&self, problem: &Standardized, face: &Face) -> Result<Vec<f64>> {
        let (q, mut residual) = (self.qr.q(), problem.b.to_vec());
        residual.resize(q.nrows(), 0.0);
        subtract(as_column_mut(&mut residual), q, face.projection.all())?;
        let mut left_over = inner(q, as_column(&residual))?;
        let outside = sum_of_squares(&residual) - sum_of_squares(left_over.as_slice());
        if outside <= NEGLIGIBLE.powi(2) * sum_of_squares(problem.b) {
            residual.fill(0.0);
            left_over.fill(0.0);
        }
        subtract(as_column_mut(&mut residual), q, (left_over - &face.pull).all())?;
        Ok(residual)
    }

    /// Shifts weight to the dependent column `j` from the members that add up to it, which leaves
    /// the fit as it is, until one of them reaches zero. Does nothing unless the penalty falls.
    fn exchange(&mut self, problem: &Standardized, j: usize, sign: f64, face: &Face) -> Result<()> {
        let shares = self.qr.solve(problem.a.columns(j, 1))? * sign;
        let rates = || {
            let members =
                self.members.iter().enumerate().filter(|(_, i)| problem.bounds[**i] > 0.0);
            members.map(|(position, &i)| (position, i, self.signs[i] * shares[position]))
        };
        let saved: f64 = rates().map(|(_, i, rate)| problem.bounds[i] * rate).sum();
        let size = norm(shares.as_slice());
        if saved - problem.bounds[j] <= problem.rounding() * size * norm(face.pull.as_slice()) {
            return Ok(());
        }
        let falling = rates().filter(|&(_, _, rate)| rate > DEPENDENCE_TOLERANCE * size);
        let steps = falling.map(|(position, i, rate)| (position, self.x[i].abs() / rate));
        let Some((position, step)) = nearest(steps) else { return Ok(()) };
        self.members.iter().zip(&shares).for_each(|(&i, share)| self.x[i] -= step * share);
        self.dismiss(position);
        self.x[j] = sign * step;
        self.admit(problem, &[j], |_| sign)
    }
}

/// The position with the shortest step; of equals, the last, which is the cheapest to remove.
fn nearest(steps: impl DoubleEndedIterator<Item = (usize, f64)>) -> Option<(usize, f64)> {
    steps.rev().min_by(|a, b| a.1.total_cmp(&b.1))
}
