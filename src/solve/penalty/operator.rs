//! The penalty `l2 * |D x|²`, as the rows of `D` below the data, with the weight `l2` and the
//! target 0.

use crate::design::{Split, System, Weights};
use crate::double::Double;
use crate::error::Result;
use crate::kernel::{Tile, scale_rows, subtract_extended};
use crate::matrix::{Columns, ColumnsMut, Matrix, split_columns};
use crate::scalar::{Scalar, norm};
use crate::solve::Residual;

/// Computes the residual norms of the solutions `x` on the data of `system` alone. Subtracting the
/// penalty from the residual of the stacked system would cancel.
pub fn residuals<T: Scalar>(system: &System<'_, T>, x: &Matrix<T>) -> Result<Vec<Residual>> {
    let (m, n, k) = system.shape();
    let split = Split::for_sums::<T>(m, n + k);
    let leaf = |rows| {
        let mut tile = Tile::new(split.tile_rows, n + k + 2)?;
        let mut norms = vec![0.0_f64; k];
        for (start, height) in split.tiles(rows) {
            let (mut block, mut r) = split_columns(tile.top_mut(height), n + k);
            System { weights: None, ..*system }.fill(start, block.all_mut(), &[])?;
            let roots = Weights::roots(system.weights, start, height)?;
            for (target, total) in norms.iter_mut().enumerate() {
                r.col_mut(0).copy_from_slice(block.col(n + target));
                r.col_mut(1).fill(T::ZERO);
                let x = Vec::from_iter(x.col(target).iter().map(|&x| Double::from(x)));
                subtract_extended(r.all_mut(), block.columns(0, n), &x);
                scale_rows(r.columns_mut(0, 1), &roots);
                *total = total.hypot(norm(r.col(0)));
            }
        }
        Ok(norms)
    };
    let merge = |a: Vec<f64>, b: Vec<f64>| Ok(a.iter().zip(b).map(|(a, b)| a.hypot(b)).collect());
    let residual = |norm: f64| {
        let stored = Residual::of_norm(norm);
        Residual { exponent: stored.exponent + system.weight_exponent(), ..stored }
    };
    let norms = split.reduce(split.reading_work() * k as f64, leaf, merge)?;
    Ok(norms.into_iter().map(residual).collect())
}
