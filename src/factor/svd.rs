//! The one door to a singular value decomposition, and the only user of faer.
//!
//! Neither library can be taken on trust. nalgebra's vectors are wrong on some ordinary matrices,
//! `ones((3, 5))` among them; faer's divide and conquer is wrong on some sparse 0/1 matrices; and
//! neither scales its input. So the door scales by a power of two, checks every result, and falls
//! back on faer's plain QR iteration, which is slower and has not been seen to fail. Values
//! without vectors come from neither library, but from [`spectrum`].

use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::svd::{ComputeSvdVectors, SvdParams};
use faer::{Auto, MatMut, MatRef, Par};

use super::dense::{inner, subtract};
use super::householder::{Qr, Side};
use super::spectrum;
use crate::error::{Error, Result};
use crate::interrupt;
use crate::kernel::{Tile, largest_magnitude, scale_columns};
use crate::matrix::{
    Columns, ColumnsMut, Matrix, View, adjoint_of, copy_into, copy_of, require_room, zeroed, zeros,
};
use crate::scalar::{Complex64, EPS, Scalar, norm, power_of_two, scaling_exponent};

/// Up to this order nalgebra is the faster library for real matrices, as measured on AVX2, even
/// though some of its results must be computed again.
const NALGEBRA_LIMIT: usize = 32;
/// The same for complex matrices.
const NALGEBRA_COMPLEX_LIMIT: usize = 8;
/// From this order faer takes a tenth of a second, and nothing can interrupt it.
const LONG_RUNNING: usize = 300;
/// A result is rejected if any column of its checks is out by more than this many `n * eps`. It is
/// a third of LAPACK's test threshold; faer stayed below 4 on 9,000 hard matrices.
const CHECK_THRESHOLD: f64 = 10.0;

/// `u * diag(values) * vᴴ`, thin, with the values in descending order.
#[derive(Debug)]
pub struct Svd<T> {
    pub u: Matrix<T>,
    pub values: Vec<f64>,
    pub v: Matrix<T>,
}

/// The singular values, in descending order.
pub fn singular_values<T: Scalar>(matrix: View<'_, T>) -> Result<Vec<f64>> {
    let exponent = exponent_of_entries(matrix)?;
    let mut values = spectrum::values(matrix, power_of_two(-exponent))?;
    values.iter_mut().for_each(|value| *value *= power_of_two(exponent));
    Ok(values)
}

/// The thin decomposition.
pub fn svd<T: Scalar>(matrix: View<'_, T>) -> Result<Svd<T>> {
    let (m, n) = matrix.shape();
    if m < n {
        let Svd { u, values, v } = svd(adjoint_of(matrix)?.all())?;
        return Ok(Svd { u: v, values, v: u });
    }
    let exponent = exponent_of_entries(matrix)?;
    let mut scaled = Tile::copy_of(matrix)?;
    scale_columns(scaled.view_mut(), |_| power_of_two(-exponent));
    let mut result = if m == n {
        square_svd(scaled.view())?
    } else {
        let qr = Qr::new(scaled)?;
        let small = square_svd(qr.r()?.all())?;
        let mut u = zeros(m, n)?;
        copy_into(u.rows_mut(0, n), small.u.all());
        qr.apply(u.all_mut(), Side::Plain)?;
        Svd { u, ..small }
    };
    result.values.iter_mut().for_each(|value| *value = value.ldexp(exponent));
    Ok(result)
}

/// The power of two that brings the largest entry near 1. NaN would make the iterations endless.
fn exponent_of_entries<T: Scalar>(matrix: View<'_, T>) -> Result<i32> {
    let mut largest = 0.0_f64;
    for j in 0..matrix.ncols() {
        let size = largest_magnitude(matrix.col(j));
        if !size.is_finite() {
            return Err(Error::Numerical("a matrix given to the SVD holds NaN or inf".into()));
        }
        largest = largest.max(size);
    }
    Ok(scaling_exponent(largest))
}

fn not_converged() -> Error {
    Error::Numerical("the SVD did not converge".into())
}

/// Shifted QR takes two or three sweeps for each value.
fn iteration_limit(order: usize) -> usize {
    100 * order
}

fn square_svd<T: Scalar>(matrix: View<'_, T>) -> Result<Svd<T>> {
    let n = matrix.ncols();
    if n == 0 {
        return Ok(Svd { u: zeros(0, 0)?, values: Vec::new(), v: zeros(0, 0)? });
    }
    let limit = if T::COMPLEX { NALGEBRA_COMPLEX_LIMIT } else { NALGEBRA_LIMIT };
    let fast = if n <= limit { by_nalgebra(matrix) } else { by_faer(matrix, true)? };
    if let Some(result) = fast
        && result.is_of(matrix)?
    {
        return Ok(result);
    }
    match by_faer(matrix, false)? {
        Some(result) if result.is_of(matrix)? => Ok(result),
        _ => Err(not_converged()),
    }
}

fn by_nalgebra<T: Scalar>(matrix: View<'_, T>) -> Option<Svd<T>> {
    let limit = iteration_limit(matrix.ncols());
    let mut svd = nalgebra::SVD::try_new_unordered(matrix.into_owned(), true, true, EPS, limit)?;
    // Sorting panics on NaN.
    svd.singular_values.iter().all(|value| value.is_finite()).then_some(())?;
    svd.sort_by_singular_values();
    Some(Svd { u: svd.u?, values: svd.singular_values.data.into(), v: svd.v_t?.adjoint() })
}

fn by_faer<T: Scalar>(matrix: View<'_, T>, divide: bool) -> Result<Option<Svd<T>>> {
    fn run<F, T>(a: &Matrix<T>, out: [&mut [T]; 3], divide: bool) -> Result<bool>
    where
        F: faer::traits::ComplexField + bytemuck::Pod,
        T: Scalar,
    {
        let n = a.ncols();
        let mut params = <SvdParams as Auto<F>>::auto();
        if !divide {
            params.recursion_threshold = n + 1;
        }
        let thin = ComputeSvdVectors::Thin;
        let needed = faer::linalg::svd::svd_scratch::<F>(n, n, thin, thin, Par::Seq, params.into());
        let mut scratch =
            MemBuffer::try_new(needed).map_err(|_| Error::OutOfMemory { rows: n, columns: n })?;
        // faer's products allocate their own packing buffers, which are sized by the caches.
        const PACKING_ENTRIES: usize = 4 << 20;
        require_room::<f64>(PACKING_ENTRIES, 1)?;
        let [u, values, v] = out.map(bytemuck::cast_slice_mut::<T, F>);
        let outcome = faer::linalg::svd::svd(
            MatRef::from_column_major_slice(bytemuck::cast_slice(a.as_slice()), n, n),
            faer::ColMut::from_slice_mut(values).as_diagonal_mut(),
            Some(MatMut::from_column_major_slice_mut(u, n, n)),
            Some(MatMut::from_column_major_slice_mut(v, n, n)),
            Par::Seq,
            MemStack::new(&mut scratch),
            params.into(),
        );
        Ok(outcome.is_ok())
    }

    let (a, n) = (copy_of(matrix)?, matrix.ncols());
    let work = move || {
        let (mut u, mut values, mut v) = (zeros(n, n)?, zeroed::<T>(n, 1)?, zeros(n, n)?);
        let out = [u.as_mut_slice(), &mut values, v.as_mut_slice()];
        let converged = if T::COMPLEX {
            run::<Complex64, T>(&a, out, divide)
        } else {
            run::<f64, T>(&a, out, divide)
        }?;
        Ok(converged.then(|| Svd {
            u,
            values: values.iter().map(|value| value.real()).collect(),
            v,
        }))
    };
    if n < LONG_RUNNING { work() } else { interrupt::abandonable(work)? }
}

impl<T: Scalar> Svd<T> {
    /// Whether the values are ordered, the vectors orthonormal, and their product the matrix.
    fn is_of(&self, matrix: View<'_, T>) -> Result<bool> {
        let n = self.values.len();
        let tolerance = CHECK_THRESHOLD * n as f64 * EPS;
        let small = |defect: &Matrix<T>, scale: f64| {
            (0..n).all(|j| norm(defect.col(j)) <= tolerance * scale)
        };
        if !self.values.is_sorted_by(|a, b| a >= b) || self.values[n - 1] < 0.0 {
            return Ok(false);
        }
        for vectors in [&self.u, &self.v] {
            let mut defect = inner(vectors.all(), vectors.all())?;
            (0..n).for_each(|j| defect[(j, j)] -= T::ONE);
            if !small(&defect, 1.0) {
                return Ok(false);
            }
        }
        let mut defect = copy_of(self.u.all())?;
        scale_columns(defect.all_mut(), |j| self.values[j]);
        subtract(defect.all_mut(), matrix, self.v.all())?;
        Ok(small(&defect, self.values[0]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::factor::dense::product;
    use crate::testing::Random;

    fn assert_values<T: Scalar>(a: &Matrix<T>, expected: &[f64]) {
        let tolerance = 30.0 * a.nrows().max(a.ncols()) as f64 * EPS * expected[0];
        let full = svd(a.all()).unwrap();
        for values in [&full.values, &singular_values(a.all()).unwrap()] {
            assert_eq!(values.len(), a.nrows().min(a.ncols()));
            for (i, value) in values.iter().enumerate() {
                assert!((value - expected.get(i).unwrap_or(&0.0)).abs() <= tolerance);
            }
        }
        let mut left = full.u;
        scale_columns(left.all_mut(), |j| full.values[j]);
        let rebuilt = product(left.all(), full.v.adjoint().all()).unwrap();
        assert!(largest_magnitude((rebuilt - a).as_slice()) <= tolerance);
    }

    #[test]
    fn constant_matrices_have_one_value_at_any_scale() {
        for (m, n) in (1..9).flat_map(|m| (1..9).map(move |n| (m, n))) {
            for entry in [1.0, 1e-170, 1e160, 1e-300] {
                assert_values(
                    &Matrix::from_element(m, n, entry),
                    &[entry * ((m * n) as f64).sqrt()],
                );
            }
        }
    }

    #[test]
    fn graded_and_deficient_spectra_are_recovered() {
        let mut random = Random::new(6);
        for (m, n, rank) in
            [(2, 2, 2), (3, 3, 2), (9, 6, 6), (7, 20, 4), (40, 40, 30), (150, 140, 140)]
        {
            let values: Vec<_> =
                (0..rank).map(|i| 1e-12_f64.powf(f64::from(i) / f64::from(rank))).collect();
            assert_values(&random.with_spectrum::<f64>(m, n, &values), &values);
            assert_values(&random.with_spectrum::<Complex64>(m, n, &values), &values);
        }
    }

    /// With one entry in each row the columns are orthogonal, so their norms are the values.
    #[test]
    fn sparse_zero_one_matrices_are_right() {
        let mut random = Random::new(7);
        for _ in 0..6 {
            let mut a = Matrix::<f64>::zeros(200, 200);
            for (i, draw) in random.matrix::<f64>(200, 1).iter().enumerate() {
                a[(i, ((draw + 1.0) * 100.0) as usize)] = 1.0;
            }
            let mut norms: Vec<_> = a.column_iter().map(|column| column.norm()).collect();
            norms.sort_by(|a, b| b.total_cmp(a));
            assert_values(&a, &norms);
        }
    }

    #[test]
    fn infinity_is_refused() {
        let a = Matrix::from_element(3, 3, f64::INFINITY);
        assert!(svd(a.all()).is_err() && singular_values(a.all()).is_err());
    }
}
