//! From sums by cell to the Gram matrix of the design's own columns, through each term's coding.

use super::sums::Sums;
use crate::design::{Block, Compact, Rows};
use crate::double::Double;
use crate::error::Result;
use crate::interrupt;
use crate::kernel::vectorized;
use crate::matrix::{ColumnsMut, Matrix, zeros};

pub struct Gram {
    /// The high and the low parts of `Aᵀ [A | B]`, with zeros below the diagonal.
    pub parts: [Matrix<f64>; 2],
    /// Of each column of `B`.
    pub squares: Vec<Double>,
    /// The squared norm that each column of `[A | B]` would have if the values that make it did not
    /// cancel. Its errors go with that.
    pub sizes: Vec<f64>,
}

impl Gram {
    pub fn of(a: &Compact<'_>, sums: &Sums) -> Result<Self> {
        let (n, k) = (a.design.shape().1, sums.targets);
        let (parts, squares) = ([zeros(n, n + k)?, zeros(n, n + k)?], sums.squares.clone());
        let mut gram = Self { parts, squares, sizes: vec![0.0; n + k] };
        let shared = Vec::from_iter((n..n + k).chain(a.dense.iter().copied()));
        for (&i, products) in a.dense.iter().zip(&sums.dense) {
            shared.iter().zip(products).for_each(|(&j, &product)| gram.add(i, j, product));
            gram.sizes[i] = gram.parts[0][(i, i)];
        }
        (0..k).for_each(|target| gram.sizes[n + target] = sums.squares[target].hi);

        for (index, Block { coding, first, .. }) in a.blocks.iter().enumerate() {
            // The products of one place with the columns up to this term's last.
            let mut row = [vec![0.0; first + coding.columns], vec![0.0; first + coding.columns]];
            for (cell, slot) in
                (0..coding.places()).map(|at| (at / coding.width, at % coding.width))
            {
                let (own, entries) = (&sums.own[index], coding.of(cell, slot));
                let square = own.get(cell, slot, shared.len() + slot).hi;
                // NaN in a place with no column must still show.
                gram.sizes[0] += 0.0 * square;
                if square == 0.0 || entries.is_empty() {
                    continue;
                }
                row.iter_mut().for_each(|part| part.fill(0.0));
                for other in 0..coding.width {
                    let product = own.get(cell, slot, shared.len() + other);
                    spread(&mut row, *first, coding.of(cell, other), product);
                }
                for (earlier, sums) in a.blocks.iter().zip(&sums.pairs[index]) {
                    let theirs = earlier.coding;
                    for other in 0..theirs.cells {
                        for value in 0..theirs.width {
                            let product = sums.get(other + theirs.cells * cell, value, slot);
                            spread(&mut row, earlier.first, theirs.of(other, value), product);
                        }
                    }
                }
                for &(column, weight) in entries {
                    let i = first + column;
                    gram.sizes[i] += weight * weight * square;
                    gram.add_to_column(i, &row, weight);
                    for (other, &j) in shared.iter().enumerate() {
                        gram.add(i, j, own.get(cell, slot, other).times(weight));
                    }
                }
                interrupt::poll()?;
            }
        }
        Ok(gram)
    }

    fn add(&mut self, i: usize, j: usize, value: Double) {
        let ([hi, lo], at) = (&mut self.parts, (i.min(j), i.max(j)));
        Double { hi: hi[at], lo: lo[at] } = Double { hi: hi[at], lo: lo[at] } + value;
    }

    /// Adds a multiple of `row`, down to the diagonal.
    fn add_to_column(&mut self, j: usize, row: &[Vec<f64>; 2], weight: f64) {
        let [hi, lo] = &mut self.parts;
        let sums = hi.col_mut(j)[..=j].iter_mut().zip(lo.col_mut(j));
        vectorized(
            #[inline(always)]
            || {
                for (sum, (&hi, &lo)) in sums.zip(row[0].iter().zip(&row[1])) {
                    Double { hi: *sum.0, lo: *sum.1 } =
                        Double { hi: *sum.0, lo: *sum.1 } + Double { hi, lo }.times(weight);
                }
            },
        );
    }
}

/// Adds a place's `product` to the columns that it is part of, which count from `first`.
#[inline]
fn spread([hi, lo]: &mut [Vec<f64>; 2], first: usize, entries: &[(usize, f64)], product: Double) {
    for &(column, weight) in entries.iter().filter(|_| product.hi != 0.0) {
        let (j, term) =
            (first + column, if weight == 1.0 { product } else { product.times(weight) });
        Double { hi: hi[j], lo: lo[j] } = Double { hi: hi[j], lo: lo[j] } + term;
    }
}
