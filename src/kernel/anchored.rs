//! Real residuals and their products with the columns, to about 25 digits, at a third of the cost of
//! [`super::extended`].
//!
//! This is compensated summation with a large offset. Each sum starts from an *anchor*, four times
//! a bound on the sum of its terms' magnitudes. The running total then stays near the anchor, so
//! the change that a fused multiply-add makes to it can be computed exactly, and a second fused
//! multiply-add finds the rounding error of the first.

use super::prefetch::{Ahead, with_queue};
use super::simd::{Isa, Raw, dispatch, for_each_vector, get, with_const};
use crate::double::Double;
use crate::matrix::{View, ViewMut};
use crate::scalar::Scalar;

/// The number of sums that run side by side, to hide the latency of each.
const INDEPENDENT_SUMS: usize = 4;

/// A vector of compensated sums. The value of each is `(hi - anchor) + error`.
#[derive(Clone, Copy)]
struct AnchoredSum<S: Isa> {
    hi: S::f64s,
    error: S::f64s,
}

impl<S: Isa> AnchoredSum<S> {
    /// Adds `a * b` to the sum, and the rounding error of doing so to `error`.
    #[inline(always)]
    fn add_product(self, simd: S, a: S::f64s, b: S::f64s) -> Self {
        let hi = simd.mul_add_f64s(a, b, self.hi);
        Self {
            hi,
            error: simd.add_f64s(self.error, simd.mul_add_f64s(a, b, simd.sub_f64s(self.hi, hi))),
        }
    }
}

/// `r -= a x`, for real data. The two columns of `r` are its high and low parts, and are normalised
/// on return. In every row, the magnitudes of the terms must add up to no more than `bound`.
pub fn subtract_anchored<T: Scalar>(
    mut r: ViewMut<'_, T>,
    a: View<'_, T>,
    x: &[Double<T>],
    bound: f64,
) {
    /// Updates the rows of `r` that lie in `N` vectors, or with `TAIL` in `count` lanes.
    ///
    /// # Safety
    /// `r` must have two columns and `a` one for each of `x`, of `N` vectors or `count` lanes.
    #[inline(always)]
    unsafe fn strip<S: Isa, T: Scalar, const N: usize, const TAIL: bool>(
        simd: S,
        r: Raw,
        a: Raw,
        x: &[Double<T>],
        anchor: f64,
        count: usize,
    ) {
        let anchor = simd.splat_f64s(anchor);
        let lanes = S::F64_LANES;
        let mut sums = [AnchoredSum::<S> { hi: anchor, error: anchor }; N];
        // SAFETY: the caller vouches for the shapes.
        unsafe {
            for i in 0..N {
                sums[i].error = simd.load::<TAIL>(r.at(i * lanes, 1), count);
                sums[i] = sums[i].add_product(
                    simd,
                    simd.load::<TAIL>(r.at(i * lanes, 0), count),
                    simd.splat_f64s(1.0),
                );
            }
            for (j, x) in x.iter().enumerate() {
                let factor = simd.splat_f64s(-x.hi.real());
                for i in 0..N {
                    sums[i] = sums[i].add_product(
                        simd,
                        simd.load::<TAIL>(a.at(i * lanes, j), count),
                        factor,
                    );
                }
                if x.lo != T::ZERO {
                    let low = simd.splat_f64s(x.lo.real());
                    for i in 0..N {
                        let entry = simd.load::<TAIL>(a.at(i * lanes, j), count);
                        sums[i].error = simd.sub_product(sums[i].error, entry, low);
                    }
                }
            }
            for i in 0..N {
                let change = simd.sub_f64s(sums[i].hi, anchor);
                let hi = simd.add_f64s(change, sums[i].error);
                simd.store::<TAIL>(r.at(i * lanes, 0), count, hi);
                simd.store::<TAIL>(
                    r.at(i * lanes, 1),
                    count,
                    simd.add_f64s(simd.sub_f64s(change, hi), sums[i].error),
                );
            }
        }
    }
    #[inline(always)]
    fn run<S: Isa, T: Scalar>(simd: S, r: Raw, a: Raw, x: &[Double<T>], anchor: f64, rows: usize) {
        let whole = rows - rows % (INDEPENDENT_SUMS * S::F64_LANES);
        // SAFETY: each strip ends within the rows, whose shapes the caller has checked.
        unsafe {
            for at in (0..whole).step_by(INDEPENDENT_SUMS * S::F64_LANES) {
                strip::<S, T, INDEPENDENT_SUMS, false>(
                    simd,
                    r.from(at, 0),
                    a.from(at, 0),
                    x,
                    anchor,
                    0,
                );
            }
            for_each_vector!(S, rows - whole, |at, count, TAIL| {
                strip::<S, T, 1, TAIL>(
                    simd,
                    r.from(whole + at, 0),
                    a.from(whole + at, 0),
                    x,
                    anchor,
                    count,
                );
            });
        }
    }
    assert!(!T::COMPLEX && r.shape() == (a.nrows(), 2) && a.ncols() == x.len());
    let rows = a.nrows();
    let r = Raw::of_mut(&mut r);
    let a = Raw::of(&a);
    dispatch!(|simd| run(simd, r, a, x, 4.0 * bound, rows));
}

/// `g += aᵀ r`, for real data and one column `r`. The magnitudes of the terms of entry `j` must add
/// up to no more than `bound(j)`.
pub fn add_inner_anchored<T: Scalar>(
    g: &mut [Double<T>],
    a: View<'_, T>,
    r: View<'_, T>,
    bound: impl Fn(usize) -> f64,
) {
    /// The dot product of the first columns of `a` and `r`, in double-double.
    ///
    /// # Safety
    /// `rows` lanes of `a` and `r` must be readable.
    #[inline(always)]
    unsafe fn dot<S: Isa>(
        simd: S,
        a: Raw,
        r: Raw,
        rows: usize,
        anchor: f64,
        ahead: Ahead,
    ) -> Double {
        let anchor = simd.splat_f64s(anchor);
        let lanes = S::F64_LANES;
        let mut at = 0;
        let mut sums = [AnchoredSum::<S> { hi: anchor, error: simd.zero() }; INDEPENDENT_SUMS];
        // SAFETY: every load ends within `rows`.
        unsafe {
            while at + INDEPENDENT_SUMS * lanes <= rows {
                for sum in &mut sums {
                    ahead.fetch(at);
                    *sum =
                        sum.add_product(simd, get(simd, a.at(0, 0), at), get(simd, r.at(0, 0), at));
                    at += lanes;
                }
            }
            for_each_vector!(S, rows - at, |offset, count, TAIL| {
                let (a, r) = (
                    simd.load::<TAIL>(a.at(at + offset, 0), count),
                    simd.load::<TAIL>(r.at(at + offset, 0), count),
                );
                sums[0] = sums[0].add_product(simd, a, r);
            });
        }
        // Each sum's change from the anchor is a multiple of the spacing of floats near the anchor,
        // so adding up the changes is exact.
        let mut change = simd.zero();
        let mut error = simd.zero();
        for sum in sums {
            change = simd.add_f64s(change, simd.sub_f64s(sum.hi, anchor));
            error = simd.add_f64s(error, sum.error);
        }
        Double::sum_of(simd.reduce_sum_f64s(change), simd.reduce_sum_f64s(error))
    }
    assert!(!T::COMPLEX && r.shape() == (a.nrows(), 1) && a.ncols() == g.len());
    let rows = a.nrows();
    let r = Raw::of(&r);
    let a = Raw::of(&a);
    with_queue(|queue| {
        dispatch!(|simd| for (j, g) in g.iter_mut().enumerate() {
            let ahead = queue.next(rows, r.at(0, 0));
            // SAFETY: the shapes were checked above.
            let Double { hi, lo } =
                unsafe { dot(simd, a.from(0, j), r, rows, 4.0 * bound(j), ahead) };
            *g = *g + Double { hi: T::from_real(hi), lo: T::from_real(lo) };
        })
    });
}

/// Sets `sums[j]` to the dot product of `a` with column `j` of `b`. Both `a` and `b` are in
/// double-double, given as `[high parts, low parts]`. The magnitudes of the terms of sum `j` must
/// add up to no more than `bound(j)`.
pub fn inner_doubled(
    sums: &mut [Double],
    a: [&[f64]; 2],
    b: [View<'_, f64>; 2],
    bound: impl Fn(usize) -> f64,
) {
    /// Writes the dot products of `a` with `N` columns of `b` to `out`.
    ///
    /// # Safety
    /// `b` must have `N` columns as long as `a`.
    #[inline(always)]
    unsafe fn dots<S: Isa, const N: usize>(
        simd: S,
        out: &mut [Double],
        a: [&[f64]; 2],
        b: [Raw; 2],
        bound: impl Fn(usize) -> f64,
    ) {
        let mut anchors = [simd.zero(); N];
        let mut sums = [AnchoredSum::<S> { hi: simd.zero(), error: simd.zero() }; N];
        for j in 0..N {
            anchors[j] = simd.splat_f64s(4.0 * bound(j));
            sums[j].hi = anchors[j];
        }
        for_each_vector!(S, a[0].len(), |at, count, TAIL| {
            // SAFETY: every load ends within the rows.
            unsafe {
                let a_hi = simd.load::<TAIL>(a[0].as_ptr().add(at), count);
                let a_lo = simd.load::<TAIL>(a[1].as_ptr().add(at), count);
                for j in 0..N {
                    let b_hi = simd.load::<TAIL>(b[0].at(at, j), count);
                    let b_lo = simd.load::<TAIL>(b[1].at(at, j), count);
                    let hi = simd.mul_add_f64s(a_hi, b_hi, sums[j].hi);
                    let error = simd.mul_add_f64s(a_hi, b_hi, simd.sub_f64s(sums[j].hi, hi));
                    let error = simd.add_product(simd.add_product(error, a_lo, b_hi), a_hi, b_lo);
                    sums[j] = AnchoredSum { hi, error: simd.add_f64s(sums[j].error, error) };
                }
            }
        });
        for j in 0..N {
            let change = simd.reduce_sum_f64s(simd.sub_f64s(sums[j].hi, anchors[j]));
            out[j] = Double::sum_of(change, simd.reduce_sum_f64s(sums[j].error));
        }
    }
    assert!(a[0].len() == a[1].len() && b.iter().all(|b| b.shape() == (a[0].len(), sums.len())));
    let b = [Raw::of(&b[0]), Raw::of(&b[1])];
    dispatch!(|simd| for (index, out) in sums.chunks_mut(INDEPENDENT_SUMS).enumerate() {
        let first = index * INDEPENDENT_SUMS;
        let b = [b[0].from(0, first), b[1].from(0, first)];
        let bound = |j| bound(first + j);
        // SAFETY: the shapes were checked above.
        with_const!(N = out.len(), in [1, 2, 3, 4], unsafe { dots::<_, N>(simd, out, a, b, bound) })
    });
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernel::on_every_level;
    use crate::matrix::{Columns, ColumnsMut, Matrix};
    use crate::testing::Random;

    /// Products of 30-bit integers need more than 53 bits.
    #[test]
    fn integers_stay_exact() {
        on_every_level(|| {
            let mut random = Random::new(2);
            let mut integers = |m, n| random.matrix::<f64>(m, n).map(|v| (v * 1e9).round());
            let exact = |hi: f64, lo: f64| hi as i128 + lo as i128;
            for rows in [1, 7, 77] {
                let a = integers(rows, 3);
                let x = integers(3, 1);
                let v = integers(rows, 1);
                let mut r = Matrix::zeros(rows, 2);
                let mut g = [Double::ZERO; 3];
                subtract_anchored(
                    r.all_mut(),
                    a.all(),
                    &[x[0].into(), x[1].into(), x[2].into()],
                    3e18,
                );
                add_inner_anchored(&mut g, a.all(), v.all(), |_| 1e20);
                for i in 0..rows {
                    let expected: i128 = (0..3).map(|j| a[(i, j)] as i128 * x[j] as i128).sum();
                    assert_eq!(exact(r[(i, 0)], r[(i, 1)]), -expected);
                }
                for j in 0..3 {
                    let expected: i128 = (0..rows).map(|i| a[(i, j)] as i128 * v[i] as i128).sum();
                    assert_eq!(exact(g[j].hi, g[j].lo), expected);
                }
            }
        });
    }
}
