//! The Gram matrix of the columns of `[A | B - A X₀]`, where `X₀` is a rough solution, and the
//! triangle that its Cholesky factorisation gives.
//!
//! With a [`MeanShift`], the columns that are summed in place of `A` are `[1 | A - 1 μᵀ]`, which
//! are as well conditioned as centred ones. `A` equals those columns times `[μᵀ; I]`, so one small
//! QR factorisation takes their triangle to that of `A`. No column of `A` need be constant.

use std::ops::Range;

use crate::design::System;
use crate::double::Double;
use crate::error::Result;
use crate::factor::dense::{add_upper, cholesky, solve_upper, solve_upper_adjoint, subtract};
use crate::factor::estimate::{Extremes, extremes};
use crate::factor::triangle::Triangle;
use crate::interrupt;
use crate::kernel::{
    Tile, add_inner_pairwise, largest_magnitude, scale_rows, shift_columns, squared_norm,
    subtract_product,
};
use crate::matrix::{
    Columns, ColumnsMut, Matrix, ViewMut, copy_into, copy_of, split_columns, tabulate, zeros,
};
use crate::scalar::{Scalar, sum_of_squares};

/// Shifted sums are moved into double-double totals after this many tiles, so that rounding errors
/// cannot pile up.
const TILES_PER_CARRY: usize = 8;
/// With up to this many right-hand sides, a shifted pass finds their products with the columns by
/// pairwise summation.
pub const MAX_PAIRWISE_TARGETS: usize = 8;

/// The constants that are subtracted from the columns of `A` and of `B`.
pub struct MeanShift<T> {
    /// The approximate means `μ`, one for each column of `A`.
    pub means: Vec<T>,
    /// The products `μᵀ X₀`, one for each column of `B`. Their high parts are subtracted.
    pub offsets: Vec<Double<T>>,
}

/// A pass over the rows of a system, with the changes that it makes to each row as it reads it.
pub struct GramPass<'a, T> {
    pub system: &'a System<'a, T>,
    /// A scale factor for each column, or none at all. There must be none with a shift.
    pub factors: &'a [f64],
    pub shift: Option<MeanShift<T>>,
    /// The rough solutions `X₀`, if the pass is to replace `B` by `B - A X₀`.
    pub rough: Option<&'a Matrix<T>>,
    /// The columns whose non-zero entries are counted in [`GramSums::nonzero_counts`].
    pub watched: &'a [usize],
}

/// The sums that a [`GramPass`] has accumulated over some of the rows.
pub struct GramSums<T> {
    /// The products of the summed columns with each other, in the upper triangle, and then with the
    /// right-hand sides. The summed columns are those of `A`, after a column of ones if there is a
    /// shift.
    pub products: Matrix<T>,
    /// The squared norm of each right-hand side, as the pass reads it.
    squares: Vec<f64>,
    /// The number of non-zero entries in each watched column.
    nonzero_counts: Vec<usize>,
}

/// The result of factoring a [`GramSums`].
pub struct GramFactor<T> {
    /// The triangle of the `nonzero` columns of `A`, and of `B`.
    pub triangle: Triangle<T>,
    /// The columns of `A` that are not taken to be zero.
    pub nonzero: Vec<usize>,
    /// The least-squares solutions minus the rough solutions, on the `nonzero` columns.
    pub correction: Matrix<T>,
    /// The extreme singular values of the summed columns, each scaled to unit length.
    pub summed_extremes: Extremes,
    /// The norm of each of the `nonzero` columns after any shift.
    pub shifted_norms: Vec<f64>,
    /// For each target, the part of its rough residual that the summed columns explain.
    pub explained: Vec<ExplainedNorms>,
}

/// The size of the projection of a rough residual `b - A x₀` on the summed columns.
pub struct ExplainedNorms {
    /// The norm of the whole projection.
    pub total: f64,
    /// The norm of the part of the projection that is outside the range of `A`. It is zero unless a
    /// shift has added a column of ones.
    pub outside_a: f64,
}

impl<T: Scalar> GramPass<'_, T> {
    /// Returns the number of columns of ones before `A`: one with a shift, and otherwise none.
    fn ones(&self) -> usize {
        self.shift.is_some().into()
    }

    /// Writes the weighted rows from `start` on into `block`, after any shift and with the rough
    /// fit subtracted from `B`, and adds to the `nonzero_counts` of the watched columns. `roots` is
    /// scratch space for the square roots of the weights.
    fn fill(
        &self,
        start: usize,
        block: ViewMut<'_, T>,
        roots: &mut [f64],
        nonzero_counts: &mut [usize],
    ) -> Result<()> {
        let (_, n, _) = self.system.shape();
        let (mut ones, mut block) = split_columns(block, self.ones());
        // Weighting before the shift would round the entries at their unshifted size, so it comes
        // after.
        let weights = if self.shift.is_some() { None } else { self.system.weights };
        System { weights, ..*self.system }.fill(start, block.all_mut(), self.factors)?;
        for (count, &j) in nonzero_counts.iter_mut().zip(self.watched) {
            if largest_magnitude(block.col(j)) != 0.0 {
                *count += block.col(j).iter().filter(|&&entry| entry != T::ZERO).count();
            }
        }
        if let Some(MeanShift { means, offsets }) = &self.shift {
            shift_columns(
                block.all_mut(),
                means.iter().copied().chain(offsets.iter().map(|offset| offset.hi)),
            );
        }
        if let Some(rough) = self.rough {
            let (a, b) = split_columns(block.all_mut(), n);
            subtract_product(b, a.all(), rough.all());
        }
        if self.shift.is_some()
            && let Some(weights) = self.system.weights
        {
            weights.fill_roots(start, roots)?;
            scale_rows(block, roots);
            ones.col_mut(0)
                .iter_mut()
                .zip(roots)
                .for_each(|(one, root)| *one = T::from_real(*root));
        }
        Ok(())
    }

    /// Accumulates the Gram matrix of the rows in `runs`.
    pub fn sums(&self, runs: impl Iterator<Item = Range<usize>>) -> Result<GramSums<T>> {
        let (_, unknowns, k) = self.system.shape();
        let split = self.system.split();
        let n = unknowns + self.ones();
        let is_shifted = self.shift.is_some();
        let mut sums = GramSums {
            products: zeros(n, n + k)?,
            squares: vec![0.0; k],
            nonzero_counts: vec![0; self.watched.len()],
        };
        let mut carried = vec![Double::ZERO; if is_shifted { sums.products.len() } else { 0 }];
        let mut tile = Tile::new(split.tile_rows, n + k)?;
        let mut roots = Vec::new();
        (0..self.ones()).for_each(|j| tile.view_mut().col_mut(j).fill(T::ONE));
        // Short runs share a tile.
        let mut pieces = runs.flat_map(|run| split.tiles(run)).peekable();
        let mut filled_rows = 0;
        let mut tiles_done = 0;
        while let Some((start, height)) = pieces.next() {
            roots.resize(if self.system.weights.is_some() { height } else { 0 }, 0.0);
            self.fill(
                start,
                tile.view_mut().rows_mut(filled_rows, height),
                &mut roots,
                &mut sums.nonzero_counts,
            )?;
            filled_rows += height;
            if pieces
                .peek()
                .is_some_and(|&(_, next_height)| filled_rows + next_height <= split.tile_rows)
            {
                continue;
            }
            let block = tile.top_mut(std::mem::take(&mut filled_rows));
            for (target, square) in sums.squares.iter_mut().enumerate() {
                *square += squared_norm(block.col(n + target));
            }
            let width = if is_shifted && k <= MAX_PAIRWISE_TARGETS { n } else { n + k };
            let (products, pairwise_products) = split_columns(sums.products.all_mut(), width);
            add_upper(products, block.columns(0, n), block.columns(0, width))?;
            add_inner_pairwise(
                pairwise_products,
                block.columns(0, n),
                block.columns_range(width..),
            );
            tiles_done += 1;
            if tiles_done % TILES_PER_CARRY == 0 {
                for (total, part) in carried.iter_mut().zip(sums.products.as_mut_slice()) {
                    *total = *total + std::mem::replace(part, T::ZERO).into();
                }
            }
            interrupt::poll()?;
        }
        sums.products
            .iter_mut()
            .zip(carried)
            .for_each(|(part, total)| *part = (total + (*part).into()).hi);
        Ok(sums)
    }

    /// Computes the triangle from `sums` by Cholesky, with the `ignored` columns of `A` taken to be
    /// zero. Returns `None` if the factorisation fails, or if the summed columns have a condition
    /// number above `limit`.
    pub fn factor(
        &self,
        sums: GramSums<T>,
        limit: f64,
        ignored: &[usize],
    ) -> Result<Option<GramFactor<T>>> {
        let GramSums { products, squares: mut rss, .. } = sums;
        let ones = self.ones();
        let width = products.nrows();
        let k = rss.len();
        let is_summed = |&j: &usize| {
            products[(j, j)] != T::ZERO && (j < ones || !ignored.contains(&(j - ones)))
        };
        let summed: Vec<usize> = (0..width).filter(is_summed).collect();
        let count = summed.len();
        let column = |j: usize| summed.get(j).copied().unwrap_or(width + j - count);
        let mut data = if count == width {
            products
        } else {
            tabulate(count, count + k, |i, j| products[(summed[i], column(j))])?
        };
        let (mut r, mut z) = split_columns(data.all_mut(), count);
        if summed.first().is_none_or(|&first| first > 0 && ones > 0) || !cholesky(r.all_mut())? {
            return Ok(None);
        }
        r.fill_lower_triangle(T::ZERO, 1);
        solve_upper_adjoint(r.all(), z.all_mut())?;
        let norms: Vec<f64> = (0..count).map(|j| sum_of_squares(&r.col(j)[..=j]).sqrt()).collect();
        let summed_extremes = extremes(r.all(), &norms)?;
        if summed_extremes.cond() > limit {
            return Ok(None);
        }
        let mut explained = Vec::with_capacity(k);
        for (target, rss) in rss.iter_mut().enumerate() {
            let square = sum_of_squares(z.col(target));
            *rss = (*rss - square).clamp(0.0, f64::INFINITY);
            explained.push(ExplainedNorms { total: square.sqrt(), outside_a: 0.0 });
        }

        // `B` is the rough residual plus the rough fit. The two are added in the basis of the
        // summed columns, since in that of `A` the terms may cancel.
        let mut z_of_b = copy_of(z.all())?;
        if let Some(rough) = self.rough {
            let minus_rough = tabulate(count, k, |i, target| match &self.shift {
                Some(shift) if i == 0 => -shift.offsets[target].hi,
                _ => -rough[(summed[i] - ones, target)],
            })?;
            subtract(z_of_b.all_mut(), r.all(), minus_rough.all())?;
        }

        let (mut triangle, nonzero, shifted_norms) = match &self.shift {
            None => (Triangle::new(data, rss), summed, norms),
            Some(MeanShift { means, offsets }) => {
                let summed_index = |j: usize| summed.binary_search(&(j + 1)).ok();
                let nonzero = Vec::from_iter(
                    (0..width - 1).filter(|&j| summed_index(j).is_some() || means[j] != T::ZERO),
                );
                let n = nonzero.len();
                if n > count {
                    return Ok(None);
                }
                // An unshifted column is its shifted column, unless that is zero, plus a multiple
                // of the column of ones.
                let decompose = |j: usize| match nonzero.get(j) {
                    Some(&j) => (summed_index(j), means[j]),
                    None => (Some(count + j - n), -offsets[j - n].lo),
                };
                let mut block = zeros(count, n + 2 * k)?;
                for (j, (source, along_ones)) in (0..n + k).map(decompose).enumerate() {
                    if let Some(source) = source {
                        block.col_mut(j).copy_from_slice(data.col(source));
                    }
                    block[(0, j)] += along_ones * data[(0, 0)];
                }
                copy_into(block.columns_mut(n + k, k), z_of_b.all());
                let unshifted = Triangle::of_block(block.all_mut(), n)?;
                for (target, rss) in rss.iter_mut().enumerate() {
                    explained[target].outside_a = unshifted.rss[target].sqrt();
                    *rss += unshifted.rss[target];
                }
                z_of_b = copy_of(unshifted.data.columns(n + k, k))?;
                let shifted_norms = nonzero
                    .iter()
                    .map(|&j| summed_index(j).map_or(0.0, |index| norms[index]))
                    .collect();
                (
                    Triangle::new(copy_of(unshifted.data.columns(0, n + k))?, rss),
                    nonzero,
                    shifted_norms,
                )
            }
        };
        let mut correction = copy_of(triangle.z())?;
        solve_upper(triangle.r(), correction.all_mut())?;
        copy_into(triangle.data.columns_mut(nonzero.len(), k), z_of_b.all());
        Ok(Some(GramFactor {
            triangle,
            nonzero,
            correction,
            summed_extremes,
            shifted_norms,
            explained,
        }))
    }
}

impl<T: Scalar> GramSums<T> {
    /// Lists the columns that have fewer than `count` non-zero entries, among the `watched` columns
    /// of the pass that made these sums.
    pub fn columns_with_fewer_nonzeros(&self, watched: &[usize], count: usize) -> Vec<usize> {
        let counted = watched.iter().zip(&self.nonzero_counts);
        counted.filter(|&(_, &nonzeros)| nonzeros < count).map(|(&j, _)| j).collect()
    }

    /// Returns the sums over the rows of both `self` and `other`.
    pub fn merge(mut self, other: Self) -> Result<Self> {
        self.products += other.products;
        self.squares.iter_mut().zip(other.squares).for_each(|(square, more)| *square += more);
        self.nonzero_counts
            .iter_mut()
            .zip(other.nonzero_counts)
            .for_each(|(count, more)| *count += more);
        Ok(self)
    }
}

/// Returns a matrix of `n` rows in which row `nonzero[i]` is row `i` of `matrix`, and the other
/// rows are zero.
pub fn scatter_rows<T: Scalar>(
    matrix: Matrix<T>,
    nonzero: &[usize],
    n: usize,
) -> Result<Matrix<T>> {
    if nonzero.len() == n {
        return Ok(matrix);
    }
    let mut whole = zeros(n, matrix.ncols())?;
    nonzero.iter().enumerate().for_each(|(i, &row)| whole.set_row(row, &matrix.row(i)));
    Ok(whole)
}
