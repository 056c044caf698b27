//! Ridge and lasso in double-double, for a penalty on columns that `f64` cannot hold apart.
//!
//! The triangle is of well-conditioned columns `Φ`, and the penalty is on the coefficients of `Φ M`.
//! Forming `R M` and factoring it with the penalty in double-double reaches condition numbers of
//! 1e20 and more. The errors of `R` itself do no harm, since they are small relative to `Φ`.

use crate::design::Change;
use crate::double::Double;
use crate::error::Result;
use crate::factor::triangle::Triangle;
use crate::interrupt;
use crate::matrix::{Columns, Matrix, tabulate};
use crate::scalar::{Scalar, exponent_of};

/// The share of a column that must be left once the earlier ones are taken out. It leaves eight of
/// the 32 digits.
const LEAST_SHARE: f64 = 1e-24;
/// The lasso gives every column a ridge of this root, so that no face is singular. It is too small
/// to move a solution that [`LEAST_SHARE`] allows.
const TIE_BREAKER: f64 = 1e-28;
/// The relative rounding error of a few operations in double-double.
const ROUNDING: f64 = 1e-30;
/// A column seldom enters the lasso's active set more than a few times.
const STEPS_PER_COLUMN: usize = 100;

type Vector = Vec<Double>;

/// Solutions in the user's units.
pub struct Coefficients {
    /// Of `Φ`.
    pub before: Matrix<f64>,
    /// Of `Φ M`.
    pub after: Matrix<f64>,
}

fn dot(a: &[Double], b: &[Double]) -> Double {
    a.iter().zip(b).map(|(&a, &b)| a * b).sum()
}

/// `[R M | Z]` over `[√l2 | 0]`.
pub struct Extended<'a> {
    triangle: &'a Triangle<f64>,
    change: &'a Change,
    /// Each column of `[R M; √l2]` is divided by this power of two, which brings it near 1.
    sizes: Vec<i32>,
    columns: Vec<Vector>,
}

/// Some columns, as `Q U` with orthogonal columns in `Q` and ones on the diagonal of `U`.
struct Factors {
    /// For every column, its coordinates along `Q`.
    u: Vec<Vector>,
    /// What is left of every column. For the factored ones, that is `Q`.
    left: Vec<Vector>,
    /// The squared norms of the columns of `Q`.
    squares: Vector,
}

impl Factors {
    /// `U⁻¹ x`, where `members` are the factored columns.
    fn substitute(&self, members: &[usize], mut x: Vector) -> Vector {
        for (place, &j) in members.iter().enumerate().rev() {
            let known = x[place];
            x.iter_mut().zip(&self.u[j][..place]).for_each(|(x, &u)| *x = *x - u * known);
        }
        x
    }
}

impl<'a> Extended<'a> {
    /// `l2` may be empty.
    pub fn new(triangle: &'a Triangle<f64>, change: &'a Change, l2: &[f64]) -> Self {
        let ((rows, n), k) = (triangle.r().shape(), triangle.targets());
        let root = |j: usize| l2.get(j).map_or(0.0, |l2| l2.sqrt());
        let size = |j: usize| {
            let of_terms = change.0[j]
                .iter()
                .filter_map(|&(i, entry)| Some(triangle.size_exponent(i)? + exponent_of(entry.hi)));
            of_terms.chain((root(j) > 0.0).then(|| exponent_of(root(j)))).max().unwrap_or(0)
        };
        let mut problem =
            Self { triangle, change, sizes: (0..n).map(size).collect(), columns: Vec::new() };
        for j in 0..n + k {
            let mut column = vec![Double::ZERO; rows + n];
            let terms = if j < n { problem.terms(j).collect() } else { vec![(j, Double::ONE)] };
            for (i, entry) in terms {
                let sums = column.iter_mut().zip(triangle.rows().col(i));
                sums.for_each(|(sum, &r)| *sum = *sum + entry.times(r));
            }
            if j < n {
                column[rows + j] = root(j).ldexp(-problem.sizes[j]).hypot(TIE_BREAKER).into();
            }
            problem.columns.push(column);
        }
        problem
    }

    /// Scaled column `j` of `Φ M`, as a sum of stored columns of `Φ`.
    fn terms(&self, j: usize) -> impl Iterator<Item = (usize, Double)> {
        self.change.0[j]
            .iter()
            .map(move |&(i, entry)| (i, entry.ldexp(self.triangle.exponent(i) - self.sizes[j])))
    }

    /// Modified Gram-Schmidt on the columns `members`, which the others follow.
    fn factor(&self, members: &[usize]) -> Result<Factors> {
        let mut left = self.columns.clone();
        let (mut u, mut squares) = (vec![Vec::new(); left.len()], Vec::new());
        for (place, &j) in members.iter().enumerate() {
            let q = std::mem::take(&mut left[j]);
            squares.push(dot(&q, &q));
            for l in (0..left.len()).filter(|l| !members[..=place].contains(l)) {
                let along = dot(&q, &left[l]) / squares[place];
                left[l].iter_mut().zip(&q).for_each(|(entry, &q)| *entry = *entry - q * along);
                u[l].push(along);
            }
            left[j] = q;
            interrupt::poll()?;
        }
        Ok(Factors { u, left, squares })
    }

    /// What a solution for the scaled columns of `Φ M` is for the stored ones of `Φ`.
    fn before(&self, x: &[Double]) -> Vector {
        let mut y = vec![Double::ZERO; x.len()];
        for (j, &x) in x.iter().enumerate() {
            self.terms(j).for_each(|(i, entry)| y[i] = y[i] + entry * x);
        }
        y
    }

    fn coefficients(&self, solutions: &[Vector]) -> Result<Coefficients> {
        let (n, k) = (self.sizes.len(), solutions.len());
        let before: Vec<Vector> = solutions.iter().map(|x| self.before(x)).collect();
        let after = |j: usize, target: usize| {
            solutions[target][j].hi.ldexp(self.triangle.exponent(n + target) - self.sizes[j])
        };
        let before =
            self.triangle.coefficients(tabulate(n, k, |j, target| before[target][j].hi)?.all())?;
        Ok(Coefficients { before, after: tabulate(n, k, after)? })
    }

    /// The ridge solutions, and `F` of [`crate::solve::inverse`] for the stored columns of `Φ`; unless
    /// the problem is singular even in double-double.
    pub fn ridge(&self) -> Result<Option<(Coefficients, Matrix<f64>)>> {
        let n = self.sizes.len();
        let all = Vec::from_iter(0..n);
        let factors = self.factor(&all)?;
        if !factors
            .squares
            .iter()
            .all(|square| (LEAST_SHARE.powi(2)..f64::INFINITY).contains(&square.hi))
        {
            return Ok(None);
        }
        let solutions: Vec<_> =
            factors.u[n..].iter().map(|z| factors.substitute(&all, z.clone())).collect();
        let unit = |j: usize| {
            (0..n).map(|i| Double::from(f64::from(i == j) / factors.squares[j].hi.sqrt())).collect()
        };
        let roots: Vec<_> =
            (0..n).map(|j| self.before(&factors.substitute(&all, unit(j)))).collect();
        Ok(Some((self.coefficients(&solutions)?, tabulate(n, n, |i, j| roots[j][i].hi)?)))
    }

    /// The solutions with `sum(l1 |x|)` added and the steps that each took, unless double-double
    /// cannot find them either. A column whose penalty is infinite is left out. None may be negative from
    /// the position `positive` on.
    pub fn lasso(
        &self,
        l1: &[f64],
        positive: Option<usize>,
    ) -> Result<Option<(Coefficients, Vec<usize>)>> {
        let (mut solutions, mut steps) = (Vec::new(), Vec::new());
        for target in l1.len()..self.columns.len() {
            let bound =
                |(l1, size): (&f64, &i32)| l1.ldexp(-1 - size - self.triangle.exponent(target));
            let bounds: Vec<f64> = l1.iter().zip(&self.sizes).map(bound).collect();
            let Some((x, count)) =
                self.active_set(target, &bounds, positive.unwrap_or(l1.len()))?
            else {
                return Ok(None);
            };
            solutions.push(x);
            steps.push(count);
        }
        Ok(Some((self.coefficients(&solutions)?, steps)))
    }

    /// The method of [`crate::solve::penalty::lasso`], a column at a time and with every face factored afresh.
    fn active_set(
        &self,
        target: usize,
        bounds: &[f64],
        positive: usize,
    ) -> Result<Option<(Vector, usize)>> {
        let n = bounds.len();
        let length = dot(&self.columns[target], &self.columns[target]).hi.sqrt();
        // The least move of the fit that is not rounding. Small rows that were kept apart have their own.
        let least = length * if self.triangle.graded.is_some() { ROUNDING } else { f64::EPSILON };
        let mut members: Vec<usize> = (0..positive).filter(|&j| bounds[j] == 0.0).collect();
        let (mut x, mut signs) = (vec![Double::ZERO; n], vec![0.0; n]);
        for step in 1..=STEPS_PER_COLUMN * (n + 1) {
            // On this face the least point is `U⁻¹ (c - t / squares)`, where `Uᵀ t = signs bounds`.
            let factors = self.factor(&members)?;
            let mut pull = Vector::new();
            for &j in &members {
                pull.push(Double::from(signs[j] * bounds[j]) - dot(&factors.u[j], &pull));
            }
            let shrunk = |i: usize| factors.u[target][i] - pull[i] / factors.squares[i];
            let goal = factors.substitute(&members, (0..members.len()).map(shrunk).collect());

            let crossing = |(place, &j): (usize, &usize)| {
                let share = if x[j].hi == 0.0 { Double::ZERO } else { x[j] / (x[j] - goal[place]) };
                (signs[j] * goal[place].hi < 0.0).then_some((place, share))
            };
            let crossings = members.iter().enumerate().filter_map(crossing);
            let blocked = crossings.min_by(|a, b| (a.1 - b.1).hi.total_cmp(&0.0));
            for (&j, &goal) in members.iter().zip(&goal) {
                x[j] = blocked.map_or(goal, |(_, share)| x[j] + share * (goal - x[j]));
            }
            if let Some((place, _)) = blocked {
                let j = members.remove(place);
                (x[j], signs[j]) = (Double::ZERO, 0.0);
                continue;
            }

            // What the members leave of a column may be tiny, and so may its excess. Their ratio is
            // how far the fit would move.
            let residual = dot(&factors.left[target], &factors.left[target]).hi.sqrt();
            let gain = |j: usize| {
                let (left, along) = (&factors.left[j], &factors.u[j]);
                let correlation = dot(left, &factors.left[target]) + dot(along, &pull);
                let sign = if j < positive { correlation.hi.signum() } else { 1.0 };
                let terms: f64 = along.iter().zip(&pull).map(|(u, t)| (u.hi * t.hi).abs()).sum();
                let size = dot(left, left).hi.sqrt();
                let rounding = ROUNDING * (size * length + residual + terms);
                (j, sign, ((correlation.times(sign) - bounds[j].into()).hi - rounding) / size)
            };
            let outside = (0..n).filter(|j| bounds[*j].is_finite() && !members.contains(j));
            match outside.map(gain).max_by(|a, b| a.2.total_cmp(&b.2)) {
                Some((j, sign, gain)) if gain > least => {
                    members.push(j);
                    signs[j] = sign;
                }
                _ => {
                    let is_resolved = x.iter().all(|x| x.hi.abs() * LEAST_SHARE <= length);
                    return Ok(is_resolved.then_some((x, step)));
                }
            }
        }
        Ok(None)
    }
}
