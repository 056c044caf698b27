//! The search for the weight with the least score. A grid finds the best interval, and a golden-section search
//! narrows it.

use super::decomposition::{GeneralisedPair, GeneralisedSvd};
use crate::error::{Error, Result};
use crate::factor::dense::{product, product_work};
use crate::kernel::vectorized;
use crate::matrix::{Columns, ColumnsMut, tabulate, zeros};
use crate::scalar::{NOISE_FLOOR, Scalar};
use crate::{interrupt, parallel};

/// The step of the grid of weights, in natural logarithms.
const LOG_GRID_STEP: f64 = 0.125;
/// How far the grid reaches beyond the weights that halve some direction, in natural logarithms.
const LOG_GRID_MARGIN: f64 = 14.0;
/// A fit that leaves a smaller share of the rows' degrees of freedom may score well by chance,
/// since its score rests on a few noisy numbers. It is chosen only if the score falls all the way
/// there.
const TRUSTED_SHARE: f64 = 0.25;
/// The steps that each narrow the best interval by the golden ratio. They find the weight to eight digits.
const GOLDEN_SECTION_STEPS: usize = 38;
/// The targets that one task searches for.
const SEARCHES_PER_TASK: usize = 48;

impl<T: Scalar> GeneralisedSvd<T> {
    /// Chooses the weight for each target, in the user's units.
    pub fn best_weights(&self) -> Result<Vec<f64>> {
        // The weight `(c / s)²` halves a direction's share in the fit.
        let halving_weight = |&GeneralisedPair { cosine, sine }: &GeneralisedPair| {
            if cosine <= NOISE_FLOOR {
                0.0
            } else if sine <= self.sine_noise {
                f64::INFINITY
            } else {
                (cosine / sine).powi(2)
            }
        };
        // Rows of weight zero add directions that hold no data, so at most `rows` directions count.
        let halving_weights = Vec::from_iter(self.pairs.iter().take(self.rows).map(halving_weight));
        let mut weights = vec![1.0; self.least_rss.len()];
        let logarithms = Vec::from_iter(
            halving_weights.iter().map(|weight| weight.ln()).filter(|log| log.is_finite()),
        );
        if !logarithms.is_empty() {
            let first = logarithms.iter().copied().fold(f64::INFINITY, f64::min) - LOG_GRID_MARGIN;
            let last =
                logarithms.iter().copied().fold(f64::NEG_INFINITY, f64::max) + LOG_GRID_MARGIN;
            let count = ((last - first) / LOG_GRID_STEP) as usize + 1;
            let grid = Vec::from_iter((0..count).map(|i| first + LOG_GRID_STEP * i as f64));
            self.search(&halving_weights, &grid, &mut weights)?;
        }
        weights.iter_mut().for_each(|weight| *weight = weight.ldexp(2 * self.balance));
        if !weights.iter().all(|weight| weight.is_normal()) {
            return Err(Error::Numerical(
                "the best l2 is beyond float64; rescale the penalty".into(),
            ));
        }
        Ok(weights)
    }

    /// Finds the best of the `weights`, starting from a `grid` of their logarithms.
    fn search(&self, halving_weights: &[f64], grid: &[f64], weights: &mut [f64]) -> Result<()> {
        let directions = halving_weights.len();
        let spare_rows = (self.rows - directions) as f64;
        // The share of each direction that each weight of the grid leaves to the residual.
        let on_grid = Vec::from_iter(grid.iter().map(|logarithm| logarithm.exp()));
        let mut shares = tabulate(grid.len(), directions, |point, i| {
            on_grid[point] / (halving_weights[i] + on_grid[point])
        })?;
        let residual_df = shares.column_sum().add_scalar(spare_rows);
        shares.apply(|share| *share *= *share);
        let work =
            product_work::<f64>(grid.len() + 8 * GOLDEN_SECTION_STEPS, directions, weights.len());
        parallel::for_each(
            weights.chunks_mut(SEARCHES_PER_TASK).enumerate(),
            work,
            |(index, weights)| {
                let first = index * SEARCHES_PER_TASK;
                let mut squares = zeros(directions, weights.len())?;
                for j in 0..weights.len() {
                    let pairs = squares.col_mut(j).iter_mut().zip(self.coordinates.col(first + j));
                    pairs.for_each(|(square, coordinate)| *square = coordinate.modulus_squared());
                }
                let mut scores = product(shares.all(), squares.all())?;
                for (j, weight) in weights.iter_mut().enumerate() {
                    let least_rss = if spare_rows > 0.0 { self.least_rss[first + j] } else { 0.0 };
                    for (score, df) in scores.col_mut(j).iter_mut().zip(&residual_df) {
                        *score = (least_rss + *score) / (df * df);
                    }
                    let best = best_point(scores.col(j), |point| residual_df[point], self.rows);
                    let score = |logarithm: f64| {
                        let (rss, df) =
                            residual_sums(halving_weights, squares.col(j), logarithm.exp());
                        (least_rss + rss) / (spare_rows + df).powi(2)
                    };
                    *weight = golden_section_search(
                        grid[best] - LOG_GRID_STEP,
                        grid[best] + LOG_GRID_STEP,
                        score,
                    )
                    .exp();
                }
                interrupt::poll()
            },
        )
    }
}

/// What the weight `l2` adds to the residual sum of squares and to its degrees of freedom, for a target
/// whose coordinates have these `squares`.
fn residual_sums(halving_weights: &[f64], squares: &[f64], l2: f64) -> (f64, f64) {
    const SUMS_IN_FLIGHT: usize = 8;
    let (whole_weights, last_weights) = halving_weights.as_chunks::<SUMS_IN_FLIGHT>();
    let (whole_squares, last_squares) = squares.as_chunks::<SUMS_IN_FLIGHT>();
    let (mut rss, mut df) = vectorized(
        #[inline(always)]
        || {
            let mut rss = [0.0; SUMS_IN_FLIGHT];
            let mut df = [0.0; SUMS_IN_FLIGHT];
            for (weights, squares) in whole_weights.iter().zip(whole_squares) {
                for lane in 0..SUMS_IN_FLIGHT {
                    let share_left = l2 / (weights[lane] + l2);
                    rss[lane] += share_left * share_left * squares[lane];
                    df[lane] += share_left;
                }
            }
            (rss, df)
        },
    );
    for (weight, square) in last_weights.iter().zip(last_squares) {
        let share_left = l2 / (weight + l2);
        rss[0] += share_left * share_left * square;
        df[0] += share_left;
    }
    (rss.iter().sum(), df.iter().sum())
}

/// The point with the least score among those that are trusted, or the end of any descent from there
/// to smaller weights.
pub fn best_point(scores: &[f64], residual_df: impl Fn(usize) -> f64, rows: usize) -> usize {
    let is_trusted = |point: usize| residual_df(point) >= TRUSTED_SHARE * rows as f64;
    let trusted = (0..scores.len()).rev().filter(|&point| is_trusted(point));
    let mut best =
        trusted.min_by(|&a, &b| scores[a].total_cmp(&scores[b])).unwrap_or(scores.len() - 1);
    while best > 0 && scores[best - 1] < scores[best] {
        best -= 1;
    }
    best
}

/// The minimum of a `score` that has only one between `low` and `high`.
pub fn golden_section_search(mut low: f64, mut high: f64, score: impl Fn(f64) -> f64) -> f64 {
    let ratio = (5.0_f64.sqrt() - 1.0) / 2.0;
    let scored = |point: f64| (point, score(point));
    let mut left = scored(high - ratio * (high - low));
    let mut right = scored(low + ratio * (high - low));
    for _ in 0..GOLDEN_SECTION_STEPS {
        if left.1 < right.1 {
            (high, right) = (right.0, left);
            left = scored(high - ratio * (high - low));
        } else {
            (low, left) = (left.0, right);
            right = scored(low + ratio * (high - low));
        }
    }
    low.midpoint(high)
}
