//! Householder QR of a panel of up to four columns, and the application of its reflectors.
//!
//! A panel is a square `top` of at most four columns over a `body` of any height. The two need not
//! be adjacent: the top may be part of a running triangle and the body a tile of new rows.
//!
//! Reflector `j` is `I - τ v vᴴ` with real `τ`. It is not normalised: below the diagonal, `v` is
//! the column itself, left where it lies, which saves a pass over the body.

use super::prefetch::{Ahead, PrefetchQueue, with_queue};
use super::product::dots;
use super::reflector::{LEAST_REFLECTED_SQUARE, polar};
use super::simd::{Isa, Raw, dispatch, for_each_vector, with_const};
use crate::matrix::{View, ViewMut};
use crate::scalar::Scalar;

/// The number of columns in a full panel.
pub const PANEL: usize = 4;

/// The Householder reflectors of a factored panel, apart from the tails of their vectors, which
/// stay in the panel's body.
#[derive(Clone, Copy, Debug)]
pub struct Panel<T> {
    /// `head[j][i]` is entry `i` of `v_j`, in the rows of the top.
    pub head: [[T; PANEL]; PANEL],
    /// `tau[j]` is the `τ` of reflector `j`, or zero if column `j` was negligible.
    pub tau: [f64; PANEL],
    /// `overlap[j][i]` is `v_jᴴ v_i`, for `i < j`.
    overlap: [[T; PANEL]; PANEL],
}

impl<T: Scalar> Panel<T> {
    /// Computes the QR factorisation of `[top; body]` in place. It leaves R in `top`, with zeros
    /// below the diagonal, and the tails of the reflectors' vectors in `body`.
    pub fn factor(mut top: ViewMut<'_, T>, mut body: ViewMut<'_, T>) -> Self {
        let width = top.ncols();
        assert!(top.nrows() == width && body.ncols() == width);
        let lanes = body.nrows() * T::PARTS;
        let (top, body) = (Raw::of_mut(&mut top), Raw::of_mut(&mut body));
        let zeros = [[T::ZERO; PANEL]; PANEL];
        let mut panel = Self { head: zeros, tau: [0.0; PANEL], overlap: zeros };
        dispatch!(|simd| with_const!(W = width, in [1, 2, 3, 4], {
            // SAFETY: the shapes were checked above.
            unsafe {
                let mut products = [T::ZERO; W];
                let first = dots::<_, T, 1, W>(simd, body, body, lanes, Ahead(body.at(0, 0)));
                for (slot, [product]) in products.iter_mut().zip(first) {
                    *slot = product;
                }
                panel.step::<_, W, 0>(simd, top, body, lanes, &mut products);
                panel.step::<_, W, 1>(simd, top, body, lanes, &mut products);
                panel.step::<_, W, 2>(simd, top, body, lanes, &mut products);
                panel.step::<_, W, 3>(simd, top, body, lanes, &mut products);
            }
        }));
        panel
    }

    /// Makes reflector `J` from `products`, the dot products of body column `J` with every body
    /// column. One pass then applies the reflector to the later columns, and gathers the dot
    /// products for column `J + 1`.
    ///
    /// # Safety
    /// `top` must be `W x W` and `body` `lanes x W`, both writable.
    #[inline(always)]
    unsafe fn step<S: Isa, const W: usize, const J: usize>(
        &mut self,
        simd: S,
        top: Raw,
        body: Raw,
        lanes: usize,
        products: &mut [T; W],
    ) {
        if J >= W {
            return;
        }
        // SAFETY: the caller vouches for the shapes, and all indices are below `W`.
        unsafe {
            let mut square = products[J].real();
            for i in J..W {
                self.head[J][i] = top.entry::<T>(i, J).replace(T::ZERO);
                square += self.head[J][i].modulus_squared();
            }
            let pivot = self.head[J][J];
            *top.entry(J, J) = pivot;
            if square >= LEAST_REFLECTED_SQUARE || square.is_nan() {
                let length = square.sqrt();
                let (modulus, phase) = polar(pivot);
                self.head[J][J] = phase.scale(modulus + length);
                self.tau[J] = 1.0 / (square + modulus * length);
                *top.entry(J, J) = phase.scale(-length);
            }
            let head = self.head[J];
            for earlier in 0..J {
                let mut overlap = products[earlier];
                for i in J..W {
                    overlap += head[i].conjugate() * self.head[earlier][i];
                }
                self.overlap[J][earlier] = overlap;
            }
            if J + 1 == W {
                return;
            }

            let mut factors = [simd.factor(T::ZERO); W];
            for later in J + 1..W {
                let mut weight = products[later];
                for i in J..W {
                    weight += head[i].conjugate() * *top.entry(i, later);
                }
                weight = weight.scale(self.tau[J]);
                for i in J..W {
                    *top.entry::<T>(i, later) -= head[i] * weight;
                }
                factors[later] = simd.factor(weight);
            }
            let mut sums = [simd.empty_dot(); W];
            for_each_vector!(S, lanes, |at, count, TAIL| {
                let mut row = [simd.zero(); W];
                for j in 0..W {
                    row[j] = simd.load::<TAIL>(body.at(at, j), count);
                }
                for later in J + 1..W {
                    row[later] = simd.sub_scaled::<T>(row[later], row[J], factors[later]);
                    simd.store::<TAIL>(body.at(at, later), count, row[later]);
                }
                for j in 0..W {
                    simd.extend_dot::<T>(&mut sums[j], row[J + 1], row[j]);
                }
            });
            for j in 0..W {
                products[j] = simd.finish_dot(sums[j]);
            }
        }
    }

    /// Applies the reflectors, whose tails are `tails`, to the columns `[top; body]`.
    pub fn apply(&self, tails: View<'_, T>, mut top: ViewMut<'_, T>, mut body: ViewMut<'_, T>) {
        let (width, columns) = top.shape();
        assert!(tails.shape() == (body.nrows(), width) && body.ncols() == columns);
        let lanes = body.nrows() * T::PARTS;
        let (tails, top, body) = (Raw::of(&tails), Raw::of_mut(&mut top), Raw::of_mut(&mut body));
        with_queue(|queue| {
            dispatch!(|simd| with_const!(W = width, in [1, 2, 3, 4], {
                let mut j = 0;
                while j < columns {
                    let (top, body) = (top.from(0, j), body.from(0, j));
                    // SAFETY: the shapes were checked above, and each arm takes no more than is left.
                    j += unsafe {
                        match columns - j {
                            _ if T::COMPLEX => self.apply_to::<_, W, 1>(simd, tails, top, body, lanes, queue),
                            1 => self.apply_to::<_, W, 1>(simd, tails, top, body, lanes, queue),
                            2 | 4 => self.apply_to::<_, W, 2>(simd, tails, top, body, lanes, queue),
                            _ => self.apply_to::<_, W, 3>(simd, tails, top, body, lanes, queue),
                        }
                    };
                }
            }))
        });
    }

    /// Applies the reflectors to `Q` columns, in one pass of dot products and one of updates.
    /// Returns `Q`.
    ///
    /// # Safety
    /// `tails` must be `lanes x W`; `top` `W x Q` and `body` `lanes x Q`, both writable.
    #[inline(always)]
    unsafe fn apply_to<S: Isa, const W: usize, const Q: usize>(
        &self,
        simd: S,
        tails: Raw,
        top: Raw,
        body: Raw,
        lanes: usize,
        queue: &mut PrefetchQueue,
    ) -> usize {
        // SAFETY: the caller vouches for the shapes.
        unsafe {
            let mut weights =
                dots::<S, T, W, Q>(simd, tails, body, lanes, queue.next(lanes, body.at(0, 0)));
            let mut factors = [[simd.factor(T::ZERO); W]; Q];
            for q in 0..Q {
                let mut column = top.entry::<T>(0, q).cast::<[T; W]>().read();
                for j in 0..W {
                    let mut weight = weights[q][j];
                    for i in j..W {
                        weight += self.head[j][i].conjugate() * column[i];
                    }
                    for earlier in 0..j {
                        weight -= self.overlap[j][earlier] * weights[q][earlier];
                    }
                    weights[q][j] = weight.scale(self.tau[j]);
                }
                for j in 0..W {
                    for i in j..W {
                        column[i] -= self.head[j][i] * weights[q][j];
                    }
                    factors[q][j] = simd.factor(weights[q][j]);
                }
                top.entry::<T>(0, q).cast::<[T; W]>().write(column);
            }
            for_each_vector!(S, lanes, |at, count, TAIL| {
                let mut row = [simd.zero(); Q];
                for q in 0..Q {
                    row[q] = simd.load::<TAIL>(body.at(at, q), count);
                }
                for j in 0..W {
                    let tail = simd.load::<TAIL>(tails.at(at, j), count);
                    for q in 0..Q {
                        row[q] = simd.sub_scaled::<T>(row[q], tail, factors[q][j]);
                    }
                }
                for q in 0..Q {
                    simd.store::<TAIL>(body.at(at, q), count, row[q]);
                }
            });
        }
        Q
    }
}
