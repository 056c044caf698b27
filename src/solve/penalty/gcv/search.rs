//! The search for the weight with the least score. A grid finds the best interval, and Newton's method finds
//! the minimum within it.

use super::decomposition::{GeneralisedPair, GeneralisedSvd};
use crate::error::{Error, Result};
use crate::factor::dense::product_work;
use crate::kernel::{LANES, Tile, scale_rows, subtract_product, vectorized};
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
/// Newton's method stops after a step this short in the logarithm of the weight. The error that is left is
/// about its square.
const LAST_NEWTON_STEP: f64 = 1e-5;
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
        // Each score is then one product with the squared coordinates, of which the last is `least_rss`.
        shares.apply(|share| *share *= -*share);
        let mut shares = shares.insert_column(directions, -1.0);
        scale_rows(shares.all_mut(), &Vec::from_iter(residual_df.iter().map(|df| df.powi(-2))));
        let negated_shares = Tile::copy_of(shares.all())?;
        let work = product_work::<f64>(2 * grid.len(), directions, weights.len());
        parallel::for_each(
            weights.chunks_mut(SEARCHES_PER_TASK).enumerate(),
            work,
            |(index, weights)| {
                let first = index * SEARCHES_PER_TASK;
                let mut squares = zeros(directions + 1, weights.len())?;
                for j in 0..weights.len() {
                    let pairs = squares.col_mut(j).iter_mut().zip(self.coordinates.col(first + j));
                    pairs.for_each(|(square, coordinate)| *square = coordinate.modulus_squared());
                    squares[(directions, j)] =
                        if spare_rows > 0.0 { self.least_rss[first + j] } else { 0.0 };
                }
                let mut scores = Tile::new(grid.len(), weights.len())?;
                subtract_product(scores.view_mut(), negated_shares.view(), squares.all());
                for (j, weight) in weights.iter_mut().enumerate() {
                    let best =
                        best_point(scores.view().col(j), |point| residual_df[point], self.rows);
                    let score = TargetScore {
                        halving_weights,
                        squares: &squares.col(j)[..directions],
                        least_rss: squares[(directions, j)],
                        spare_rows,
                    };
                    *weight = score.minimum_near(grid[best]).exp();
                }
                interrupt::poll()
            },
        )
    }
}

/// The score of one target, as a function of the logarithm of the weight.
struct TargetScore<'a> {
    halving_weights: &'a [f64],
    /// The squared coordinates of the target.
    squares: &'a [f64],
    least_rss: f64,
    spare_rows: f64,
}

impl TargetScore<'_> {
    /// The minimum within a step of the grid from `start`. Where Newton's step would leave the interval
    /// that holds the minimum, or would not be half the last step, the interval is bisected.
    fn minimum_near(&self, start: f64) -> f64 {
        let mut low = start - LOG_GRID_STEP;
        let mut high = start + LOG_GRID_STEP;
        let mut point = start;
        let mut last_step = high - low;
        while last_step > LAST_NEWTON_STEP {
            let (slope, curvature) = self.derivatives(point);
            if slope > 0.0 {
                high = point;
            } else {
                low = point;
            }
            let newton = point - slope / curvature;
            let is_safe =
                (low..=high).contains(&newton) && (newton - point).abs() < last_step / 2.0;
            let next = if is_safe { newton } else { low.midpoint(high) };
            last_step = (next - point).abs();
            point = next;
        }
        point
    }

    /// The first two derivatives of the logarithm of the score.
    fn derivatives(&self, logarithm: f64) -> (f64, f64) {
        let l2 = logarithm.exp();
        // The residual sum of squares and its degrees of freedom, each followed by its two derivatives.
        let mut sums = [[0.0; LANES]; 6];
        vectorized(
            #[inline(always)]
            || {
                for (weights, squares) in
                    self.halving_weights.chunks(LANES).zip(self.squares.chunks(LANES))
                {
                    // An infinite halving weight adds nothing, and so fills the last lanes.
                    let weights = filled_lanes(weights, f64::INFINITY);
                    let squares = filled_lanes(squares, 0.0);
                    for lane in 0..LANES {
                        let share = l2 / (weights[lane] + l2);
                        let growth = share * (1.0 - share);
                        let part = share * squares[lane];
                        sums[0][lane] += part * share;
                        sums[1][lane] += 2.0 * part * growth;
                        sums[2][lane] += 2.0 * part * growth * (2.0 - 3.0 * share);
                        sums[3][lane] += share;
                        sums[4][lane] += growth;
                        sums[5][lane] += growth * (1.0 - 2.0 * share);
                    }
                }
            },
        );
        let [rss, rss_slope, rss_curvature, df, df_slope, df_curvature] =
            sums.map(|lanes| lanes.iter().sum::<f64>());
        let of_logarithm = |value: f64, slope: f64, curvature: f64| {
            (slope / value, curvature / value - (slope / value).powi(2))
        };
        let (rss_slope, rss_curvature) =
            of_logarithm(self.least_rss + rss, rss_slope, rss_curvature);
        let (df_slope, df_curvature) = of_logarithm(self.spare_rows + df, df_slope, df_curvature);
        (rss_slope - 2.0 * df_slope, rss_curvature - 2.0 * df_curvature)
    }
}

/// Up to [`LANES`] `values`, followed by as many of `filler` as make a whole vector.
#[inline(always)]
fn filled_lanes(values: &[f64], filler: f64) -> [f64; LANES] {
    match values.first_chunk() {
        Some(&whole) => whole,
        None => std::array::from_fn(|lane| values.get(lane).copied().unwrap_or(filler)),
    }
}

/// The point with the least score among those that are trusted, or the end of any descent from there
/// to smaller weights.
pub fn best_point(scores: &[f64], residual_df: impl Fn(usize) -> f64, rows: usize) -> usize {
    let least_df = TRUSTED_SHARE * rows as f64;
    let is_trusted = |point: usize| residual_df(point) >= least_df;
    let mut best = scores.len() - 1;
    let mut least = f64::INFINITY;
    for (point, &score) in scores.iter().enumerate().rev() {
        if score < least && is_trusted(point) {
            best = point;
            least = score;
        }
    }
    // The trusted weights end between two points, and the choice should not depend on where those fall.
    if let Some(inside) = (0..scores.len()).find(|&point| is_trusted(point))
        && inside > 0
    {
        let outside = inside - 1;
        let share = (residual_df(inside) - least_df) / (residual_df(inside) - residual_df(outside));
        if scores[inside] + share * (scores[outside] - scores[inside]) < least {
            best = inside;
        }
    }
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
