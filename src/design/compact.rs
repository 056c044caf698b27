//! The compact form of a design, which leaves out the zeros of its sparse terms, and its products
//! with a matrix.

use std::ops::Range;

use crate::design::terms::Coding;
use crate::design::{Design, Layout, Rows};
use crate::error::Result;
use crate::kernel::{add_inner, subtract_product};
use crate::matrix::{Columns, ColumnsMut, Matrix, View, ViewMut, tabulate, zeros};

/// The position of one sparse term, in the design and in the compact rows.
pub struct SparseTerm<'a> {
    pub coding: &'a Coding,
    /// The term's first column in the design.
    pub first: usize,
    /// The compact columns that hold the term's values.
    pub values: Range<usize>,
    /// The compact column that holds the term's cell.
    pub cell: usize,
}

/// A design as compact rows. Each has the dense columns, then the values of every sparse term, and
/// last the cell of every sparse term (see [`Coding`]). With no sparse term, these are just the
/// rows of the design.
pub struct Compact<'a> {
    pub design: Design<'a>,
    /// For each dense column of the compact rows, its index in the design.
    pub dense: Vec<usize>,
    pub blocks: Vec<SparseTerm<'a>>,
}

impl<'a> Compact<'a> {
    pub fn of(design: Design<'a>) -> Self {
        let layout: &'a Layout = design.layout;
        let dense = Vec::from_iter(layout.dense_columns());
        let mut end = dense.len();
        let mut blocks = Vec::new();
        for (coding, first) in layout.codings() {
            blocks.push(SparseTerm {
                coding,
                first,
                values: end..end + coding.width,
                cell: blocks.len(),
            });
            end += coding.width;
        }
        blocks.iter_mut().for_each(|block| block.cell += end);
        Self { design, dense, blocks }
    }

    /// The number of compact columns that hold numbers of the design, which are all those before
    /// the cells.
    pub fn values(&self) -> usize {
        self.blocks.first().map_or(self.dense.len(), |first| first.cell)
    }

    /// The typical number of entries in a row of the design that are not known to be zero.
    pub fn entries_per_row(&self) -> f64 {
        let of_term = |SparseTerm { coding, .. }: &SparseTerm<'_>| {
            (coding.size() as f64 / coding.cells.max(1) as f64).min(coding.columns as f64)
        };
        self.dense.len() as f64 + self.blocks.iter().map(of_term).sum::<f64>()
    }

    /// Calls `visit` with each column in which row `i` of the compact `rows` may not be zero, and a
    /// term of its entry there.
    #[inline]
    pub fn for_entries(&self, rows: View<'_, f64>, i: usize, mut visit: impl FnMut(usize, f64)) {
        self.dense.iter().enumerate().for_each(|(place, &j)| visit(j, rows[(i, place)]));
        for SparseTerm { coding, first, values, cell } in &self.blocks {
            for (slot, place) in values.clone().enumerate() {
                for &(j, weight) in coding.of(rows[(i, *cell)] as usize, slot) {
                    visit(first + j, weight * rows[(i, place)]);
                }
            }
        }
    }

    /// Prepares the product of the design and `matrix`.
    pub fn times(&self, matrix: View<'_, f64>) -> Result<Multiplier<'_>> {
        let table = |SparseTerm { coding, first, .. }: &SparseTerm<'_>| {
            tabulate(coding.places(), matrix.ncols(), |place, j| {
                let entries = coding.of_place(place);
                entries.iter().map(|&(i, weight)| weight * matrix[(first + i, j)]).sum()
            })
        };
        Ok(Multiplier {
            blocks: &self.blocks,
            negated: tabulate(self.dense.len(), matrix.ncols(), |i, j| {
                -matrix[(self.dense[i], j)]
            })?,
            tables: self.blocks.iter().map(table).collect::<Result<_>>()?,
        })
    }

    /// Prepares to sum the products of the design's columns with `count` other columns.
    pub fn inner_products(&self, count: usize) -> Result<InnerProducts<'_>> {
        let by_place = |block: &SparseTerm<'_>| zeros(block.coding.places(), count);
        Ok(InnerProducts {
            design: self,
            dense: zeros(self.dense.len(), count)?,
            by_place: self.blocks.iter().map(by_place).collect::<Result<_>>()?,
        })
    }
}

impl Rows<f64> for Compact<'_> {
    fn shape(&self) -> (usize, usize) {
        (self.design.shape().0, self.values() + self.blocks.len())
    }

    fn fill(&self, start: usize, out: ViewMut<'_, f64>) -> Result<()> {
        self.design.write(true, start, out, None)
    }

    fn fill_extended(
        &self,
        start: usize,
        hi: ViewMut<'_, f64>,
        lo: ViewMut<'_, f64>,
    ) -> Result<()> {
        self.design.write(true, start, hi, Some(lo))
    }
}

/// A matrix in the form that multiplies compact rows.
pub struct Multiplier<'a> {
    blocks: &'a [SparseTerm<'a>],
    /// Minus the rows of the matrix that multiply the dense columns. They are negated because the
    /// kernel subtracts its product.
    negated: Matrix<f64>,
    /// For each sparse term, its coding times its rows of the matrix. This has a row for each
    /// place.
    tables: Vec<Matrix<f64>>,
}

impl Multiplier<'_> {
    /// Adds the product of the compact `rows` and the matrix to `out`.
    pub fn add(&self, mut out: ViewMut<'_, f64>, rows: View<'_, f64>) {
        subtract_product(out.all_mut(), rows.columns(0, self.negated.nrows()), self.negated.all());
        for (block, table) in self.blocks.iter().zip(&self.tables) {
            let first_place = |&cell: &f64| cell as usize * block.coding.width;
            let first_places = Vec::from_iter(rows.col(block.cell).iter().map(first_place));
            for j in 0..out.ncols() {
                for (slot, values) in block.values.clone().enumerate() {
                    let table = &table.col(j)[slot..];
                    let terms = rows.col(values).iter().zip(&first_places);
                    for (sum, (value, &first_place)) in out.col_mut(j).iter_mut().zip(terms) {
                        *sum += value * table[first_place];
                    }
                }
            }
        }
    }

    /// The multiplier with every entry replaced by its absolute value. Applied to the absolute
    /// values of rows, it gives the sum of the magnitudes of a product's terms.
    pub fn magnitudes(&self) -> Self {
        let tables = self.tables.iter().map(Matrix::abs).collect();
        Self { blocks: self.blocks, negated: -self.negated.abs(), tables }
    }
}

/// The products of the columns of a design with some other columns, summed a tile at a time.
pub struct InnerProducts<'a> {
    design: &'a Compact<'a>,
    dense: Matrix<f64>,
    /// For each sparse term, the sums for each of its places.
    by_place: Vec<Matrix<f64>>,
}

impl InnerProducts<'_> {
    /// Adds the products of the compact `rows` with the same rows of the `other` columns.
    pub fn add(&mut self, rows: View<'_, f64>, other: View<'_, f64>) {
        add_inner(self.dense.all_mut(), rows.columns(0, self.design.dense.len()), other);
        for (block, sums) in self.design.blocks.iter().zip(&mut self.by_place) {
            for j in 0..other.ncols() {
                for (slot, values) in block.values.clone().enumerate() {
                    let sums = &mut sums.col_mut(j)[slot..];
                    let terms = rows.col(values).iter().zip(other.col(j));
                    for (&cell, (value, factor)) in rows.col(block.cell).iter().zip(terms) {
                        sums[cell as usize * block.coding.width] += value * factor;
                    }
                }
            }
        }
    }

    /// Adds the sums to `out`, which has a row for each column of the design.
    pub fn add_to(&self, mut out: ViewMut<'_, f64>) {
        for j in 0..out.ncols() {
            let out = out.col_mut(j);
            self.design.dense.iter().zip(self.dense.col(j)).for_each(|(&i, sum)| out[i] += sum);
            for (SparseTerm { coding, first, .. }, sums) in
                self.design.blocks.iter().zip(&self.by_place)
            {
                for (place, sum) in sums.col(j).iter().enumerate() {
                    for &(i, weight) in coding.of_place(place) {
                        out[first + i] += weight * sum;
                    }
                }
            }
        }
    }
}
