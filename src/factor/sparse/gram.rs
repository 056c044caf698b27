//! Builds the Gram matrix of the design's columns from the products that were summed by cell. Each
//! sparse term's coding says which columns a *place*, one value of one cell, contributes to.

use super::sums::CellProducts;
use crate::design::{Compact, Rows, SparseTerm};
use crate::double::Double;
use crate::error::Result;
use crate::interrupt;
use crate::kernel::vectorized;
use crate::matrix::{ColumnsMut, Matrix, zeros};

/// The Gram matrix of `[A | B]` in double-double, without the products of different columns of `B`.
pub struct DoubleGram {
    /// The high parts of `Aᵀ [A | B]`, with zeros below the diagonal.
    pub hi: Matrix<f64>,
    /// The low parts of `Aᵀ [A | B]`, with zeros below the diagonal.
    pub lo: Matrix<f64>,
    /// The squared norm of each column of `B`.
    pub squares: Vec<Double>,
    /// The squared norm that each column of `[A | B]` would have if the values that make it did not
    /// cancel. The column's rounding errors are proportional to that norm.
    pub uncancelled_squares: Vec<f64>,
}

impl DoubleGram {
    /// Assembles the Gram matrix of the design `a` from its `sums`.
    pub fn of(a: &Compact<'_>, sums: &CellProducts) -> Result<Self> {
        let (_, n) = a.design.shape();
        let k = sums.targets;
        let mut gram = Self {
            hi: zeros(n, n + k)?,
            lo: zeros(n, n + k)?,
            squares: sums.squares.clone(),
            uncancelled_squares: vec![0.0; n + k],
        };
        let shared = Vec::from_iter((n..n + k).chain(a.dense.iter().copied()));
        for (&i, products) in a.dense.iter().zip(&sums.dense) {
            shared.iter().zip(products).for_each(|(&j, &product)| gram.add(i, j, product));
            gram.uncancelled_squares[i] = gram.hi[(i, i)];
        }
        (0..k).for_each(|target| gram.uncancelled_squares[n + target] = sums.squares[target].hi);

        for (index, SparseTerm { coding, first, .. }) in a.blocks.iter().enumerate() {
            // `row` holds the high and low parts of the products of one place with the sparse
            // columns, up to the last column of this term.
            let mut row = [vec![0.0; first + coding.columns], vec![0.0; first + coding.columns]];
            for (cell, slot) in
                (0..coding.places()).map(|at| (at / coding.width, at % coding.width))
            {
                let term_sums = &sums.by_term[index];
                let entries = coding.of(cell, slot);
                let square = term_sums.get(cell, slot, shared.len() + slot).hi;
                // NaN must reach the caller even from a place that belongs to no column.
                gram.uncancelled_squares[0] += 0.0 * square;
                if square == 0.0 || entries.is_empty() {
                    continue;
                }
                row.iter_mut().for_each(|part| part.fill(0.0));
                for other in 0..coding.width {
                    let product = term_sums.get(cell, slot, shared.len() + other);
                    add_to_coded_columns(&mut row, *first, coding.of(cell, other), product);
                }
                for (earlier, pair_sums) in a.blocks.iter().zip(&sums.by_term_pair[index]) {
                    let earlier_coding = earlier.coding;
                    for other in 0..earlier_coding.cells {
                        for value in 0..earlier_coding.width {
                            let product =
                                pair_sums.get(other + earlier_coding.cells * cell, value, slot);
                            add_to_coded_columns(
                                &mut row,
                                earlier.first,
                                earlier_coding.of(other, value),
                                product,
                            );
                        }
                    }
                }
                for &(column, weight) in entries {
                    let i = first + column;
                    gram.uncancelled_squares[i] += weight * weight * square;
                    gram.add_to_column(i, &row, weight);
                    for (other, &j) in shared.iter().enumerate() {
                        gram.add(i, j, term_sums.get(cell, slot, other).times(weight));
                    }
                }
                interrupt::poll()?;
            }
        }
        Ok(gram)
    }

    /// Makes this the Gram matrix of rows in which column `j` of `[A | B]` is zero.
    pub fn clear(&mut self, j: usize) {
        let n = self.hi.nrows();
        for part in [&mut self.hi, &mut self.lo] {
            part.col_mut(j).fill(0.0);
            if j < n {
                part.fill_row(j, 0.0);
            }
        }
        if j >= n {
            self.squares[j - n] = Double::ZERO;
        }
        self.uncancelled_squares[j] = 0.0;
    }

    /// Adds `value` to entry `(i, j)` of the Gram matrix, or to its mirror image in the upper
    /// triangle.
    fn add(&mut self, i: usize, j: usize, value: Double) {
        let Self { hi, lo, .. } = self;
        let at = (i.min(j), i.max(j));
        Double { hi: hi[at], lo: lo[at] } = Double { hi: hi[at], lo: lo[at] } + value;
    }

    /// Adds `weight` times `row`, given as its high and low parts, to column `j` down to the
    /// diagonal.
    fn add_to_column(&mut self, j: usize, row: &[Vec<f64>; 2], weight: f64) {
        let Self { hi, lo, .. } = self;
        let sums = hi.col_mut(j)[..=j].iter_mut().zip(lo.col_mut(j));
        vectorized(
            #[inline(always)]
            || {
                for ((sum_hi, sum_lo), (&hi, &lo)) in sums.zip(row[0].iter().zip(&row[1])) {
                    Double { hi: *sum_hi, lo: *sum_lo } =
                        Double { hi: *sum_hi, lo: *sum_lo } + Double { hi, lo }.times(weight);
                }
            },
        );
    }
}

/// Adds a place's `product` to each column that the place contributes to. `entries` lists those
/// columns, counted from `first`, with the place's weight in each.
#[inline]
fn add_to_coded_columns(
    [hi, lo]: &mut [Vec<f64>; 2],
    first: usize,
    entries: &[(usize, f64)],
    product: Double,
) {
    if product.hi == 0.0 {
        return;
    }
    for &(column, weight) in entries {
        let j = first + column;
        let term = if weight == 1.0 { product } else { product.times(weight) };
        Double { hi: hi[j], lo: lo[j] } = Double { hi: hi[j], lo: lo[j] } + term;
    }
}
