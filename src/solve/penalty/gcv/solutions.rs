//! The solutions of many targets, each at its own weight, from the generalised SVD.
//!
//! With the directions as the columns of `X`, the inverse of the normal matrix is
//! `X diag(1 / (c² + l2 s²)) Xᴴ`. One step of refinement against the two triangles removes the errors of
//! that inverse, and leaves those of a QR factorisation.

use super::decomposition::GeneralisedSvd;
use crate::error::Result;
use crate::factor::dense::{product, product_work};
use crate::factor::estimate::rounding_level;
use crate::kernel::{Tile, scale_columns, subtract_product, vectorized};
use crate::matrix::{
    Columns, ColumnsMut, Matrix, ViewMut, adjoint_of, collected, copy_into, copy_of, filled,
    split_rows, zeros,
};
use crate::scalar::{EPS, Scalar, norm, sum_of_squares};
use crate::solve::{Residual, Solution};
use crate::{interrupt, parallel};

/// The targets that one task solves, whose intermediate results stay in the cache.
const SOLUTIONS_PER_TASK: usize = 48;
/// A solution whose error may be larger than this is left to a factorisation of its own.
const LARGEST_SHARED_ERROR: f64 = 1e-8;

impl<T: Scalar> GeneralisedSvd<T> {
    /// Solves each target at its entry of `weights`, if there are directions. The targets that need more
    /// care have an infinite error.
    pub fn solve(&self, weights: &[f64]) -> Result<Option<Solution<T>>> {
        let Some(directions) = &self.directions else { return Ok(None) };
        let n = self.pairs.len();
        let k = weights.len();
        let solver = BlockSolver::new(self, directions)?;
        let mut outcomes = filled(k, 1, TargetOutcome::default())?;
        let x = parallel::by_column_blocks(
            (n, k),
            SOLUTIONS_PER_TASK,
            outcomes.chunks_mut(SOLUTIONS_PER_TASK).zip(weights.chunks(SOLUTIONS_PER_TASK)),
            product_work::<T>(n, 6 * n, k),
            |first, x, (outcomes, weights)| solver.solve(first, weights, x, outcomes),
        )?;
        let residuals = collected(outcomes.iter().map(|outcome| outcome.residual))?;
        let errors = collected(outcomes.iter().map(|outcome| outcome.error))?;
        let cond = outcomes.iter().map(|outcome| outcome.inverse_norm).fold(1.0, f64::max);
        Ok(Some(Solution { cond, ..Solution::new(x, residuals, errors, n) }))
    }
}

/// What is known of one target's solution.
#[derive(Clone, Copy, Default)]
struct TargetOutcome {
    residual: Residual,
    error: f64,
    /// The Frobenius norm of the pseudoinverse at the target's weight, on columns of unit length.
    inverse_norm: f64,
}

/// The matrices that every block of targets is multiplied by.
struct BlockSolver<'a, T> {
    decomposition: &'a GeneralisedSvd<T>,
    /// `-X`.
    negated_directions: Tile<T>,
    /// The two triangles, one above the other.
    stacked: Tile<T>,
    /// The adjoint of `stacked` times `X`.
    images_adjoint: Tile<T>,
    sizes: ColumnSizes,
}

impl<'a, T: Scalar> BlockSolver<'a, T> {
    fn new(decomposition: &'a GeneralisedSvd<T>, directions: &Matrix<T>) -> Result<Self> {
        let of_data = decomposition.data.r();
        let of_penalty = decomposition.operator.r();
        let mut stacked = Tile::new(of_data.nrows() + of_penalty.nrows(), directions.nrows())?;
        let (top, bottom) = split_rows(stacked.view_mut(), of_data.nrows());
        copy_into(top, of_data);
        copy_into(bottom, of_penalty);
        let images = product(stacked.view(), directions.all())?;
        Ok(Self {
            decomposition,
            negated_directions: Tile::copy_of((-copy_of(directions.all())?).all())?,
            stacked,
            images_adjoint: Tile::copy_of(adjoint_of(images.all())?.all())?,
            sizes: ColumnSizes::of(decomposition, directions),
        })
    }

    /// Solves the targets from `first` on, which have an entry of `weights` and of `outcomes` each, and a
    /// column of `y`, which holds zeros.
    fn solve(
        &self,
        first: usize,
        weights: &[f64],
        mut y: ViewMut<'_, T>,
        outcomes: &mut [TargetOutcome],
    ) -> Result<()> {
        let GeneralisedSvd { data, pairs, balance, coordinates, .. } = self.decomposition;
        let (n, k) = y.shape();
        let data_rows = data.r().nrows();
        let weights = Vec::from_iter(weights.iter().map(|weight| weight.ldexp(-2 * balance)));

        // The first solution is `X diag(c / (c² + l2 s²))` times the target's coordinates.
        let mut reciprocals = zeros::<f64>(n, k)?;
        let mut along_directions = Tile::new(n, k)?;
        vectorized(
            #[inline(always)]
            || {
                let mut along_directions = along_directions.view_mut();
                for (j, l2) in weights.iter().enumerate() {
                    for (reciprocal, pair) in reciprocals.col_mut(j).iter_mut().zip(pairs) {
                        *reciprocal = (pair.cosine.powi(2) + l2 * pair.sine.powi(2)).recip();
                    }
                    let factors = pairs.iter().zip(reciprocals.col(j));
                    let entries =
                        along_directions.col_mut(j).iter_mut().zip(coordinates.col(first + j));
                    for ((entry, coordinate), (pair, reciprocal)) in entries.zip(factors) {
                        *entry = coordinate.scale(pair.cosine * reciprocal);
                    }
                }
            },
        );
        subtract_product(y.all_mut(), self.negated_directions.view(), along_directions.view());

        // One step of refinement applies the same inverse to the residual of the normal equations.
        let mut residuals = Tile::new(self.stacked.view().nrows(), k)?;
        copy_into(residuals.top_mut(data_rows), data.z().columns(first, k));
        let mut residuals = residuals.view_mut();
        subtract_product(residuals.all_mut(), self.stacked.view(), y.all());
        let penalties = Vec::from_iter(
            (0..k).map(|j| weights[j] * sum_of_squares(&residuals.col(j)[data_rows..])),
        );
        scale_columns(residuals.rows_range_mut(data_rows..), |j| weights[j]);
        let mut steps = Tile::<T>::new(n, k)?;
        let mut steps = steps.view_mut();
        subtract_product(steps.all_mut(), self.images_adjoint.view(), residuals.all());
        for j in 0..k {
            let entries = steps.col_mut(j).iter_mut().zip(reciprocals.col(j));
            entries.for_each(|(step, reciprocal)| *step = step.scale(-reciprocal));
        }
        let mut corrections = Tile::new(n, k)?;
        subtract_product(corrections.view_mut(), self.negated_directions.view(), steps.all());
        let corrections = corrections.view();
        let mut residuals = residuals.rows_mut(0, data_rows);
        subtract_product(residuals.all_mut(), self.stacked.view().rows(0, data_rows), corrections);

        let unit_exponents = Vec::from_iter((0..n).map(|j| data.exponent(j)));
        for (j, (outcome, &l2)) in outcomes.iter_mut().zip(&weights).enumerate() {
            let target = first + j;
            let y = y.col_mut(j);
            y.iter_mut().zip(corrections.col(j)).for_each(|(y, &correction)| *y += correction);
            let rss = data.rss[target] + sum_of_squares(residuals.col(j));
            let length = self.sizes.length(y, l2);
            let inverse_norm = self.sizes.inverse_norm(reciprocals.col(j), l2);
            let size = (data.rss[target] + sum_of_squares(data.z().col(target))).sqrt();
            // This is the usual perturbation bound of least squares, in which the residual is magnified
            // by the square of the inverse's norm.
            let of_rounding = rounding_level(n)
                * inverse_norm
                * (length + size + inverse_norm * (rss + penalties[j]).sqrt());
            let error = (of_rounding + self.sizes.length(corrections.col(j), l2)) / length + EPS;
            let exponent = data.exponent(n + target);
            *outcome = TargetOutcome {
                residual: Residual { square: rss, exponent },
                error: if error <= LARGEST_SHARED_ERROR { error } else { f64::INFINITY },
                inverse_norm,
            };
            for (entry, unit_exponent) in y.iter_mut().zip(&unit_exponents) {
                *entry = entry.ldexp(exponent - unit_exponent);
            }
        }
        interrupt::poll()
    }
}

/// Squared norms that give lengths on unit columns of `[A; √l2 D]`. Each pair has the part that `A`
/// gives, and the part that `D` gives at a weight of 1.
struct ColumnSizes {
    of_columns: Vec<[f64; 2]>,
    of_directions: Vec<[f64; 2]>,
}

impl ColumnSizes {
    fn of<T: Scalar>(decomposition: &GeneralisedSvd<T>, directions: &Matrix<T>) -> Self {
        let parts = [&decomposition.data, &decomposition.operator];
        let n = directions.ncols();
        let of_columns =
            Vec::from_iter((0..n).map(|j| parts.map(|part| norm(part.r().col(j)).powi(2))));
        let of_direction = |i: usize| {
            let terms = || directions.col(i).iter().zip(&of_columns);
            [0, 1].map(|part| {
                terms().map(|(entry, squares)| entry.modulus_squared() * squares[part]).sum()
            })
        };
        Self { of_directions: (0..n).map(of_direction).collect(), of_columns }
    }

    /// The length of a solution `y` at the weight `l2`.
    fn length<T: Scalar>(&self, y: &[T], l2: f64) -> f64 {
        let terms = y.iter().zip(&self.of_columns);
        terms
            .map(|(y, [of_data, of_penalty])| y.modulus_squared() * (of_data + l2 * of_penalty))
            .sum::<f64>()
            .sqrt()
    }

    /// The Frobenius norm of the pseudoinverse at the weight `l2`, from the `reciprocals` of `c² + l2 s²`.
    fn inverse_norm(&self, reciprocals: &[f64], l2: f64) -> f64 {
        let terms = self.of_directions.iter().zip(reciprocals);
        terms
            .map(|([of_data, of_penalty], reciprocal)| (of_data + l2 * of_penalty) * reciprocal)
            .sum::<f64>()
            .sqrt()
    }
}
