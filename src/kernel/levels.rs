//! Rows that are added to, or taken from, a table with `width` adjacent entries for each level.

use super::prefetch::Ahead;
use super::simd::vectorized;

/// A large table is not in the cache, so the level of the row this far on is fetched meanwhile.
const LEAD: usize = 24;

#[inline(always)]
fn fetch(table: &[f64], levels: &[u32], row: usize, width: usize, stride: usize) {
    if let Some(&level) = levels.get(row + LEAD) {
        Ahead(table.as_ptr()).fetch(level as usize * stride);
        Ahead(table.as_ptr()).fetch(level as usize * stride + width - 1);
    }
}

/// Runs a loop that is compiled apart for each of the usual widths.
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

/// Adds each of `rows` to its level's part of `table`.
pub fn add_by_level(table: &mut [f64], levels: &[u32], rows: &[f64], width: usize) {
    by_width!(width, |n| for (i, &level) in levels.iter().enumerate() {
        fetch(table, levels, i, n, n);
        let (sums, row) = (&mut table[level as usize * n..][..n], &rows[i * n..][..n]);
        sums.iter_mut().zip(row).for_each(|(sum, entry)| *sum += entry);
    })
}

/// Adds to each of `rows` the start of its level's part of `table`, whose parts lie `stride` apart.
pub fn add_of_level(rows: &mut [f64], levels: &[u32], table: &[f64], width: usize, stride: usize) {
    by_width!(width, |n| for (i, &level) in levels.iter().enumerate() {
        fetch(table, levels, i, n, stride);
        let (row, own) = (&mut rows[i * n..][..n], &table[level as usize * stride..][..n]);
        row.iter_mut().zip(own).for_each(|(sum, entry)| *sum += entry);
    })
}
