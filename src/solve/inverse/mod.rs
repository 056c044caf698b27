//! A triangle, factored at a chosen rank so that it can be inverted.
//!
//! Every form provides a matrix `F`, of one column for each unit of rank, such that `A F` has
//! orthonormal columns. So `F Fᴴ` inverts the normal equations, for refinement and for covariances,
//! and `A F` is a basis of the range. All vectors are in the triangle's stored scale.

mod dependencies;
mod graded;
mod minimum_norm;
mod pivoted;

use std::borrow::Cow;

use crate::error::Result;
use crate::factor::dense::{
    inner, product, solve_upper, solve_upper_adjoint, solve_upper_from_right,
};
use crate::factor::estimate::{Extremes, rounding_level};
use crate::factor::householder::{Apply, Qr};
use crate::factor::pivoted::triangularize_pivoted;
use crate::factor::svd::{SingularVectors, singular_values, svd};
use crate::factor::triangle::Triangle;
use crate::kernel::{BAND, scale_columns, scale_rows, subtract_product};
use crate::matrix::{
    Columns, ColumnsMut, Matrix, View, ViewMut, adjoint_of, copy_into, copy_of, identity, tabulate,
    zeros,
};
use crate::rank::verdict::NumericalRank;
use crate::scalar::{EPS, NOISE_FLOOR, Scalar, norm};
use crate::solve::inverse::dependencies::Dependencies;
use crate::solve::inverse::graded::{ByRow, OnBasis};
use crate::solve::inverse::minimum_norm::Dependence;
use crate::solve::inverse::pivoted::Pivoted;
use crate::solve::penalty::dual::Dual;
use crate::solve::plan::{self, Inversion};
use crate::solve::{Truncation, dispatch};

enum Form<'a, T: Scalar> {
    /// `F = R⁻¹`, where `R` is the leading square.
    Triangular(Cow<'a, Matrix<T>>),
    /// `F = R₁₁⁻¹` in the rows of the basis, for the judged columns.
    Pivoted {
        r: Matrix<T>,
        basis: Vec<usize>,
    },
    /// `F = V Σ⁻¹`, for the judged columns.
    Spectral(Matrix<T>),
    Dual(Dual<T>),
    /// `F = P R⁻¹`, where `R` is not the triangle of the columns themselves.
    Rotated(Cow<'a, Matrix<T>>, Qr<T>),
}

pub struct Inverse<'a, T: Scalar> {
    form: Form<'a, T>,
    pub rank: usize,
    /// Entry `j` of a solution is multiplied by this to be in the units that rank was judged in.
    pub weights: Vec<f64>,
    /// Of the singular values that are kept, in those units.
    pub extremes: Extremes,
    /// The distance from the smallest that is kept to the largest that is not.
    pub gap: f64,
    /// How many times larger the errors of `F` may be than those of a QR factorisation.
    pub amplification: f64,
    /// The weights and extremes are those of equilibrated rows. The errors of `F` are then small row
    /// by row, but not in the norm that refinement needs.
    pub equilibrated: bool,
    /// Only if it comes from a graded triangle.
    pub by_row: Option<ByRow<T>>,
    /// Of the columns, if the rank is not full.
    pub dependencies: Option<Dependencies<T>>,
}

impl<'a, T: Scalar> Inverse<'a, T> {
    /// At full rank, with the solutions. `extremes` are for columns divided by `norms`.
    #[inline]
    pub fn triangular(
        triangle: &'a Triangle<T>,
        norms: Vec<f64>,
        extremes: Extremes,
    ) -> Result<(Self, Matrix<T>)> {
        if triangle.graded.is_some() {
            let all = Vec::from_iter(0..norms.len());
            let OnBasis { r, basis, z, by_row, .. } =
                OnBasis::new(triangle, (&all, all.len()), |j| norms[j].recip())?;
            let inverse = Self {
                by_row: Some(by_row),
                ..Self::full(Form::Pivoted { r, basis }, norms, extremes, 1.0)
            };
            return inverse.expand(z).map(|y| (inverse, y));
        }
        let mut y = copy_of(triangle.z())?;
        solve_upper(triangle.r(), y.all_mut())?;
        Ok((
            Self::full(
                Form::Triangular(Cow::Borrowed(&triangle.data)),
                norms,
                extremes,
                triangle.amplification,
            ),
            y,
        ))
    }

    /// From `F` itself, with nothing known of its errors.
    pub fn from_root(root: Matrix<T>) -> Self {
        let weights = vec![1.0; root.nrows()];
        Self::full(Form::Spectral(root), weights, Extremes { largest: 1.0, smallest: 0.0 }, 1.0)
    }

    /// From the band `A P = Q R`, whose singular values are known. Lengths are in the user's units.
    pub fn rotated(band: &'a Triangle<T>, p: Qr<T>, extremes: Extremes) -> Self {
        Self::full(
            Form::Rotated(Cow::Borrowed(&band.data), p),
            vec![1.0; band.unknowns()],
            extremes,
            1.0,
        )
    }

    /// Whether the triangle that it came from has the norms of the matrix's columns.
    pub fn has_own_columns(&self) -> bool {
        !matches!(self.form, Form::Rotated(..))
    }

    /// For a wide ridge problem.
    pub fn dual(dual: Dual<T>, norms: Vec<f64>, extremes: Extremes, amplification: f64) -> Self {
        Self::full(Form::Dual(dual), norms, extremes, amplification)
    }

    #[inline]
    fn full(form: Form<'a, T>, weights: Vec<f64>, extremes: Extremes, amplification: f64) -> Self {
        Self {
            form,
            rank: weights.len(),
            weights,
            extremes,
            gap: extremes.smallest,
            amplification,
            equilibrated: false,
            by_row: None,
            dependencies: None,
        }
    }

    /// At the verdict's rank, with solutions that are not yet the shortest. `even` is the triangle with
    /// its rows equilibrated, if the verdict is on that.
    pub fn truncated(
        triangle: &Triangle<T>,
        even: Option<&Triangle<T>>,
        verdict: &NumericalRank,
        how: Truncation,
    ) -> Result<(Self, Matrix<T>)> {
        let inversions = plan::inversions(verdict, how.by_svd, triangle.graded.is_some());
        dispatch::follow(inversions, |inversion| {
            let pivoted = match inversion {
                Inversion::Basis => return Self::on_basis(triangle, even, verdict, how).map(Some),
                Inversion::Svd => return Self::of_factor(triangle, verdict, None, how).map(Some),
                Inversion::SetAside => Pivoted::by_setting_aside(triangle, verdict)?,
                Inversion::Pivoted => Pivoted::by_column_pivoting(triangle, verdict, how)?,
            };
            pivoted.map(|factor| Self::of_factor(triangle, verdict, Some(factor), how)).transpose()
        })
    }

    /// The inverse at the verdict's rank and the first solutions, from a `pivoted` factor that reveals
    /// that rank, or else from the SVD.
    fn of_factor(
        triangle: &Triangle<T>,
        verdict: &NumericalRank,
        pivoted: Option<Pivoted<T>>,
        how: Truncation,
    ) -> Result<(Self, Matrix<T>)> {
        let n = triangle.unknowns();
        let mut rank = verdict.invertible();
        let value = |i: usize| verdict.value(i);
        let rounding = rounding_level(n) * value(0);
        let (form, rotated, (rows, order)) = match pivoted {
            Some(Pivoted { matrix, order }) => {
                let r = copy_of(matrix.view((0, 0), (rank, rank)))?;
                let rotated = copy_of(matrix.view_range(..rank, n..))?;
                (Form::Pivoted { r, basis: order[..rank].to_vec() }, rotated, (matrix, order))
            }
            None => {
                let parts =
                    svd(verdict.scaled(triangle, n)?.all(), SingularVectors::Right(triangle.z()))?;
                rank = parts.values[..rank].iter().take_while(|value| value.is_normal()).count();
                let mut rows = adjoint_of(parts.v.columns(0, rank))?;
                // Rows far below rounding level would underflow in the QR; any scale spans the same.
                let sizes: Vec<f64> =
                    parts.values[..rank].iter().map(|value| value.max(EPS * rounding)).collect();
                scale_rows(rows.all_mut(), &sizes);
                let order = if rank < n {
                    triangularize_pivoted(rows.all_mut(), 0, n, rank)?
                } else {
                    Vec::new()
                };
                let mut f = copy_of(parts.v.columns(0, rank))?;
                scale_columns(f.all_mut(), |j| parts.values[j].recip());
                (Form::Spectral(f), copy_of(parts.u.rows(0, rank))?, (rows, order))
            }
        };

        let noise = if verdict.is_default { rounding.max(value(rank)) } else { rounding };
        let rows = rows.view((0, 0), (rank, n));
        let dependencies = (rank < n)
            .then(|| Dependencies::new(Dependence::new(rows, &order)?, rows, verdict, noise, how));
        let kept = &verdict.values[..rank];
        let inverse = Self {
            dependencies: dependencies.transpose()?,
            ..Self::of_verdict(form, triangle, verdict, kept, value(rank))
        };
        let y = inverse.expand(rotated)?;
        Ok((inverse, y))
    }

    /// Chooses a basis by pivoting, in which the least noisy columns come first.
    fn on_basis(
        triangle: &Triangle<T>,
        even: Option<&Triangle<T>>,
        verdict: &NumericalRank,
        how: Truncation,
    ) -> Result<(Self, Matrix<T>)> {
        let (judged, n, rank) = (even.unwrap_or(triangle), triangle.unknowns(), verdict.rank);
        let noise =
            |j: usize| verdict.noise.get(j).map_or(1.0, |noise| noise.min(1.0) / NOISE_FLOOR);
        let mut matrix = verdict.scaled(judged, judged.data.ncols())?;
        scale_columns(matrix.columns_mut(0, n), |j| noise(j).recip());
        let fixed = if rank == n { n } else { how.uncounted.min(rank) };
        let order = triangularize_pivoted(matrix.all_mut(), fixed, n, rank)?;
        scale_columns(matrix.columns_mut(0, n), |j| noise(order[j]));

        let (rows, basis) = (matrix.view((0, 0), (rank, n)), order[..rank].to_vec());
        let kept = singular_values(rows)?;
        let dropped = (rank..n).map(|j| norm(&matrix.col(j)[rank..])).fold(0.0, f64::max);
        let (form, rotated, by_row, exact) = if triangle.graded.is_some() {
            let OnBasis { r, basis, z, by_row, dependence } =
                OnBasis::new(triangle, (&order, rank), |j| verdict.factor(triangle, j))?;
            (Form::Pivoted { r, basis }, z, Some(by_row), dependence)
        } else {
            let (r, z) =
                (copy_of(rows.columns(0, rank))?, copy_of(matrix.view_range(..rank, n..))?);
            (Form::Pivoted { r, basis }, z, None, Dependence::new(rows, &order)?)
        };
        let level = if by_row.is_some() { NOISE_FLOOR } else { rounding_level(n) };
        let rounding = level * kept.first().unwrap_or(&0.0);
        let dependencies =
            (rank < n).then(|| Dependencies::new(exact, rows, verdict, rounding, how));
        let dropped = dropped.min(kept.last().unwrap_or(&0.0) / 2.0);
        let inverse = Self {
            dependencies: dependencies.transpose()?,
            equilibrated: even.is_some(),
            by_row,
            ..Self::of_verdict(form, triangle, verdict, &kept, dropped)
        };
        let y = inverse.expand(rotated)?;
        Ok((inverse, y))
    }

    /// With the singular values that are `kept`, and the largest that is not.
    fn of_verdict(
        form: Form<'a, T>,
        triangle: &Triangle<T>,
        verdict: &NumericalRank,
        kept: &[f64],
        dropped: f64,
    ) -> Self {
        let weight = |factor: f64| if factor > 0.0 { factor.recip() } else { 0.0 };
        let weights =
            (0..triangle.unknowns()).map(|j| weight(verdict.factor(triangle, j))).collect();
        let [largest, smallest] =
            [kept.first().or(Some(&dropped)), kept.last()].map(|value| *value.unwrap_or(&0.0));
        Self {
            rank: kept.len(),
            gap: smallest - dropped,

            ..Self::full(form, weights, Extremes { largest, smallest }, triangle.amplification)
        }
    }

    /// The errors of this form and of the triangle, relative to the matrix.
    #[inline]
    pub fn rounding(&self) -> f64 {
        /// An SVD's vectors are orthogonal to about this many `n * eps`.
        const OF_SVD: f64 = 4.0;
        let n = self.weights.len();
        if let Some(by_row) = &self.by_row {
            return by_row.rounding;
        }
        rounding_level(n)
            + if matches!(self.form, Form::Spectral(_)) {
                OF_SVD * self.rank.max(4) as f64 * EPS
            } else {
                0.0
            }
    }

    /// What takes stored column `j` to the judged one.
    fn factor(&self, j: usize) -> f64 {
        if self.weights[j] > 0.0 { self.weights[j].recip() } else { 0.0 }
    }

    /// Takes rows from the judged units to the stored ones, and a gradient the other way.
    fn unweight(&self, mut matrix: Matrix<T>) -> Matrix<T> {
        let factors: Vec<f64> = (0..matrix.nrows()).map(|j| self.factor(j)).collect();
        scale_rows(matrix.all_mut(), &factors);
        matrix
    }

    /// `F c`.
    pub fn expand(&self, mut c: Matrix<T>) -> Result<Matrix<T>> {
        match &self.form {
            Form::Triangular(r) => solve_upper(r.columns(0, self.rank), c.all_mut()).map(|()| c),
            Form::Pivoted { r, basis } => {
                solve_upper(r.all(), c.all_mut())?;
                let mut u = zeros(self.weights.len(), c.ncols())?;
                basis.iter().enumerate().for_each(|(i, &j)| u.set_row(j, &c.row(i)));
                Ok(self.unweight(u))
            }
            Form::Spectral(f) => Ok(self.unweight(product(f.all(), c.all())?)),
            Form::Dual(dual) => dual.expand(c),
            Form::Rotated(r, p) => {
                solve_upper(r.columns(0, self.rank), c.all_mut())?;
                p.apply(c.rows_range_mut(BAND..), Apply::Q).map(|()| c)
            }
        }
    }

    /// `Fᴴ g`.
    pub fn contract(&self, mut g: Matrix<T>) -> Result<Matrix<T>> {
        match &self.form {
            Form::Triangular(r) => {
                solve_upper_adjoint(r.columns(0, self.rank), g.all_mut()).map(|()| g)
            }
            Form::Pivoted { r, basis } => {
                let g = self.unweight(g);
                let mut c = tabulate(basis.len(), g.ncols(), |i, j| g[(basis[i], j)])?;
                solve_upper_adjoint(r.all(), c.all_mut()).map(|()| c)
            }
            Form::Spectral(f) => inner(f.all(), self.unweight(g).all()),
            Form::Dual(dual) => dual.contract(g),
            Form::Rotated(r, p) => {
                p.apply(g.rows_range_mut(BAND..), Apply::QAdjoint)?;
                solve_upper_adjoint(r.columns(0, self.rank), g.all_mut()).map(|()| g)
            }
        }
    }

    /// Writes `rows F` to `out`, so that each row of the result is exact for a row near the given
    /// one. `rows` is destroyed.
    pub fn transform(&self, mut rows: ViewMut<'_, T>, mut out: ViewMut<'_, T>) -> Result<()> {
        match &self.form {
            Form::Triangular(r) => {
                copy_into(out.all_mut(), rows.all());
                solve_upper_from_right(r.columns(0, self.rank), out);
            }
            Form::Pivoted { r, basis } => {
                basis
                    .iter()
                    .enumerate()
                    .for_each(|(i, &j)| out.col_mut(i).copy_from_slice(rows.col(j)));
                scale_columns(out.all_mut(), |i| self.factor(basis[i]));
                solve_upper_from_right(r.all(), out);
            }
            Form::Spectral(f) => {
                scale_columns(rows.all_mut(), |j| -self.factor(j));
                out.fill(T::ZERO);
                subtract_product(out, rows.all(), f.all());
            }
            Form::Dual(_) | Form::Rotated(..) => {
                out.copy_from(&self.contract(adjoint_of(rows.all())?)?.adjoint())
            }
        }
        Ok(())
    }

    /// `rows F`, by [`Inverse::transform`] on a copy.
    pub fn image(&self, rows: View<'_, T>) -> Result<Matrix<T>> {
        let mut image = zeros(rows.nrows(), self.rank)?;
        self.transform(copy_of(rows)?.all_mut(), image.all_mut()).map(|()| image)
    }

    /// This inverse, with its own copy of whatever it borrowed from the triangle.
    pub fn into_owned(self) -> Result<Inverse<'static, T>> {
        let form = match self.form {
            Form::Triangular(r) => Form::Triangular(Cow::Owned(copy_of(r.columns(0, self.rank))?)),
            Form::Pivoted { r, basis } => Form::Pivoted { r, basis },
            Form::Spectral(f) => Form::Spectral(f),
            Form::Dual(dual) => Form::Dual(dual),
            Form::Rotated(r, p) => Form::Rotated(Cow::Owned(r.into_owned()), p),
        };
        let Self {
            rank,
            weights,
            extremes,
            gap,
            amplification,
            equilibrated,
            by_row,
            dependencies,
            ..
        } = self;
        Ok(Inverse {
            form,
            rank,
            weights,
            extremes,
            gap,
            amplification,
            equilibrated,
            by_row,
            dependencies,
        })
    }

    /// `F` itself.
    pub fn root(&self) -> Result<Matrix<T>> {
        let mut root = self.expand(identity(self.rank, self.rank)?)?;
        self.by_row.iter().try_for_each(|by_row| by_row.clear_cancelled(&mut root))?;
        Ok(root)
    }

    /// `F` for the user's columns, with each of its columns the shortest that fits alike.
    pub fn shortest_root(&self, triangle: &Triangle<T>) -> Result<Matrix<T>> {
        triangle.multipliers(self.shorten(self.root()?)?.all())
    }

    /// The length of a solution in the judged units.
    #[inline]
    pub fn length(&self, y: impl Iterator<Item = T> + Clone) -> f64 {
        let judged = y.zip(&self.weights).map(|(y, &weight)| y.scale(weight));
        match self.equilibrated {
            // The smallest rows set the units, and their squares may underflow.
            true => norm(&Vec::from_iter(judged)),
            false => judged.map(T::modulus_squared).sum::<f64>().sqrt(),
        }
    }

    /// How many times finding the shortest solutions `y` may have magnified the errors of each.
    /// With `exact_rank`, no dependency was found by dropping anything.
    pub fn growth(&self, mut y: Matrix<T>, exact_rank: bool) -> Vec<f64> {
        scale_rows(y.all_mut(), &self.weights);
        self.dependencies
            .as_ref()
            .map_or(vec![1.0; y.ncols()], |found| found.shortener.growth(y.all(), exact_rank))
    }

    /// The shortest solutions, in the user's units, that fit as the columns of `y` do.
    pub fn shorten(&self, mut y: Matrix<T>) -> Result<Matrix<T>> {
        let Some(dependencies) = &self.dependencies else { return Ok(y) };
        scale_rows(y.all_mut(), &self.weights);
        Ok(self.unweight(dependencies.shortener.shorten(y.all())?))
    }
}
