//! The residuals and the leverages of some rows, for many penalties of a [`RidgePath`].
//!
//! Leave-one-out divides each residual by `1 - leverage`, which is here called the row's *slack*.

use super::path::RidgePath;
use crate::error::Result;
use crate::kernel::{
    Packed, Precision, RUN_ROWS, RowMajor, Shifting, Tile, add_strip_product, scale_columns,
    subtract_product, vectorized,
};
use crate::matrix::{
    Columns, ColumnsMut, Matrix, View, adjoint_of, column_blocks, copy_into, row_blocks, tabulate,
};
use crate::scalar::{largest_part, power_of_two, scaling_exponent};

/// The pairs of a target and a penalty whose residuals are made at a time.
const PAIRS_PER_BLOCK: usize = 48;
/// Dividing by a smaller `1 - leverage` would magnify the errors of single precision too much.
const LEAST_SLACK_IN_SINGLE: f64 = 1.0 / 64.0;

/// A function that is given the positions of a candidate fit and of a target. With them it gets
/// `1 - leverage` and the residual for each of some rows, and it may overwrite the residuals.
pub type ResidualVisitor<'a> = dyn FnMut((usize, usize), &[f64], &mut [f64]) + 'a;

pub struct PathResiduals<'a> {
    path: &'a RidgePath,
    negated_root: Matrix<f64>,
    /// Whether the columns span all the rows, so that what lies outside their range is exactly zero.
    interpolates: bool,
    /// The share of each direction that each penalty leaves to the residual.
    residual_factors: Matrix<f64>,
    /// What is taken off for each direction and penalty. That is the filter factor, since the fitted part is
    /// taken off the whole; or with `interpolates`, minus the residual factor, which is taken off zero.
    subtracted: Matrix<f64>,
    /// The rotated targets in single precision, with the power of two that each has been divided by.
    in_single: Option<(Packed<f32>, Vec<f64>)>,
}

impl<'a> PathResiduals<'a> {
    /// With `allows_single`, the residuals need only the accuracy of single precision.
    pub fn new(
        path: &'a RidgePath,
        penalties: &[f64],
        interpolates: bool,
        allows_single: bool,
    ) -> Result<Self> {
        let (rank, targets) = path.rotated.shape();
        let residual_factors =
            tabulate(rank, penalties.len(), |i, l| path.residual_factor(i, penalties[l]))?;
        let subtracted = if interpolates {
            -&residual_factors
        } else {
            tabulate(rank, penalties.len(), |i, l| path.filter_factor(i, penalties[l]))?
        };
        let mut in_single = None;
        // Single precision takes one more product in double precision, and its strips must be well filled.
        if allows_single && penalties.len() >= 4 && rank.min(targets) >= f32::STRIP_COLUMNS {
            let unit = |target: usize| {
                power_of_two(scaling_exponent(largest_part(path.rotated.col(target))))
            };
            let units = Vec::from_iter((0..targets).map(unit));
            let mut scaled = path.rotated.clone();
            scale_columns(scaled.all_mut(), |target| units[target].recip());
            in_single = Some((Packed::of_transpose(adjoint_of(scaled.all())?.all())?, units));
        }
        Ok(Self {
            path,
            negated_root: -&path.root,
            interpolates,
            residual_factors,
            subtracted,
            in_single,
        })
    }

    /// Visits the residuals of every penalty and target, on the weighted rows `[a | b]`.
    pub fn visit(
        &self,
        a: View<'_, f64>,
        b: View<'_, f64>,
        visit: &mut ResidualVisitor<'_>,
    ) -> Result<()> {
        let (rank, count) = self.subtracted.shape();
        let mut q = Tile::new(a.nrows(), rank)?;
        subtract_product(q.view_mut(), a, self.negated_root.all());
        let mut squares = Tile::copy_of(q.view())?;
        (0..rank).for_each(|j| {
            squares.view_mut().col_mut(j).iter_mut().for_each(|entry| *entry *= *entry)
        });
        let mut slacks = Tile::new(a.nrows(), count)?;
        slacks.view_mut().fill(if self.interpolates { 0.0 } else { 1.0 });
        subtract_product(slacks.view_mut(), squares.view(), self.subtracted.all());
        match &self.in_single {
            Some((rotated, units)) if slacks.view().min() >= LEAST_SLACK_IN_SINGLE => {
                self.visit_in_single(q.view(), b, slacks.view(), (rotated, units), visit)
            }
            _ => self.visit_in_double(q.view(), b, slacks.view(), visit),
        }
    }

    /// Makes the residuals in double precision. `q` has the rows of the orthonormal directions, and
    /// `slacks` has a column for each penalty.
    fn visit_in_double(
        &self,
        q: View<'_, f64>,
        b: View<'_, f64>,
        slacks: View<'_, f64>,
        visit: &mut ResidualVisitor<'_>,
    ) -> Result<()> {
        let (rank, count) = self.subtracted.shape();
        let pairs = count * b.ncols();
        let mut parts = Tile::new(rank, pairs.min(PAIRS_PER_BLOCK))?;
        let mut residuals = Tile::new(q.nrows(), pairs.min(PAIRS_PER_BLOCK))?;
        let (mut parts, mut residuals) = (parts.view_mut(), residuals.view_mut());
        for first in (0..pairs).step_by(PAIRS_PER_BLOCK) {
            let width = PAIRS_PER_BLOCK.min(pairs - first);
            let pair = |j: usize| ((first + j) % count, (first + j) / count);
            vectorized(
                #[inline(always)]
                || {
                    for j in 0..width {
                        let (penalty, target) = pair(j);
                        let factors =
                            self.subtracted.col(penalty).iter().zip(self.path.rotated.col(target));
                        parts
                            .col_mut(j)
                            .iter_mut()
                            .zip(factors)
                            .for_each(|(part, (share, whole))| *part = share * whole);
                        if self.interpolates {
                            residuals.col_mut(j).fill(0.0);
                        } else {
                            residuals.col_mut(j).copy_from_slice(b.col(target));
                        }
                    }
                },
            );
            subtract_product(residuals.columns_mut(0, width), q, parts.columns(0, width));
            for j in 0..width {
                let (penalty, target) = pair(j);
                visit((penalty, target), slacks.col(penalty), residuals.col_mut(j));
            }
        }
        Ok(())
    }

    /// Makes the residuals in mixed precision. A residual is the sum of two orthogonal parts: what lies
    /// outside the range of the columns, and what the penalty leaves of the rest. The first is a difference,
    /// and is made once in double precision. Nothing cancels in the second, so single precision will do.
    fn visit_in_single(
        &self,
        q: View<'_, f64>,
        b: View<'_, f64>,
        slacks: View<'_, f64>,
        (rotated, units): (&Packed<f32>, &[f64]),
        visit: &mut ResidualVisitor<'_>,
    ) -> Result<()> {
        let (rows, rank) = q.shape();
        let width = f32::STRIP_COLUMNS;
        let mut outside = Tile::new(rows, b.ncols())?;
        if !self.interpolates {
            copy_into(outside.view_mut(), b);
            subtract_product(outside.view_mut(), q, self.path.rotated.all());
            scale_columns(outside.view_mut(), |target| units[target].recip());
        }
        // `Shifting` serves only to scale the directions by their residual factors as it packs them.
        let (zeros, ones, mut unused_squares) = (vec![0.0; rows], vec![1.0; rows], vec![0.0; rows]);
        let mut left = Packed::<f32>::new(rank, rows)?;
        let mut residuals = Tile::new(rows, width)?;
        for penalty in 0..slacks.ncols() {
            let shares = self.residual_factors.col(penalty).chunks(RUN_ROWS);
            for ((mut run, roots), first) in
                left.runs_mut(rank).zip(shares).zip((0..).step_by(RUN_ROWS))
            {
                let directions = RowMajor::of_transpose(q.columns(first, roots.len()));
                Shifting { shifts: &zeros, scales: &ones, roots }.pack(
                    directions,
                    &mut run,
                    (0, 0),
                    &mut unused_squares,
                );
            }
            for (first, start) in column_blocks(outside.view_mut(), width) {
                let mut residuals = residuals.view_mut();
                let mut residuals = residuals.columns_mut(0, start.ncols());
                copy_into(residuals.all_mut(), start.all());
                for (top, block) in row_blocks(residuals.all_mut(), width) {
                    add_strip_product(
                        block,
                        left.strip(0..rank, top),
                        rotated.strip(0..rank, first),
                        false,
                    );
                }
                scale_columns(residuals.all_mut(), |j| units[first + j]);
                for j in 0..start.ncols() {
                    visit((penalty, first + j), slacks.col(penalty), residuals.col_mut(j));
                }
            }
        }
        Ok(())
    }
}
