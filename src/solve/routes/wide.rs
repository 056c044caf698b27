//! The shortest solution of a wide system, from the triangle of its transpose.
//!
//! With `M = Aᵀ`, solve `Mᴴ M w = conj(b)` and return `x = conj(M w)`. `A` is read in place.
//! Where this does not apply, it declines.

use crate::design::tiny::TINY;
use crate::design::{Rows, Strided, System, Weights, map_rows};
use crate::double::Double;
use crate::error::Result;
use crate::factor::EVEN_ORDERS;
use crate::factor::dense::solve_normal;
use crate::factor::estimate::{extremes, rounding_level};
use crate::factor::triangle::{SAFE_SQUARES, Triangle};
use crate::kernel::{Tile, subtract_extended, subtract_product};
use crate::matrix::{Columns, ColumnsMut, Matrix, ViewMut, as_column, copy_of, zeros};
use crate::scalar::{EPS, EPS32, NOISE_FLOOR, Scalar, largest_part, norm, sum_of_squares};
use crate::solve::geometry::range::{
    ORTHONORMAL_LIMIT, Orthogonalized, second_factor, transposed_triangle,
};
use crate::solve::inverse::Inverse;
use crate::solve::rank::cutoff::{Cutoff, Spectrum, Threshold};
use crate::solve::rank::noise;
use crate::solve::refine::{EXTENDED_ROUNDING, Equations, Iterate, contraction, relative_error};
use crate::solve::routes::triangle::invert_unscaled;
use crate::solve::{Method, Options, Residual, Solution};

/// Even in double-double, `x = M w` leaves a residual of `(cond eps)²`. This keeps that at rounding.
const CONDITION_LIMIT: f64 = 1e7;
/// Within this ratio of squared column norms, leaving the columns unscaled costs two digits at worst.
const LIKE_SQUARES: f64 = 1e4;

/// A solution whose error is this many times what its condition explains has small columns that hide
/// in the norm of `x`. The triangle, which scales them, does better.
const WORST_MAGNIFICATION: f64 = 1e3;

/// For `lstsq`.
pub fn unscaled<T: Scalar>(
    a: Strided<'_>,
    b: Strided<'_>,
    options: &Options,
) -> Result<Option<Solution<T>>> {
    let mut triangle = transposed_triangle(a, None, Method::Auto)?;
    let Some(right) = conjugated_in_range(&triangle, b)? else { return Ok(None) };
    let spectrum = Spectrum::deflating(&mut triangle, options.threshold)?;
    let mut solution = None;
    if spectrum.count(options.threshold) == a.shape().0 {
        solution = shortest(&triangle, a, &right, options)?;
    }
    if solution.is_none() && spectrum.rescaling::<T>(&a, options.threshold)?.is_none() {
        solution = at_any_rank(&triangle, &spectrum, a, right, options.threshold)?;
    }
    Ok(solution.map(|solution| Solution { singular_values: spectrum.into_values(), ..solution }))
}

/// `conj(b)`, if neither it nor the matrix needs scaling.
fn conjugated_in_range<T: Scalar>(
    triangle: &Triangle<T>,
    b: Strided<'_>,
) -> Result<Option<Matrix<T>>> {
    let mut right: Matrix<T> = b.to_matrix()?;
    right.conjugate_mut();
    let in_range = |j| {
        let square = sum_of_squares(right.col(j));
        SAFE_SQUARES.contains(&square) || (square == 0.0 && largest_part(right.col(j)) == 0.0)
    };
    Ok((triangle.is_unscaled() && (0..right.ncols()).all(in_range)).then_some(right))
}

/// The squared norms of the columns of `a` with row `i` times `factor(i)`, with no guard against overflow.
fn column_squares<T: Scalar>(
    a: Strided<'_>,
    factor: impl Fn(usize) -> f64 + Sync,
) -> Result<Matrix<f64>> {
    let (m, n) = a.shape();
    let mut squares = zeros::<f64>(n, 1)?;
    map_rows(&a.transposed(), squares.all_mut(), 2 * m, |_, block: ViewMut<'_, T>, mut out| {
        for j in 0..m {
            let factor = factor(j);
            out.col_mut(0)
                .iter_mut()
                .zip(block.col(j))
                .for_each(|(sum, entry)| *sum += entry.scale(factor).modulus_squared());
        }
        Ok(())
    })?;
    Ok(squares)
}

/// `conj(source w)`.
fn conjugated_product<T: Scalar>(source: &dyn Rows<T>, w: Matrix<T>) -> Result<Matrix<T>> {
    let (mut x, negated) = (zeros(source.shape().0, w.ncols())?, -w);
    map_rows(source, x.all_mut(), 2 * negated.len(), |_, block, mut out| {
        subtract_product(out.all_mut(), block.all(), negated.all());
        if T::COMPLEX {
            out.conjugate_mut();
        }
        Ok(())
    })?;
    Ok(x)
}

/// For columns of like size, at any rank and condition: `conj(x) = Q₁ (Q₁ᴴ Q₁)⁻¹ Fᴴ P conj(b)`, with
/// `Q₁ = M F` as in [`crate::solve::geometry::range`] and `P` the projection on the rows of `M`. It is backward
/// stable but not refined. The bounds are on the absolute errors.
fn at_any_rank<T: Scalar>(
    triangle: &Triangle<T>,
    spectrum: &Spectrum,
    a: Strided<'_>,
    right: Matrix<T>,
    threshold: Threshold,
) -> Result<Option<Solution<T>>> {
    let (transposed, level) = (a.transposed(), threshold.level(&spectrum.values, 0));
    // The rule that scales columns must not be turned on the rows.
    let ((inverse, _), _) =
        invert_unscaled(triangle, spectrum, &transposed, Threshold::explicit(threshold.cutoff))?;
    let mut lost = Vec::new();
    if threshold.is_default && inverse.rank < a.shape().0 {
        for (j, &square) in column_squares::<T>(a, |_| 1.0)?
            .iter()
            .enumerate()
            .filter(|(_, square)| square.sqrt() <= level)
        {
            let column = || Rows::<T>::to_matrix(&a.part((0, j), (a.shape().0, 1)));
            if square > 0.0 || largest_part(column()?.as_slice()) > 0.0 {
                lost.push(j);
            }
        }
    }

    let reachable = inverse.shorten(copy_of(right.all())?)?;
    let misfit = right - &reachable;
    let residuals = (0..misfit.ncols())
        .map(|j| Residual { square: sum_of_squares(misfit.col(j)), exponent: 0 })
        .collect();
    let mut rotated = inverse.contract(reachable)?;
    let x = if inverse.rank == 0 || inverse.extremes.cond() <= ORTHONORMAL_LIMIT {
        conjugated_product(&transposed, inverse.expand(rotated)?)?
    } else {
        let q1 = Orthogonalized { a: &transposed, triangle, inverse: &inverse }.to_matrix()?;
        let Some(second) = second_factor(&Strided::from(q1.all()))? else { return Ok(None) };
        solve_normal(second.all(), rotated.all_mut())?;
        conjugated_product(&Strided::from(q1.all()), rotated)?
    };
    let (largest, smallest) = (spectrum.values[0], spectrum.values[inverse.rank.max(1) - 1]);
    let bound = |j: usize| {
        rounding_level(a.shape().0) * largest / smallest
            * (norm(x.col(j)) + norm(misfit.col(j)) / smallest)
    };
    let error = (0..x.ncols()).map(bound).collect();
    Ok(Some(Solution { lost, ..Solution::new(x, residuals, error, inverse.rank) }))
}

/// For `solve`, which judges rank and error on weighted columns of unit length. At full row rank
/// every equation holds, so the weights do not change the solution.
pub fn on_unit_columns<T: Scalar>(
    a: Strided<'_>,
    b: Strided<'_>,
    weights: Option<Weights<'_>>,
    options: &Options,
) -> Result<Option<Solution<T>>> {
    let triangle = transposed_triangle::<T>(a, None, options.method)?;
    let Some(right) = conjugated_in_range(&triangle, b)? else { return Ok(None) };
    let roots = Weights::roots(weights, 0, a.shape().0)?;
    let squares = column_squares::<T>(a, |i| roots[i])?;
    if !squares.iter().all(|square| SAFE_SQUARES.contains(square)) {
        return Ok(None);
    }
    let reciprocals = squares.map(f64::recip);
    let scaled = transposed_triangle::<T>(
        a,
        Some(Weights::new(&Strided::from(reciprocals.all()))?),
        options.method,
    )?;
    let sizes: Vec<f64> =
        roots.iter().enumerate().map(|(i, root)| scaled.stored(i, root.recip())).collect();
    let mut cond = extremes(scaled.r(), &sizes)?.cond();
    // The rank does not depend on the sizes of the rows, unless one may be rounding noise.
    let lengths = triangle.norms();
    let longest = lengths.iter().fold(0.0, |most: f64, &length| most.max(length)).min(1.0);
    let is_plain = |i: usize| roots[i] > 0.0 && lengths[i] > TINY * longest;
    if options.threshold.is_default
        && !options.threshold.clears(cond)
        && (0..roots.len()).all(is_plain)
    {
        cond = extremes(scaled.r(), &scaled.norms())?.cond();
    }
    // Takes the bounds on the absolute errors to relative ones, on those columns.
    let restate = |mut solution: Solution<T>, cond: f64| {
        let (widest, rounded) = (squares.max().sqrt(), if options.single { EPS32 } else { EPS });
        for (target, error) in solution.error.iter_mut().enumerate() {
            let terms = solution
                .x
                .col(target)
                .iter()
                .zip(&squares)
                .map(|(x, square)| x.modulus_squared() * square);
            let length = terms.sum::<f64>().sqrt();
            *error = relative_error(*error * widest + rounded * length, length);
        }
        let is_sound =
            |&error: &f64| error <= WORST_MAGNIFICATION * options.tolerance.max(EPS * cond);
        solution.error.iter().all(is_sound).then_some(Solution { cond, ..solution })
    };
    let (m, n) = a.shape();
    // The largest singular value of unit columns is at least the root of `n / m`.
    let level = noise::level(m, n, options.threshold.is_single()) / (n as f64 / m as f64).sqrt();
    if options
        .threshold
        .clears(cond * if options.threshold.is_default { level.max(1.0) } else { 1.0 })
        && let Some(solution) = shortest(&triangle, a, &right, options)?
    {
        return Ok(restate(solution, cond));
    }
    let shortest_row =
        lengths.iter().copied().filter(|&length| length > 0.0).fold(f64::MAX, f64::min);
    let is_graded = lengths.iter().any(|length| length.ldexp(-EVEN_ORDERS) > shortest_row);

    if weights.is_some() || is_graded || options.threshold.is_single() {
        return Ok(None);
    }

    // Columns of like size need no scaling, if the rank is the same and clear without it.
    let (judged, given) = (Spectrum::of(&scaled)?, Spectrum::of(&triangle)?);
    let by_noise = Threshold::explicit(Cutoff::Absolute(NOISE_FLOOR * noise::level(m, n, false)));
    let rank =
        judged.count(if options.threshold.is_default { by_noise } else { options.threshold });
    let noise = rounding_level(a.shape().0) * given.values[0];
    let threshold = Threshold::explicit(Cutoff::Absolute(noise));
    let refused = options.method == Method::Qr && rank < a.shape().0;
    if squares.max() > LIKE_SQUARES * squares.min()
        || rank == 0
        || given.count(threshold) != rank
        || refused
    {
        return Ok(None);
    }
    let cond = judged.values[0] / judged.values[rank - 1];
    Ok(at_any_rank(&triangle, &given, a, right, threshold)?
        .and_then(|solution| restate(solution, cond)))
}

/// The solutions, with bounds on their absolute errors before they are rounded.
fn shortest<T: Scalar>(
    triangle: &Triangle<T>,
    a: Strided<'_>,
    right: &Matrix<T>,
    options: &Options,
) -> Result<Option<Solution<T>>> {
    let ((m, n), k) = (a.shape(), right.ncols());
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
    let transposed = a.transposed();
    let mut bounds: Vec<f64> = lengths.iter().map(|length| shrink * length).collect();
    let x = if refine {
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
        Equations { system: &system, triangle, l2: &[], extra: Some(right) }.refine(
            &inverse,
            &mut iterates,
            options.steps,
        )?;
        bounds = iterates.iter().map(|iterate| iterate.bound * extremes.smallest).collect();
        let mut x = zeros::<T>(n, k)?;
        map_rows(&transposed, x.all_mut(), 16 * m * k, |_, block, mut out| {
            for (target, iterate) in iterates.iter().enumerate() {
                let mut r = Tile::new(block.nrows(), 2)?;
                subtract_extended(r.view_mut(), block.all(), &iterate.y);
                out.columns_mut(target, 1).copy_from(&as_column(r.view().col(0)));
            }
            Ok(())
        })?;
        x.apply(|entry| *entry = T::ZERO - entry.conjugate());
        x
    } else {
        conjugated_product(&transposed, w)?
    };
    Ok(Some(Solution::new(x, vec![Residual::default(); k], bounds, m)))
}
