//! The scores of a least-squares fit: each weighted row of the design, times its weighted residual.
//!
//! A sandwich covariance is `F (Sᵀ S) Fᵀ`, where `Q = A F` has orthonormal columns and the rows of
//! `S` are scores, or sums of scores, in the basis of `Q`. Everything here is in the stored scale
//! of the fit's triangle.

use crate::design::{Design, Rows, System};
use crate::error::Result;
use crate::factor::sparse::Elimination;
use crate::factor::triangle::Triangle;
use crate::kernel::{Tile, scale_rows, subtract_product};
use crate::matrix::{
    Columns, ColumnsMut, Matrix, ViewMut, adjoint_of, as_column, copy_into, split_columns,
    tabulate, zeros,
};
use crate::scalar::Scalar;
use crate::solve::inverse::Inverse;

/// The scores of one target, as a source of rows with a column for each coefficient.
pub struct Scores<'a> {
    pub design: Design<'a>,
    /// The weighted design beside the target.
    pub system: System<'a, f64>,
    pub inverse: &'a Inverse<'a, f64>,
    /// The coefficients, in the user's units.
    pub coef: &'a [f64],
    /// The factor that takes each column of the design, and then the target, to the stored scale.
    pub factors: Vec<f64>,
    /// The elimination that projected the design, if any did, and the target's position in it. A
    /// target of zeros has none.
    pub eliminated: Option<(&'a Elimination, Option<usize>)>,
    stored_coef: Matrix<f64>,
}

impl<'a> Scores<'a> {
    /// `triangle` is that of `system`, which has one target, and `inverse` is the triangle's.
    pub fn new(
        design: Design<'a>,
        system: System<'a, f64>,
        triangle: &Triangle<f64>,
        inverse: &'a Inverse<'a, f64>,
        coef: &'a [f64],
    ) -> Result<Self> {
        let factor = |j| 1.0.ldexp(system.weight_exponent() - triangle.exponent(j));
        let factors = (0..=coef.len()).map(factor).collect();
        let stored_coef = triangle.stored_coefficients(as_column(coef))?;
        Ok(Self { design, system, inverse, coef, factors, eliminated: None, stored_coef })
    }

    /// The two factors of the scores of some rows: the weighted design, and in one more column the
    /// weighted residuals.
    pub fn design_and_residuals(&self, start: usize, height: usize) -> Result<Tile<f64>> {
        let mut tile = Tile::new(height, self.factors.len())?;
        self.system.fill(start, tile.view_mut(), &self.factors)?;
        let (design, target) = split_columns(tile.view_mut(), self.coef.len());
        subtract_product(target, design.all(), self.stored_coef.all());
        Ok(tile)
    }

    /// The factor `L` with `L Lᵀ = Fᵀ (Sᵀ S) F`, from the triangle of some sums of scores `S`.
    pub fn root_of(&self, triangle: &Triangle<f64>) -> Result<Matrix<f64>> {
        let (count, n) = triangle.data.shape();
        let mut rows = tabulate(count, n, |i, j| triangle.to_user_units(j, triangle.data[(i, j)]))?;
        let mut in_basis = zeros(count, self.inverse.rank)?;
        if count > 0 {
            self.inverse.transform(rows.all_mut(), in_basis.all_mut())?;
        }
        adjoint_of(in_basis.all())
    }
}

impl Rows<f64> for Scores<'_> {
    fn shape(&self) -> (usize, usize) {
        self.design.shape()
    }

    fn fill(&self, start: usize, mut out: ViewMut<'_, f64>) -> Result<()> {
        let n = self.coef.len();
        let tile = self.design_and_residuals(start, out.nrows())?;
        copy_into(out.all_mut(), tile.view().columns(0, n));
        scale_rows(out, tile.view().col(n));
        Ok(())
    }
}
