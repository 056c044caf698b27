//! Ridge and lasso in double-double, for a penalty on columns that are numerically dependent in
//! `f64`.
//!
//! The triangle is of well-conditioned columns `Φ`, and the penalty is on the coefficients of
//! `Φ M`. Forming `R M` and factoring it with the penalty in double-double reaches condition
//! numbers of 1e20 and more. The errors of `R` itself do no harm, since they are small relative to
//! `Φ`.

use crate::design::Change;
use crate::double::Double;
use crate::error::Result;
use crate::factor::triangle::Triangle;
use crate::interrupt;
use crate::matrix::{Columns, Matrix, tabulate};
use crate::scalar::{Scalar, exponent_of};

/// The share of a column's norm that must be left once the earlier columns are projected out. It
/// leaves eight of the 32 digits.
const LEAST_INDEPENDENT_SHARE: f64 = 1e-24;
/// Every column gets a ridge with this square root, so that no face of the lasso is singular. It is
/// too small to move a solution that [`LEAST_INDEPENDENT_SHARE`] allows.
const TIE_BREAKER: f64 = 1e-28;
/// The relative rounding error of a few operations in double-double.
const DOUBLE_DOUBLE_ROUNDING: f64 = 1e-30;
/// The most steps of the active set for each column. A column seldom enters more than a few times.
const EXTENDED_STEPS_PER_COLUMN: usize = 100;

type ExtendedVector = Vec<Double>;

/// The solutions in the user's units, before and after the change of basis `M`.
pub struct Coefficients {
    /// The coefficients of `Φ`.
    pub before: Matrix<f64>,
    /// The coefficients of `Φ M`.
    pub after: Matrix<f64>,
}

fn dot(a: &[Double], b: &[Double]) -> Double {
    a.iter().zip(b).map(|(&a, &b)| a * b).sum()
}

/// The augmented matrix `[R M | Z]` over `[√l2 | 0]`, in double-double.
pub struct Extended<'a> {
    triangle: &'a Triangle<f64>,
    change: &'a Change,
    /// Each column of `[R M; √l2]` is divided by this power of two, which brings it near 1.
    sizes: Vec<i32>,
    columns: Vec<ExtendedVector>,
}

/// The factorisation `Q U` of some columns, with orthogonal columns in `Q` and ones on the diagonal
/// of `U`.
struct GramSchmidt {
    /// For every column, its coordinates along `Q`.
    u: Vec<ExtendedVector>,
    /// The part of every column that is orthogonal to the factored ones before it. For the factored
    /// columns, that is `Q`.
    remainders: Vec<ExtendedVector>,
    /// The squared norms of the columns of `Q`.
    squares: ExtendedVector,
}

/// A column that may enter the lasso's active set.
struct EnteringColumn {
    column: usize,
    sign: f64,
    /// How far the fit would move if the column entered.
    gain: f64,
}

impl GramSchmidt {
    /// Computes `U⁻¹ x` by back substitution, where `members` are the factored columns.
    fn substitute(&self, members: &[usize], mut x: ExtendedVector) -> ExtendedVector {
        for (place, &j) in members.iter().enumerate().rev() {
            let known = x[place];
            x.iter_mut().zip(&self.u[j][..place]).for_each(|(x, &u)| *x = *x - u * known);
        }
        x
    }
}

impl<'a> Extended<'a> {
    /// Forms the augmented matrix for the `change` of basis `M`. `l2` may be empty.
    pub fn new(triangle: &'a Triangle<f64>, change: &'a Change, l2: &[f64]) -> Self {
        let (rows, n) = triangle.r().shape();
        let k = triangle.targets();
        let root = |j: usize| l2.get(j).map_or(0.0, |l2| l2.sqrt());
        let size = |j: usize| {
            let of_terms = change.0[j]
                .iter()
                .filter_map(|&(i, entry)| Some(triangle.size_exponent(i)? + exponent_of(entry.hi)));
            let of_ridge = if root(j) > 0.0 { Some(exponent_of(root(j))) } else { None };
            of_terms.chain(of_ridge).max().unwrap_or(0)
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

    /// Lists the stored columns of `Φ`, with their weights, whose sum is scaled column `j` of
    /// `Φ M`.
    fn terms(&self, j: usize) -> impl Iterator<Item = (usize, Double)> {
        self.change.0[j]
            .iter()
            .map(move |&(i, entry)| (i, entry.ldexp(self.triangle.exponent(i) - self.sizes[j])))
    }

    /// Factors the columns `members` by modified Gram-Schmidt, and orthogonalises all others
    /// against them.
    fn factor(&self, members: &[usize]) -> Result<GramSchmidt> {
        let mut remainders = self.columns.clone();
        let mut u = vec![Vec::new(); remainders.len()];
        let mut squares = Vec::new();
        for (place, &j) in members.iter().enumerate() {
            let q = std::mem::take(&mut remainders[j]);
            squares.push(dot(&q, &q));
            for l in (0..remainders.len()).filter(|l| !members[..=place].contains(l)) {
                let coordinate = dot(&q, &remainders[l]) / squares[place];
                remainders[l]
                    .iter_mut()
                    .zip(&q)
                    .for_each(|(entry, &q)| *entry = *entry - q * coordinate);
                u[l].push(coordinate);
            }
            remainders[j] = q;
            interrupt::poll()?;
        }
        Ok(GramSchmidt { u, remainders, squares })
    }

    /// Takes a solution for the scaled columns of `Φ M` to the solution for the stored columns of
    /// `Φ`.
    fn before(&self, x: &[Double]) -> ExtendedVector {
        let mut y = vec![Double::ZERO; x.len()];
        for (j, &x) in x.iter().enumerate() {
            self.terms(j).for_each(|(i, entry)| y[i] = y[i] + entry * x);
        }
        y
    }

    /// Takes the solutions for the scaled columns of `Φ M` to the user's units, in both bases.
    fn coefficients(&self, solutions: &[ExtendedVector]) -> Result<Coefficients> {
        let n = self.sizes.len();
        let k = solutions.len();
        let before: Vec<ExtendedVector> = solutions.iter().map(|x| self.before(x)).collect();
        let after = |j: usize, target: usize| {
            solutions[target][j].hi.ldexp(self.triangle.exponent(n + target) - self.sizes[j])
        };
        let before =
            self.triangle.coefficients(tabulate(n, k, |j, target| before[target][j].hi)?.all())?;
        Ok(Coefficients { before, after: tabulate(n, k, after)? })
    }

    /// Returns the ridge solutions, and the matrix `F` of [`crate::solve::inverse`] for the stored
    /// columns of `Φ`. Returns `None` if the problem is singular even in double-double.
    pub fn ridge(&self) -> Result<Option<(Coefficients, Matrix<f64>)>> {
        let n = self.sizes.len();
        let all = Vec::from_iter(0..n);
        let factors = self.factor(&all)?;
        let regular_squares = LEAST_INDEPENDENT_SHARE.powi(2)..f64::INFINITY;
        if !factors.squares.iter().all(|square| regular_squares.contains(&square.hi)) {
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

    /// Returns the solutions with the penalty `sum(l1 |x|)` added, and the steps that each took, or
    /// `None` if even double-double cannot find them. A column whose penalty is infinite is left
    /// out. No coefficient may be negative from the position `positive` on.
    pub fn lasso(
        &self,
        l1: &[f64],
        positive: Option<usize>,
    ) -> Result<Option<(Coefficients, Vec<usize>)>> {
        let mut solutions = Vec::new();
        let mut steps = Vec::new();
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

    /// Solves for one target by the active-set method of [`crate::solve::penalty::lasso`],
    /// admitting one column at a time and factoring every face afresh. Returns the solution and the
    /// number of steps.
    fn active_set(
        &self,
        target: usize,
        bounds: &[f64],
        positive: usize,
    ) -> Result<Option<(ExtendedVector, usize)>> {
        let n = bounds.len();
        let length = dot(&self.columns[target], &self.columns[target]).hi.sqrt();
        // A move of the fit below this is rounding. The small rows of a graded triangle resolve far
        // smaller moves.
        let least_gain = length
            * if self.triangle.graded.is_some() { DOUBLE_DOUBLE_ROUNDING } else { f64::EPSILON };
        let mut members: Vec<usize> = (0..positive).filter(|&j| bounds[j] == 0.0).collect();
        let mut x = vec![Double::ZERO; n];
        let mut signs = vec![0.0; n];
        for step in 1..=EXTENDED_STEPS_PER_COLUMN * (n + 1) {
            // On this face the minimiser is `U⁻¹ (c - t / squares)`, where `Uᵀ t = signs bounds`.
            let factors = self.factor(&members)?;
            let mut shrinkage = ExtendedVector::new();
            for &j in &members {
                shrinkage.push(Double::from(signs[j] * bounds[j]) - dot(&factors.u[j], &shrinkage));
            }
            let shrunk = |i: usize| factors.u[target][i] - shrinkage[i] / factors.squares[i];
            let goal = factors.substitute(&members, (0..members.len()).map(shrunk).collect());

            // The ratio test finds the share of the step at which the first member changes sign.
            let crossing = |(place, &j): (usize, &usize)| {
                let share = if x[j].hi == 0.0 { Double::ZERO } else { x[j] / (x[j] - goal[place]) };
                (signs[j] * goal[place].hi < 0.0).then_some((place, share))
            };
            let crossings = members.iter().enumerate().filter_map(crossing);
            let blocked = crossings.min_by(|&(_, a), &(_, b)| (a - b).hi.total_cmp(&0.0));
            for (&j, &goal) in members.iter().zip(&goal) {
                x[j] = blocked.map_or(goal, |(_, share)| x[j] + share * (goal - x[j]));
            }
            if let Some((place, _)) = blocked {
                let j = members.remove(place);
                x[j] = Double::ZERO;
                signs[j] = 0.0;
                continue;
            }

            // What the members leave of a column may be tiny, and so may the excess of its
            // correlation over its bound. Their ratio is how far the fit would move.
            let residual = dot(&factors.remainders[target], &factors.remainders[target]).hi.sqrt();
            let entering = |j: usize| {
                let remainder = &factors.remainders[j];
                let coordinates = &factors.u[j];
                let correlation =
                    dot(remainder, &factors.remainders[target]) + dot(coordinates, &shrinkage);
                let sign = if j < positive { correlation.hi.signum() } else { 1.0 };
                let terms: f64 =
                    coordinates.iter().zip(&shrinkage).map(|(u, t)| (u.hi * t.hi).abs()).sum();
                let size = dot(remainder, remainder).hi.sqrt();
                let rounding = DOUBLE_DOUBLE_ROUNDING * (size * length + residual + terms);
                let gain = ((correlation.times(sign) - bounds[j].into()).hi - rounding) / size;
                EnteringColumn { column: j, sign, gain }
            };
            let outside = (0..n).filter(|j| bounds[*j].is_finite() && !members.contains(j));
            match outside.map(entering).max_by(|a, b| a.gain.total_cmp(&b.gain)) {
                Some(EnteringColumn { column: j, sign, gain }) if gain > least_gain => {
                    members.push(j);
                    signs[j] = sign;
                }
                _ => {
                    let is_resolved =
                        x.iter().all(|x| x.hi.abs() * LEAST_INDEPENDENT_SHARE <= length);
                    return Ok(is_resolved.then_some((x, step)));
                }
            }
        }
        Ok(None)
    }
}
