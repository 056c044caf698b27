//! `lstsq` and `solve` on a wide array: their rank rules and error bounds, around the
//! [minimum-norm solution](super::minimum_norm). Each function declines a problem that the triangle
//! of the matrix itself would solve better.

use super::centring::{Centring, Transposed, UNSCALED_RANGE};
use super::minimum_norm::{self, Accuracy, MinimumNorm};
use super::normal_inverse::NormalInverse;
use crate::design::tiny::TINY;
use crate::design::{Rows, Strided, System, Weights, map_rows};
use crate::error::{Error, Result};
use crate::factor::EVEN_ORDERS;
use crate::factor::dense::solve_normal;
use crate::factor::estimate::{extremes, rounding_level};
use crate::factor::triangle::{SAFE_SQUARES, Triangle};
use crate::kernel::subtract_product;
use crate::matrix::{Columns, ColumnsMut, Matrix, ViewMut, copy_of, zeros};
use crate::rank::cutoff::{Cutoff, Spectrum, Threshold};
use crate::rank::noise;
use crate::scalar::{EPS, NOISE_FLOOR, Scalar, largest_part, norm, sum_of_squares};
use crate::solve::dense::triangle::invert_unscaled;
use crate::solve::geometry::range::{
    ORTHONORMAL_LIMIT, Orthogonalized, second_factor, transposed_triangle,
};
use crate::solve::reduction::reduce;
use crate::solve::refine::relative_error;
use crate::solve::{Method, Options, Residual, Solution};

/// Within this ratio of squared column norms, leaving the columns unscaled costs two digits at
/// worst.
const UNSCALED_COLUMN_RATIO: f64 = 1e4;

/// A solution is declined if its error bound is this many times what the condition number explains.
/// That happens when the columns differ much in size, and the triangle, which scales them, does better.
const WORST_MAGNIFICATION: f64 = 1e3;

/// Solves a wide problem of `lstsq`, which judges the rank on the singular values of the matrix as
/// given.
pub fn lstsq<T: Scalar>(
    a: Strided<'_>,
    b: Strided<'_>,
    options: &Options,
) -> Result<Option<Solution<T>>> {
    let mut triangle = transposed_triangle(a, None, Method::Auto)?;
    let Some(right) = targets_in_range(&triangle, b)? else { return Ok(None) };
    let spectrum = Spectrum::deflating(&mut triangle, options.threshold)?;
    let mut solution = None;
    if spectrum.count(options.threshold) == a.shape().0 {
        solution = at_full_row_rank(&triangle, a, &right, options)?;
    }
    if solution.is_none() && spectrum.rescaling::<T>(&a, options.threshold)?.is_none() {
        solution = at_any_rank(&triangle, &spectrum, a, right, options.threshold)?;
    }
    Ok(solution.map(|solution| Solution { singular_values: spectrum.into_values(), ..solution }))
}

/// Returns a copy of `b`, if neither it nor the matrix of `triangle` needs scaling.
fn targets_in_range<T: Scalar>(
    triangle: &Triangle<T>,
    b: Strided<'_>,
) -> Result<Option<Matrix<T>>> {
    let right: Matrix<T> = b.to_matrix()?;
    let in_range = |j| {
        let square = sum_of_squares(right.col(j));
        SAFE_SQUARES.contains(&square) || (square == 0.0 && largest_part(right.col(j)) == 0.0)
    };
    Ok((triangle.is_unscaled() && (0..right.ncols()).all(in_range)).then_some(right))
}

/// Computes the squared norms of the columns of `a`, with row `i` multiplied by `factor(i)`. There
/// is no guard against overflow.
fn column_squares<T: Scalar>(
    a: Strided<'_>,
    factor: impl Fn(usize) -> f64 + Sync,
) -> Result<Matrix<f64>> {
    let (m, n) = a.shape();
    let mut squares = zeros::<f64>(n, 1)?;
    map_rows(&a.transposed(), squares.all_mut(), 2 * m, |_, block: ViewMut<'_, T>, mut out| {
        for i in 0..m {
            let factor = factor(i);
            for (sum, entry) in out.col_mut(0).iter_mut().zip(block.col(i)) {
                *sum += entry.scale(factor).modulus_squared();
            }
        }
        Ok(())
    })?;
    Ok(squares)
}

/// Computes the complex conjugate of the product `source w`.
fn conjugated_product<T: Scalar>(source: &dyn Rows<T>, w: Matrix<T>) -> Result<Matrix<T>> {
    let mut x = zeros(source.shape().0, w.ncols())?;
    let negated = -w;
    map_rows(source, x.all_mut(), 2 * negated.len(), |_, block, mut out| {
        subtract_product(out.all_mut(), block.all(), negated.all());
        if T::COMPLEX {
            out.conjugate_mut();
        }
        Ok(())
    })?;
    Ok(x)
}

/// Computes the minimum-norm solutions for columns of like size, at any rank and condition number.
///
/// The formula is `conj(x) = Q₁ (Q₁ᴴ Q₁)⁻¹ Fᴴ P conj(b)`, where `M = Aᵀ`, `Q₁ = M F` as in
/// [`crate::solve::geometry::range`], and `P` is the projection on the row space of `M`. It is
/// backward stable but not refined. The solution's bounds are on the absolute errors.
fn at_any_rank<T: Scalar>(
    triangle: &Triangle<T>,
    spectrum: &Spectrum,
    a: Strided<'_>,
    mut right: Matrix<T>,
    threshold: Threshold,
) -> Result<Option<Solution<T>>> {
    right.conjugate_mut();
    let (m, _) = a.shape();
    let transposed = a.transposed();
    let level = threshold.level(&spectrum.values, 0);
    // The cut-off is passed as explicit, since the default rule would rescale the rows of `A`.
    let ((inverse, _), _) =
        invert_unscaled(triangle, spectrum, &transposed, Threshold::explicit(threshold.cutoff))?;
    let mut lost = Vec::new();
    if threshold.is_default && inverse.rank < m {
        for (j, &square) in column_squares::<T>(a, |_| 1.0)?.iter().enumerate() {
            // A square of zero may have underflowed, which only the entries themselves can tell.
            let column = || Rows::<T>::to_matrix(&a.part((0, j), (m, 1)));
            if square.sqrt() <= level && (square > 0.0 || largest_part(column()?.as_slice()) > 0.0)
            {
                lost.push(j);
            }
        }
    }

    let projected = inverse.shorten(copy_of(right.all())?)?;
    let misfit = right - &projected;
    let residuals = (0..misfit.ncols())
        .map(|j| Residual { square: sum_of_squares(misfit.col(j)), exponent: 0 })
        .collect();
    let mut rotated = inverse.contract(projected)?;
    let x = if inverse.rank == 0 || inverse.extremes.cond() <= ORTHONORMAL_LIMIT {
        conjugated_product(&transposed, inverse.expand(rotated)?)?
    } else {
        let q1 = Orthogonalized { a: &transposed, triangle, inverse: &inverse }.to_matrix()?;
        let Some(second) = second_factor(&Strided::from(q1.all()))? else { return Ok(None) };
        solve_normal(second.all(), rotated.all_mut())?;
        conjugated_product(&Strided::from(q1.all()), rotated)?
    };
    let largest = spectrum.values[0];
    let smallest = spectrum.values[inverse.rank.max(1) - 1];
    let bound = |j: usize| {
        rounding_level(m) * largest / smallest * (norm(x.col(j)) + norm(misfit.col(j)) / smallest)
    };
    let error = (0..x.ncols()).map(bound).collect();
    Ok(Some(Solution { lost, ..Solution::new(x, residuals, error, inverse.rank) }))
}

/// Solves a wide problem of `solve`, which judges rank and error on weighted columns of unit
/// length. At full row rank every equation holds, so the weights do not change the solution.
pub fn on_unit_columns<T: Scalar>(
    a: Strided<'_>,
    b: Strided<'_>,
    weights: Option<Weights<'_>>,
    options: &Options,
) -> Result<Option<Solution<T>>> {
    let triangle = transposed_triangle::<T>(a, None, options.method)?;
    let Some(right) = targets_in_range(&triangle, b)? else { return Ok(None) };
    let (m, n) = a.shape();
    let roots = Weights::roots(weights, 0, m)?;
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
    let row_lengths = triangle.norms();
    let longest = row_lengths.iter().fold(0.0, |most: f64, &length| most.max(length)).min(1.0);
    let is_substantial = |i: usize| roots[i] > 0.0 && row_lengths[i] > TINY * longest;
    if options.threshold.is_default
        && !options.threshold.clears(cond)
        && (0..roots.len()).all(is_substantial)
    {
        cond = extremes(scaled.r(), &scaled.norms())?.cond();
    }

    let with_relative_errors = |mut solution: Solution<T>, cond: f64| {
        make_errors_relative(&mut solution, &squares, options);
        let is_sound =
            |&error: &f64| error <= WORST_MAGNIFICATION * options.tolerance.max(EPS * cond);
        solution.error.iter().all(is_sound).then_some(Solution { cond, ..solution })
    };
    // The largest singular value of unit columns is at least the root of `n / m`.
    let level = noise::level(m, n, options.threshold.is_single()) / (n as f64 / m as f64).sqrt();
    let noise_allowance = if options.threshold.is_default { level.max(1.0) } else { 1.0 };
    if options.threshold.clears(cond * noise_allowance)
        && let Some(solution) = at_full_row_rank(&triangle, a, &right, options)?
    {
        return Ok(with_relative_errors(solution, cond));
    }
    let shortest_row =
        row_lengths.iter().copied().filter(|&length| length > 0.0).fold(f64::MAX, f64::min);
    let is_graded = row_lengths.iter().any(|length| length.ldexp(-EVEN_ORDERS) > shortest_row);
    if weights.is_some() || is_graded || options.threshold.is_single() {
        return Ok(None);
    }

    // Columns of like size need no scaling, if the rank is the same and clear without it.
    let judged = Spectrum::of(&scaled)?;
    let given = Spectrum::of(&triangle)?;
    let by_noise = Threshold::explicit(Cutoff::Absolute(NOISE_FLOOR * noise::level(m, n, false)));
    let rank =
        judged.count(if options.threshold.is_default { by_noise } else { options.threshold });
    let noise = rounding_level(m) * given.values[0];
    let threshold = Threshold::explicit(Cutoff::Absolute(noise));
    let refused = options.method == Method::Qr && rank < m;
    if squares.max() > UNSCALED_COLUMN_RATIO * squares.min()
        || rank == 0
        || given.count(threshold) != rank
        || refused
    {
        return Ok(None);
    }
    let cond = judged.values[0] / judged.values[rank - 1];
    Ok(at_any_rank(&triangle, &given, a, right, threshold)?
        .and_then(|solution| with_relative_errors(solution, cond)))
}

/// Returns the accuracy that `options` ask for, when the errors will be multiplied by
/// `magnification`.
fn accuracy(options: &Options, targets: usize, magnification: f64) -> Accuracy {
    /// Refinement in the space of the rows takes up to this many passes.
    const PASSES_NEEDED: usize = 3;
    let may_refine = options.steps.min(options.passes / targets.max(1)) >= PASSES_NEEDED;
    Accuracy { tolerance: options.tolerance / magnification, goal: EPS, may_refine }
}

/// Computes the solutions at full row rank, with bounds on their absolute errors before they are
/// rounded.
fn at_full_row_rank<T: Scalar>(
    triangle: &Triangle<T>,
    a: Strided<'_>,
    b: &Matrix<T>,
    options: &Options,
) -> Result<Option<Solution<T>>> {
    let (m, k) = b.shape();
    let inverse = NormalInverse::of_triangle(triangle, 0.0, &triangle.norms())?;
    let transposed = Transposed { a: &a, centring: &Centring::none(m) };
    let solution = minimum_norm::solve(&transposed, &inverse, b, accuracy(options, k, 1.0))?;
    Ok(solution.map(|MinimumNorm { x, bounds, .. }| {
        Solution::new(x, vec![Residual::default(); k], bounds, m)
    }))
}

/// Takes the bounds on absolute errors to relative ones, for columns that are scaled to unit length
/// from the squared norms `squares`.
fn make_errors_relative<T: Scalar>(
    solution: &mut Solution<T>,
    squares: &Matrix<f64>,
    options: &Options,
) {
    let longest = squares.max().sqrt();
    let rounding = options.result_epsilon();
    for (target, error) in solution.error.iter_mut().enumerate() {
        let terms = solution.x.col(target).iter().zip(squares);
        let length = terms.map(|(x, square)| x.modulus_squared() * square).sum::<f64>().sqrt();
        *error = relative_error(*error * longest + rounding * length, length);
    }
}

/// Solves a problem of `solve` that has the same ridge `l2` on every unknown. The condition number
/// and the errors are stated for columns of unit length, so this declines columns of unlike
/// lengths.
pub fn ridge<T: Scalar>(
    a: Strided<'_>,
    b: Strided<'_>,
    weights: Option<&dyn Rows<f64>>,
    l2: f64,
    options: &Options,
) -> Result<Option<Solution<T>>> {
    /// The largest ratio of the lengths of two penalised columns.
    const LENGTH_RATIO: f64 = 8.0;
    let (m, n) = a.shape();
    let centring = match weights {
        Some(weights) => Centring::new(weights.to_matrix()?.data.into(), false),
        None => Some(Centring::none(m)),
    };
    let Some(centring) = centring else { return Ok(None) };
    let squares = column_squares::<T>(a, |i| centring.roots[i])?.add_scalar(l2);
    let largest_square = LENGTH_RATIO.powi(2) * squares.min();
    let is_alike = |square: &f64| UNSCALED_RANGE.contains(square) && *square <= largest_square;
    if !options.threshold.is_default || !squares.iter().all(is_alike) {
        return Ok(None);
    }
    let transposed = Transposed { a: &a, centring: &centring };
    let triangle = match reduce::<T>(&System::of(&transposed), options.method, false) {
        Err(Error::NotFinite { .. }) => return Ok(None),
        outcome => outcome?,
    };
    let Some(b) = targets_in_range(&triangle, b)? else { return Ok(None) };
    let inverse = NormalInverse::of_triangle(&triangle, l2, &vec![1.0; m])?;
    // The matrix has a null space, on which only the ridge acts.
    let cond = inverse.extremes.largest.max(l2.sqrt()) / l2.sqrt();
    if !options.threshold.clears(LENGTH_RATIO * cond) {
        return Ok(None);
    }
    let accuracy = accuracy(options, b.ncols(), LENGTH_RATIO);
    let Some(MinimumNorm { x, residual_norms, bounds, .. }) =
        minimum_norm::solve(&transposed, &inverse, &b, accuracy)?
    else {
        return Ok(None);
    };
    // The bounds are on `[M; √l2] ω`, of which a heavy ridge leaves `M ω` a small part.
    let data_share = (norm(triangle.data.as_slice()) / l2.sqrt()).min(1.0);
    let bounds = bounds.into_iter().map(|bound| bound * data_share).collect();
    let residuals = residual_norms.into_iter().map(Residual::of_norm).collect();
    let mut solution = Solution { cond, ..Solution::new(x, residuals, bounds, n) };
    make_errors_relative(&mut solution, &squares, options);
    let most_error = options.tolerance + options.result_epsilon();
    Ok(if solution.error.iter().all(|&error| error <= most_error) { Some(solution) } else { None })
}
