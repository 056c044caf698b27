//! A linear model with more inputs than rows, in the space of its rows.
//!
//! Take the intercept out of the weighted rows with one reflector, and let `M` be the transpose of
//! what is left. The slopes are `M ω`, where `(MᵀM + l2) ω` is the target, so the triangle of `M` serves
//! every penalty. `M` is made a tile at a time, and nothing as large as the input is held.

mod leave_one_out;
mod slopes;

use crate::design::{Layout, Rows, System, Table};
use crate::error::{Error, Result};
use crate::factor::bidiagonal::Bidiagonal;
use crate::factor::svd::singular_values;
use crate::factor::triangle::Triangle;
use crate::kernel::{scale_columns, subtract_product, vectorized};
use crate::matrix::{Columns, ColumnsMut, Matrix, ViewMut, as_column, split_rows, zeros};
use crate::model::data::Data;
use crate::scalar::{NOISE_FLOOR, largest_part, norm};
use crate::solve::Method;
use crate::solve::plan::{self, Problem, Route};

/// Weights, targets and penalties within this range need no scaling.
const SAFE: std::ops::Range<f64> = 1e-40..1e40;
/// Up to this condition number, a solve has eight digits, and each step of refinement gains five.
const CONDITION_LIMIT: f64 = 1e7;
/// Beyond this ratio of weights, a few rows may need more care than one reflector gives them.
const EVEN_WEIGHTS: f64 = 1e6;

/// The weighting of the rows, and the reflector that takes an intercept out of them.
struct Centring {
    roots: Vec<f64>,
    /// `roots` at unit length; empty without an intercept.
    unit: Vec<f64>,
}

impl Centring {
    fn free(&self) -> usize {
        self.unit.len().min(1)
    }

    /// Multiplies each column by the reflector, which is its own inverse.
    fn reflect(&self, matrix: &mut Matrix<f64>) {
        for column in matrix.as_mut_slice().chunks_mut(self.roots.len()).filter(|_| self.free() > 0)
        {
            let along = self.unit.iter().zip(&*column).fold(column[0], |sum, (u, x)| sum + u * x)
                / (1.0 + self.unit[0]);
            column.iter_mut().zip(&self.unit).for_each(|(x, u)| *x -= along * u);
            column[0] -= along;
        }
    }

    /// Takes columns with an entry for each row to the space of the triangle.
    fn inward(&self, mut matrix: Matrix<f64>) -> Matrix<f64> {
        for column in matrix.as_mut_slice().chunks_mut(self.roots.len()) {
            let first = column[0] * self.free() as f64;
            column.iter_mut().zip(&self.roots).for_each(|(x, root)| *x = (*x - first) * root);
        }
        self.reflect(&mut matrix);
        matrix.remove_rows(0, self.free())
    }

    /// Takes columns from that space to the weighted rows.
    fn outward(&self, matrix: &Matrix<f64>) -> Result<Matrix<f64>> {
        let mut whole = zeros(self.roots.len(), matrix.ncols())?;
        split_rows(whole.all_mut(), self.free()).1.copy_from(matrix);
        self.reflect(&mut whole);
        Ok(whole)
    }
}

/// `M`. The first row is taken off the others beforehand, so that no mean enters a rounding error.
struct Transposed<'a> {
    x: &'a Table<'a>,
    centring: &'a Centring,
}

impl Rows<f64> for Transposed<'_> {
    fn shape(&self) -> (usize, usize) {
        (self.x.shape().1, self.x.shape().0 - self.centring.free())
    }

    fn fill(&self, start: usize, mut out: ViewMut<'_, f64>) -> Result<()> {
        let Centring { roots, unit } = self.centring;
        self.x.fill_transposed((self.centring.free(), start), out.all_mut());
        let Some((lead, rest)) = unit.split_first() else {
            scale_columns(out, |i| roots[i]);
            return Ok(());
        };
        let mut first = zeros(out.nrows(), 1)?;
        self.x.fill_transposed((0, start), first.all_mut());
        vectorized(
            #[inline(always)]
            || {
                for (i, root) in roots[1..].iter().enumerate() {
                    out.col_mut(i)
                        .iter_mut()
                        .zip(first.as_slice())
                        .for_each(|(x, first)| *x = (*x - first) * root);
                }
            },
        );
        first.fill(0.0);
        subtract_product(first.all_mut(), out.all(), as_column(rest));
        subtract_product(
            out,
            first.all(),
            Matrix::from_fn(1, rest.len(), |_, i| -rest[i] / (1.0 + lead)).all(),
        );
        Ok(())
    }
}

pub struct RowSpace {
    centring: Centring,
    /// Of `M`; or, if that is nearly square and only its bidiagonal is to be used, `M` itself.
    triangle: Triangle<f64>,
    /// The singular value that the noise of the inputs cannot reach.
    noise: f64,
    /// For many penalties.
    bidiagonal: Option<Bidiagonal>,
}

impl RowSpace {
    /// `None` if that is not the route for these rows, or they need the care of a summary.
    pub fn of(layout: &Layout, data: &Data<'_>, for_many: bool) -> Result<Option<Self>> {
        let ((m, n), targets) = (data.x.shape(), data.targets.len());
        let problem = Problem {
            rows: m,
            columns: layout.columns(),
            targets,
            is_inputs: layout.is_linear(),
            ..Problem::default()
        };
        if plan::plan(&problem) != Route::RowSpace || !data.x.is_array() {
            return Ok(None);
        }
        let weights = data.weights_or_ones()?;
        if !weights.iter().all(|weight| SAFE.contains(weight))
            || weights.max() > EVEN_WEIGHTS * weights.min()
        {
            return Ok(None);
        }
        let roots: Vec<f64> = weights.iter().map(|weight| weight.sqrt()).collect();
        let length = norm(&roots);
        let centring = Centring {
            unit: roots.iter().take(m * layout.free).map(|root| root / length).collect(),
            roots,
        };
        let source = Transposed { x: &data.x, centring: &centring };
        let found = match for_many && 3 * n < 5 * m {
            true => source.to_matrix().map(|whole| Triangle::new(whole, Vec::new())),
            false => plan::reduce(&System::of(&source), Method::Auto, false),
        };
        let triangle = match found {
            Ok(triangle)
                if triangle.is_unscaled() && SAFE.contains(&norm(triangle.data.as_slice())) =>
            {
                triangle
            }
            Ok(_) | Err(Error::NotFinite { .. }) => return Ok(None),
            Err(other) => return Err(other),
        };
        let mut first = zeros(n, 1)?;
        data.x.fill_transposed((0, 0), first.all_mut());
        // Noise that is independent from entry to entry has about the norm of one row.
        let row =
            (length * norm(first.as_slice()) + norm(triangle.data.as_slice())) / (m as f64).sqrt();
        let noise = 16.0 * row * data.x.type_precisions().into_iter().fold(NOISE_FLOOR, f64::max);
        let bidiagonal = for_many.then(|| Bidiagonal::of(triangle.r())).transpose()?;
        Ok(Some(Self { centring, triangle, noise, bidiagonal }))
    }

    /// As [`Summary::singular_values`](crate::model::summary::Summary::singular_values).
    pub fn singular_values(&self, inputs: usize) -> Result<Vec<f64>> {
        let mut values = singular_values(self.triangle.r())?;
        values.resize(self.centring.roots.len().min(inputs), 0.0);
        Ok(values)
    }

    /// The targets, unless one is out of range.
    fn targets(data: &Data<'_>) -> Result<Option<Matrix<f64>>> {
        let y = data.y.to_matrix()?;
        let is_safe = |j| {
            y.col(j).iter().all(|y| y.abs() < SAFE.end)
                && !(f64::MIN_POSITIVE * f64::EPSILON..SAFE.start).contains(&largest_part(y.col(j)))
        };
        Ok((0..y.ncols()).all(is_safe).then_some(y))
    }
}
