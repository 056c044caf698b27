//! The eigenvalues of `BᵀB`, for a bidiagonal `B` too small to fill the lanes of a search.
//!
//! This is the differential qd algorithm of Fernando and Parlett. Each shift is one Laguerre step
//! from zero, which stays below the least eigenvalue and approaches it cubically. There is no
//! recovery from a sweep that fails or from slow progress: the caller turns to the search.

use crate::scalar::EPS;

/// Sweeps allowed for each value. Random matrices take three or four.
const SWEEPS_PER_VALUE: usize = 10;
/// Bounds the relative rounding error in the traces, for each row.
const TRACE_ERROR: f64 = 4.0 * EPS;

/// Writes the eigenvalues, in no order, or returns `None`. `squares[i]` holds the squares of the
/// two entries in row `i`, which must not be far above 1, and is overwritten.
#[inline]
pub fn eigenvalues(squares: &mut [[f64; 2]], values: &mut [f64]) -> Option<()> {
    solve(squares, values, 0.0, &mut (SWEEPS_PER_VALUE * values.len()))
}

/// The same for a block from whose eigenvalues `shifted` has been taken.
fn solve(
    mut rows: &mut [[f64; 2]],
    values: &mut [f64],
    mut shifted: f64,
    sweeps: &mut usize,
) -> Option<()> {
    loop {
        match *rows {
            [] => return Some(()),
            [[q, _]] => {
                values[0] = shifted + q;
                return Some(());
            }
            [[q, e], [last, _]] => {
                let (larger, smaller) = pair(q, e, last);
                (values[0], values[1]) = (shifted + larger, shifted + smaller);
                return Some(());
            }
            [.., [_, e], [last, _]] if is_lost(e, last, shifted) => {
                let end = rows.len() - 1;
                values[end] = shifted + last;
                rows = &mut rows[..end];
            }
            _ => match survey(rows, shifted) {
                Survey::SplitsAt(at) => {
                    let (top, bottom) = rows.split_at_mut(at);
                    solve(bottom, &mut values[at..], shifted, sweeps)?;
                    rows = top;
                }
                Survey::Shift(shift) => {
                    *sweeps = sweeps.checked_sub(1)?;
                    sweep(rows, shift)?;
                    shifted += shift;
                }
            },
        }
    }
}

/// Whether dropping `e` changes `BBᵀ` by less than the rounding of `shifted`, which is below every
/// value. The test is strict so that it fails when both sides underflow.
#[inline]
fn is_lost(e: f64, next_q: f64, shifted: f64) -> bool {
    e * (e + next_q) < (EPS * shifted).powi(2)
}

enum Survey {
    /// The rows from this one on are a problem of their own.
    SplitsAt(usize),
    Shift(f64),
}

/// Looks for a negligible entry while it sums the traces of `(BᵀB)⁻¹` and of its square.
#[inline]
fn survey(rows: &[[f64; 2]], shifted: f64) -> Survey {
    // The squared norm of a column of `B⁻¹`, and its squared products with the earlier columns.
    let (mut column, mut products) = (rows[0][0].recip(), 0.0);
    let (mut trace, mut square_trace) = (column, column * column);
    for i in 1..rows.len() {
        let (e, q) = (rows[i - 1][1], rows[i][0]);
        // Dropping `e` multiplies `B` by a matrix within `√(e * column)` of the identity.
        if e == 0.0 || e * column <= EPS * EPS || is_lost(e, q, shifted) {
            return Survey::SplitsAt(i);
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
    Survey::Shift(shift.max(0.0))
}

/// Takes `shift` from every eigenvalue; `None` if one of them was smaller.
#[inline]
fn sweep(rows: &mut [[f64; 2]], shift: f64) -> Option<()> {
    let last = rows.len() - 1;
    let mut d = rows[0][0] - shift;
    let mut sound = d >= 0.0;
    for i in 0..last {
        let e = rows[i][1];
        let ratio = rows[i + 1][0] / (d + e);
        rows[i] = [d + e, e * ratio];
        d = d * ratio - shift;
        sound &= d >= 0.0;
    }
    rows[last][0] = d;
    (sound && d.is_finite()).then_some(())
}

/// The larger and the smaller eigenvalue of a block of two rows.
#[inline]
fn pair(q: f64, e: f64, last: f64) -> (f64, f64) {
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
