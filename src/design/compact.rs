//! A design without its zeros, and its products with a matrix.

use std::ops::Range;

use crate::design::terms::Coding;
use crate::design::{Design, Layout, Rows};
use crate::error::Result;
use crate::kernel::subtract_product;
use crate::matrix::{Columns, ColumnsMut, Matrix, View, ViewMut, tabulate};

/// A sparse term, and where it lies.
pub struct Block<'a> {
    pub coding: &'a Coding,
    /// Its first column in the design.
    pub first: usize,
    /// The compact columns that hold its values, and the one that holds its cell.
    pub values: Range<usize>,
    pub cell: usize,
}

/// Rows that have the dense columns, then the values of each sparse term, and last each one's cell.
/// With no sparse term, they are the design's own.
pub struct Compact<'a> {
    pub design: Design<'a>,
    /// The design's column for each dense one.
    pub dense: Vec<usize>,
    pub blocks: Vec<Block<'a>>,
}

impl<'a> Compact<'a> {
    pub fn of(design: Design<'a>) -> Self {
        let layout: &'a Layout = design.layout;
        let dense = Vec::from_iter(layout.dense_columns());
        let (mut end, mut blocks) = (dense.len(), Vec::new());
        for (coding, first) in layout.codings() {
            blocks.push(Block {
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

    /// The number of columns before the cells.
    pub fn values(&self) -> usize {
        self.blocks.first().map_or(self.dense.len(), |first| first.cell)
    }

    /// Prepares the product of the design and `matrix`.
    pub fn times(&self, matrix: View<'_, f64>) -> Result<Multiplier<'_>> {
        let table = |Block { coding, first, .. }: &Block<'_>| {
            tabulate(coding.places(), matrix.ncols(), |place, j| {
                let entries = coding.of(place / coding.width, place % coding.width);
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
    blocks: &'a [Block<'a>],
    /// The rows of the dense columns.
    negated: Matrix<f64>,
    /// For each sparse term, a row for each place.
    tables: Vec<Matrix<f64>>,
}

impl Multiplier<'_> {
    /// Adds the product to `out`.
    pub fn add(&self, mut out: ViewMut<'_, f64>, rows: View<'_, f64>) {
        subtract_product(out.all_mut(), rows.columns(0, self.negated.nrows()), self.negated.all());
        for (block, table) in self.blocks.iter().zip(&self.tables) {
            let first = |&cell: &f64| cell as usize * block.coding.width;
            let firsts = Vec::from_iter(rows.col(block.cell).iter().map(first));
            for j in 0..out.ncols() {
                for (slot, values) in block.values.clone().enumerate() {
                    let (table, terms) =
                        (&table.col(j)[slot..], rows.col(values).iter().zip(&firsts));
                    for (sum, (value, &first)) in out.col_mut(j).iter_mut().zip(terms) {
                        *sum += value * table[first];
                    }
                }
            }
        }
    }

    /// With every entry made positive. On positive rows, it gives the size of a product's terms.
    pub fn magnitudes(&self) -> Self {
        let tables = self.tables.iter().map(Matrix::abs).collect();
        Self { blocks: self.blocks, negated: -self.negated.abs(), tables }
    }
}
