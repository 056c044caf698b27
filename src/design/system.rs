//! A weighted system `[A | B]`.

use crate::design::{Rows, Split, Strided, Weights, fold_rows};
use crate::error::{Error, Result};
use crate::kernel::{largest_magnitude, scale_columns, scale_rows};
use crate::matrix::{Columns, ColumnsMut, View, ViewMut, row_blocks, split_columns};
use crate::parallel;
use crate::scalar::Scalar;

/// An empty right-hand side: it has no columns, and at least as many rows as any matrix.
static NO_COLUMNS: Strided<'_> = Strided::constant(&0.0, isize::MAX as usize, 0);

/// The rows of `[A | B]`, each multiplied by the square root of its weight.
#[derive(Clone, Copy)]
pub struct System<'a, T> {
    pub a: &'a dyn Rows<T>,
    pub b: &'a dyn Rows<T>,
    pub weights: Option<Weights<'a>>,
}

/// The size of one column's entries, and where it first fails to be finite.
#[derive(Clone, Copy, Debug, Default)]
pub struct Magnitude {
    /// The largest absolute value of any real or imaginary part, after weighting.
    pub largest: f64,
    /// The first row that holds NaN or inf.
    pub not_finite: Option<usize>,
}

impl<'a, T: Scalar> System<'a, T> {
    pub fn new(a: &'a dyn Rows<T>, b: &'a dyn Rows<T>, weights: Option<Weights<'a>>) -> Self {
        assert_eq!(a.shape().0, b.shape().0);
        Self { a, b, weights }
    }

    /// The system with the matrix `a`, no right-hand side and no weights.
    pub fn of(a: &'a dyn Rows<T>) -> Self {
        Self { a, b: &NO_COLUMNS, weights: None }
    }

    /// The numbers of rows, of unknowns and of right-hand sides.
    #[inline]
    pub fn shape(&self) -> (usize, usize, usize) {
        let (m, n) = self.a.shape();
        (m, n, self.b.shape().1)
    }

    #[inline]
    pub fn split(&self) -> Split {
        let (m, n, k) = self.shape();
        Split::of::<T>(m, n, n + k)
    }

    /// The number of rows whose weight is not zero.
    #[inline]
    pub fn observations(&self) -> usize {
        self.weights.map_or(self.a.shape().0, |weights| weights.positive)
    }

    /// The norm of a weighted column of ones.
    #[inline]
    pub fn norm_of_ones(&self) -> f64 {
        self.weights.map_or((self.a.shape().0 as f64).sqrt(), |weights| weights.norm)
    }

    /// The exponent `e` for which [`Weights`] divides every weighted row by `2^e`.
    #[inline]
    pub fn weight_exponent(&self) -> i32 {
        self.weights.map_or(0, |weights| weights.exponent)
    }

    /// Writes the weighted rows from `start` on, with column `j` multiplied by `factors[j]` if
    /// there are any factors.
    #[inline]
    pub fn fill(&self, start: usize, mut out: ViewMut<'_, T>, factors: &[f64]) -> Result<()> {
        let (a, b) = split_columns(out.all_mut(), self.a.shape().1);
        self.a.fill(start, a)?;
        self.b.fill(start, b)?;
        if let Some(weights) = self.weights {
            let mut roots = vec![0.0; out.nrows()];
            weights.fill_roots(start, &mut roots)?;
            scale_rows(out.all_mut(), &roots);
        }
        if !factors.is_empty() {
            scale_columns(out, |j| factors[j]);
        }
        Ok(())
    }

    /// Does what [`System::fill`] does, and shares a large block among threads.
    #[inline]
    pub fn fill_in_parallel(
        &self,
        start: usize,
        out: ViewMut<'_, T>,
        factors: &[f64],
    ) -> Result<()> {
        /// A smaller block is no more than a tile, and is read at once.
        const LEAST_SHARED_ENTRIES: usize = 1 << 17;
        /// The rows that one task reads.
        const SHARED_BLOCK_ROWS: usize = 64;
        if out.len() < LEAST_SHARED_ENTRIES {
            return self.fill(start, out, factors);
        }
        let work = 32.0 * out.len() as f64;
        parallel::for_each(row_blocks(out, SHARED_BLOCK_ROWS), work, |(first, block)| {
            self.fill(start + first, block, factors)
        })
    }

    /// Measures every column of `[A | B]`. NaN or inf in `A` is an error that names the first such
    /// entry.
    pub fn magnitudes(&self) -> Result<Vec<Magnitude>> {
        let (_, n, k) = self.shape();
        let measure = |magnitudes: &mut Vec<Magnitude>, start, block: View<'_, T>| {
            for (j, magnitude) in magnitudes.iter_mut().enumerate() {
                let size = largest_magnitude(block.col(j));
                if size.is_finite() {
                    magnitude.largest = magnitude.largest.max(size);
                } else if magnitude.not_finite.is_none() {
                    magnitude.not_finite =
                        block.col(j).iter().position(|v| !v.is_finite()).map(|i| start + i);
                }
            }
            refuse_not_finite("the matrix", &magnitudes[..n])
        };
        let merge = |(a, b): (Magnitude, Magnitude)| Magnitude {
            largest: a.largest.max(b.largest),
            not_finite: a.not_finite.or(b.not_finite),
        };
        fold_rows(self, vec![Magnitude::default(); n + k], measure, |a, b| {
            a.into_iter().zip(b).map(merge).collect()
        })
    }

    /// Fails if `B` holds NaN or inf, with an error that names the first such entry.
    pub fn check_right_hand_side(&self) -> Result<()> {
        let (_, n, _) = self.shape();
        refuse_not_finite("the right-hand side", &self.magnitudes()?[n..])
    }
}

impl<T: Scalar> Rows<T> for System<'_, T> {
    fn shape(&self) -> (usize, usize) {
        (self.a.shape().0, self.a.shape().1 + self.b.shape().1)
    }

    fn fill(&self, start: usize, out: ViewMut<'_, T>) -> Result<()> {
        System::fill(self, start, out, &[])
    }
}

fn refuse_not_finite(input: &'static str, columns: &[Magnitude]) -> Result<()> {
    let positions =
        columns.iter().enumerate().filter_map(|(j, column)| Some((column.not_finite?, j)));
    positions.min().map_or(Ok(()), |(row, column)| Err(Error::NotFinite { input, row, column }))
}
