//! The singular values of a bidiagonal, from the eigenvalues of its unreduced blocks.

use super::{dqds, search};
use crate::error::Result;
use crate::scalar::{power_of_two, scaling_exponent};

/// Up to this order dqds is faster than the search on Sturm counts, as measured on AVX2.
const MAX_DQDS_ORDER: usize = 6;

/// Replaces `diagonal` by the singular values of the bidiagonal, in descending order. `above[k]` is
/// the superdiagonal entry of row `k`, and is zero in the last row. No entry may be negative.
#[inline]
pub fn solve(diagonal: &mut [f64], above: &[f64]) -> Result<()> {
    let mut first = 0;
    for above in above.split_inclusive(|&entry| entry == 0.0) {
        if above.len() > 1 {
            solve_block(&mut diagonal[first..first + above.len()], above)?;
        }
        first += above.len();
    }
    diagonal.sort_unstable_by_key(|value| std::cmp::Reverse(value.to_bits()));
    Ok(())
}

/// Replaces `diagonal` by the singular values, in no order, of an unreduced block: one whose
/// superdiagonal has no zero before the last row.
#[inline]
fn solve_block(diagonal: &mut [f64], above: &[f64]) -> Result<()> {
    let n = diagonal.len();
    let largest = diagonal.iter().chain(above).fold(0, |most, entry| entry.to_bits().max(most));
    let exponent = scaling_exponent(f64::from_bits(largest));
    let (down, up) = (power_of_two(-exponent), power_of_two(exponent));
    let squares = diagonal.iter().zip(above).map(|(d, e)| [(d * down).powi(2), (e * down).powi(2)]);

    if n <= MAX_DQDS_ORDER {
        let mut rows = [[0.0; 2]; MAX_DQDS_ORDER];
        let mut values = [0.0; MAX_DQDS_ORDER];
        rows.iter_mut().zip(squares.clone()).for_each(|(row, squares)| *row = squares);
        if dqds::eigenvalues(&mut rows[..n], &mut values[..n]).is_some() {
            diagonal.iter_mut().zip(values).for_each(|(out, value)| *out = value.sqrt() * up);
            return Ok(());
        }
    }
    search::eigenvalues(&squares.collect::<Vec<_>>(), diagonal)?;
    diagonal.iter_mut().for_each(|value| *value = value.sqrt() * up);
    Ok(())
}
