//! The least point of a face: some unknowns, its members, move freely but for the equalities.
//!
//! With the members' columns as `Q R`, a step `R⁻¹ w` changes the equalities by `E w`, where `E` is their rows
//! of `Q`. The best `w` is `Qᵀ r - Eᵀ λ`, with the multipliers `λ` that make the equalities hold.

use super::program::Program;
use crate::error::Result;
use crate::factor::dense::{inner, solve_upper, solve_upper_adjoint, subtract};
use crate::factor::estimate::{Extremes, extremes};
use crate::factor::householder::upper_part;
use crate::factor::updated::UpdatedQr;
use crate::interrupt;
use crate::matrix::{Columns, ColumnsMut, Matrix, View, column_blocks, copy_of, tabulate, zeros};
use crate::scalar::{NOISE_FLOOR, norm};

/// The most columns that are factored at once: enough for the products to run near their peak.
pub const BATCH: usize = 64;

/// Appends the columns of `block` that are independent, and says which they are.
fn extend(qr: &mut UpdatedQr, mut block: Matrix<f64>) -> Result<Vec<bool>> {
    let mut taken = Vec::new();
    for (_, batch) in column_blocks(block.all_mut(), BATCH) {
        taken.extend(qr.append(batch)?);
        interrupt::poll()?;
    }
    Ok(taken)
}

/// The factors of those columns that are independent.
pub fn orthonormal(block: Matrix<f64>) -> Result<UpdatedQr> {
    let mut qr = UpdatedQr::new(block.nrows())?;
    extend(&mut qr, block).map(|_| qr)
}

pub struct Face {
    pub members: Vec<usize>,
    pub qr: UpdatedQr,
    /// The equalities that are independent on this face, and the factors of their `Eᵀ`.
    pub equalities: Vec<usize>,
    normals: UpdatedQr,
    /// Whether the equalities leave each member no freedom. It is empty if there are none.
    pub pinned: Vec<bool>,
}

impl Face {
    /// Of those `columns` that are independent.
    pub fn new(program: &Program, columns: &[usize]) -> Result<Self> {
        let (qr, normals) = (UpdatedQr::new(program.a.nrows())?, UpdatedQr::new(0)?);
        let mut face =
            Self { members: Vec::new(), qr, equalities: Vec::new(), normals, pinned: Vec::new() };
        face.admit(program, columns).map(|_| face)
    }

    /// Returns the columns that depend on the members, and so are not admitted.
    pub fn admit(&mut self, program: &Program, columns: &[usize]) -> Result<Vec<usize>> {
        let mut refused = Vec::new();
        for batch in columns.chunks(BATCH) {
            let mut block =
                tabulate(program.a.nrows(), batch.len(), |i, j| program.a[(i, batch[j])])?;
            let taken = self.qr.append_noisy(block.all_mut(), |j| program.noise[batch[j]])?;
            for (&j, is_taken) in batch.iter().zip(taken) {
                if is_taken { self.members.push(j) } else { refused.push(j) }
            }
            interrupt::poll()?;
        }
        self.renew(program).map(|()| refused)
    }

    /// `positions` are among the members, in ascending order.
    pub fn dismiss(&mut self, program: &Program, positions: &[usize]) -> Result<()> {
        for &position in positions.iter().rev() {
            self.members.remove(position);
            self.qr.remove(position);
        }
        self.renew(program)
    }

    fn renew(&mut self, program: &Program) -> Result<()> {
        let (count, q) = (self.members.len(), self.qr.q());
        if program.equalities() == 0 {
            return Ok(());
        }
        // Rows of `Q` hold rounding errors where the equalities themselves have zeros.
        let given = tabulate(count, program.equalities(), |j, i| program.a[(i, self.members[j])])?;
        let mut span = UpdatedQr::new(count)?;
        let taken = extend(&mut span, given)?;
        self.pinned =
            span.q().row_iter().map(|row| row.norm_squared() > 1.0 - NOISE_FLOOR).collect();
        let rows = Vec::from_iter((0..taken.len()).filter(|&i| taken[i]));
        self.normals = UpdatedQr::new(count)?;
        let taken =
            extend(&mut self.normals, tabulate(count, rows.len(), |j, i| q[(rows[i], j)])?)?;
        self.equalities =
            rows.into_iter().zip(taken).filter(|own| own.1).map(|own| own.0).collect();
        Ok(())
    }

    /// Moves each `w` as little as makes it change the equalities by the first rows of `wanted`. Returns the
    /// multipliers of [`Face::equalities`].
    pub fn constrain(&self, w: &mut Matrix<f64>, wanted: View<'_, f64>) -> Result<Matrix<f64>> {
        if self.equalities.is_empty() {
            return zeros(0, w.ncols());
        }
        let mut due = wanted.select_rows(&self.equalities);
        solve_upper_adjoint(self.normals.r(), due.all_mut())?;
        let mut excess = inner(self.normals.q(), w.all())? - due;
        subtract(w.all_mut(), self.normals.q(), excess.all())?;
        solve_upper(self.normals.r(), excess.all_mut()).map(|()| excess)
    }

    /// For each of some `residuals`: the members' step to the least point; and the residual there, less the
    /// multipliers, whose products with the columns are the slopes of descent.
    pub fn solve(&self, residuals: View<'_, f64>) -> Result<[Matrix<f64>; 2]> {
        let (mut w, mut left) = (inner(self.qr.q(), residuals)?, copy_of(residuals)?);
        let multipliers = self.constrain(&mut w, residuals)?;
        subtract(left.all_mut(), self.qr.q(), w.all())?;
        for (i, &row) in self.equalities.iter().enumerate() {
            left.row_mut(row).copy_from(&-multipliers.row(i));
        }
        solve_upper(self.qr.r(), w.all_mut()).map(|()| [w, left])
    }

    /// Of the members' columns at unit length, allowing for equalities that are nearly dependent.
    pub fn extremes(&self, program: &Program) -> Result<Extremes> {
        let of = |qr: &UpdatedQr| match upper_part(qr.r())? {
            r if r.is_empty() => Ok(Extremes { largest: 1.0, smallest: 1.0 }),
            r => extremes(r.all(), &Vec::from_iter((0..r.ncols()).map(|j| norm(r.col(j))))),
        };
        let own = of(&self.qr)?;
        let growth = if program.equalities() > 0 { of(&self.normals)?.cond() } else { 1.0 };
        Ok(Extremes { largest: own.largest * growth, ..own })
    }
}
