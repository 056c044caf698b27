//! The singular value decomposition. A QR factorisation reduces the matrix to a square, Householder
//! reflectors reduce that to a bidiagonal, and [`divide`] and conquer finishes. Only the vectors
//! that are wanted are formed. Values without vectors come from [`spectrum`].
//!
//! Small matrices go to nalgebra, whose QR iteration keeps more digits of tiny values. Its vectors
//! are wrong on some ordinary matrices, `ones((3, 5))` among them, so they are checked.

mod divide;
mod secular;

use super::dense::{inner, subtract};
use super::householder::{Apply, Qr};
use super::spectrum;
use crate::error::{Error, Result};
use crate::kernel::{Bidiagonalizer, Reflectors, Tile, largest_magnitude, scale_columns};
use crate::matrix::{
    Columns, ColumnsMut, Matrix, View, adjoint_of, copy_into, copy_of, tabulate, zeros,
};
use crate::scalar::{EPS, Scalar, norm, power_of_two, scaling_exponent};

/// Square matrices up to this order go to nalgebra. On larger ones it is slower than divide and
/// conquer.
const MAX_NALGEBRA_ORDER: usize = 16;
/// An SVD from nalgebra is rejected if any column of `UᴴU - I`, `VᴴV - I` or `(U Σ - A V) / s₁` is
/// longer than this many times `n * eps`. That is a third of LAPACK's test threshold.
const SVD_CHECK_THRESHOLD: f64 = 10.0;

/// The thin singular value decomposition `u * diag(values) * vᴴ`, with the values in descending
/// order.
#[derive(Debug)]
pub struct Svd<T> {
    pub u: Matrix<T>,
    pub values: Vec<f64>,
    pub v: Matrix<T>,
}

/// The singular vectors that [`svd`] is to form.
#[derive(Clone, Copy)]
pub enum SingularVectors<'a, T: Scalar> {
    /// Both `u` and `v` are formed.
    Both,
    /// Only `u` is formed, and `v` is left empty.
    Left,
    /// `v` is formed, and the field `u` holds `uᴴ` times the given matrix, which may have no
    /// columns.
    Right(View<'a, T>),
}

/// Returns the singular values of `matrix`, in descending order.
pub fn singular_values<T: Scalar>(matrix: View<'_, T>) -> Result<Vec<f64>> {
    let exponent = exponent_of_entries(matrix)?;
    let mut values = spectrum::values(matrix, power_of_two(-exponent))?;
    values.iter_mut().for_each(|value| *value *= power_of_two(exponent));
    Ok(values)
}

/// Computes the thin SVD of `matrix`, with the `wanted` vectors.
pub fn svd<T: Scalar>(matrix: View<'_, T>, wanted: SingularVectors<'_, T>) -> Result<Svd<T>> {
    let (m, n) = matrix.shape();
    let exponent = exponent_of_entries(matrix)?;
    if m == n {
        return square_svd(matrix, exponent, wanted);
    }
    let mut tall =
        if m > n { Tile::copy_of(matrix)? } else { Tile::copy_of(adjoint_of(matrix)?.all())? };
    scale_columns(tall.view_mut(), |_| power_of_two(-exponent));
    let qr = Qr::new(tall)?;
    let rotated_back = |small: &Matrix<T>| {
        let mut whole = zeros(m.max(n), small.ncols())?;
        copy_into(whole.rows_mut(0, small.nrows()), small.all());
        qr.apply(whole.all_mut(), Apply::Q).map(|()| whole)
    };
    let mut result = match wanted {
        _ if m < n => {
            let small = square_svd(adjoint_of(qr.r()?.all())?.all(), 0, wanted)?;
            Svd { v: rotated_back(&small.v)?, ..small }
        }
        SingularVectors::Right(given) => {
            let mut given = copy_of(given)?;
            qr.apply(given.all_mut(), Apply::QAdjoint)?;
            square_svd(qr.r()?.all(), 0, SingularVectors::Right(given.rows(0, n)))?
        }
        _ => {
            let small = square_svd(qr.r()?.all(), 0, wanted)?;
            Svd { u: rotated_back(&small.u)?, ..small }
        }
    };
    result.values.iter_mut().for_each(|value| *value = value.ldexp(exponent));
    Ok(result)
}

/// Returns the `e` for which the largest entry divided by `2^e` is near 1. NaN or inf is an error,
/// because it would make the iterations endless.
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

/// Computes the SVD of a square `matrix` whose largest entries are about `2^exponent`.
fn square_svd<T: Scalar>(
    matrix: View<'_, T>,
    exponent: i32,
    wanted: SingularVectors<'_, T>,
) -> Result<Svd<T>> {
    let mut work = Bidiagonalizer::new(matrix.nrows(), matrix.ncols())?;
    copy_into(work.matrix_mut(), matrix);
    scale_columns(work.matrix_mut(), |_| power_of_two(-exponent));
    let is_small = (1..=MAX_NALGEBRA_ORDER).contains(&matrix.ncols());
    let candidate = if is_small { by_nalgebra(work.matrix_mut().all()) } else { None };
    let mut result = match candidate {
        Some(result) if result.is_accurate_for(work.matrix_mut().all())? => match wanted {
            SingularVectors::Both => result,
            SingularVectors::Left => Svd { v: zeros(0, 0)?, ..result },
            SingularVectors::Right(given) => Svd { u: inner(result.u.all(), given)?, ..result },
        },
        _ => by_divide_and_conquer(work, wanted)?,
    };
    result.values.iter_mut().for_each(|value| *value = value.ldexp(exponent));
    Ok(result)
}

/// Computes the SVD of the square matrix in `work`, by bidiagonalisation and divide and conquer.
fn by_divide_and_conquer<T: Scalar>(
    work: Bidiagonalizer<T>,
    wanted: SingularVectors<'_, T>,
) -> Result<Svd<T>> {
    let (diagonal, above, [left, right]) = work.reduce_with_reflectors()?;
    let n = diagonal.len();
    // Scaling the rows and the columns by these phases makes the bidiagonal real and non-negative.
    let phase = |entry: T| {
        if entry.modulus().is_normal() { entry.unscale(entry.modulus()) } else { T::ONE }
    };
    let mut row_phases = Vec::new();
    let mut column_phases = vec![T::ONE];
    for k in 0..n {
        row_phases.push(phase(diagonal[k] * column_phases[k]));
        column_phases.push(phase(above[k].conjugate() * row_phases[k]));
    }
    let [diagonal, above] =
        [diagonal, above].map(|entries| Vec::from_iter(entries.into_iter().map(T::modulus)));
    let orthogonal_factor = |Reflectors { vectors, taus }| Qr::of_reflectors(vectors, &taus);

    let mut q = None;
    // The bidiagonal is real, so each real or imaginary part of a given column becomes one row
    // here.
    let mut rows = zeros(0, n)?;
    match wanted {
        SingularVectors::Right(given) if given.ncols() > 0 => {
            let mut given = copy_of(given)?;
            orthogonal_factor(left)?.apply(given.all_mut(), Apply::QAdjoint)?;
            let part =
                |entry: T, part: usize| if part == 0 { entry.real() } else { entry.imaginary() };
            rows = tabulate(given.ncols() * T::PARTS, n, |i, j| {
                part(row_phases[j].conjugate() * given[(j, i / T::PARTS)], i % T::PARTS)
            })?;
        }
        SingularVectors::Right(_) => {}
        _ => q = Some(orthogonal_factor(left)?),
    }
    let wants_right = !matches!(wanted, SingularVectors::Left);
    let left_output = if q.is_some() {
        divide::LeftOutput::Vectors
    } else {
        divide::LeftOutput::Products(rows.all())
    };
    let real_svd = divide::decompose(&diagonal, &above, left_output, wants_right, 0)?;
    let mut order = Vec::from_iter(0..n);
    order.sort_by(|&a, &b| real_svd.values[b].total_cmp(&real_svd.values[a]));
    let sorted = |real: &Matrix<f64>, phases: &[T]| {
        let mut vectors = zeros(n, n)?;
        for (j, &from) in order.iter().enumerate() {
            vectors
                .col_mut(j)
                .iter_mut()
                .zip(real.col(from).iter().zip(phases))
                .for_each(|(out, (&x, phase))| *out = phase.scale(x));
        }
        Ok(vectors)
    };

    let u = match q {
        Some(q) => {
            let mut u = sorted(&real_svd.left, &row_phases)?;
            q.apply(u.all_mut(), Apply::Q)?;
            u
        }
        None => tabulate(n, rows.nrows() / T::PARTS, |i, j| {
            let parts = &real_svd.left.col(order[i])[j * T::PARTS..];
            T::from_parts(parts[0], parts[T::PARTS - 1])
        })?,
    };
    let mut v = if wants_right { sorted(&real_svd.right, &column_phases)? } else { zeros(0, 0)? };
    if wants_right && n > 1 {
        orthogonal_factor(right)?.apply(v.rows_range_mut(1..), Apply::Q)?;
    }
    Ok(Svd { u, values: order.iter().map(|&j| real_svd.values[j]).collect(), v })
}

/// Returns nalgebra's SVD of `matrix`, unchecked, or `None` if it does not converge to finite
/// values.
fn by_nalgebra<T: Scalar>(matrix: View<'_, T>) -> Option<Svd<T>> {
    // Shifted QR takes two or three sweeps for each value.
    let limit = 100 * matrix.ncols();
    let mut svd = nalgebra::SVD::try_new_unordered(matrix.into_owned(), true, true, EPS, limit)?;
    // Sorting panics on NaN.
    if !svd.singular_values.iter().all(|value| value.is_finite()) {
        return None;
    }
    svd.sort_by_singular_values();
    Some(Svd { u: svd.u?, values: svd.singular_values.data.into(), v: svd.v_t?.adjoint() })
}

impl<T: Scalar> Svd<T> {
    /// Returns whether the values are ordered, the vectors are orthonormal, and `U Σ = matrix V`,
    /// the last two to within [`SVD_CHECK_THRESHOLD`].
    fn is_accurate_for(&self, matrix: View<'_, T>) -> Result<bool> {
        let n = self.values.len();
        let tolerance = SVD_CHECK_THRESHOLD * n as f64 * EPS;
        let is_small = |defect: &Matrix<T>, scale: f64| {
            (0..n).all(|j| norm(defect.col(j)) <= tolerance * scale)
        };
        if !self.values.is_sorted_by(|a, b| a >= b) || self.values[n - 1] < 0.0 {
            return Ok(false);
        }
        for vectors in [&self.u, &self.v] {
            let mut defect = inner(vectors.all(), vectors.all())?;
            (0..n).for_each(|j| defect[(j, j)] -= T::ONE);
            if !is_small(&defect, 1.0) {
                return Ok(false);
            }
        }
        let mut defect = copy_of(self.u.all())?;
        scale_columns(defect.all_mut(), |j| self.values[j]);
        subtract(defect.all_mut(), matrix, self.v.all())?;
        Ok(is_small(&defect, self.values[0]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::factor::dense::product;
    use crate::scalar::Complex64;
    use crate::testing::Random;

    fn assert_values<T: Scalar>(a: &Matrix<T>, expected: &[f64]) {
        let tolerance = 30.0 * a.nrows().max(a.ncols()) as f64 * EPS * expected[0];
        let full = svd(a.all(), SingularVectors::Both).unwrap();
        for values in [&full.values, &singular_values(a.all()).unwrap()] {
            assert_eq!(values.len(), a.nrows().min(a.ncols()));
            for (i, value) in values.iter().enumerate() {
                assert!((value - expected.get(i).unwrap_or(&0.0)).abs() <= tolerance);
            }
        }
        for vectors in [&full.u, &full.v] {
            let defect = vectors.adjoint() * vectors
                - Matrix::identity(full.values.len(), full.values.len());
            assert!(largest_magnitude(defect.as_slice()) <= 4.0 * vectors.nrows() as f64 * EPS);
        }
        let given = Random::new(1).matrix::<T>(a.nrows(), 2);
        let left = svd(a.all(), SingularVectors::Left).unwrap();
        let right = svd(a.all(), SingularVectors::Right(given.all())).unwrap();
        assert!(left.u == full.u && right.v == full.v);
        assert!((full.u.adjoint() * given - right.u).norm() < 1e-12);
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
        for (m, n, rank) in [
            (2, 2, 2),
            (3, 3, 2),
            (9, 6, 6),
            (7, 20, 4),
            (40, 40, 30),
            (150, 140, 140),
            (70, 90, 60),
            (420, 420, 400),
        ] {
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

    /// The reference values come from [`singular_values`], which searches on Sturm counts.
    #[test]
    fn clustered_graded_and_split_bidiagonals_are_right() {
        let mut random = Random::new(8);
        for round in 0..400 {
            let n = 17 + round % 70;
            let draws = random.matrix::<f64>(n, 4);
            let entry = |i: usize, side: usize| match (round / 5_usize.pow(side as u32)) % 5 {
                0 => 1.0,
                1 => (3.0 * draws[(i, side)]).round(),
                2 => 1e-20_f64.powf(draws[(i, side)].abs()),
                3 => 1.0 + 1e-14 * draws[(i, side)],
                _ => (i as f64 - n as f64 / 2.0).abs() * 0.3_f64.powi((i * (round % 3)) as i32),
            };
            let a = Matrix::from_fn(
                n,
                n,
                |i, j| if j == i || j == i + 1 { entry(i, j - i) } else { 0.0 },
            );
            assert_values(&a, &singular_values(a.all()).unwrap());
        }
    }

    #[test]
    fn infinity_is_refused() {
        let a = Matrix::from_element(3, 3, f64::INFINITY);
        assert!(svd(a.all(), SingularVectors::Both).is_err() && singular_values(a.all()).is_err());
    }
}
