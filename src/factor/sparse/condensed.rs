//! A triangle in double-double. Its few rows pose the same least-squares problem as all the rows
//! that were reduced to it, to more digits than a solution has, so iterative refinement can read
//! them instead.

use crate::design::{Change, Rows};
use crate::double::Double;
use crate::error::Result;
use crate::factor::triangle::Triangle;
use crate::matrix::{Columns, ColumnsMut, Matrix, ViewMut, copy_of, zeros};
use crate::scalar::Scalar;

/// The R factor of `[A | B]` in double-double.
#[derive(Debug)]
pub struct Condensed {
    /// The high parts of `[R | Z]`.
    pub(super) hi: Matrix<f64>,
    /// The low parts of `[R | Z]`.
    pub(super) lo: Matrix<f64>,
    /// The residual sum of squares of each right-hand side.
    pub(super) rss: Vec<f64>,
    /// All entries are stored divided by `2^exponent`.
    pub(super) exponent: i32,
    /// For each right-hand side, whether `rest` is accurate. It is false for a fit so nearly exact
    /// that only the original rows show its residual.
    pub(super) is_resolved: Vec<bool>,
}

impl Condensed {
    /// Returns the triangle, rounded to float64.
    pub(super) fn triangle(&self) -> Result<Triangle<f64>> {
        let triangle = Triangle::new(copy_of(self.hi.all())?, self.rss.clone());
        Ok(triangle.with_exponents(vec![self.exponent; self.hi.ncols()]))
    }

    /// Returns the rows of `R M`, where `M` is the matrix `change`, and the rows of the first
    /// `targets` columns of `Z`. One more row holds the residual norms. These rows can stand in for
    /// those of `A M` and `B`. Returns `None` if one of the residuals is not resolved.
    pub fn system(&self, change: Change, targets: usize) -> Option<[impl Rows<f64>; 2]> {
        let target_columns = (0..targets).map(|j| vec![(self.hi.nrows() + j, Double::ONE)]);
        let sides = [change, Change(target_columns.collect())]
            .map(|columns| CombinedColumns { source: self, columns });
        if self.is_resolved[..targets].contains(&false) { None } else { Some(sides) }
    }
}

/// Linear combinations of the columns of a [`Condensed`] triangle, as a source of rows.
struct CombinedColumns<'a> {
    source: &'a Condensed,
    columns: Change,
}

impl Rows<f64> for CombinedColumns<'_> {
    fn shape(&self) -> (usize, usize) {
        (self.source.hi.nrows() + 1, self.columns.0.len())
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
        let n = source.hi.nrows();
        let scale = 1.0.ldexp(source.exponent);
        let entry = |i: usize, j: usize| {
            if i < n {
                Double { hi: source.hi[(i, j)] * scale, lo: source.lo[(i, j)] * scale }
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
