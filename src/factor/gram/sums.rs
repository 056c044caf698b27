//! The products of the columns of `[A | B - A X₀]`, and the triangle that Cholesky makes of them.
//!
//! With a [`Shift`] the columns are `[1 | A - 1 μᵀ]`, which are as well conditioned as centred ones.
//! `A` is those times `[μᵀ; I]`, so one small QR takes their triangle to that of `A`. No column of
//! `A` need be constant.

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

/// Shifted sums are carried into double-double after this many tiles, so that errors cannot pile up.
const CARRY_TILES: usize = 8;
/// Up to this many right-hand sides, their shifted products are summed pairwise.
pub const FEW_TARGETS: usize = 8;

/// What is taken off each column of `A`, and then of `B`.
pub struct Shift<T> {
    pub means: Vec<T>,
    /// `μᵀ X₀`.
    pub offsets: Vec<Double<T>>,
}

/// How to read the rows.
pub struct Pass<'a, T> {
    pub system: &'a System<'a, T>,
    /// Empty with a shift.
    pub factors: &'a [f64],
    pub shift: Option<Shift<T>>,
    pub rough: Option<&'a Matrix<T>>,
    /// Columns whose entries are looked at, each to be counted in [`Sums::filled`].
    pub watched: &'a [usize],
}

pub struct Sums<T> {
    /// The upper part, for the columns of `A` and any of ones before them.
    pub products: Matrix<T>,
    squares: Vec<f64>,
    /// For each watched column, its entries that are not zero.
    pub filled: Vec<usize>,
}

/// The triangle of the `present` columns of `A`: those that are not zero.
pub struct Factored<T> {
    pub triangle: Triangle<T>,
    pub present: Vec<usize>,
    /// What takes the rough solutions to those that it gives.
    pub step: Matrix<T>,
    /// Of the columns that were summed, at unit length.
    pub summed: Extremes,
    /// For each of `present`, the norm of its shifted column.
    pub spreads: Vec<f64>,
    /// For each target, the norm of what the summed columns explain, and of the part that `A` does not.
    pub explained: Vec<(f64, f64)>,
}

impl<T: Scalar> Pass<'_, T> {
    fn ones(&self) -> usize {
        self.shift.is_some().into()
    }

    fn fill(
        &self,
        start: usize,
        block: ViewMut<'_, T>,
        roots: &mut [f64],
        filled: &mut [usize],
    ) -> Result<()> {
        let (n, (mut ones, mut block)) = (self.system.shape().1, split_columns(block, self.ones()));
        // Weights would round the entries at their size before the shift, so they come after it.
        let weights = self.system.weights.filter(|_| self.shift.is_none());
        System { weights, ..*self.system }.fill(start, block.all_mut(), self.factors)?;
        for (count, &j) in filled.iter_mut().zip(self.watched) {
            if largest_magnitude(block.col(j)) != 0.0 {
                *count += block.col(j).iter().filter(|&&entry| entry != T::ZERO).count();
            }
        }
        if let Some(Shift { means, offsets }) = &self.shift {
            shift_columns(
                block.all_mut(),
                means.iter().copied().chain(offsets.iter().map(|each| each.hi)),
            );
        }
        if let Some(rough) = self.rough {
            let (a, b) = split_columns(block.all_mut(), n);
            subtract_product(b, a.all(), rough.all());
        }
        if let Some(weights) = self.system.weights.filter(|_| self.shift.is_some()) {
            weights.fill_roots(start, roots)?;
            scale_rows(block, roots);
            ones.col_mut(0)
                .iter_mut()
                .zip(roots)
                .for_each(|(one, root)| *one = T::from_real(*root));
        }
        Ok(())
    }

    /// The sums over some runs of rows.
    pub fn sums(&self, runs: impl Iterator<Item = Range<usize>>) -> Result<Sums<T>> {
        let ((_, n, k), split) = (self.system.shape(), self.system.split());
        let (n, is_shifted) = (n + self.ones(), self.shift.is_some());
        let mut sums = Sums {
            products: zeros(n, n + k)?,
            squares: vec![0.0; k],
            filled: vec![0; self.watched.len()],
        };
        let mut carried = vec![Double::ZERO; if is_shifted { sums.products.len() } else { 0 }];
        let (mut tile, mut roots) = (Tile::new(split.tile_rows, n + k)?, Vec::new());
        (0..self.ones()).for_each(|j| tile.view_mut().col_mut(j).fill(T::ONE));
        // Short runs share a tile.
        let (mut pieces, mut held, mut count) =
            (runs.flat_map(|run| split.tiles(run)).peekable(), 0, 0);
        while let Some((start, height)) = pieces.next() {
            roots.resize(self.system.weights.map_or(0, |_| height), 0.0);
            self.fill(start, tile.view_mut().rows_mut(held, height), &mut roots, &mut sums.filled)?;
            held += height;
            if pieces.peek().is_some_and(|next| held + next.1 <= split.tile_rows) {
                continue;
            }
            let block = tile.top_mut(std::mem::take(&mut held));
            for (target, square) in sums.squares.iter_mut().enumerate() {
                *square += squared_norm(block.col(n + target));
            }
            let width = if is_shifted && k <= FEW_TARGETS { n } else { n + k };
            let (products, apart) = split_columns(sums.products.all_mut(), width);
            add_upper(products, block.columns(0, n), block.columns(0, width))?;
            add_inner_pairwise(apart, block.columns(0, n), block.columns_range(width..));
            count += 1;
            if count % CARRY_TILES == 0 {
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

    /// The triangle, if the summed columns have a condition number within `limit`. The columns `aside`
    /// are taken to be zero.
    pub fn factor(
        &self,
        sums: Sums<T>,
        limit: f64,
        aside: &[usize],
    ) -> Result<Option<Factored<T>>> {
        let (Sums { products, squares: mut rest, .. }, ones) = (sums, self.ones());
        let (width, k) = (products.nrows(), rest.len());
        let is_summed =
            |&j: &usize| products[(j, j)] != T::ZERO && (j < ones || !aside.contains(&(j - ones)));
        let summed: Vec<usize> = (0..width).filter(is_summed).collect();
        let count = summed.len();
        let column = |j: usize| summed.get(j).copied().unwrap_or(width + j - count);
        let mut data = match count == width {
            true => products,
            false => tabulate(count, count + k, |i, j| products[(summed[i], column(j))])?,
        };
        let (mut r, mut z) = split_columns(data.all_mut(), count);
        if summed.first().is_none_or(|&first| first > 0 && ones > 0) || !cholesky(r.all_mut())? {
            return Ok(None);
        }
        r.fill_lower_triangle(T::ZERO, 1);
        solve_upper_adjoint(r.all(), z.all_mut())?;
        let norms: Vec<f64> = (0..count).map(|j| sum_of_squares(&r.col(j)[..=j]).sqrt()).collect();
        let found = extremes(r.all(), &norms)?;
        if found.cond() > limit {
            return Ok(None);
        }
        let mut explained = Vec::with_capacity(k);
        for (target, rest) in rest.iter_mut().enumerate() {
            let square = sum_of_squares(z.col(target));
            *rest = (*rest - square).clamp(0.0, f64::INFINITY);
            explained.push((square.sqrt(), 0.0));
        }

        // `B` is the residual and what the rough solutions took off it. They are added on the summed
        // columns, since on those of `A` the terms may cancel.
        let mut whole = copy_of(z.all())?;
        if let Some(rough) = self.rough {
            let taken = tabulate(count, k, |i, target| match &self.shift {
                Some(shift) if i == 0 => -shift.offsets[target].hi,
                _ => -rough[(summed[i] - ones, target)],
            })?;
            subtract(whole.all_mut(), r.all(), taken.all())?;
        }

        let (mut triangle, present, spreads) = match &self.shift {
            None => (Triangle::new(data, rest), summed, norms),
            Some(Shift { means, offsets }) => {
                let place = |j: usize| summed.binary_search(&(j + 1)).ok();
                let present = Vec::from_iter(
                    (0..width - 1).filter(|&j| place(j).is_some() || means[j] != T::ZERO),
                );
                let n = present.len();
                if n > count {
                    return Ok(None);
                }
                let own = |j: usize| match present.get(j) {
                    Some(&j) => (place(j), means[j]),
                    None => (Some(count + j - n), -offsets[j - n].lo),
                };
                let mut block = zeros(count, n + 2 * k)?;
                for (j, (place, along_ones)) in (0..n + k).map(own).enumerate() {
                    place
                        .into_iter()
                        .for_each(|own| block.col_mut(j).copy_from_slice(data.col(own)));
                    block[(0, j)] += along_ones * data[(0, 0)];
                }
                copy_into(block.columns_mut(n + k, k), whole.all());
                let both = Triangle::of_block(block.all_mut(), n)?;
                for (target, rest) in rest.iter_mut().enumerate() {
                    explained[target].1 = both.rest[target].sqrt();
                    *rest += both.rest[target];
                }
                whole = copy_of(both.data.columns(n + k, k))?;
                let spreads =
                    present.iter().map(|&j| place(j).map_or(0.0, |own| norms[own])).collect();
                (Triangle::new(copy_of(both.data.columns(0, n + k))?, rest), present, spreads)
            }
        };
        let mut step = copy_of(triangle.z())?;
        solve_upper(triangle.r(), step.all_mut())?;
        copy_into(triangle.data.columns_mut(present.len(), k), whole.all());
        Ok(Some(Factored { triangle, present, step, summed: found, spreads, explained }))
    }
}

impl<T: Scalar> Sums<T> {
    pub fn merge(mut self, other: Self) -> Result<Self> {
        self.products += other.products;
        self.squares.iter_mut().zip(other.squares).for_each(|(square, more)| *square += more);
        self.filled.iter_mut().zip(other.filled).for_each(|(count, more)| *count += more);
        Ok(self)
    }
}

/// Spreads a matrix with a row for each of the `present` columns over `n` rows.
pub fn spread_rows<T: Scalar>(matrix: Matrix<T>, present: &[usize], n: usize) -> Result<Matrix<T>> {
    if present.len() == n {
        return Ok(matrix);
    }
    let mut whole = zeros(n, matrix.ncols())?;
    present.iter().enumerate().for_each(|(i, &row)| whole.set_row(row, &matrix.row(i)));
    Ok(whole)
}
