//! The products of many columns with each other and with the targets, by the packed kernel.
//!
//! With few columns, each leaf of rows has a matrix of products, and the leaves are added as a tree.
//! With many, one matrix is all there is room for. The threads then share the packing of a panel of rows,
//! and after that the blocks of the matrix.

use std::ops::Range;

use crate::design::shifted::Shifted;
use crate::design::{Split, Weights};
use crate::error::Result;
use crate::factor::dense::product_work;
use crate::kernel::{
    Packed, Precision, RUN_ROWS, RowMajor, RunMut, Shifting, Tile, add_strip_product,
};
use crate::matrix::{ColumnsMut, Matrix, View, ViewMut, column_blocks, row_blocks, zeros};
use crate::{interrupt, parallel};

/// From this many columns, the blocks of one matrix of products make enough tasks for many threads.
const SHARED_MATRIX_COLUMNS: usize = 512;
/// The bytes of a packed panel that all threads share, which should stay in the L3 cache.
const SHARED_PANEL_BYTES: usize = 6 << 20;
/// The rows of a packed panel that one thread has to itself, which should stay in its L2 cache.
const PRIVATE_PANEL_ROWS: usize = 256;
/// A leaf has at least this many entries, so that it is worth its own matrix of products.
const LEAF_ENTRIES: usize = 1 << 17;
/// The bytes of the rows that are read at a time, before they are packed.
const READ_BYTES: usize = 32 << 10;

/// The weighted rows of `[A | 1 | B]`, with the columns of `A` and `B` shifted and scaled.
#[derive(Clone, Copy)]
pub struct Augmented<'a> {
    pub a: &'a Shifted<'a>,
    pub b: &'a Shifted<'a>,
    pub weights: Option<Weights<'a>>,
}

impl Augmented<'_> {
    /// The number of columns of `[A | 1]`.
    pub fn order(&self) -> usize {
        self.a.columns() + 1
    }

    /// The number of columns of `[A | 1 | B]`.
    pub fn width(&self) -> usize {
        self.order() + self.b.columns()
    }

    /// Reads `height` rows from `start` on, which may be no more than a run, and calls `visit` on
    /// their parts `A`, `1` and `B` in turn. Its arguments are the position of the part's first
    /// column, the part's entries, the map that shifts and weights them, and its number of columns.
    fn each_part(
        &self,
        start: usize,
        height: usize,
        scratch: &mut Option<Tile<f64>>,
        mut visit: impl FnMut(usize, RowMajor<'_>, Shifting<'_>, usize),
    ) -> Result<()> {
        let n = self.a.columns();
        let k = self.b.columns();
        let roots = Weights::roots(self.weights, start, height)?;
        let (rows, shifting) = self.a.block(start, &roots, 0..n, scratch)?;
        visit(0, rows, shifting, n);
        let ones = RowMajor::of_transpose(View::from_slice(&[1.0; RUN_ROWS][..height], 1, height));
        visit(n, ones, Shifting { shifts: &[0.0], scales: &[1.0], roots: &roots }, 1);
        let (rows, shifting) = self.b.block(start, &roots, 0..k, scratch)?;
        visit(n + 1, rows, shifting, k);
        Ok(())
    }

    /// Writes up to a run of rows, from `start` on, as the columns of `out`.
    pub fn read(
        &self,
        start: usize,
        mut out: ViewMut<'_, f64>,
        workspace: &mut ReadingSpace,
    ) -> Result<()> {
        let ReadingSpace { scratch, squares } = workspace;
        self.each_part(start, out.ncols(), scratch, |first, rows, shifting, count| {
            shifting.copy(rows, out.rows_mut(first, count), &mut squares[first..][..count]);
        })
    }

    /// Packs the rows from `start` on into `run`. If `run_of_targets` is given, the columns of `B` are
    /// packed there instead.
    pub fn pack<'r, R: Precision>(
        &self,
        start: usize,
        run: &mut RunMut<'r, R>,
        mut run_of_targets: Option<&mut RunMut<'r, R>>,
        workspace: &mut ReadingSpace,
    ) -> Result<()> {
        let ReadingSpace { scratch, squares } = workspace;
        let step = rows_per_read(self.width());
        for row in (0..run.rows).step_by(step) {
            self.each_part(
                start + row,
                step.min(run.rows - row),
                scratch,
                |first, rows, shifting, count| {
                    let squares = &mut squares[first..][..count];
                    match &mut run_of_targets {
                        Some(run) if first == self.order() => {
                            shifting.pack(rows, run, (row, 0), squares)
                        }
                        _ => shifting.pack(rows, run, (row, first), squares),
                    }
                },
            )?;
        }
        Ok(())
    }

    pub fn reading_space(&self) -> ReadingSpace {
        ReadingSpace { scratch: None, squares: vec![0.0; self.width()] }
    }
}

/// What one thread keeps while it reads the rows of `[A | 1 | B]`.
pub struct ReadingSpace {
    scratch: Option<Tile<f64>>,
    /// The sum of the squares of what has been read of each column.
    squares: Vec<f64>,
}

/// Returns the number of rows to read at a time, when each has `width` entries. It is a divisor of
/// [`RUN_ROWS`].
pub fn rows_per_read(width: usize) -> usize {
    // A matrix in column-major order wastes what it reads of each cache line below 16 rows.
    (READ_BYTES / size_of::<f64>() / width.max(1)).next_power_of_two().clamp(16, RUN_ROWS)
}

/// The products of `[A | 1]` with `[A | 1 | B]`, and the squared norms of the columns of `B`.
pub struct CrossProducts {
    /// Only the entries on and above the diagonal have meaning.
    pub products: Matrix<f64>,
    pub target_squares: Vec<f64>,
}

impl CrossProducts {
    /// Sums the products over the listed ranges of `rows`, with each product taken in the precision
    /// `R`. The ranges must be as [`Self::of_panels`] requires.
    pub fn of<R: Precision>(system: Augmented<'_>, rows: &[Range<usize>]) -> Result<Self> {
        let width = system.width();
        let count: usize = rows.iter().map(Range::len).sum();
        let work = product_work::<f64>(count, system.order(), width);
        if system.order() >= SHARED_MATRIX_COLUMNS {
            let fitting = SHARED_PANEL_BYTES / size_of::<R>() / width;
            return Self::of_panels::<R>(system, rows, fitting.max(1024).next_multiple_of(512));
        }
        let [all] = rows else { return Self::of_panels::<R>(system, rows, PRIVATE_PANEL_ROWS) };
        let leaf = |rows: Range<usize>| {
            let rows = all.start + rows.start..all.start + rows.end;
            Self::of_panels::<R>(system, &[rows], PRIVATE_PANEL_ROWS)
        };
        let leaf_rows = (LEAF_ENTRIES / width).max(2 * system.order()).max(2 * PRIVATE_PANEL_ROWS);
        Split::with_leaves_of::<f64>(count, leaf_rows, width).reduce(
            work,
            leaf,
            |mut first, second| {
                first.products += second.products;
                first
                    .target_squares
                    .iter_mut()
                    .zip(second.target_squares)
                    .for_each(|(sum, more)| *sum += more);
                Ok(first)
            },
        )
    }

    /// Packs `panel_rows` rows at a time, and adds their products. Every range of `rows` but the last must
    /// have a multiple of [`RUN_ROWS`] rows.
    pub fn of_panels<R: Precision>(
        system: Augmented<'_>,
        rows: &[Range<usize>],
        panel_rows: usize,
    ) -> Result<Self> {
        let order = system.order();
        let width = system.width();
        let starts = Vec::from_iter(rows.iter().flat_map(|rows| rows.clone().step_by(RUN_ROWS)));
        let end = rows.last().map_or(0, |rows| rows.end);
        let runs_per_panel = (panel_rows / RUN_ROWS).min(starts.len()).max(1);
        let mut panel = Packed::<R>::new(runs_per_panel * RUN_ROWS, width)?;
        let mut products = parallel::zeros(order, width)?;
        let mut squares_by_run = zeros(width - order, runs_per_panel)?;
        for starts in starts.chunks(runs_per_panel) {
            let height = starts.iter().map(|start| RUN_ROWS.min(end - start)).sum();
            let runs =
                panel.runs_mut(height).zip(starts).zip(column_blocks(squares_by_run.all_mut(), 1));
            parallel::for_each(
                runs,
                64.0 * (height * width) as f64,
                |((mut run, start), (_, mut squares))| {
                    let mut workspace = system.reading_space();
                    system.pack(*start, &mut run, None, &mut workspace)?;
                    squares
                        .iter_mut()
                        .zip(&workspace.squares[order..])
                        .for_each(|(sum, more)| *sum += more);
                    Ok(())
                },
            )?;
            add_upper_products(products.all_mut(), &panel)?;
            interrupt::poll()?;
        }
        Ok(Self { products, target_squares: squares_by_run.column_sum().data.into() })
    }
}

/// Adds the products of the first columns of `panel` with all its columns to `products`, on and above
/// the diagonal.
fn add_upper_products<R: Precision>(products: ViewMut<'_, f64>, panel: &Packed<R>) -> Result<()> {
    /// The rows and the columns of the block that one task adds to.
    const BLOCK_ORDER: usize = 96;
    /// The rows of the panel over which the strips of a block stay in the L2 cache.
    const CACHED_ROWS: usize = 512;
    let work = product_work::<f64>(panel.rows(), products.nrows(), products.ncols()) / 2.0;
    let mut blocks = Vec::new();
    for (left, columns) in column_blocks(products, BLOCK_ORDER) {
        let upper = row_blocks(columns, BLOCK_ORDER).take_while(|&(top, _)| top <= left);
        blocks.extend(upper.map(|(top, block)| (top, left, block)));
    }
    parallel::for_each(blocks.into_iter(), work, |(top, left, mut block)| {
        for start in (0..panel.rows()).step_by(CACHED_ROWS) {
            let rows = start..panel.rows().min(start + CACHED_ROWS);
            for (j, columns) in column_blocks(block.all_mut(), R::STRIP_COLUMNS) {
                for (i, c) in row_blocks(columns, R::STRIP_COLUMNS) {
                    if top + i <= left + j {
                        let a = panel.strip(rows.clone(), top + i);
                        let b = panel.strip(rows.clone(), left + j);
                        add_strip_product(c, a, b, top + i == left + j);
                    }
                }
            }
        }
        Ok(())
    })
}
