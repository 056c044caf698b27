//! The minimum-norm solution of a wide problem, for one uniform ridge or for none.
//!
//! The solution is `x = Aᴴλ`, where `A Aᴴλ + l2 W⁻¹λ + intercept = b`, and `sum(λ) = 0` if there is an
//! intercept. These equations hold only the user's own numbers, so refining the multipliers `λ` on
//! them in double-double removes every error of the factor. Complex problems are solved for the
//! conjugates of `b` and `x`, since `M` is the plain transpose.

use super::centring::Transposed;
use super::normal_inverse::{NormalInverse, ROW_CONDITION_LIMIT};
use crate::design::{Rows, map_rows};
use crate::double::Double;
use crate::error::Result;
use crate::factor::dense::inner;
use crate::kernel::{Tile, add_inner_extended, subtract_extended, subtract_product};
use crate::matrix::{Columns, ColumnsMut, Matrix, copy_of, split_columns, tabulate, zeros};
use crate::scalar::{Scalar, norm};
use crate::solve::dispatch::{self, ExtraStep};
use crate::solve::refine::EXTENDED_ROUNDING;
use crate::solve::stopping::Progress;
use crate::{interrupt, parallel};

/// When to refine, and how far.
#[derive(Clone, Copy)]
pub struct Accuracy {
    /// The bound on the relative error up to which a solution is not refined.
    pub tolerance: f64,
    /// The relative error at which refinement ends.
    pub goal: f64,
    /// Whether there is time to refine. If not, a problem that needs it is declined.
    pub may_refine: bool,
}

/// The solutions, with a column or an entry for each target.
pub struct MinimumNorm<T> {
    pub x: Matrix<T>,
    /// It is empty if the problem has no intercept.
    pub intercepts: Vec<T>,
    /// The norms of the weighted residuals.
    pub residual_norms: Vec<f64>,
    /// Bounds on the lengths of the errors of `x`, before it was rounded.
    pub bounds: Vec<f64>,
}

/// A solution `ω` of the normal equations, and the norm of each of its columns under their matrix.
struct Correction<T> {
    omega: Matrix<T>,
    sizes: Vec<f64>,
}

impl<T: Scalar> Correction<T> {
    /// Solves for a `misfit` that has an entry for each row.
    fn of(
        m: &Transposed<'_, T>,
        inverse: &NormalInverse<'_, T>,
        misfit: Matrix<T>,
    ) -> Result<Self> {
        let g = m.centring.inward(misfit);
        let omega = inverse.solve(copy_of(g.all())?)?;
        // The size is the root of `gᴴω`, with `g` at unit length so that the product stays in range.
        let size = |j: usize| {
            let length = norm(g.col(j)).max(f64::MIN_POSITIVE);
            let terms = g.col(j).iter().zip(omega.col(j));
            let product: f64 =
                terms.map(|(g, &w)| (g.unscale(length).conjugate() * w).real()).sum();
            product.abs().sqrt() * length.sqrt()
        };
        let sizes = (0..g.ncols()).map(size).collect();
        Ok(Self { omega, sizes })
    }
}

/// The solutions for the targets `b`, unless the rows are too nearly dependent.
pub fn solve<T: Scalar>(
    m: &Transposed<'_, T>,
    inverse: &NormalInverse<'_, T>,
    b: &Matrix<T>,
    accuracy: Accuracy,
) -> Result<Option<MinimumNorm<T>>> {
    let needs_refinement = inverse.relative_error > accuracy.tolerance;
    if inverse.extremes.cond() > ROW_CONDITION_LIMIT || (needs_refinement && !accuracy.may_refine) {
        return Ok(None);
    }
    let b = b.conjugate();
    let first = Correction::of(m, inverse, copy_of(b.all())?)?;
    let mut solution = if needs_refinement {
        refined(m, inverse, &b, first, accuracy.goal)?
    } else {
        Some(unrefined(m, inverse, &b, first)?)
    };
    if T::COMPLEX
        && let Some(solution) = &mut solution
    {
        solution.x.conjugate_mut();
        solution.intercepts.iter_mut().for_each(|intercept| *intercept = intercept.conjugate());
    }
    Ok(solution)
}

/// Returns the norm of each target's weighted residual, which is `l2 ω` apart from a reflection.
fn residual_norms<T: Scalar>(omega: &Matrix<T>, l2: f64) -> Vec<f64> {
    (0..omega.ncols()).map(|j| if l2 > 0.0 { l2 * norm(omega.col(j)) } else { 0.0 }).collect()
}

/// The solutions `M ω` in working precision.
fn unrefined<T: Scalar>(
    m: &Transposed<'_, T>,
    inverse: &NormalInverse<'_, T>,
    b: &Matrix<T>,
    Correction { omega, sizes }: Correction<T>,
) -> Result<MinimumNorm<T>> {
    let mut x = zeros(m.shape().0, b.ncols())?;
    let negated = -&omega;
    map_rows(m, x.all_mut(), 2 * omega.len(), |_, rows, out| {
        subtract_product(out, rows.all(), negated.all());
        Ok(())
    })?;
    let mut intercepts = Vec::new();
    if m.centring.intercepts() > 0 {
        // The intercept is what the slopes and the residual leave of the first row's target.
        let fitted = inner(m.first_row()?.all(), x.all())?;
        let multipliers = m.centring.outward(&omega)?;
        let residual = |j: usize| multipliers[(0, j)].scale(inverse.l2 / m.centring.roots[0]);
        intercepts.extend((0..b.ncols()).map(|j| b[(0, j)] - fitted[j] - residual(j)));
    }
    let bounds = sizes.iter().map(|size| inverse.relative_error * size).collect();
    Ok(MinimumNorm { x, intercepts, residual_norms: residual_norms(&omega, inverse.l2), bounds })
}

/// The solutions from multipliers that are refined until the relative error is below `goal`. It is
/// `None` if refinement stops gaining before that.
fn refined<T: Scalar>(
    m: &Transposed<'_, T>,
    inverse: &NormalInverse<'_, T>,
    b: &Matrix<T>,
    mut correction: Correction<T>,
    goal: f64,
) -> Result<Option<MinimumNorm<T>>> {
    let (rows, k) = b.shape();
    let has_intercept = m.centring.intercepts() > 0;
    let lengths = correction.sizes.clone();
    let mut omega = zeros::<T>(correction.omega.nrows(), k)?;
    let mut multipliers = vec![Double::<T>::ZERO; rows * k];
    let mut progress = Progress::default();
    loop {
        omega += &correction.omega;
        let changes = m.centring.outward(&correction.omega)?;
        for (j, multipliers) in multipliers.chunks_mut(rows).enumerate() {
            for (i, multiplier) in multipliers.iter_mut().enumerate() {
                *multiplier = *multiplier + changes[(i, j)].scale(m.centring.roots[i]).into();
            }
            if has_intercept {
                multipliers[0] = -multipliers[1..].iter().copied().sum::<Double<T>>();
            }
        }
        let Products { x, fitted } = Products::of(m.a, &multipliers)?;
        let misfit = |i: usize, j: usize| {
            let ridge_share = Double::from(inverse.l2) / m.centring.weights[i].into();
            let multiplier = multipliers[j * rows + i];
            let residual = multiplier.times(ridge_share.hi) + multiplier.times(ridge_share.lo);
            Double::from(b[(i, j)]) - fitted[j * rows + i] - residual
        };
        let intercept = |j: usize| if has_intercept { misfit(0, j) } else { Double::ZERO };
        let misfits = tabulate(rows, k, |i, j| (misfit(i, j) - intercept(j)).hi)?;
        correction = Correction::of(m, inverse, misfits)?;

        // The next correction measures the error of this solution.
        let sizes = || correction.sizes.iter().zip(&lengths);
        if sizes().all(|(size, length)| *size <= goal * length && length.is_finite()) {
            let floor = EXTENDED_ROUNDING * inverse.extremes.cond().powi(2);
            let intercepts = (0..k * m.centring.intercepts()).map(|j| intercept(j).hi).collect();
            return Ok(Some(MinimumNorm {
                x,
                intercepts,
                residual_norms: residual_norms(&omega, inverse.l2),
                bounds: sizes().map(|(size, length)| 2.0 * size + floor * length).collect(),
            }));
        }
        if !progress.accepts(sizes().map(|(size, length)| size / length).fold(0.0, f64::max)) {
            return Ok(None);
        }
    }
}

/// The products of a wide matrix with the multipliers `λ` of each target, summed in double-double.
struct Products<T> {
    /// `Aᵀλ`, rounded.
    x: Matrix<T>,
    /// `conj(A) Aᵀλ`, for one target after another.
    fitted: Vec<Double<T>>,
}

impl<T: Scalar> Products<T> {
    /// Takes one pass over `a`. `multipliers` holds those of one target after another.
    fn of(a: &dyn Rows<T>, multipliers: &[Double<T>]) -> Result<Self> {
        /// The columns of `a` in one tile.
        const COLUMNS_PER_TILE: usize = 128;
        /// The columns of `a` in one task.
        const COLUMNS_PER_LEAF: usize = 1024;
        dispatch::record(&ExtraStep::Refinement);
        let (m, n) = a.shape();
        let k = multipliers.len() / m;
        let negated = Vec::from_iter(multipliers.iter().map(|&multiplier| -multiplier));
        let leaf = |index: usize| {
            let columns = index * COLUMNS_PER_LEAF..n.min((index + 1) * COLUMNS_PER_LEAF);
            let mut x = zeros(columns.len(), k)?;
            let mut sums = vec![Double::ZERO; multipliers.len()];
            let mut tile = Tile::new(COLUMNS_PER_TILE.min(n), m + 2)?;
            for start in columns.clone().step_by(COLUMNS_PER_TILE) {
                let height = COLUMNS_PER_TILE.min(columns.end - start);
                let (mut block, mut product) = split_columns(tile.top_mut(height), m);
                a.fill_transposed((0, start), block.all_mut());
                for (j, (negated, sums)) in negated.chunks(m).zip(sums.chunks_mut(m)).enumerate() {
                    product.fill(T::ZERO);
                    subtract_extended(product.all_mut(), block.all(), negated);
                    add_inner_extended(sums, block.all(), product.all());
                    x.col_mut(j)[start - columns.start..][..height].copy_from_slice(product.col(0));
                }
                interrupt::poll()?;
            }
            Ok((vec![x], sums))
        };
        let merge = |(mut parts, mut sums): (Vec<_>, Vec<Double<T>>),
                     (more_parts, more_sums): (Vec<_>, Vec<_>)| {
            parts.extend(more_parts);
            sums.iter_mut().zip(more_sums).for_each(|(sum, more)| *sum = *sum + more);
            Ok((parts, sums))
        };
        let work = 32.0 * (n * multipliers.len()) as f64;
        let (parts, fitted) = parallel::reduce(n.div_ceil(COLUMNS_PER_LEAF), work, leaf, merge)?;
        let x = tabulate(n, k, |i, j| parts[i / COLUMNS_PER_LEAF][(i % COLUMNS_PER_LEAF, j)])?;
        Ok(Self { x, fitted })
    }
}
