//! The transpose `M` of a wide matrix, with its rows weighted and any intercept taken out.
//!
//! One Householder reflector takes the weighted column of ones to the first unit vector. The first row
//! of the reflected matrix then determines the intercept alone, and the other rows make up `M`.

use crate::design::Rows;
use crate::error::Result;
use crate::kernel::{scale_columns, subtract_product, vectorized};
use crate::matrix::{Columns, ColumnsMut, Matrix, ViewMut, split_rows, tabulate, zeros};
use crate::scalar::{Scalar, norm};

/// Weights, targets and penalties within this range need no scaling.
pub const UNSCALED_RANGE: std::ops::Range<f64> = 1e-40..1e40;
/// Beyond this ratio of weights, a few rows may need more care than one reflector gives them.
const WIDEST_WEIGHT_RATIO: f64 = 1e6;

/// The weights of the rows, and the reflector that takes an intercept out of them.
pub struct Centring {
    pub weights: Vec<f64>,
    /// The square root of each weight.
    pub roots: Vec<f64>,
    /// `roots` at unit length, which defines the reflector. It is empty without an intercept.
    unit: Vec<f64>,
}

impl Centring {
    /// The centring that leaves `rows` rows as they are.
    pub fn none(rows: usize) -> Self {
        Self { weights: vec![1.0; rows], roots: vec![1.0; rows], unit: Vec::new() }
    }

    /// The centring of rows with these weights, unless some are zero, extreme or far apart.
    pub fn new(weights: Vec<f64>, has_intercept: bool) -> Option<Self> {
        let least = weights.iter().copied().fold(f64::INFINITY, f64::min);
        let is_safe = |weight: &f64| {
            UNSCALED_RANGE.contains(weight) && *weight <= WIDEST_WEIGHT_RATIO * least
        };
        if !weights.iter().all(is_safe) {
            return None;
        }
        let roots = Vec::from_iter(weights.iter().map(|weight| weight.sqrt()));
        let mut unit = Vec::new();
        if has_intercept {
            let length = norm(&roots);
            unit.extend(roots.iter().map(|root| root / length));
        }
        Some(Self { weights, roots, unit })
    }

    /// The number of intercepts, which is 0 or 1.
    pub fn intercepts(&self) -> usize {
        self.unit.len().min(1)
    }

    /// Multiplies each column by the reflector, which is its own inverse.
    fn reflect<T: Scalar>(&self, matrix: &mut Matrix<T>) {
        let Some(lead) = self.unit.first() else { return };
        for column in matrix.as_mut_slice().chunks_mut(self.unit.len()) {
            let terms = self.unit.iter().zip(&*column);
            let along = terms.fold(column[0], |sum, (&u, x)| sum + x.scale(u)).unscale(1.0 + lead);
            column.iter_mut().zip(&self.unit).for_each(|(x, &u)| *x -= along.scale(u));
            column[0] -= along;
        }
    }

    /// Weights and centres columns that have an entry for each row. The result has an entry for each
    /// column of `M`.
    pub fn inward<T: Scalar>(&self, mut matrix: Matrix<T>) -> Matrix<T> {
        for column in matrix.as_mut_slice().chunks_mut(self.roots.len()) {
            let origin = if self.unit.is_empty() { T::ZERO } else { column[0] };
            column
                .iter_mut()
                .zip(&self.roots)
                .for_each(|(x, &root)| *x = (*x - origin).scale(root));
        }
        self.reflect(&mut matrix);
        matrix.remove_rows(0, self.intercepts())
    }

    /// Takes columns that have an entry for each column of `M` back to the weighted rows.
    pub fn outward<T: Scalar>(&self, matrix: &Matrix<T>) -> Result<Matrix<T>> {
        let mut whole = zeros(self.roots.len(), matrix.ncols())?;
        let (_, mut below_intercept) = split_rows(whole.all_mut(), self.intercepts());
        below_intercept.copy_from(matrix);
        self.reflect(&mut whole);
        Ok(whole)
    }
}

/// The matrix `M`, as a source of rows. With an intercept, the first row of `a` is taken off the
/// others beforehand, so that no mean enters a rounding error.
pub struct Transposed<'a, T> {
    /// The wide matrix, which must be an array.
    pub a: &'a dyn Rows<T>,
    pub centring: &'a Centring,
}

impl<T: Scalar> Transposed<'_, T> {
    /// The first row of the wide matrix, as a column.
    pub fn first_row(&self) -> Result<Matrix<T>> {
        let mut first = zeros(self.a.shape().1, 1)?;
        self.a.fill_transposed((0, 0), first.all_mut());
        Ok(first)
    }
}

impl<T: Scalar> Rows<T> for Transposed<'_, T> {
    fn shape(&self) -> (usize, usize) {
        let (m, n) = self.a.shape();
        (n, m - self.centring.intercepts())
    }

    fn fill(&self, start: usize, mut out: ViewMut<'_, T>) -> Result<()> {
        let Centring { roots, unit, .. } = self.centring;
        self.a.fill_transposed((self.centring.intercepts(), start), out.all_mut());
        let Some((lead, rest)) = unit.split_first() else {
            if roots.iter().any(|&root| root != 1.0) {
                scale_columns(out, |i| roots[i]);
            }
            return Ok(());
        };
        let mut origin = zeros(out.nrows(), 1)?;
        self.a.fill_transposed((0, start), origin.all_mut());
        vectorized(
            #[inline(always)]
            || {
                for (i, &root) in roots[1..].iter().enumerate() {
                    for (x, &origin) in out.col_mut(i).iter_mut().zip(origin.as_slice()) {
                        *x = (*x - origin).scale(root);
                    }
                }
            },
        );
        // The first row is now zero, so the reflector acts on the others as an update of rank one.
        let mut along = zeros(out.nrows(), 1)?;
        let direction = tabulate(rest.len(), 1, |i, _| T::from_real(rest[i]))?;
        let update = tabulate(1, rest.len(), |_, i| T::from_real(-rest[i] / (1.0 + lead)))?;
        subtract_product(along.all_mut(), out.all(), direction.all());
        subtract_product(out, along.all(), update.all());
        Ok(())
    }
}
