//! What the dummies leave of some columns. That is never stored: each row is the given one, less a
//! centre and the effects of its levels.
//!
//! Effects have errors in proportion to what they were fitted to. Where they explain nearly all of
//! a column, they are fitted again to what is left, and all are then taken off in double-double.

use crate::design::tiny::TINY;
use crate::design::{Labels, Noise, Rows, Strided, System, Totals, Weights};
use crate::double::Double;
use crate::error::{Error, Result};
use crate::kernel::{Tile, gather_add, shift_columns, vectorized};
use crate::matrix::{Columns, ColumnsMut, Matrix, ViewMut, split_columns, zeroed, zeros};
use crate::model::prepare::domains::centres;
use crate::scalar::{Scalar, largest_part};
use crate::solve::iterative::effects::{Dummies, no_convergence};
use crate::solve::stopping::MOST_REFINEMENTS;
use crate::solve::uneven::{Cause, Task, depth_of_sizes};

/// A column that shrinks by this factor is fitted again.
const CANCELLED: f64 = 64.0;
/// Two factors that are not done after this many rounds get the stronger preconditioner.
const JACOBI_ROUNDS: usize = 4;
/// A fit with a larger error is made again, and so is one that a further round changes by more.
const ACCURATE: f64 = 1e-12;
const SETTLED: f64 = 1e-7;
/// Beyond this ratio of weights, the rounding of heavy rows' totals can move the effects of light
/// ones.
const EVEN_WEIGHTS: f64 = 1e4;
/// Beyond this, a few heavy rows can hide a weak tie from the diagonal.
const FAR_APART: f64 = 1e9;

/// Norms and means are weighted.
#[derive(Clone, Copy, Default)]
pub struct Column {
    pub centre: f64,
    pub mean: f64,
    pub length: f64,
    /// The norm about the mean.
    pub variation: f64,
    /// The norm of its noise.
    pub noise: f64,
    /// No more than that is left, so it is taken to be zero.
    pub is_cleared: bool,
}

pub struct Projection<'a> {
    factors: &'a [Labels],
    pub columns: Vec<Column>,
    /// Each has a table for each factor, with a column for each level.
    pub layers: Vec<Vec<Matrix<f64>>>,
    /// The norm of a column of ones.
    ones: f64,
}

impl<'a> Projection<'a> {
    /// Of the columns of two sources side by side.
    pub fn new(
        sources: [&dyn Rows<f64>; 2],
        factors: &'a [Labels],
        weights: Option<Weights<'_>>,
        noise: &[Noise],
    ) -> Result<Self> {
        let both = System::new(sources[0], sources[1], weights);
        let ((m, n, _), unit) = (both.shape(), 1.0.ldexp(both.weight_exponent()));
        let mut scaled = zeroed(weights.map_or(0, |_| m), 1)?;
        weights.map(|weights| weights.fill(0, &mut scaled)).transpose()?;
        let dummies = Dummies::new(factors, weights.map(|_| &scaled[..]))?;
        let centres = centres(&System { weights: None, ..both }, weights)?;
        let columns =
            centres.iter().map(|own| Column { centre: own.centre(), ..Column::default() });
        let mut found = Self {
            factors,
            columns: columns.collect(),
            layers: Vec::new(),
            ones: both.norm_of_ones(),
        };

        let (mut has_cancelled, spread) = (true, weights.map_or(1.0, |own| own.spread));
        let mut attainable = ACCURATE;
        if spread > FAR_APART && factors.len() > 1 {
            let depth = depth_of_sizes(scaled.iter().map(|weight| weight.sqrt()).collect());
            Task::CrossedEffects(factors.len()).check(depth, Cause::Weights)?;
        }
        for round in 0..MOST_REFINEMENTS {
            // One pair's Laplacian is right at every scale, so its errors are known. Those of
            // several are not.
            if factors.len() == 2 && round == if spread > FAR_APART { 0 } else { JACOBI_ROUNDS } {
                dummies.strengthen()?;
                attainable *= 1e3;
            }
            let (a, b) = (found.of(sources[0], 0), found.of(sources[1], n));
            let [a, b] =
                [a, b].map(|own| Remainder { is_extended: has_cancelled && round > 0, ..own });
            let mut totals =
                Totals::of(&System::new(&a, &b, None), weights, &Vec::from_iter(factors))?;
            if let Some(column) = totals.norms.iter().position(|norm| !norm.is_finite()) {
                return Err(Error::NotFinite { input: "the basis", row: 0, column });
            }
            for (j, (column, norm)) in found.columns.iter_mut().zip(&mut totals.norms).enumerate() {
                if round == 0 {
                    let total: f64 = totals.by_level[0].row(j).iter().sum();
                    column.measure(
                        total / (found.ones / unit).powi(2),
                        *norm * unit,
                        found.ones,
                        noise[j],
                    );
                }
                column.is_cleared |= *norm * unit <= column.noise;
                *norm = if column.is_cleared { 0.0 } else { *norm };
            }
            let effects = dummies.solve(&totals)?;
            match found.layers.last_mut().filter(|_| !has_cancelled) {
                Some(last) => last.iter_mut().zip(effects.by_level).for_each(|(a, b)| *a += b),
                None => found.layers.push(effects.by_level),
            }
            let change = largest_part(&effects.explained).sqrt();
            let is_rough = effects.error > attainable
                || ((spread > EVEN_WEIGHTS || dummies.is_poorly_connected())
                    && change > SETTLED
                    && factors.len() > 1);
            has_cancelled = false;
            for ((column, norm), explained) in
                found.columns.iter_mut().zip(totals.norms).zip(effects.explained)
            {
                let left = (1.0 - explained).max(CANCELLED.powi(-2));
                has_cancelled |= 1.0 - explained < left;
                column.is_cleared |= left.sqrt() * norm * unit <= column.noise;
            }
            if !(has_cancelled || is_rough) {
                return Ok(found);
            }
        }
        Err(no_convergence())
    }

    /// Whether a column, as it was given, is small enough to be a [rounding
    /// residue](crate::design::tiny).
    pub fn may_be_tiny(&self, j: usize) -> bool {
        (f64::MIN_POSITIVE..TINY * self.ones).contains(&self.columns[j].length)
    }

    pub fn clear(&mut self, j: usize) {
        self.columns[j].is_cleared = true;
    }

    /// What is left of the columns from `first` on, which `source` gives.
    pub fn of<'b>(&'b self, source: &'b dyn Rows<f64>, first: usize) -> Remainder<'b> {
        Remainder { projection: self, source, first, is_extended: self.layers.len() > 1 }
    }
}

impl Column {
    /// From its mean and its norm about the centre.
    fn measure(&mut self, mean: f64, norm: f64, ones: f64, noise: Noise) {
        let share = if norm > 0.0 { (mean * ones / norm).abs().min(1.0) } else { 1.0 };
        (self.mean, self.variation) = (self.centre + mean, norm * (1.0 - share * share).sqrt());
        self.length = self.variation.hypot(self.mean * ones);
        self.noise = (noise.relative * self.length).hypot(noise.absolute * ones);
    }
}

#[derive(Clone, Copy)]
pub struct Remainder<'a> {
    projection: &'a Projection<'a>,
    source: &'a dyn Rows<f64>,
    first: usize,
    is_extended: bool,
}

impl Rows<f64> for Remainder<'_> {
    fn shape(&self) -> (usize, usize) {
        self.source.shape()
    }

    fn fill(&self, start: usize, mut out: ViewMut<'_, f64>) -> Result<()> {
        let (Projection { factors, columns, layers, .. }, (height, width)) =
            (self.projection, out.shape());
        let own = &columns[self.first..][..width];
        let tables = Vec::from_iter(layers.iter().flat_map(|layer| layer.iter().zip(*factors)));
        // Writes the sum of some tables' effects.
        let look_up = |tables: &[(&Matrix<f64>, &Labels)], out: ViewMut<'_, f64>| {
            let mut by_rows = zeros(width, height)?;
            for (table, factor) in tables {
                let (levels, table) =
                    (&factor.of[start..][..height], &table.as_slice()[self.first..]);
                gather_add(by_rows.as_mut_slice(), levels, table, width, columns.len());
            }
            Strided::from(by_rows.all()).transposed().read(out);
            Result::Ok(())
        };
        let mut tile = Tile::new(height, width * (1 + usize::from(self.is_extended)))?;
        let (mut taken, mut lo) = split_columns(tile.view_mut(), width);
        if self.is_extended {
            self.source.fill_extended(start, out.all_mut(), lo.all_mut())?;
            own.iter().enumerate().for_each(|(j, column)| taken.col_mut(j).fill(column.centre));
            subtract_doubled(&mut out, &mut lo, &taken);
            for table in tables.chunks(1) {
                look_up(table, taken.all_mut())?;
                subtract_doubled(&mut out, &mut lo, &taken);
            }
        } else {
            self.source.fill(start, out.all_mut())?;
            shift_columns(out.all_mut(), own.iter().map(|column| column.centre));
            if !tables.is_empty() {
                look_up(&tables, taken.all_mut())?;
                for j in 0..width {
                    out.col_mut(j)
                        .iter_mut()
                        .zip(taken.col(j))
                        .for_each(|(x, effect)| *x -= effect);
                }
            }
        }
        (0..width).filter(|&j| own[j].is_cleared).for_each(|j| out.col_mut(j).fill(0.0));
        Ok(())
    }
}

fn subtract_doubled(
    hi: &mut ViewMut<'_, f64>,
    lo: &mut ViewMut<'_, f64>,
    taken: &ViewMut<'_, f64>,
) {
    vectorized(
        #[inline(always)]
        || {
            for j in 0..taken.ncols() {
                for ((hi, lo), &taken) in
                    hi.col_mut(j).iter_mut().zip(lo.col_mut(j)).zip(taken.col(j))
                {
                    Double { hi: *hi, lo: *lo } = Double { hi: *hi, lo: *lo } - taken.into();
                }
            }
        },
    );
}
