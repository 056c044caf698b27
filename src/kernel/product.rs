//! The two matrix products that everything else is built from: `C += Aᴴ B` and `C -= A W`.
//!
//! Both walk down columns with a block of accumulators in registers: twelve, or twice as many for large
//! real matrices where there are 32 registers. The block changes no result. Neither product packs its
//! operands, since callers already hold them in cache-sized tiles.

use super::prefetch::{Ahead, with_queue};
use super::simd::{Isa, Raw, dispatch, for_each_vector, with_const};
use crate::matrix::{View, ViewMut};
use crate::scalar::Scalar;

/// Lanes of a column taken at a time: three such pieces stay in L1 while `A` streams past them.
const LANE_BLOCK: usize = 512;
/// Columns of `A` taken at a time: with [`LANE_BLOCK`] they fill half of a 512 kB L2.
const COLUMN_BLOCK: usize = 64;

/// `c += aᴴ b`.
pub fn add_inner<T: Scalar>(c: ViewMut<'_, T>, a: View<'_, T>, b: View<'_, T>) {
    inner(c, a, b, None);
}

/// `c += aᴴ b` where `row <= column + offset`. Entries just below that line get meaningless values.
pub fn add_inner_upper<T: Scalar>(
    c: ViewMut<'_, T>,
    a: View<'_, T>,
    b: View<'_, T>,
    offset: usize,
) {
    inner(c, a, b, Some(offset));
}

fn inner<T: Scalar>(mut c: ViewMut<'_, T>, a: View<'_, T>, b: View<'_, T>, upper: Option<usize>) {
    assert!(a.nrows() == b.nrows() && c.shape() == (a.ncols(), b.ncols()));
    let lanes = a.nrows() * T::PARTS;
    let (p, q) = c.shape();
    let (c, a, b) = (Raw::of_mut(&mut c), Raw::of(&a), Raw::of(&b));
    let (max_height, narrow_width) = if T::COMPLEX { (3, 2) } else { (4, 3) };
    with_queue(|queue| {
        dispatch!(|simd| {
            for lane in (0..lanes).step_by(LANE_BLOCK) {
                let length = LANE_BLOCK.min(lanes - lane);
                for first in (0..p).step_by(COLUMN_BLOCK) {
                    let mut j = 0;
                    while j < q {
                        // A wide block halves the traffic of columns of `a` that do not fit the L1 cache.
                        let is_wide =
                            has_wide_blocks::<_, T>(simd) && p >= COLUMN_BLOCK && q - j >= 6;
                        let width = if is_wide { 6 } else { narrow_width.min(q - j) };
                        let wanted = upper.map_or(p, |offset| p.min(j + width + offset));
                        let end = wanted.min(first + COLUMN_BLOCK);
                        let mut i = first;
                        while i < end {
                            // Blocks of one or two rows have too few accumulators to hide the latency.
                            let height = if matches!(end - i, 5 | 6 | 9) {
                                3
                            } else {
                                max_height.min(end - i)
                            };
                            let (a, b) = (a.from(lane, i), b.from(lane, j));
                            let ahead = queue.next(length, b.at(0, 0));
                            with_const!(P = height, in [1, 2, 3, 4], with_const!(Q = width, in [1, 2, 3, 6], {
                                // SAFETY: the block lies inside the shapes that were checked above.
                                unsafe {
                                    let block = dots::<_, T, P, Q>(simd, a, b, length, ahead);
                                    for jj in 0..Q {
                                        for ii in 0..P {
                                            *c.entry::<T>(i + ii, j + jj) += block[jj][ii];
                                        }
                                    }
                                }
                            }));
                            i += height;
                        }
                        j += width;
                    }
                }
            }
        })
    });
}

/// Whether there are registers for 24 accumulators and their operands.
#[inline(always)]
fn has_wide_blocks<S: Isa, T: Scalar>(_: S) -> bool {
    S::REGISTER_COUNT >= 32 && !T::COMPLEX
}

/// The products of `P` columns of `a`, conjugated, with `Q` columns of `b`.
///
/// # Safety
/// `lanes` lanes of each of those columns must be readable.
#[inline(always)]
pub(super) unsafe fn dots<S: Isa, T: Scalar, const P: usize, const Q: usize>(
    simd: S,
    a: Raw,
    b: Raw,
    lanes: usize,
    ahead: Ahead,
) -> [[T; P]; Q] {
    // A complex product holds a swapped copy of its second operand. With several columns of `b` in
    // registers there is no room for their copies, so take the conjugate product instead.
    let reversed = T::COMPLEX && Q > 1;
    let mut sums = [[simd.empty_dot(); P]; Q];
    for_each_vector!(S, lanes, |at, count, TAIL| {
        ahead.fetch(at);
        let mut right = [simd.zero(); Q];
        for j in 0..Q {
            // SAFETY: the caller vouches for the columns.
            right[j] = unsafe { simd.load::<TAIL>(b.at(at, j), count) };
        }
        for i in 0..P {
            // SAFETY: as above.
            let left = unsafe { simd.load::<TAIL>(a.at(at, i), count) };
            for j in 0..Q {
                let (first, second) = if reversed { (right[j], left) } else { (left, right[j]) };
                simd.extend_dot::<T>(&mut sums[j][i], first, second);
            }
        }
    });
    let mut result = [[T::ZERO; P]; Q];
    for j in 0..Q {
        for i in 0..P {
            let dot: T = simd.finish_dot(sums[j][i]);
            result[j][i] = if reversed { dot.conjugate() } else { dot };
        }
    }
    result
}

/// `c -= a w`.
pub fn subtract_product<T: Scalar>(mut c: ViewMut<'_, T>, a: View<'_, T>, w: View<'_, T>) {
    assert!(a.ncols() == w.nrows() && c.shape() == (a.nrows(), w.ncols()));
    /// Lanes of a column taken at a time: a multiple of every strip height, near [`LANE_BLOCK`].
    const STRIP_BLOCK: usize = 384;
    let lanes = a.nrows() * T::PARTS;
    let (depth, q) = w.shape();
    let (c, a, w) = (Raw::of_mut(&mut c), Raw::of(&a), Raw::of(&w));
    dispatch!(|simd| {
        for lane in (0..lanes).step_by(STRIP_BLOCK) {
            let length = STRIP_BLOCK.min(lanes - lane);
            for first in (0..depth).step_by(COLUMN_BLOCK) {
                let depth = COLUMN_BLOCK.min(depth - first);
                let mut j = 0;
                while j < q {
                    let (c, a, w) =
                        (c.from(lane, j), a.from(lane, first), w.from(first * T::PARTS, j));
                    // SAFETY: the block lies inside the shapes that were checked above.
                    j += unsafe {
                        // Three vectors by four columns would need all of AVX2's registers, and
                        // the compiler then spills an accumulator.
                        match (q - j, T::COMPLEX) {
                            (8.., _) if has_wide_blocks::<_, T>(simd) => {
                                strips::<_, T, 3, 8>(simd, c, a, w, length, depth)
                            }
                            (1, false) => strips::<_, T, 8, 1>(simd, c, a, w, length, depth),
                            (1, true) => strips::<_, T, 4, 1>(simd, c, a, w, length, depth),
                            (2, false) => strips::<_, T, 4, 2>(simd, c, a, w, length, depth),
                            (2 | 4, true) => strips::<_, T, 2, 2>(simd, c, a, w, length, depth),
                            (_, true) => strips::<_, T, 2, 3>(simd, c, a, w, length, depth),
                            (3 | 5, _) => strips::<_, T, 3, 3>(simd, c, a, w, length, depth),
                            (4 | 7, _) => strips::<_, T, 2, 4>(simd, c, a, w, length, depth),
                            _ => strips::<_, T, 2, 6>(simd, c, a, w, length, depth),
                        }
                    };
                }
            }
        }
    });
}

/// Updates `Q` columns of `c`, in strips of `R` vectors and then of one. Returns `Q`.
///
/// # Safety
/// `c` must be `lanes x Q` and writable, `a` `lanes x depth`, and `w` `depth x Q`.
#[inline(always)]
unsafe fn strips<S: Isa, T: Scalar, const R: usize, const Q: usize>(
    simd: S,
    c: Raw,
    a: Raw,
    w: Raw,
    lanes: usize,
    depth: usize,
) -> usize {
    let mut done = 0;
    while done + R * S::F64_LANES <= lanes {
        // SAFETY: the strip ends within `lanes`.
        unsafe { strip::<S, T, R, Q, false>(simd, c.from(done, 0), a.from(done, 0), w, 0, depth) };
        done += R * S::F64_LANES;
    }
    for_each_vector!(S, lanes - done, |at, count, TAIL| {
        let (c, a) = (c.from(done + at, 0), a.from(done + at, 0));
        // SAFETY: as above.
        unsafe { strip::<S, T, 1, Q, TAIL>(simd, c, a, w, count, depth) };
    });
    Q
}

/// Updates one strip of `Q` columns of `c`, which stays in registers throughout.
///
/// # Safety
/// As for [`strips`], with `R` vectors, or `count` lanes, in place of `lanes`.
#[inline(always)]
unsafe fn strip<S: Isa, T: Scalar, const R: usize, const Q: usize, const TAIL: bool>(
    simd: S,
    c: Raw,
    a: Raw,
    w: Raw,
    count: usize,
    depth: usize,
) {
    // SAFETY: the caller vouches for the shapes.
    unsafe {
        // Products with the real and the imaginary parts of `w` are summed apart, so that the
        // loop needs no shuffle.
        let [mut block, mut imaginary] = [[[simd.zero(); R]; Q]; 2];
        for k in 0..depth {
            let mut left = [simd.zero(); R];
            for r in 0..R {
                left[r] = simd.load::<TAIL>(a.at(r * S::F64_LANES, k), count);
            }
            for j in 0..Q {
                let factor = *w.entry::<T>(k, j);
                for r in 0..R {
                    block[j][r] =
                        simd.sub_product(block[j][r], left[r], simd.splat_f64s(factor.real()));
                }
                if T::COMPLEX {
                    let im = simd.splat_f64s(factor.imaginary());
                    for r in 0..R {
                        imaginary[j][r] = simd.sub_product(imaginary[j][r], left[r], im);
                    }
                }
            }
        }
        for j in 0..Q {
            for r in 0..R {
                let old = simd.load::<TAIL>(c.at(r * S::F64_LANES, j), count);
                if T::COMPLEX {
                    block[j][r] = simd.add_product(
                        block[j][r],
                        simd.swap_pairs(imaginary[j][r]),
                        simd.pairs(-1.0, 1.0),
                    );
                }
                block[j][r] = simd.add_f64s(old, block[j][r]);
            }
        }
        for j in 0..Q {
            for r in 0..R {
                simd.store::<TAIL>(c.at(r * S::F64_LANES, j), count, block[j][r]);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernel::on_every_level;
    use crate::matrix::{Columns, ColumnsMut};
    use crate::scalar::Complex64;
    use crate::testing::Random;

    fn products_match_nalgebra<T: Scalar>() {
        let mut random = Random::new(1);
        for rows in [0, 1, 3, 8, 13, 37, 530] {
            for (p, q) in [(0, 2), (1, 1), (2, 5), (5, 2), (7, 7), (9, 4), (70, 3), (69, 19)] {
                let (a, b) = (random.matrix::<T>(rows, p), random.matrix::<T>(rows, q));
                let w = random.matrix::<T>(p, q);
                let mut c = w.clone();
                add_inner(c.all_mut(), a.all(), b.all());
                assert!((c - &w - a.adjoint() * &b).norm() < 1e-12);
                let mut c = w.clone();
                add_inner_upper(c.all_mut(), a.all(), b.all(), 0);
                let wrong = c - &w - a.adjoint() * &b;
                assert!((0..q).all(|j| (0..p.min(j + 1)).all(|i| wrong[(i, j)].modulus() < 1e-12)));
                let mut c = b.clone();
                subtract_product(c.all_mut(), a.all(), w.all());
                assert!((c - &b + &a * &w).norm() < 1e-12);
            }
        }
    }

    #[test]
    fn real_and_complex_products_match_nalgebra() {
        on_every_level(products_match_nalgebra::<f64>);
        on_every_level(products_match_nalgebra::<Complex64>);
    }
}
