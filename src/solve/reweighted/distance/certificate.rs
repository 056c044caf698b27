//! A proof that a minimum of χ² is the global one, from one or a few passes over the rows.
//!
//! A row has `r² / v ≥ 2 λ r - λ² v` for any `λ`, which is Lagrange's dual. Choose units in which χ² at
//! the minimum is 1, and so is each `Σ λ*² aⱼ`, where `λ*` are the [multipliers](super::bounds) there.
//! Write any direction of length 1 as `θ = c θ* + δ`, with `δ` at right angles to the minimum's `θ*`.
//! Take `λ = c λ* + gᵀδ`, where `g` holds a row's weights in any linear estimate of `δ` from the
//! residuals that is blind to `θ*` and to the exact columns. The sum over the rows is then
//!
//! ```text
//! χ²(θ) - 1  ≥  |δ|² - Σⱼ θⱼ² (δᵀ Nⱼ δ + 2 c Cⱼᵀδ),    Nⱼ = Σ aⱼ g gᵀ,    Cⱼ = Σ aⱼ λ* g.
//! ```
//!
//! The minimum is global if the right side is never negative. `Nⱼ` is about the squared ratio of the
//! errors to the spread of the inputs, and `Cⱼ` is zero if all rows have the same errors. Where the errors
//! are modest, the norms of `Nⱼ` and `Cⱼ` are enough to prove the sign. Otherwise the right side must be
//! shown to be a sum of squares, which takes another pass for each choice of `g`.

use super::bounds::{BoundingRows, Ceiling, Frame};
use super::search::{Minimum, PlaneSearch};
use crate::design::{Rows, Split};
use crate::error::Result;
use crate::factor::dense::{cholesky, inner, product, solve_normal};
use crate::interrupt;
use crate::kernel::{Tile, add_inner, scale_rows};
use crate::matrix::{
    Columns, ColumnsMut, Matrix, as_column, copy_into, copy_of, identity, tabulate, zeros,
};
use crate::scalar::norm;
use crate::solve::reweighted::{Ending, square_factor};

/// The estimate of `δ` is weighted least squares, with the columns `λ* aⱼ` as controls under one of these
/// ridges. A weak ridge makes `Cⱼ` small, and costs little in `Nⱼ` if there are many rows.
const RIDGES: [f64; 3] = [1.0, 0.1, 0.001];
/// A sum of squares is sought for at most this many uncertain inputs. Its work grows as their sixth power.
const MOST_INPUTS_FOR_SQUARES: usize = 50;

/// A linear estimate of the turn `δ`, which is one choice of the weights `g`.
struct TurnEstimator {
    /// The matrix that takes a bounding row to `g √V`.
    from_row: Matrix<f64>,
    /// The matrix `Σ V g gᵀ`, which is at least each `Nⱼ`.
    ceiling: Matrix<f64>,
    /// The vectors `Cⱼ`, as columns.
    couplings: Matrix<f64>,
}

/// Returns whether it can be shown that no plane is nearer than that of `minimum`.
pub fn is_global(search: &PlaneSearch<'_>, frame: &Frame, minimum: &Minimum) -> Result<bool> {
    let curvatures = frame.curvatures(&minimum.diagonal);
    let factors =
        Vec::from_iter(curvatures.iter().map(|curvature| minimum.distance / curvature.sqrt()));
    if !matches!(minimum.outcome, Ending::Settled | Ending::Stalled)
        || !factors.iter().all(|factor| factor.is_normal())
    {
        return Ok(false);
    }
    let frame = frame.clone().stretched(&factors);
    let point = &minimum.point;
    let basis = basis_around(&frame.direction(search, point)?)?;
    let inputs = frame.width() - 1;
    let turns = product(frame.axes.all(), basis.columns(1, inputs))?;

    let rows = BoundingRows::new(search, &frame, point, Ceiling::Sphere)?;
    let selection =
        rows.selection(&[frame.exact.all(), as_column(point)], turns.all())? / minimum.distance;
    let Some(reduced) = rows.reduced(&selection)? else { return Ok(false) };
    let mut estimators = Vec::new();
    for ridge in RIDGES {
        let estimator = TurnEstimator::new(&reduced, &selection, inputs, ridge)?;
        if estimator.has_small_norms()? {
            return Ok(true);
        }
        estimators.push(estimator);
    }
    if inputs <= MOST_INPUTS_FOR_SQUARES {
        for estimator in estimators {
            if is_sum_of_squares(&basis, &estimator.moments(&rows)?, &estimator.couplings)? {
                return Ok(true);
            }
        }
    }
    Ok(false)
}

/// Returns an orthogonal matrix whose first column is `direction`, which has length 1.
fn basis_around(direction: &[f64]) -> Result<Matrix<f64>> {
    // A reflection that pivots on the largest coordinate keeps the digits of the small ones.
    let by_size = |&i: &usize, &j: &usize| direction[i].abs().total_cmp(&direction[j].abs());
    let pivot = (0..direction.len()).max_by(by_size).expect("a direction is not empty");
    let mut normal = direction.to_vec();
    normal[pivot] += direction[pivot].signum();
    let mut basis = tabulate(normal.len(), normal.len(), |i, j| {
        f64::from(i == j) - normal[i] * normal[j] / normal[pivot].abs()
    })?;
    basis.swap_columns(0, pivot);
    basis.col_mut(0).copy_from_slice(direction);
    Ok(basis)
}

impl TurnEstimator {
    /// The columns of `reduced` are the exact ones, the minimum's residual, `λ* a`, and last one for
    /// each coordinate of `δ`.
    fn new(
        reduced: &Matrix<f64>,
        selection: &Matrix<f64>,
        inputs: usize,
        ridge: f64,
    ) -> Result<Self> {
        let (height, count) = reduced.shape();
        let first_control = count - 2 * inputs - 1;
        let mut stacked = zeros(height + inputs + 1, count)?;
        copy_into(stacked.rows_mut(0, height), reduced.all());
        let penalty = ridge.sqrt() * norm(reduced.col(first_control - 1));
        stacked.view_mut((height, first_control), (inputs + 1, inputs + 1)).fill_diagonal(penalty);
        let mut coef = tabulate(count, inputs, |i, j| f64::from(i == count - inputs + j))?;
        solve_normal(square_factor(stacked)?.all(), coef.all_mut())?;
        let weights = product(reduced.all(), coef.all())?;
        Ok(Self {
            from_row: product(selection.all(), coef.all())?,
            ceiling: inner(weights.all(), weights.all())?,
            couplings: inner(weights.all(), reduced.columns(first_control, inputs + 1))?,
        })
    }

    /// Returns whether norms alone prove that the bound is never negative. Since `Σ θ*ⱼ² Cⱼ` is zero and
    /// `Σ |θⱼ² - θ*ⱼ²| ≤ 2 |δ|`, the terms in `Cⱼ` are at most `4 |δ|² max |Cⱼ|`. Those in `Nⱼ` are at most
    /// `δᵀ ceiling δ`.
    fn has_small_norms(&self) -> Result<bool> {
        let inputs = self.ceiling.nrows();
        let coupling = (0..=inputs).map(|j| norm(self.couplings.col(j))).fold(0.0, f64::max);
        is_positive_definite(identity(inputs, inputs)? * (1.0 - 4.0 * coupling) - &self.ceiling)
    }

    /// Computes the matrices `Nⱼ` in one pass over the rows, and returns each flattened to a column.
    fn moments(&self, rows: &BoundingRows<'_, '_>) -> Result<Matrix<f64>> {
        let (m, width) = rows.shape();
        let inputs = self.ceiling.nrows();
        let split = Split::of::<f64>(m, 1, width);
        let leaf = |range| {
            let mut moments = zeros(inputs, inputs * (inputs + 1))?;
            let mut tile = Tile::new(split.tile_rows, width)?;
            for (start, height) in split.tiles(range) {
                interrupt::poll()?;
                let shares = rows.read(start, tile.top_mut(height))?;
                let weights = product(tile.view().rows(0, height), self.from_row.all())?;
                for j in 0..=inputs {
                    let mut scaled = copy_of(weights.all())?;
                    scale_rows(scaled.all_mut(), shares.view().col(j));
                    add_inner(moments.columns_mut(j * inputs, inputs), scaled.all(), weights.all());
                }
            }
            Ok(moments)
        };
        let moments = split.reduce(split.reading_work() * inputs as f64, leaf, |a, b| Ok(a + b))?;
        Ok(Matrix::from_column_slice(inputs * inputs, inputs + 1, moments.as_slice()))
    }
}

/// Returns whether the bound is a sum of squares. With `t = (c, δ)` for the coordinates of `θ` in
/// `basis`, and `|δ|²` written as `|δ|² |t|²`, it is a quadratic form in the products `tₚ tₐ` other than `c²`.
fn is_sum_of_squares(
    basis: &Matrix<f64>,
    moments: &Matrix<f64>,
    couplings: &Matrix<f64>,
) -> Result<bool> {
    let width = basis.nrows();
    let inputs = width - 1;
    // This is the index of the product `tₚ tₐ` in the packed triangle, from which `c²` is left out.
    let place = |p: usize, a: usize| p.max(a) * (p.max(a) + 1) / 2 + p.min(a) - 1;
    let order = place(inputs, inputs) + 1;
    let mut form: Matrix<f64> = zeros(order, order)?;
    for p in 0..width {
        interrupt::poll()?;
        (1..width).for_each(|a| form[(place(p, a), place(p, a))] += 1.0);
        for q in 0..width {
            // These are the coefficients of `tₚ t_q` in the squares `θⱼ²`.
            let shares = Vec::from_iter((0..width).map(|j| basis[(j, p)] * basis[(j, q)]));
            let moment = product(moments.all(), as_column(&shares))?;
            let coupling = product(couplings.all(), as_column(&shares))?;
            for a in 1..width {
                for b in 1..width {
                    form[(place(p, a), place(q, b))] -= moment[(a - 1) * inputs + b - 1];
                }
                if p + q > 0 {
                    form[(place(0, a), place(p, q))] -= coupling[a - 1];
                    form[(place(p, q), place(0, a))] -= coupling[a - 1];
                }
            }
        }
    }
    is_positive_definite(form)
}

fn is_positive_definite(mut matrix: Matrix<f64>) -> Result<bool> {
    Ok(matrix.iter().all(|entry| entry.is_finite()) && cholesky(matrix.all_mut())?)
}
