//! The range of a matrix, and what follows from it: rank, projection and the pseudo-inverse.
//!
//! No reflectors are kept. The rows of `Q₁ = A F` are made on demand from the triangle's
//! [`Inverse`]. They span the range of a matrix within rounding of `A`, but are orthonormal only to
//! `cond * eps`. So where that matters, `Q₁` is reduced in its turn, and `Q = Q₁ R₂⁻¹`.

use crate::design::map_rows;
use crate::design::{Rows, Strided, System, Weights};
use crate::error::{Error, Result};
use crate::factor::dense::{solve_normal, solve_upper};
use crate::factor::estimate::extremes;
use crate::factor::triangle::Triangle;
use crate::kernel::{Tile, scale_columns, subtract_product};
use crate::matrix::{
    Columns, ColumnsMut, Matrix, ViewMut, adjoint_of, check_room, copy_of, tabulate, zeros,
};
use crate::rank::cutoff::{Spectrum, Threshold};
use crate::scalar::Scalar;
use crate::solve::Method;
use crate::solve::dense::triangle::invert_unscaled;
use crate::solve::inverse::Inverse;
use crate::solve::reduction::reduce;

/// Up to this condition number `Q₁` is orthonormal to `cond² eps`, which is rounding level.
pub const ORTHONORMAL_LIMIT: f64 = 4.0;
/// Up to this one `A x` is the projection to `cond eps`, which is rounding level.
const DIRECT_LIMIT: f64 = 32.0;

/// The triangle of `a` alone.
pub fn triangle_of<T: Scalar>(a: &dyn Rows<T>) -> Result<Triangle<T>> {
    let (m, n) = a.shape();
    check_room::<T>(m.min(n), n)?;
    reduce(&System::of(a), Method::Auto, false)
}

/// The triangle of `Aᵀ`, with rows weighted.
pub fn transposed_triangle<T: Scalar>(
    a: Strided<'_>,
    weights: Option<Weights<'_>>,
    method: Method,
) -> Result<Triangle<T>> {
    reduce(&System { weights, ..System::of(&a.transposed()) }, method, false).map_err(|error| {
        match error {
            Error::NotFinite { input, row, column } => {
                Error::NotFinite { input, row: column, column: row }
            }
            other => other,
        }
    })
}

/// The rows of `A F`.
pub struct Orthogonalized<'a, T: Scalar> {
    pub a: &'a dyn Rows<T>,
    pub triangle: &'a Triangle<T>,
    pub inverse: &'a Inverse<'a, T>,
}

impl<T: Scalar> Rows<T> for Orthogonalized<'_, T> {
    fn shape(&self) -> (usize, usize) {
        (self.a.shape().0, self.inverse.rank)
    }

    fn fill(&self, start: usize, out: ViewMut<'_, T>) -> Result<()> {
        let mut rows = Tile::new(out.nrows(), self.a.shape().1)?;
        self.a.fill(start, rows.view_mut())?;
        self.triangle.store_rows(rows.view_mut());
        self.inverse.transform(rows.view_mut(), out)
    }
}

/// `R₂`, unless `q1` is far from orthonormal, as it is when a cut-off keeps rounding noise.
pub fn second_factor<T: Scalar>(q1: &dyn Rows<T>) -> Result<Option<Matrix<T>>> {
    /// `Q₁ R₂⁻¹` is orthonormal to this squared, in units of eps, at the very worst.
    const USABLE_LIMIT: f64 = 16.0;
    let second = triangle_of(q1)?;
    Ok((second.is_unscaled() && extremes(second.r(), &second.norms())?.cond() <= USABLE_LIMIT)
        .then_some(second.data))
}

/// The rank by the drop-ins' rule.
pub fn matrix_rank<T: Scalar>(a: Strided<'_>, threshold: Threshold) -> Result<usize> {
    let (m, n) = a.shape();
    if m < n {
        check_room::<T>(m, m)?;
        let spectrum =
            Spectrum::deflating(&mut transposed_triangle::<T>(a, None, Method::Auto)?, threshold)?;
        if spectrum.count(threshold) == m || spectrum.rescaling::<T>(&a, threshold)?.is_none() {
            return Ok(spectrum.count(threshold));
        }
    }
    let mut triangle = triangle_of::<T>(&a)?;
    Ok(Spectrum::deflating(&mut triangle, threshold)?.judge(&triangle, &a, threshold)?.rank)
}

/// The projection of each column of `y` on the range of `a`.
pub fn project<T: Scalar>(
    a: Strided<'_>,
    y: Strided<'_>,
    threshold: Threshold,
) -> Result<Matrix<T>> {
    let ((m, n), k) = (a.shape(), y.shape().1);
    let mut result = zeros(m, k)?;
    check_room::<T>(m.min(n), n.saturating_add(k))?;
    let system = System::new(&a, &y, None);
    let triangle = reduce(&system, Method::Auto, true)?;
    let ((inverse, x), _) = invert_unscaled(&triangle, &Spectrum::of(&triangle)?, &a, threshold)?;
    if inverse.rank == m {
        return y.to_matrix();
    }
    let mut combine = |source: &dyn Rows<T>, triangle: &Triangle<T>, x: Matrix<T>| {
        let negated = -x;
        map_rows(source, result.all_mut(), 2 * n * k, |_, mut rows, mut out| {
            triangle.store_rows(rows.all_mut());
            subtract_product(out.all_mut(), rows.all(), negated.all());
            scale_columns(out, |target| triangle.unstored(triangle.unknowns() + target, 1.0));
            Ok(())
        })
    };
    if inverse.rank == 0 || inverse.extremes.cond() <= DIRECT_LIMIT {
        combine(&a, &triangle, x)?;
    } else {
        let q1 = Orthogonalized { a: &a, triangle: &triangle, inverse: &inverse };
        let second = reduce(&System::new(&q1, &y, None), Method::Auto, false)?;
        let mut x = copy_of(second.z())?;
        solve_upper(second.r(), x.all_mut())?;
        combine(&q1, &second, x)?;
    }
    Ok(result)
}

/// Writes the transpose of the pseudo-inverse to `out`, which has the shape of `a` and holds zeros.
/// Returns the rank.
pub fn pinv_transposed<T: Scalar>(
    a: Strided<'_>,
    threshold: Threshold,
    mut out: ViewMut<'_, T>,
) -> Result<usize> {
    let (m, n) = a.shape();
    if m < n {
        // At full row rank, and with columns of like size, the transpose can stand in.
        let (transposed, triangle) =
            (a.transposed(), transposed_triangle::<T>(a, None, Method::Auto)?);
        let spectrum = Spectrum::of(&triangle)?;
        let is_reprieved = || -> Result<bool> {
            let numpy = threshold.reprieve.map(|_| spectrum.count(threshold.of_peer()));
            Ok(numpy == Some(m) && spectrum.judge(&triangle, &transposed, threshold)?.rank == m)
        };
        if (spectrum.count(threshold) == m || is_reprieved()?)
            && spectrum.rescaling::<T>(&a, threshold)?.is_none()
        {
            let ((inverse, _), _) = invert_unscaled(&triangle, &spectrum, &transposed, threshold)?;
            let mut result = zeros(n, m)?;
            Orthogonalized { a: &transposed, triangle: &triangle, inverse: &inverse }
                .pinv_transposed(result.all_mut())?;
            Strided::from(result.all()).transposed().read(out.all_mut());
            return Ok(inverse.rank);
        }
    }
    let mut triangle = triangle_of::<T>(&a)?;
    let spectrum = Spectrum::deflating(&mut triangle, threshold)?;
    let ((inverse, _), _) = invert_unscaled(&triangle, &spectrum, &a, threshold)?;
    Orthogonalized { a: &a, triangle: &triangle, inverse: &inverse }.pinv_transposed(out)?;
    Ok(inverse.rank)
}

impl<T: Scalar> Orthogonalized<'_, T> {
    /// The pseudo-inverse is `G (Q₁ᴴ Q₁)⁻¹ Q₁ᴴ`, where `G` is `F` with its columns shortened.
    pub fn pinv_transposed(&self, out: ViewMut<'_, T>) -> Result<()> {
        let (n, inverse) = (out.ncols(), self.inverse);
        if inverse.rank == 0 {
            return Ok(());
        }
        let mut right = adjoint_of(inverse.shorten(inverse.root()?)?.all())?;
        if inverse.extremes.cond() > ORTHONORMAL_LIMIT
            && let Some(second) = second_factor(self)?
        {
            solve_normal(second.all(), right.all_mut())?;
        }
        right.neg_mut();
        map_rows(self, out, 3 * n * inverse.rank, |_, q1, mut out| {
            subtract_product(out.all_mut(), q1.all(), right.all());
            if T::COMPLEX {
                out.conjugate_mut();
            }
            self.triangle.store_rows(out);
            Ok(())
        })
    }
}

/// The Hermitian matrix whose lower triangle is that of the square `a`.
pub fn from_lower_triangle<T: Scalar>(a: Strided<'_>) -> Result<Matrix<T>> {
    let given: Matrix<T> = a.to_matrix()?;
    tabulate(given.nrows(), given.ncols(), |i, j| match i.cmp(&j) {
        std::cmp::Ordering::Greater => given[(i, j)],
        std::cmp::Ordering::Equal => T::from_real(given[(i, j)].real()),
        std::cmp::Ordering::Less => given[(j, i)].conjugate(),
    })
}
