//! A triangle in double-double. Its few rows pose the same problem as all those behind it, to more
//! digits than a solution has, so refinement can read them instead.

use crate::design::{Change, Rows};
use crate::double::Double;
use crate::error::Result;
use crate::matrix::{ColumnsMut, Matrix, ViewMut, zeros};
use crate::scalar::Scalar;

#[derive(Debug)]
pub struct Condensed {
    /// The high and the low parts of `[R | Z]`.
    pub(super) parts: [Matrix<f64>; 2],
    /// The residual sums of squares.
    pub(super) rest: Vec<f64>,
    /// Entries are divided by 2 to this power.
    pub(super) exponent: i32,
    /// False for a fit so nearly exact that only the rows themselves show its residual.
    pub(super) is_resolved: Vec<bool>,
}

impl Condensed {
    /// The rows of `A M`, and of the first `targets` right-hand sides, if those can stand in for the
    /// originals. A last row holds the residuals.
    pub fn system(&self, change: Change, targets: usize) -> Option<[impl Rows<f64>; 2]> {
        let picked = (0..targets).map(|j| vec![(self.parts[0].nrows() + j, Double::ONE)]);
        let both =
            [change, Change(picked.collect())].map(|columns| Combined { source: self, columns });
        self.is_resolved[..targets].iter().all(|&is| is).then_some(both)
    }
}

struct Combined<'a> {
    source: &'a Condensed,
    columns: Change,
}

impl Rows<f64> for Combined<'_> {
    fn shape(&self) -> (usize, usize) {
        (self.source.parts[0].nrows() + 1, self.columns.0.len())
    }

    fn fill(&self, start: usize, out: ViewMut<'_, f64>) -> Result<()> {
        let mut lost = zeros(out.nrows(), out.ncols())?;
        self.fill_extended(start, out, lost.all_mut())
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
        let Condensed { parts, rest, exponent, .. } = self.source;
        let (n, scale) = (parts[0].nrows(), 1.0.ldexp(*exponent));
        let entry = |i: usize, j: usize| match i < n {
            true => Double { hi: parts[0][(i, j)] * scale, lo: parts[1][(i, j)] * scale },
            false => (rest[j - n].sqrt() * scale).into(),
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
