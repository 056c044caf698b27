//! The minimiser on a face of the box. Some unknowns, the face's *members*, move freely but for the
//! equalities, and the others stay where they are.
//!
//! With the members' columns as `Q R`, a step `R⁻¹ w` changes the equalities by `E w`, where `E` is
//! their rows of `Q`. The best `w` is `Qᵀ r - Eᵀ λ`, with the Lagrange multipliers `λ` that make
//! the equalities hold.
//!
//! The *correlation* of an unknown is the product of its column with the residual, once `-λ` has
//! replaced the residuals of the equalities. It is minus half the gradient of the Lagrangian.

use super::program::BoundedProgram;
use crate::error::Result;
use crate::factor::dense::{inner, solve_upper, solve_upper_adjoint, subtract};
use crate::factor::estimate::{Extremes, extremes};
use crate::factor::householder::upper_part;
use crate::factor::updated::UpdatedQr;
use crate::interrupt;
use crate::matrix::{Columns, ColumnsMut, Matrix, View, column_blocks, copy_of, tabulate, zeros};
use crate::scalar::{NOISE_FLOOR, norm};

/// The most columns that are factored at once: enough for the products to run near their peak.
pub const FACE_BATCH_COLUMNS: usize = 64;

/// Appends the columns of `block` that are independent, and says which they are.
fn extend(qr: &mut UpdatedQr, mut block: Matrix<f64>) -> Result<Vec<bool>> {
    let mut taken = Vec::new();
    for (_, batch) in column_blocks(block.all_mut(), FACE_BATCH_COLUMNS) {
        taken.extend(qr.append(batch)?);
        interrupt::poll()?;
    }
    Ok(taken)
}

/// Computes the QR factorisation of those columns of `block` that are independent.
pub fn orthonormal(block: Matrix<f64>) -> Result<UpdatedQr> {
    let mut qr = UpdatedQr::new(block.nrows())?;
    extend(&mut qr, block).map(|_| qr)
}

/// The result of [`Face::solve`], with a column for each residual.
pub struct FaceStep {
    /// The members' step to the minimiser.
    pub step: Matrix<f64>,
    /// The residual after the step, with the negated Lagrange multipliers in the rows of the
    /// equalities. Its products with the columns are the correlations.
    pub residual: Matrix<f64>,
}

/// The members of a face, and the factors that give its minimiser.
pub struct Face {
    pub members: Vec<usize>,
    /// The QR factorisation of the members' columns.
    pub qr: UpdatedQr,
    /// The equalities that are independent on this face.
    pub equalities: Vec<usize>,
    /// The QR factorisation of `Eᵀ`, for those equalities.
    normals: UpdatedQr,
    /// For each member, whether the equalities leave it no freedom. It is empty if there are no
    /// equalities.
    pub pinned: Vec<bool>,
}

impl Face {
    /// Factors the face whose members are those of `columns` that are independent.
    pub fn new(program: &BoundedProgram, columns: &[usize]) -> Result<Self> {
        let mut face = Self {
            members: Vec::new(),
            qr: UpdatedQr::new(program.a.nrows())?,
            equalities: Vec::new(),
            normals: UpdatedQr::new(0)?,
            pinned: Vec::new(),
        };
        face.admit(program, columns)?;
        Ok(face)
    }

    /// Makes members of `columns`. Returns those that depend on the members, and so are not
    /// admitted.
    pub fn admit(&mut self, program: &BoundedProgram, columns: &[usize]) -> Result<Vec<usize>> {
        let mut refused = Vec::new();
        for batch in columns.chunks(FACE_BATCH_COLUMNS) {
            let mut block =
                tabulate(program.a.nrows(), batch.len(), |i, j| program.a[(i, batch[j])])?;
            let taken = self.qr.append_noisy(block.all_mut(), |j| program.noise[batch[j]])?;
            for (&j, is_taken) in batch.iter().zip(taken) {
                if is_taken { self.members.push(j) } else { refused.push(j) }
            }
            interrupt::poll()?;
        }
        self.factor_equalities(program).map(|()| refused)
    }

    /// Removes the members at `positions`, which are in ascending order.
    pub fn remove_members(&mut self, program: &BoundedProgram, positions: &[usize]) -> Result<()> {
        for &position in positions.iter().rev() {
            self.members.remove(position);
            self.qr.remove(position);
        }
        self.factor_equalities(program)
    }

    /// Brings the independent equalities, their factors and the pinned members up to date.
    fn factor_equalities(&mut self, program: &BoundedProgram) -> Result<()> {
        let count = self.members.len();
        let q = self.qr.q();
        if program.equalities() == 0 {
            return Ok(());
        }
        // Rows of `Q` hold rounding errors where the equalities themselves have zeros, so the
        // equalities as given decide first which of them are independent.
        let given = tabulate(count, program.equalities(), |j, i| program.a[(i, self.members[j])])?;
        let mut span = UpdatedQr::new(count)?;
        let taken = extend(&mut span, given)?;
        self.pinned =
            span.q().row_iter().map(|row| row.norm_squared() > 1.0 - NOISE_FLOOR).collect();
        let rows = Vec::from_iter((0..taken.len()).filter(|&i| taken[i]));
        self.normals = UpdatedQr::new(count)?;
        let taken =
            extend(&mut self.normals, tabulate(count, rows.len(), |j, i| q[(rows[i], j)])?)?;
        self.equalities = rows
            .into_iter()
            .zip(taken)
            .filter(|&(_, is_taken)| is_taken)
            .map(|(row, _)| row)
            .collect();
        Ok(())
    }

    /// Projects each column of `w` onto the vectors that change the equalities by the first rows of
    /// `wanted`. Returns the Lagrange multipliers of [`Face::equalities`].
    pub fn constrain(&self, w: &mut Matrix<f64>, wanted: View<'_, f64>) -> Result<Matrix<f64>> {
        if self.equalities.is_empty() {
            return zeros(0, w.ncols());
        }
        let mut required = wanted.select_rows(&self.equalities);
        solve_upper_adjoint(self.normals.r(), required.all_mut())?;
        let mut excess = inner(self.normals.q(), w.all())? - required;
        subtract(w.all_mut(), self.normals.q(), excess.all())?;
        solve_upper(self.normals.r(), excess.all_mut()).map(|()| excess)
    }

    /// Computes the step to the minimiser from each of the points that have these `residuals`.
    pub fn solve(&self, residuals: View<'_, f64>) -> Result<FaceStep> {
        let mut w = inner(self.qr.q(), residuals)?;
        let mut residual = copy_of(residuals)?;
        let multipliers = self.constrain(&mut w, residuals)?;
        subtract(residual.all_mut(), self.qr.q(), w.all())?;
        for (i, &row) in self.equalities.iter().enumerate() {
            residual.row_mut(row).copy_from(&-multipliers.row(i));
        }
        solve_upper(self.qr.r(), w.all_mut())?;
        Ok(FaceStep { step: w, residual })
    }

    /// Estimates the extreme singular values of the members' columns at unit length. The largest is
    /// multiplied by the condition number of the equalities, to allow for those that are nearly
    /// dependent.
    pub fn extremes(&self, program: &BoundedProgram) -> Result<Extremes> {
        let estimate = |qr: &UpdatedQr| match upper_part(qr.r())? {
            r if r.is_empty() => Ok(Extremes { largest: 1.0, smallest: 1.0 }),
            r => extremes(r.all(), &Vec::from_iter((0..r.ncols()).map(|j| norm(r.col(j))))),
        };
        let of_members = estimate(&self.qr)?;
        let growth = if program.equalities() > 0 { estimate(&self.normals)?.cond() } else { 1.0 };
        Ok(Extremes { largest: of_members.largest * growth, ..of_members })
    }
}
