//! The eigenvalues of `BᵀB`, for a bidiagonal `B` that is too small to fill the SIMD lanes of the
//! [search on Sturm counts](super::search).
//!
//! This is dqds, the differential qd algorithm with shifts of Fernando and Parlett. Each shift is
//! one Laguerre step from zero, which stays below the least eigenvalue and approaches it cubically.
//! There is no recovery from a sweep that fails or from slow progress: the caller turns to the
//! search.
//!
//! As is usual for qd, `q` is the square of a diagonal entry and `e` that of a superdiagonal entry.

use crate::scalar::EPS;

/// This many sweeps are allowed for each eigenvalue. Random matrices take three or four.
const SWEEPS_PER_VALUE: usize = 10;
/// Each row adds at most this relative rounding error to the traces that give the Laguerre shift.
const TRACE_ERROR: f64 = 4.0 * EPS;

/// Writes the eigenvalues of `BᵀB` to `values`, in no order, or returns `None` on failure.
/// `squares[i]` holds `[q, e]` for row `i`, which must not be far above 1, and is overwritten.
#[inline]
pub fn eigenvalues(squares: &mut [[f64; 2]], values: &mut [f64]) -> Option<()> {
    solve_shifted(squares, values, 0.0, &mut (SWEEPS_PER_VALUE * values.len()))
}

/// Writes the eigenvalues of the block `rows`, plus the `total_shift` that earlier sweeps have
/// subtracted from them. Returns `None` if a sweep fails or `sweeps_left` runs out.
fn solve_shifted(
    mut rows: &mut [[f64; 2]],
    values: &mut [f64],
    mut total_shift: f64,
    sweeps_left: &mut usize,
) -> Option<()> {
    loop {
        match *rows {
            [] => return Some(()),
            [[q, _]] => {
                values[0] = total_shift + q;
                return Some(());
            }
            [[q, e], [last, _]] => {
                let (larger, smaller) = eigenvalues_of_two_rows(q, e, last);
                (values[0], values[1]) = (total_shift + larger, total_shift + smaller);
                return Some(());
            }
            [.., [_, e], [last, _]] if is_negligible(e, last, total_shift) => {
                let end = rows.len() - 1;
                values[end] = total_shift + last;
                rows = &mut rows[..end];
            }
            _ => match choose_step(rows, total_shift) {
                DqdsStep::SplitsAt(at) => {
                    let (top, bottom) = rows.split_at_mut(at);
                    solve_shifted(bottom, &mut values[at..], total_shift, sweeps_left)?;
                    rows = top;
                }
                DqdsStep::Shift(shift) => {
                    *sweeps_left = sweeps_left.checked_sub(1)?;
                    sweep(rows, shift)?;
                    total_shift += shift;
                }
            },
        }
    }
}

/// Returns whether dropping `e` changes `BBᵀ` by less than the rounding error of `total_shift`,
/// which is below every eigenvalue. The test is strict so that it fails when both sides underflow.
#[inline]
fn is_negligible(e: f64, next_q: f64, total_shift: f64) -> bool {
    e * (e + next_q) < (EPS * total_shift).powi(2)
}

/// The next thing to do with a block.
enum DqdsStep {
    /// The block splits, and the rows from the given index on are a separate problem.
    SplitsAt(usize),
    /// The block needs a sweep with the given shift.
    Shift(f64),
}

/// Looks for a negligible `e` at which to split the block. If there is none, it returns the
/// Laguerre shift, from the traces of `(BᵀB)⁻¹` and of its square, which it sums in the same loop.
#[inline]
fn choose_step(rows: &[[f64; 2]], total_shift: f64) -> DqdsStep {
    // `column` is the squared norm of a column of `B⁻¹`, and `products` is the sum of the squares
    // of that column's products with the earlier columns.
    let mut column = rows[0][0].recip();
    let mut products = 0.0;
    let mut trace = column;
    let mut square_trace = column * column;
    for i in 1..rows.len() {
        let [_, e] = rows[i - 1];
        let [q, _] = rows[i];
        // Dropping `e` multiplies `B` by a matrix within `√(e * column)` of the identity.
        if e == 0.0 || e * column <= EPS * EPS || is_negligible(e, q, total_shift) {
            return DqdsStep::SplitsAt(i);
        }
        let inverse = q.recip();
        products = e * inverse * (products + column * column);
        column = inverse * (1.0 + e * column);
        trace += column;
        square_trace += column * column + 2.0 * products;
    }
    let n = rows.len() as f64;
    let margin = 1.0 - TRACE_ERROR * n;
    let spread = (n - 1.0) * n * square_trace - (n - 1.0) * margin * (trace * trace);
    let shift = margin * n / (trace + spread.sqrt());
    // A singular block gives NaN, and an unshifted sweep moves its zero to the end.
    DqdsStep::Shift(shift.max(0.0))
}

/// Performs one dqds transform, which subtracts `shift` from every eigenvalue. Returns `None` if
/// some eigenvalue was smaller than the shift.
#[inline]
fn sweep(rows: &mut [[f64; 2]], shift: f64) -> Option<()> {
    let last = rows.len() - 1;
    let mut d = rows[0][0] - shift;
    let mut is_nonnegative = d >= 0.0;
    for i in 0..last {
        let e = rows[i][1];
        let ratio = rows[i + 1][0] / (d + e);
        rows[i] = [d + e, e * ratio];
        d = d * ratio - shift;
        is_nonnegative &= d >= 0.0;
    }
    rows[last][0] = d;
    if is_nonnegative && d.is_finite() { Some(()) } else { None }
}

/// Returns the larger and the smaller eigenvalue of the block whose rows are `[q, e]` and
/// `[last, 0]`.
#[inline]
fn eigenvalues_of_two_rows(q: f64, e: f64, last: f64) -> (f64, f64) {
    let trace = q + e + last;
    if trace < f64::MIN_POSITIVE {
        return (trace, 0.0);
    }
    // In units of the trace, the squares cannot underflow to any effect.
    let unit = trace.recip();
    let gap = ((q - last) * unit).powi(2) + (e * unit) * ((trace + q + last) * unit);
    let larger = 0.5 * trace * (1.0 + gap.sqrt());
    (larger, q.max(last) / larger * q.min(last))
}
