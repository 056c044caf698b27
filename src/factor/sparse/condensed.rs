//! A triangle in double-double. Its few rows pose the same least-squares problem as all the rows
//! that were reduced to it, to more digits than a solution has, so iterative refinement can read
//! them instead.

use crate::design::{Change, Rows};
use crate::double::Double;
use crate::error::Result;
use crate::factor::triangle::Triangle;
use crate::matrix::{Columns, ColumnsMut, Matrix, ViewMut, reserved, zeros};
use crate::scalar::Scalar;

/// The R factor of `[A | B]` in double-double.
pub struct DoubleTriangle {
    /// The high parts of `[R | Z]`.
    pub(super) hi: Matrix<f64>,
    /// The low parts of `[R | Z]`.
    pub(super) lo: Matrix<f64>,
    /// The residual sum of squares of each right-hand side.
    pub(super) rss: Vec<f64>,
    /// All entries are stored divided by `2^exponent`.
    pub(super) exponent: i32,
    /// For each right-hand side, whether `rss` is accurate. It is false for a fit so nearly exact
    /// that only the original rows show its residual.
    pub(super) is_resolved: Vec<bool>,
}

impl DoubleTriangle {
    /// Returns the triangle rounded to float64, and what that rounding leaves out.
    pub(super) fn split(self) -> Result<(Triangle<f64>, Condensed)> {
        let Self { hi, lo, rss, exponent, is_resolved } = self;
        let (n, columns) = lo.shape();
        let mut packed = reserved(start_of_column(n, columns), 1)?;
        (0..columns).for_each(|j| packed.extend_from_slice(&lo.col(j)[..n.min(j + 1)]));
        let triangle = Triangle::new(hi, rss.clone()).with_exponents(vec![exponent; columns]);
        Ok((triangle, Condensed { lo: packed, rss, exponent, is_resolved }))
    }
}

/// Where column `j` begins, when a triangle of `n` rows is packed without the zeros below its
/// diagonal.
fn start_of_column(n: usize, j: usize) -> usize {
    let square = j.min(n);
    square * (square + 1) / 2 + (j - square) * n
}

/// A [`DoubleTriangle`] without its high parts, which its [`Triangle`] holds.
#[derive(Debug)]
pub struct Condensed {
    /// The low parts, packed by columns.
    lo: Vec<f64>,
    rss: Vec<f64>,
    exponent: i32,
    is_resolved: Vec<bool>,
}

impl Condensed {
    /// Returns the rows of `R M`, where `M` is the matrix `change`, and the rows of the first
    /// `targets` columns of `Z`. One more row holds the residual norms. These rows can stand in for
    /// those of `A M` and `B`. Returns `None` if one of the residuals is not resolved.
    /// `triangle` must be the one that was made with `self`.
    pub fn system<'a>(
        &'a self,
        triangle: &'a Triangle<f64>,
        change: Change,
        targets: usize,
    ) -> Option<[impl Rows<f64>; 2]> {
        let hi = &triangle.data;
        let target_columns = (0..targets).map(|j| vec![(hi.nrows() + j, Double::ONE)]);
        let sides = [change, Change(target_columns.collect())].map(|columns| CombinedColumns {
            source: self,
            hi,
            columns,
        });
        if self.is_resolved[..targets].contains(&false) { None } else { Some(sides) }
    }
}

/// Linear combinations of the columns of a [`Condensed`] triangle, as a source of rows.
struct CombinedColumns<'a> {
    source: &'a Condensed,
    /// The high parts of the triangle.
    hi: &'a Matrix<f64>,
    columns: Change,
}

impl Rows<f64> for CombinedColumns<'_> {
    fn shape(&self) -> (usize, usize) {
        (self.hi.nrows() + 1, self.columns.0.len())
    }

    fn fill(&self, start: usize, out: ViewMut<'_, f64>) -> Result<()> {
        let mut low_parts = zeros(out.nrows(), out.ncols())?;
        self.fill_extended(start, out, low_parts.all_mut())
    }

    fn is_rounded(&self) -> bool {
        true
    }

    fn fill_extended(
        &self,
        start: usize,
        mut hi: ViewMut<'_, f64>,
        mut lo: ViewMut<'_, f64>,
    ) -> Result<()> {
        let source = self.source;
        let n = self.hi.nrows();
        let scale = 1.0.ldexp(source.exponent);
        let entry = |i: usize, j: usize| {
            if i < n {
                let lo = source.lo[start_of_column(n, j) + i];
                Double { hi: self.hi[(i, j)] * scale, lo: lo * scale }
            } else {
                (source.rss[j - n].sqrt() * scale).into()
            }
        };
        for (j, terms) in self.columns.0.iter().enumerate() {
            let (hi, lo) = (hi.col_mut(j), lo.col_mut(j));
            hi.fill(0.0);
            for &(column, weight) in terms {
                for (i, (hi, lo)) in (start..=column).zip(hi.iter_mut().zip(&mut *lo)) {
                    Double { hi: *hi, lo: *lo } = match terms[..] {
                        [(_, Double::ONE)] => entry(i, column),
                        _ => Double { hi: *hi, lo: *lo } + entry(i, column) * weight,
                    };
                }
            }
        }
        Ok(())
    }
}
