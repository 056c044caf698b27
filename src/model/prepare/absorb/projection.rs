//! The within transformation of any columns: their residuals on the dummies of some factors. The
//! residuals are never stored. Each row is computed as the given one, less a centre and the effects
//! of its levels.
//!
//! The errors of the effects are proportional to what they were fitted to. Where the effects
//! explain nearly all of a column, more are fitted to the residual, as in iterative refinement, and
//! all are then subtracted in double-double.

use std::sync::Arc;

use super::slopes::Slopes;
use crate::design::tiny::TINY;
use crate::design::{Compact, Labels, Noise, Rows, Strided, System, Totals, Weights};
use crate::double::Double;
use crate::error::{Error, Result};
use crate::factor::sparse::{EliminatedSizes, Elimination};
use crate::kernel::{Tile, gather_add, gather_add_scaled, scale_rows, shift_columns, vectorized};
use crate::matrix::{
    Columns, ColumnsMut, Matrix, ViewMut, as_column, split_columns, tabulate, zeroed, zeros,
};
use crate::model::prepare::domains::centres;
use crate::scalar::{NOISE_FLOOR, Scalar, largest_part};
use crate::solve::iterative::effects::{Dummies, LevelColumns, no_convergence};
use crate::solve::stopping::MOST_REFINEMENTS;
use crate::solve::uneven::{Cause, Task, depth_of_sizes};

/// The residual of a column is fitted again if the effects shrink the column's norm by more than
/// this factor.
const CANCELLATION_FACTOR: f64 = 64.0;
/// Two factors that are not done after this many rounds with the Jacobi preconditioner get the
/// stronger one.
const JACOBI_ROUNDS: usize = 4;
/// Effects whose error exceeds this share of a column's norm are refined by another round.
const LARGEST_EFFECT_ERROR: f64 = 1e-12;
/// Where rounding can move the effects, rounds go on until the last one changes no column by more
/// than this share of its norm.
const LARGEST_SETTLED_CHANGE: f64 = 1e-7;
/// Beyond this ratio of weights, the rounding of heavy rows' totals can move the effects of light
/// rows.
const HARMLESS_WEIGHT_RATIO: f64 = 1e4;
/// Beyond this ratio of weights, a few heavy rows can hide a weak connection between levels from
/// the Jacobi preconditioner.
const JACOBI_WEIGHT_RATIO: f64 = 1e9;
/// The greatest ratio of weights at which an elimination can tell a light row from rounding.
const ELIMINATION_WEIGHT_RATIO: f64 = 1e8;
/// An elimination subtracts its effects only once, so it declines a column of which they leave less
/// than this share, unless they leave nothing but noise.
const LEAST_SHARE_AFTER_ELIMINATION: f64 = 1e-4;

/// What is known of one column before its projection. The norms and the mean are weighted.
#[derive(Clone, Copy, Default)]
pub struct ColumnMeasures {
    /// A median of the column, which is subtracted before any effects.
    pub centre: f64,
    pub mean: f64,
    /// The norm of the column.
    pub length: f64,
    /// The norm of the column about its mean.
    pub variation: f64,
    /// The norm of the column's noise.
    pub noise: f64,
    /// Whether the projected column is no more than noise, and so is taken to be zero.
    pub is_cleared: bool,
}

/// The effects of some factors on each of a set of columns.
pub struct Projection<'a> {
    factors: &'a [Labels],
    pub slopes: Arc<Slopes>,
    pub columns: Vec<ColumnMeasures>,
    /// The effects, in layers that add up. A layer has a table for each factor and then each slope, with
    /// a row for each column and a column for each level. A round that follows a cancellation starts a new layer.
    pub layers: Vec<Vec<Matrix<f64>>>,
    /// The sparse form of the effects, which takes the place of `layers` if there is one.
    pub elimination: Option<Arc<Elimination>>,
    /// The position of each column in the elimination, if only some have been selected from it.
    selected: Option<Vec<usize>>,
    /// The norm of a weighted column of ones.
    norm_of_ones: f64,
}

impl<'a> Projection<'a> {
    /// Finds the effects of `factors` on the columns of `design` and then of `targets`. `noise` has
    /// an entry for each of those columns.
    pub fn new(
        [design, targets]: [&dyn Rows<f64>; 2],
        factors: &'a [Labels],
        slopes: Arc<Slopes>,
        weights: Option<Weights<'_>>,
        noise: &[Noise],
    ) -> Result<Self> {
        let system = System::new(design, targets, weights);
        let (m, n, _) = system.shape();
        let root_scale = 1.0.ldexp(system.weight_exponent());
        let mut scaled_weights = zeroed(weights.map_or(0, |_| m), 1)?;
        if let Some(weights) = weights {
            weights.fill(0, &mut scaled_weights)?;
        }
        let dummies = Dummies::new(factors, &slopes.columns, weights.map(|_| &scaled_weights[..]))?;
        let centres = centres(&System { weights: None, ..system }, weights)?;
        let columns = centres
            .iter()
            .map(|domain| ColumnMeasures { centre: domain.centre(), ..ColumnMeasures::default() });
        let mut projection = Self {
            factors,
            slopes: Arc::clone(&slopes),
            columns: columns.collect(),
            layers: Vec::new(),
            elimination: None,
            selected: None,
            norm_of_ones: system.norm_of_ones(),
        };

        // Each round fits effects to what the earlier rounds have left of the columns. The first
        // round starts a new layer, as one does after a cancellation.
        let mut has_cancelled = true;
        let weight_ratio = weights.map_or(1.0, |weights| weights.spread);
        let mut tolerated_error = LARGEST_EFFECT_ERROR;
        if weight_ratio > JACOBI_WEIGHT_RATIO && dummies.is_iterative() {
            let depth = depth_of_sizes(scaled_weights.iter().map(|weight| weight.sqrt()).collect());
            Task::CrossedEffects(factors.len() + slopes.columns.len())
                .check(depth, Cause::Weights)?;
        }
        let jacobi_rounds = if weight_ratio > JACOBI_WEIGHT_RATIO { 0 } else { JACOBI_ROUNDS };
        for round in 0..MOST_REFINEMENTS {
            // The Laplacian of one pair of factors is right at every scale, so its errors are
            // known. Those of several pairs are not.
            if factors.len() == 2 && round == jacobi_rounds {
                dummies.strengthen()?;
                tolerated_error *= 1e3;
            }
            let is_extended = has_cancelled && round > 0;
            let a = ProjectedColumns { is_extended, ..projection.of(design, 0) };
            let b = ProjectedColumns { is_extended, ..projection.of(targets, n) };
            let mut totals = Totals::with_slopes(
                &System::new(&a, &b, None),
                weights,
                &Vec::from_iter(factors),
                &slopes.columns,
            )?;
            if let Some(column) = totals.norms.iter().position(|norm| !norm.is_finite()) {
                return Err(Error::NotFinite { input: "the basis", row: 0, column });
            }
            for (j, (column, norm)) in
                projection.columns.iter_mut().zip(&mut totals.norms).enumerate()
            {
                if round == 0 {
                    let total: f64 = totals.by_level[0].row(j).iter().sum();
                    column.measure(
                        total / (projection.norm_of_ones / root_scale).powi(2),
                        *norm * root_scale,
                        projection.norm_of_ones,
                        noise[j],
                    );
                }
                column.is_cleared |= *norm * root_scale <= column.noise;
                if column.is_cleared {
                    *norm = 0.0;
                }
            }
            let effects = dummies.solve(&totals)?;
            if !has_cancelled && let Some(last) = projection.layers.last_mut() {
                last.iter_mut().zip(effects.by_level).for_each(|(table, more)| *table += more);
            } else {
                projection.layers.push(effects.by_level);
            }
            let change = largest_part(&effects.explained).sqrt();
            let is_unconverged = effects.error > tolerated_error
                || ((weight_ratio > HARMLESS_WEIGHT_RATIO || dummies.is_poorly_connected())
                    && change > LARGEST_SETTLED_CHANGE
                    && dummies.is_iterative());
            has_cancelled = false;
            for ((column, norm), explained) in
                projection.columns.iter_mut().zip(totals.norms).zip(effects.explained)
            {
                let unexplained = (1.0 - explained).max(CANCELLATION_FACTOR.powi(-2));
                has_cancelled |= 1.0 - explained < unexplained;
                column.is_cleared |= unexplained.sqrt() * norm * root_scale <= column.noise;
            }
            if !(has_cancelled || is_unconverged) {
                return Ok(projection);
            }
        }
        Err(no_convergence())
    }

    /// Finds the effects as [`Projection::new`] does, but by an [`Elimination`] on the non-zero
    /// entries of the design, and with no slopes. Returns `None` if that would lose digits.
    pub fn by_elimination(
        (design, targets): (&Compact<'_>, &dyn Rows<f64>),
        factors: &'a [Labels],
        weights: Option<Weights<'_>>,
        noise: &[Noise],
    ) -> Result<Option<Self>> {
        if weights.is_some_and(|weights| weights.spread > ELIMINATION_WEIGHT_RATIO) {
            return Ok(None);
        }
        let system = System::new(&design.design, targets, weights);
        let (_, n, k) = system.shape();
        let medians = centres(&System { weights: None, ..system }, weights)?;
        // A sparse column keeps its zeros.
        let mut columns = vec![ColumnMeasures::default(); n + k];
        let mut dense_centres = Vec::new();
        for j in design.dense.iter().copied().chain(n..n + k) {
            columns[j].centre = medians[j].centre();
            dense_centres.push(columns[j].centre);
        }
        let Some(elimination) =
            Elimination::new(factors, (design, targets), &dense_centres, weights)?
        else {
            return Ok(None);
        };
        let root_scale = 1.0.ldexp(system.weight_exponent());
        let norm_of_ones = system.norm_of_ones();
        for (j, column) in columns.iter_mut().enumerate() {
            let EliminatedSizes { mean, norm, projected_norm } = elimination.sizes(j);
            column.measure(mean, norm * root_scale, norm_of_ones, noise[j]);
            column.is_cleared = projected_norm * root_scale <= column.noise;
            if !column.is_cleared && projected_norm < LEAST_SHARE_AFTER_ELIMINATION * norm {
                return Ok(None);
            }
        }
        let elimination = Some(Arc::new(elimination));
        Ok(Some(Self {
            factors,
            slopes: Arc::default(),
            columns,
            layers: Vec::new(),
            elimination,
            selected: None,
            norm_of_ones,
        }))
    }

    /// Whether a column, as it was given, is small enough to be a [rounding
    /// residue](crate::design::tiny).
    pub fn may_be_tiny(&self, j: usize) -> bool {
        (f64::MIN_POSITIVE..TINY * self.norm_of_ones).contains(&self.columns[j].length)
    }

    /// Returns the projection of the listed columns alone. It gives their effects, and not their rows.
    pub fn select(&self, columns: &[usize]) -> Result<Self> {
        let select = |table: &Matrix<f64>| {
            tabulate(columns.len(), table.ncols(), |j, level| table[(columns[j], level)])
        };
        let layers = self.layers.iter().map(|layer| layer.iter().map(select).collect());
        Ok(Self {
            columns: columns.iter().map(|&j| self.columns[j]).collect(),
            layers: layers.collect::<Result<_>>()?,
            elimination: self.elimination.clone(),
            selected: Some(columns.to_vec()),
            slopes: Arc::clone(&self.slopes),
            ..*self
        })
    }

    /// Writes the effects of one `factor` on `b - A coef`, where `b` is this `target`, if an
    /// elimination holds them.
    pub fn write_eliminated(&self, factor: usize, coef: &[f64], target: usize, out: &mut [f64]) {
        let Some(elimination) = &self.elimination else { return };
        let Some(selected) = &self.selected else {
            return elimination.write_effects(factor, coef, Some(target), out);
        };
        // The target is subtracted as one more column.
        let mut all = vec![0.0; selected.iter().max().map_or(0, |last| last + 1)];
        selected.iter().zip(coef).for_each(|(&j, &coef)| all[j] = coef);
        all[selected[coef.len() + target]] = -1.0;
        elimination.write_effects(factor, &all, None, out);
    }

    /// Takes the projection of column `j` to be zero.
    pub fn clear(&mut self, j: usize) {
        self.columns[j].is_cleared = true;
    }

    /// Returns the projection of the columns of `source`, which are this projection's columns from
    /// `first` on.
    pub fn of<'b>(&'b self, source: &'b dyn Rows<f64>, first: usize) -> ProjectedColumns<'b> {
        ProjectedColumns { projection: self, source, first, is_extended: self.layers.len() > 1 }
    }
}

/// Returns the within transformation of `columns`. The rows of both the argument and the result are
/// multiplied by the `roots` of their weights.
pub fn weighted_residuals(
    mut columns: Matrix<f64>,
    factors: &[Labels],
    slopes: &Arc<Slopes>,
    roots: &[f64],
) -> Result<Matrix<f64>> {
    scale_rows(columns.all_mut(), &Vec::from_iter(roots.iter().map(|root| root.recip())));
    let weights = Vec::from_iter(roots.iter().map(|root| root * root));
    let weights = Strided::from(as_column(&weights));
    let source = Strided::from(columns.all());
    let no_targets = Strided::constant(&0.0, roots.len(), 0);
    let noise = vec![Noise { relative: NOISE_FLOOR, absolute: 0.0 }; columns.ncols()];
    let projection = Projection::new(
        [&source, &no_targets],
        factors,
        Arc::clone(slopes),
        Some(Weights::new(&weights)?),
        &noise,
    )?;
    let mut residuals = projection.of(&source, 0).to_matrix()?;
    scale_rows(residuals.all_mut(), roots);
    Ok(residuals)
}

impl ColumnMeasures {
    /// Sets the measures of a column from its `mean` and its `norm`, both taken about its centre.
    fn measure(&mut self, mean: f64, norm: f64, norm_of_ones: f64, noise: Noise) {
        let share = if norm > 0.0 { (mean * norm_of_ones / norm).abs().min(1.0) } else { 1.0 };
        self.mean = self.centre + mean;
        self.variation = norm * (1.0 - share * share).sqrt();
        self.length = self.variation.hypot(self.mean * norm_of_ones);
        self.noise = (noise.relative * self.length).hypot(noise.absolute * norm_of_ones);
    }
}

/// Some columns after the within transformation, as a source of rows.
#[derive(Clone, Copy)]
pub struct ProjectedColumns<'a> {
    projection: &'a Projection<'a>,
    source: &'a dyn Rows<f64>,
    /// The position of the source's first column among the projection's columns.
    first: usize,
    /// Whether the effects are subtracted in double-double.
    is_extended: bool,
}

impl Rows<f64> for ProjectedColumns<'_> {
    fn shape(&self) -> (usize, usize) {
        self.source.shape()
    }

    fn fill(&self, start: usize, mut out: ViewMut<'_, f64>) -> Result<()> {
        let Projection { factors, slopes, columns, layers, .. } = self.projection;
        let (height, width) = out.shape();
        let measures = &columns[self.first..][..width];
        let of_slopes = slopes.columns.iter().map(LevelColumns::of_slope);
        let sets = factors.iter().map(LevelColumns::of_factor).chain(of_slopes);
        let tables = Vec::from_iter(layers.iter().flat_map(|layer| layer.iter().zip(sets.clone())));
        // Writes, for each row, the sum of its levels' effects in the given tables.
        let look_up = |tables: &[(&Matrix<f64>, LevelColumns<'_>)], out: ViewMut<'_, f64>| {
            let mut by_rows = zeros(width, height)?;
            for (table, LevelColumns { labels, values }) in tables {
                let levels = &labels.of[start..][..height];
                let table = &table.as_slice()[self.first..];
                let rows = by_rows.as_mut_slice();
                match values.map(|values| &values[start..][..height]) {
                    Some(values) => {
                        gather_add_scaled(rows, (levels, values), table, width, columns.len())
                    }
                    None => gather_add(rows, levels, table, width, columns.len()),
                }
            }
            Strided::from(by_rows.all()).transposed().read(out);
            Result::Ok(())
        };
        let mut tile = Tile::new(height, if self.is_extended { 2 * width } else { width })?;
        let (mut subtrahend, mut lo) = split_columns(tile.view_mut(), width);
        if let Some(elimination) = &self.projection.elimination {
            elimination.fill(start, self.first, out.all_mut())?;
        } else if self.is_extended {
            self.source.fill_extended(start, out.all_mut(), lo.all_mut())?;
            measures
                .iter()
                .enumerate()
                .for_each(|(j, column)| subtrahend.col_mut(j).fill(column.centre));
            subtract_doubled(&mut out, &mut lo, &subtrahend);
            for table in tables.chunks(1) {
                look_up(table, subtrahend.all_mut())?;
                subtract_doubled(&mut out, &mut lo, &subtrahend);
            }
        } else {
            self.source.fill(start, out.all_mut())?;
            shift_columns(out.all_mut(), measures.iter().map(|column| column.centre));
            if !tables.is_empty() {
                look_up(&tables, subtrahend.all_mut())?;
                for j in 0..width {
                    out.col_mut(j)
                        .iter_mut()
                        .zip(subtrahend.col(j))
                        .for_each(|(x, effect)| *x -= effect);
                }
            }
        }
        for j in (0..width).filter(|&j| measures[j].is_cleared) {
            out.col_mut(j).fill(0.0);
        }
        Ok(())
    }
}

/// Subtracts `subtrahend` from the double-double matrix `hi + lo`.
fn subtract_doubled(
    hi: &mut ViewMut<'_, f64>,
    lo: &mut ViewMut<'_, f64>,
    subtrahend: &ViewMut<'_, f64>,
) {
    vectorized(
        #[inline(always)]
        || {
            for j in 0..subtrahend.ncols() {
                for ((hi, lo), &subtrahend) in
                    hi.col_mut(j).iter_mut().zip(lo.col_mut(j)).zip(subtrahend.col(j))
                {
                    Double { hi: *hi, lo: *lo } = Double { hi: *hi, lo: *lo } - subtrahend.into();
                }
            }
        },
    );
}
