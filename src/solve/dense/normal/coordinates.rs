//! The solutions and the residual sums of squares of a block of targets, from their coordinates `Qᵀ b`.
//!
//! The squared norm of the coordinates is what the fit explains, so a residual sum of squares is a
//! difference of norms. The residuals are formed only where that would cancel.

use std::ops::Range;

use super::operator_matrix::{CoordinateForm, OperatorMatrix, PRODUCT_ROUNDINGS};
use crate::design::shifted::Shifted;
use crate::error::Result;
use crate::interrupt;
use crate::kernel::{Precision, RUN_ROWS, Tile, subtract_product, vectorized};
use crate::matrix::{Columns, ColumnsMut, View, ViewMut};
use crate::scalar::EPS;

/// The most targets whose residuals are formed together, and share each read of the design.
const RESIDUAL_TARGETS: usize = 96;

/// A block of targets whose coordinates have been found.
pub(super) struct CoordinateBlock<'a> {
    pub matrix: &'a OperatorMatrix,
    pub form: &'a CoordinateForm,
    pub b: &'a Shifted<'a>,
    /// The squared norms of the targets.
    pub squares: &'a [f64],
    /// The ridge of each unknown, or an empty slice.
    pub l2: &'a [f64],
    /// The largest relative error of a residual sum of squares.
    pub tolerance: f64,
}

/// The residual sums of squares of a block of targets.
pub(super) struct ResidualSums {
    /// A sum is infinite if single precision cannot give it within the tolerance.
    pub rss: Vec<f64>,
    /// The number of targets whose residuals had to be formed.
    pub formed: usize,
}

impl CoordinateBlock<'_> {
    /// Replaces the coordinates of a target, in each row of `y`, by its solution. They came from products
    /// in the precision `R`.
    pub fn solve<R: Precision>(&self, mut y: ViewMut<'_, f64>) -> Result<ResidualSums> {
        let of_coordinates = PRODUCT_ROUNDINGS * R::EPSILON * self.form.largest_response;
        let explained = weighted_row_squares(y.all(), |_| 1.0);
        multiply_by_inverse(y.all_mut(), self.form)?;
        let mut rss = vec![0.0; y.nrows()];
        let mut formed = 0;
        for targets in self.subtract_norms(y.all(), &explained, of_coordinates, &mut rss) {
            formed += targets.len();
            self.form_residuals(y.all(), targets, &mut rss)?;
        }
        // The residuals also hold the errors of the coordinates, which matter in single precision. They
        // change the sum of squares in the second order, or under a ridge in the first.
        if R::EPSILON > EPS {
            let least_share = if self.l2.is_empty() {
                16.0 * of_coordinates.powi(2) / self.tolerance
            } else {
                (4.0 * of_coordinates / self.tolerance).powi(2)
            };
            for (rss, square) in rss.iter_mut().zip(self.squares) {
                if *rss < least_share * square {
                    *rss = f64::INFINITY;
                }
            }
        }
        Ok(ResidualSums { rss, formed })
    }

    /// Finds the `rss` of the solutions in the rows of `y`, from the squared norms `explained` of
    /// coordinates whose relative error is `of_coordinates`. Returns the runs of targets for which that is
    /// not accurate enough.
    fn subtract_norms(
        &self,
        y: View<'_, f64>,
        explained: &[f64],
        of_coordinates: f64,
        rss: &mut [f64],
    ) -> Vec<Range<usize>> {
        let Self { squares, tolerance, .. } = *self;
        // The squared norm of a target is that of its coordinates, with the residual's and the ridge's.
        for (rss, (square, explained)) in rss.iter_mut().zip(squares.iter().zip(explained)) {
            *rss = square - explained;
        }
        if !self.l2.is_empty() {
            let ridges = weighted_row_squares(y, |j| self.l2[j]);
            rss.iter_mut().zip(ridges).for_each(|(rss, ridge)| *rss -= ridge);
        }

        let has_cancelled = |target: usize| {
            let of_sums = (8.0 * EPS + self.matrix.error) * squares[target];
            let of_products = 2.0 * of_coordinates * (squares[target] * explained[target]).sqrt();
            of_sums + of_products > tolerance * rss[target]
        };
        let mut runs: Vec<Range<usize>> = Vec::new();
        for first in (0..rss.len()).step_by(f64::STRIP_COLUMNS) {
            let strip = first..rss.len().min(first + f64::STRIP_COLUMNS);
            if !strip.clone().fold(false, |any, target| any | has_cancelled(target)) {
                continue;
            }
            match runs.last_mut() {
                Some(run) if run.end == first && run.len() < RESIDUAL_TARGETS => {
                    run.end = strip.end
                }
                _ => runs.push(strip),
            }
        }
        runs
    }

    /// Finds the `rss` of some `targets` from their residuals. The solutions are the rows of `y`.
    fn form_residuals(
        &self,
        y: View<'_, f64>,
        targets: Range<usize>,
        rss: &mut [f64],
    ) -> Result<()> {
        let y = y.rows_range(targets.clone());
        let rss = &mut rss[targets.clone()];
        rss.fill(0.0);
        let mut tile = Tile::new(rss.len(), RUN_ROWS)?;
        let mut scratch = None;
        for (start, roots) in (0..).step_by(RUN_ROWS).zip(self.matrix.roots.chunks(RUN_ROWS)) {
            let mut tile = tile.view_mut();
            let mut residuals = tile.columns_mut(0, roots.len());
            let (source, shifting) = self.b.block(start, roots, targets.clone(), &mut scratch)?;
            shifting.copy(source, residuals.all_mut(), &mut [0.0; RESIDUAL_TARGETS][..rss.len()]);
            subtract_product(residuals.all_mut(), y, self.form.design.columns(start, roots.len()));
            let more = weighted_row_squares(residuals.all(), |_| 1.0);
            rss.iter_mut().zip(more).for_each(|(rss, more)| *rss += more);
        }
        interrupt::poll()
    }
}

/// Multiplies `y` from the right by `R⁻ᵀ`.
fn multiply_by_inverse(mut y: ViewMut<'_, f64>, form: &CoordinateForm) -> Result<()> {
    /// The unknowns that are found together. Each depends on its own coordinate and the later ones.
    const UNKNOWNS_AT_ONCE: usize = 8;
    let (k, p) = y.shape();
    let mut tile = Tile::new(k, UNKNOWNS_AT_ONCE)?;
    let mut tile = tile.view_mut();
    for first in (0..p).step_by(UNKNOWNS_AT_ONCE) {
        let count = UNKNOWNS_AT_ONCE.min(p - first);
        let inverse = form.negated_inverse.view();
        let inverse = inverse.view((first, first), (p - first, count));
        subtract_product(tile.columns_mut(0, count), y.columns_range(first..), inverse);
        for j in 0..count {
            y.col_mut(first + j).copy_from_slice(tile.col(j));
            tile.col_mut(j).fill(0.0);
        }
    }
    Ok(())
}

/// For each row of `matrix`, the sum of its squared entries, each times the `weight` of its column.
pub(super) fn weighted_row_squares(
    matrix: View<'_, f64>,
    weight: impl Fn(usize) -> f64,
) -> Vec<f64> {
    let mut sums = vec![0.0; matrix.nrows()];
    vectorized(
        #[inline(always)]
        || {
            for j in 0..matrix.ncols() {
                let weight = weight(j);
                sums.iter_mut()
                    .zip(matrix.col(j))
                    .for_each(|(sum, entry)| *sum += weight * entry * entry);
            }
        },
    );
    sums
}
