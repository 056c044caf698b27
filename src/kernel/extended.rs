//! Residuals and their products with the columns, in double-double.
//!
//! Each product is split into its rounded value and its exact error by a fused multiply-add, and
//! each sum by Knuth's two-sum. The errors are accumulated in a second `f64`, as in the compensated
//! dot product `Dot2` of Ogita, Rump and Oishi.

use super::prefetch::{Ahead, with_queue};
use super::simd::{Isa, Raw, dispatch, for_each_vector};
use crate::double::Double;
use crate::matrix::{View, ViewMut};
use crate::scalar::Scalar;

/// A SIMD vector of double-double numbers.
#[derive(Clone, Copy)]
struct DoubleVector<S: Isa> {
    hi: S::f64s,
    lo: S::f64s,
}

impl<S: Isa> DoubleVector<S> {
    /// The exact sum `a + b` in each lane, by Knuth's two-sum.
    #[inline(always)]
    fn sum_of(simd: S, a: S::f64s, b: S::f64s) -> Self {
        let hi = simd.add_f64s(a, b);
        let from_b = simd.sub_f64s(hi, a);
        let from_a = simd.sub_f64s(hi, from_b);
        Self { hi, lo: simd.add_f64s(simd.sub_f64s(a, from_a), simd.sub_f64s(b, from_b)) }
    }

    /// `self + a * x`.
    #[inline(always)]
    fn add_product(self, simd: S, a: S::f64s, x: Self) -> Self {
        let product = simd.mul_f64s(a, x.hi);
        let error = simd.add_product(simd.mul_add_f64s(a, x.hi, simd.neg_f64s(product)), a, x.lo);
        let sum = Self::sum_of(simd, self.hi, product);
        Self { hi: sum.hi, lo: simd.add_f64s(self.lo, simd.add_f64s(sum.lo, error)) }
    }

    /// The sum over the lanes, with the odd ones multiplied by `odd_sign`.
    #[inline(always)]
    fn total(self, odd_sign: f64) -> Double {
        let hi: &[f64] = bytemuck::cast_slice(std::slice::from_ref(&self.hi));
        let lo: &[f64] = bytemuck::cast_slice(std::slice::from_ref(&self.lo));
        let mut total = Double { hi: hi[0], lo: lo[0] };
        for lane in 1..S::F64_LANES {
            let sign = if lane % 2 == 1 { odd_sign } else { 1.0 };
            let sum = Double::sum_of(total.hi, sign * hi[lane]);
            total = Double { hi: sum.hi, lo: total.lo + (sum.lo + sign * lo[lane]) };
        }
        total
    }
}

/// `r -= a x`, in double-double. The two columns of `r` are its high and low parts, and are
/// normalised on return.
pub fn subtract_extended<T: Scalar>(mut r: ViewMut<'_, T>, a: View<'_, T>, x: &[Double<T>]) {
    assert!(r.shape() == (a.nrows(), 2) && a.ncols() == x.len());
    let lanes = a.nrows() * T::PARTS;
    let r = Raw::of_mut(&mut r);
    let a = Raw::of(&a);
    // SAFETY: the shapes were checked above.
    dispatch!(|simd| unsafe { subtract(simd, r, a, x, lanes) });
}

/// The loop of [`subtract_extended`]. It accumulates `a x - r`, and stores the negative.
///
/// # Safety
/// `r` must be `lanes x 2` and writable, and `a` `lanes x x.len()`.
#[inline(always)]
unsafe fn subtract<S: Isa, T: Scalar>(simd: S, r: Raw, a: Raw, x: &[Double<T>], lanes: usize) {
    for_each_vector!(S, lanes, |at, count, TAIL| {
        // SAFETY: the caller vouches for the shapes.
        unsafe {
            let (hi, lo) =
                (simd.load::<TAIL>(r.at(at, 0), count), simd.load::<TAIL>(r.at(at, 1), count));
            let mut sum = DoubleVector::<S> { hi: simd.neg_f64s(hi), lo: simd.neg_f64s(lo) };
            for (j, x) in x.iter().enumerate() {
                let (hi, lo) = (simd.factor(x.hi), simd.factor(x.lo));
                let entry = simd.load::<TAIL>(a.at(at, j), count);
                sum = sum.add_product(simd, entry, DoubleVector { hi: hi.re, lo: lo.re });
                if T::COMPLEX {
                    sum = sum.add_product(
                        simd,
                        simd.swap_pairs(entry),
                        DoubleVector { hi: hi.im, lo: lo.im },
                    );
                }
            }
            let sum = DoubleVector::sum_of(simd, sum.hi, sum.lo);
            simd.store::<TAIL>(r.at(at, 0), count, simd.sub_f64s(simd.zero(), sum.hi));
            simd.store::<TAIL>(r.at(at, 1), count, simd.sub_f64s(simd.zero(), sum.lo));
        }
    });
}

/// `g += aᴴ r`, where the two columns of `r` are its high and low parts.
pub fn add_inner_extended<T: Scalar>(g: &mut [Double<T>], a: View<'_, T>, r: View<'_, T>) {
    assert!(r.shape() == (a.nrows(), 2) && a.ncols() == g.len());
    let lanes = a.nrows() * T::PARTS;
    let r = Raw::of(&r);
    let a = Raw::of(&a);
    with_queue(|queue| {
        dispatch!(|simd| for (j, g) in g.iter_mut().enumerate() {
            let ahead = queue.next(lanes, r.at(0, 0));
            // SAFETY: the shapes were checked above.
            *g = *g + unsafe { dot(simd, a.from(0, j), r, lanes, ahead) };
        })
    });
}

/// The dot product `aᴴ r` of one column with a double-double one.
///
/// # Safety
/// `a` must be `lanes x 1` and `r` `lanes x 2`.
#[inline(always)]
unsafe fn dot<S: Isa, T: Scalar>(simd: S, a: Raw, r: Raw, lanes: usize, ahead: Ahead) -> Double<T> {
    let [mut re, mut im] = [DoubleVector::<S> { hi: simd.zero(), lo: simd.zero() }; 2];
    for_each_vector!(S, lanes, |at, count, TAIL| {
        // SAFETY: the caller vouches for the shapes.
        unsafe {
            let (hi, lo) =
                (simd.load::<TAIL>(r.at(at, 0), count), simd.load::<TAIL>(r.at(at, 1), count));
            ahead.fetch(at);
            let entry = simd.load::<TAIL>(a.at(at, 0), count);
            re = re.add_product(simd, entry, DoubleVector { hi, lo });
            if T::COMPLEX {
                im = im.add_product(simd, simd.swap_pairs(entry), DoubleVector { hi, lo });
            }
        }
    });
    // The lanes of `im` alternate between `a.im * r.re` and `a.re * r.im`.
    let (re, im) = (re.total(1.0), -im.total(-1.0));
    Double { hi: T::from_parts(re.hi, im.hi), lo: T::from_parts(re.lo, im.lo) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernel::on_every_level;
    use crate::matrix::{Columns, ColumnsMut, Matrix};
    use crate::scalar::Complex64;
    use crate::testing::Random;

    type Exact = num_complex::Complex<i128>;

    fn exact<T: Scalar>(value: T) -> Exact {
        Exact::new(value.real() as i128, value.imaginary() as i128)
    }

    /// Products of 30-bit integers need more than 53 bits, and triple products fewer than 100.
    fn integers_stay_exact<T: Scalar>() {
        let mut random = Random::new(2);
        let mut integers =
            |m, n| random.matrix::<T>(m, n).map(|v| v.map_parts(|p| (p * 1e9).round()));
        for rows in [1, 7, 21] {
            let a = integers(rows, 3);
            let x = integers(3, 1);
            let mut r = Matrix::zeros(rows, 2);
            let x_doubled: Vec<_> = x.iter().map(|&v| Double::from(v)).collect();
            subtract_extended(r.all_mut(), a.all(), &x_doubled);
            let mut g = vec![Double::ZERO; 3];
            add_inner_extended(&mut g, a.all(), r.all());

            let residual = |i| -(0..3).map(|j| exact(a[(i, j)]) * exact(x[j])).sum::<Exact>();
            for i in 0..rows {
                assert_eq!(exact(r[(i, 0)]) + exact(r[(i, 1)]), residual(i));
            }
            for j in 0..3 {
                let expected: Exact =
                    (0..rows).map(|i| exact(a[(i, j)]).conj() * residual(i)).sum();
                assert_eq!(exact(g[j].hi) + exact(g[j].lo), expected);
            }
        }
    }

    #[test]
    fn real_and_complex_integers_stay_exact() {
        on_every_level(integers_stay_exact::<f64>);
        on_every_level(integers_stay_exact::<Complex64>);
    }
}
