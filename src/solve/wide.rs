//! The shortest solution of a wide system of full row rank, from the triangle of its transpose.
//!
//! With `M = Aᵀ`, solve `Mᴴ M w = conj(b)` and return `x = conj(M w)`. `A` is read in place, twice.
//! Where this does not apply, it returns `None` and the general route takes over.

use super::inverse::Inverse;
use super::rank::Spectrum;
use super::refine::{EXTENDED_ROUNDING, Equations, Iterate, contraction, relative_error};
use super::stream::map_rows;
use super::{Options, Residual, Solution};
use crate::design::{Rows, Strided, System, Weights};
use crate::double::Double;
use crate::error::{Error, Result};
use crate::factor::estimate::extremes;
use crate::factor::reduce::{Route, reduce};
use crate::factor::triangle::{SAFE_SQUARES, Triangle};
use crate::kernel::{Tile, subtract_extended, subtract_product};
use crate::matrix::{Columns, ColumnsMut, Matrix, as_column, copy_of, zeros};
use crate::scalar::{EPS, Scalar, largest_part, norm, sum_of_squares};

/// Even in double-double, `x = M w` leaves a residual of `(cond eps)²`. This keeps that at rounding.
const CONDITION_LIMIT: f64 = 1e7;
/// An error this many times the tolerance means that small columns hide in the norm of `x`. The
/// general route, which scales them, then does better.
const WORST_MAGNIFICATION: f64 = 1e3;

/// The triangle of `Aᵀ`, with rows weighted.
pub fn transposed_triangle<T: Scalar>(
    a: Strided<'_>,
    weights: Option<Weights<'_>>,
    route: Route,
) -> Result<Triangle<T>> {
    let none = Strided::constant(&0.0, a.shape().1, 0);
    reduce(&System::new(&a.transposed(), &none, weights), route).map_err(|error| match error {
        Error::NotFinite { input, row, column } => {
            Error::NotFinite { input, row: column, column: row }
        }
        other => other,
    })
}

/// For `lstsq`.
pub fn as_given<T: Scalar>(
    a: Strided<'_>,
    b: Strided<'_>,
    options: &Options<'_>,
) -> Result<Option<Solution<T>>> {
    let triangle = transposed_triangle(a, None, Route::Fastest)?;
    let spectrum = Spectrum::of(&triangle)?;
    if spectrum.count(options.threshold) < a.shape().0 {
        return Ok(None);
    }
    let solution = shortest(&triangle, a, b, options)?;
    Ok(solution.map(|solution| Solution { singular_values: spectrum.into_values(), ..solution }))
}

/// For `solve`, which judges rank and error on columns of unit length.
pub fn at_face_value<T: Scalar>(
    a: Strided<'_>,
    b: Strided<'_>,
    options: &Options<'_>,
) -> Result<Option<Solution<T>>> {
    let (m, n) = a.shape();
    let triangle = transposed_triangle::<T>(a, None, options.route())?;
    let mut squares = zeros::<f64>(n, 1)?;
    map_rows(
        &a.transposed(),
        squares.all_mut(),
        2 * m,
        |_, block: crate::matrix::ViewMut<'_, T>, mut out| {
            for j in 0..m {
                out.col_mut(0)
                    .iter_mut()
                    .zip(block.col(j))
                    .for_each(|(sum, entry)| *sum += entry.modulus_squared());
            }
            Ok(())
        },
    )?;
    if !squares.iter().all(|square| SAFE_SQUARES.contains(square)) {
        return Ok(None);
    }
    let reciprocals = squares.map(f64::recip);
    let scaled = transposed_triangle::<T>(
        a,
        Some(Weights::new(&Strided::from(reciprocals.all()))?),
        options.route(),
    )?;
    let sizes: Vec<f64> = scaled.exponents.iter().map(|exponent| 1.0.ldexp(-exponent)).collect();
    let cond = extremes(scaled.r(), &sizes)?.cond();
    if !options.threshold.clears(cond) {
        return Ok(None);
    }
    let Some(mut solution) = shortest(&triangle, a, b, options)? else { return Ok(None) };
    let widest = squares.max().sqrt();
    for (target, error) in solution.error.iter_mut().enumerate() {
        let x = solution.x.col(target);
        let length = x
            .iter()
            .zip(&squares)
            .map(|(x, square)| x.modulus_squared() * square)
            .sum::<f64>()
            .sqrt();
        let rounded = if options.single { crate::scalar::EPS32 } else { EPS };
        *error = relative_error(*error * widest + rounded * length, length);
    }
    let sound =
        solution.error.iter().all(|&error| error <= WORST_MAGNIFICATION * options.tolerance);
    Ok(sound.then_some(Solution { cond, ..solution }))
}

/// The solutions, with bounds on their absolute errors before they are rounded.
fn shortest<T: Scalar>(
    triangle: &Triangle<T>,
    a: Strided<'_>,
    b: Strided<'_>,
    options: &Options<'_>,
) -> Result<Option<Solution<T>>> {
    let ((m, n), k) = (a.shape(), b.shape().1);
    let right: Matrix<T> = Rows::<T>::to_matrix(&b)?.conjugate();
    let in_range = |j| {
        let square = sum_of_squares(right.col(j));
        SAFE_SQUARES.contains(&square) || (square == 0.0 && largest_part(right.col(j)) == 0.0)
    };
    if triangle.exponents.iter().any(|&exponent| exponent != 0) || !(0..k).all(in_range) {
        return Ok(None);
    }
    let norms = triangle.norms();
    let extremes = extremes(triangle.r(), &norms)?;
    let (inverse, _) = Inverse::triangular(triangle, norms, extremes)?;
    let shrink = contraction(&inverse);
    let refine = shrink > options.tolerance;
    if extremes.cond() > CONDITION_LIMIT
        || (refine && options.steps.min(options.passes / k.max(1)) < 3)
    {
        return Ok(None);
    }

    let rotated = inverse.contract(copy_of(right.all())?)?;
    let lengths: Vec<f64> = (0..k).map(|j| norm(rotated.col(j))).collect();
    let w = inverse.expand(rotated)?;
    let (transposed, mut x) = (a.transposed(), zeros::<T>(n, k)?);
    let mut bounds: Vec<f64> = lengths.iter().map(|length| shrink * length).collect();
    if refine {
        // Bounds are on `w`. Times the smallest singular value, they bound `M w`.
        let of_w = |target: usize, relative: f64| relative * lengths[target] / extremes.smallest;
        let start = |target| Iterate {
            target,
            y: w.col(target).iter().map(|&w| Double::from(w)).collect(),
            bound: of_w(target, shrink),
            // The residual, which is up to `cond` times larger, must be small too.
            goal: of_w(target, EPS / extremes.cond()),
            floor: of_w(target, EXTENDED_ROUNDING * extremes.cond()),
            rss: None,
            energy: f64::INFINITY,
        };
        let mut iterates: Vec<_> = (0..k).map(start).collect();
        let zero = Strided::constant(&0.0, n, k);
        let system = System::new(&transposed, &zero, None);
        Equations { system: &system, exponents: &[], l2: &[], extra: Some(&right) }.refine(
            &inverse,
            &mut iterates,
            options.steps,
        )?;
        bounds = iterates.iter().map(|iterate| iterate.bound * extremes.smallest).collect();
        map_rows(&transposed, x.all_mut(), 16 * m * k, |_, block, mut out| {
            for (target, iterate) in iterates.iter().enumerate() {
                let mut r = Tile::new(block.nrows(), 2)?;
                subtract_extended(r.view_mut(), block.all(), &iterate.y);
                out.columns_mut(target, 1).copy_from(&as_column(r.view().col(0)));
            }
            Ok(())
        })?;
    } else {
        map_rows(&transposed, x.all_mut(), 2 * m * k, |_, block, out| {
            subtract_product(out, block.all(), w.all());
            Ok(())
        })?;
    }
    x.apply(|entry| *entry = T::ZERO - entry.conjugate());
    Ok(Some(Solution {
        x,
        residuals: vec![Residual::default(); k],
        error: bounds,
        ..Solution::empty(m)?
    }))
}
