//! The range of a matrix, and what follows from it: rank, projection and the pseudo-inverse.
//!
//! No Householder reflectors are kept. The triangle's [`Inverse`] gives a matrix `F`, which is
//! `R⁻¹` at full rank, and the rows of `Q₁ = A F` are computed on demand. Its columns span the
//! range of a matrix within rounding of `A`, but are orthonormal only to `cond * eps`. Where that
//! matters, `Q₁` is factored in its turn as `Q₁ = Q R₂`, so that `Q = Q₁ R₂⁻¹`.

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

/// Up to this condition number, `Q₁ = A F` is orthonormal to `cond² eps`, which is rounding level,
/// so it needs no second factorisation.
pub const ORTHONORMAL_LIMIT: f64 = 4.0;
/// Up to this condition number, the projection is computed directly as `A x`, from the
/// least-squares solution `x`. Its error is `cond eps`, which is rounding level.
const DIRECT_PROJECTION_LIMIT: f64 = 32.0;

/// Computes the triangle of `a`, with no right-hand sides.
pub fn triangle_of<T: Scalar>(a: &dyn Rows<T>) -> Result<Triangle<T>> {
    let (m, n) = a.shape();
    check_room::<T>(m.min(n), n)?;
    reduce(&System::of(a), Method::Auto, false)
}

/// Computes the triangle of `Aᵀ`, with `weights` on the rows of `Aᵀ`. An error for NaN or inf gives
/// the position in `A`.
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

/// The nearly orthonormal basis `Q₁ = A F` of the range of `A`, as a source of rows.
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

/// Returns `R₂`, the R factor of `q1`. Returns `None` if `q1` is far from orthonormal, as it is
/// when a cut-off keeps rounding noise.
pub fn second_factor<T: Scalar>(q1: &dyn Rows<T>) -> Result<Option<Matrix<T>>> {
    /// The largest condition number of `R₂` that is accepted. At the very worst, `Q₁ R₂⁻¹` is
    /// orthonormal to the square of this number times eps.
    const SECOND_FACTOR_CONDITION_LIMIT: f64 = 16.0;
    let second = triangle_of(q1)?;
    if second.is_unscaled()
        && extremes(second.r(), &second.norms())?.cond() <= SECOND_FACTOR_CONDITION_LIMIT
    {
        Ok(Some(second.data))
    } else {
        Ok(None)
    }
}

/// Returns the numerical rank of `a`, by the [rule of the NumPy-compatible
/// functions](crate::rank::cutoff).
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

/// Returns the orthogonal projection of each column of `y` on the range of `a`.
pub fn project<T: Scalar>(
    a: Strided<'_>,
    y: Strided<'_>,
    threshold: Threshold,
) -> Result<Matrix<T>> {
    let (m, n) = a.shape();
    let (_, k) = y.shape();
    let mut result = zeros(m, k)?;
    check_room::<T>(m.min(n), n.saturating_add(k))?;
    let system = System::new(&a, &y, None);
    let triangle = reduce(&system, Method::Auto, true)?;
    let ((inverse, x), _) = invert_unscaled(&triangle, &Spectrum::of(&triangle)?, &a, threshold)?;
    if inverse.rank == m {
        return y.to_matrix();
    }
    let mut write_product = |source: &dyn Rows<T>, triangle: &Triangle<T>, x: Matrix<T>| {
        let negated = -x;
        map_rows(source, result.all_mut(), 2 * n * k, |_, mut rows, mut out| {
            triangle.store_rows(rows.all_mut());
            subtract_product(out.all_mut(), rows.all(), negated.all());
            scale_columns(out, |target| triangle.to_user_units(triangle.unknowns() + target, 1.0));
            Ok(())
        })
    };
    if inverse.rank == 0 || inverse.extremes.cond() <= DIRECT_PROJECTION_LIMIT {
        write_product(&a, &triangle, x)?;
    } else {
        let q1 = Orthogonalized { a: &a, triangle: &triangle, inverse: &inverse };
        let second = reduce(&System::new(&q1, &y, None), Method::Auto, false)?;
        let mut x = copy_of(second.z())?;
        solve_upper(second.r(), x.all_mut())?;
        write_product(&q1, &second, x)?;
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
        let transposed = a.transposed();
        let triangle = transposed_triangle::<T>(a, None, Method::Auto)?;
        let spectrum = Spectrum::of(&triangle)?;
        // The default rule also keeps values above NumPy's lower cut-off, unless they are noise.
        let has_full_rank_by_lower_cutoff = || -> Result<bool> {
            Ok(threshold.lower_cutoff.is_some()
                && spectrum.count(threshold.of_library()) == m
                && spectrum.judge(&triangle, &transposed, threshold)?.rank == m)
        };
        if (spectrum.count(threshold) == m || has_full_rank_by_lower_cutoff()?)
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
    /// Writes the transpose of the pseudo-inverse to `out`, which has the shape of `A` and holds
    /// zeros. The pseudo-inverse is `G (Q₁ᴴ Q₁)⁻¹ Q₁ᴴ`, where each column of `G` is the
    /// minimum-norm vector that `A` maps to the same place as that column of `F`.
    pub fn pinv_transposed(&self, out: ViewMut<'_, T>) -> Result<()> {
        let n = out.ncols();
        let inverse = self.inverse;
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

/// Returns the Hermitian matrix whose lower triangle is that of the square `a`. Imaginary parts on
/// the diagonal are dropped.
pub fn from_lower_triangle<T: Scalar>(a: Strided<'_>) -> Result<Matrix<T>> {
    let matrix: Matrix<T> = a.to_matrix()?;
    tabulate(matrix.nrows(), matrix.ncols(), |i, j| match i.cmp(&j) {
        std::cmp::Ordering::Greater => matrix[(i, j)],
        std::cmp::Ordering::Equal => T::from_real(matrix[(i, j)].real()),
        std::cmp::Ordering::Less => matrix[(j, i)].conjugate(),
    })
}
