//! Scatter and gather between rows and a table that has a few adjacent entries for each level of a
//! factor. The rows are stored one after another, with `width` entries each.

use super::prefetch::Ahead;
use super::simd::vectorized;

/// A large table is not in the cache, so each row prefetches the entries for the row this far
/// ahead.
const PREFETCH_LEAD_ROWS: usize = 24;

#[inline(always)]
fn prefetch_level(table: &[f64], levels: &[u32], row: usize, width: usize, stride: usize) {
    if let Some(&level) = levels.get(row + PREFETCH_LEAD_ROWS) {
        Ahead(table.as_ptr()).fetch(level as usize * stride);
        Ahead(table.as_ptr()).fetch(level as usize * stride + width - 1);
    }
}

/// Runs `$body` with `$n` equal to `$width`. The loop is compiled separately for each of the usual
/// widths, so that it can be unrolled.
macro_rules! by_width {
    ($width:expr, |$n:ident| $body:expr) => {
        by_width!($width, $n, $body, [1, 2, 3, 4, 5, 6, 7, 8])
    };
    ($width:expr, $n:ident, $body:expr, [$($each:literal),+]) => {
        vectorized(
            #[inline(always)]
            || match $width {
                $($each => {
                    let $n = $each;
                    $body
                })+
                $n => $body,
            },
        )
    };
}

/// Adds each row `i` of `rows` to the entries of `table` for the level `levels[i]`.
pub fn scatter_add(table: &mut [f64], levels: &[u32], rows: &[f64], width: usize) {
    by_width!(width, |n| for (i, &level) in levels.iter().enumerate() {
        prefetch_level(table, levels, i, n, n);
        let sums = &mut table[level as usize * n..][..n];
        let row = &rows[i * n..][..n];
        sums.iter_mut().zip(row).for_each(|(sum, entry)| *sum += entry);
    })
}

/// Adds to each row `i` of `rows` the first `width` entries of `table` for the level `levels[i]`.
/// The levels lie `stride` entries apart in the table.
pub fn gather_add(rows: &mut [f64], levels: &[u32], table: &[f64], width: usize, stride: usize) {
    by_width!(width, |n| for (i, &level) in levels.iter().enumerate() {
        prefetch_level(table, levels, i, n, stride);
        let row = &mut rows[i * n..][..n];
        let of_level = &table[level as usize * stride..][..n];
        row.iter_mut().zip(of_level).for_each(|(sum, entry)| *sum += entry);
    })
}

/// Does what [`scatter_add`] does, with each row `i` multiplied by `factors[i]`.
pub fn scatter_add_scaled(
    table: &mut [f64],
    (levels, factors): (&[u32], &[f64]),
    rows: &[f64],
    width: usize,
) {
    by_width!(width, |n| for (i, (&level, &factor)) in levels.iter().zip(factors).enumerate() {
        prefetch_level(table, levels, i, n, n);
        let sums = &mut table[level as usize * n..][..n];
        let row = &rows[i * n..][..n];
        sums.iter_mut().zip(row).for_each(|(sum, entry)| *sum += factor * entry);
    })
}

/// Does what [`gather_add`] does, with the entries for each row `i` multiplied by `factors[i]`.
pub fn gather_add_scaled(
    rows: &mut [f64],
    (levels, factors): (&[u32], &[f64]),
    table: &[f64],
    width: usize,
    stride: usize,
) {
    by_width!(width, |n| for (i, (&level, &factor)) in levels.iter().zip(factors).enumerate() {
        prefetch_level(table, levels, i, n, stride);
        let row = &mut rows[i * n..][..n];
        let of_level = &table[level as usize * stride..][..n];
        row.iter_mut().zip(of_level).for_each(|(sum, entry)| *sum += factor * entry);
    })
}
