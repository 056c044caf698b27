//! The weight of a penalty `|D x|²` with the least generalised cross-validation score,
//! `rss / (rows - edf)²` (Golub, Heath and Wahba).
//!
//! With `[A; D] F` orthonormal, the SVD of `A F` gives the generalised SVD: directions that `A`
//! scales by a cosine `c` and `D` by a sine `s`. A weight `l2` keeps the share `c² / (c² + l2 s²)`
//! of each in the fit, so every score costs one short sum.

use crate::error::{Error, Result};
use crate::factor::dense::{inner, product, subtract};
use crate::factor::svd::{SingularVectors, svd};
use crate::factor::triangle::Triangle;
use crate::interrupt;
use crate::matrix::{Columns, ColumnsMut, copy_of, tabulate};
use crate::scalar::{NOISE_FLOOR, Scalar, norm, sum_of_squares};
use crate::solve::Options;
use crate::solve::dense::triangle::invert_on_unit_columns;

/// The step of the grid of weights, in natural logarithms.
const LOG_GRID_STEP: f64 = 0.125;
/// How far the grid reaches beyond the weights that halve some direction, in natural logarithms.
const LOG_GRID_MARGIN: f64 = 14.0;
/// A fit that leaves a smaller share of the rows' degrees of freedom may score well by chance,
/// since its score rests on a few noisy numbers. It is chosen only if the score falls all the way
/// there.
const TRUSTED_SHARE: f64 = 0.25;
/// The steps that each narrow the best interval by a third. They find the weight to eight digits.
const TERNARY_SEARCH_STEPS: usize = 45;

/// The factors by which the data and the penalty scale one direction. Their squares add up to 1.
#[derive(Clone, Copy)]
struct GeneralisedPair {
    cosine: f64,
    sine: f64,
}

/// The generalised cross-validation score of one weight.
struct GcvScore {
    value: f64,
    /// The residual degrees of freedom, as a share of the rows.
    residual_share: f64,
}

/// Chooses the weight for each target of `data`, which is the triangle of this many `rows`.
/// `operator` is the triangle of `D`, and has as many targets, all zero.
pub fn choose<T: Scalar>(
    mut data: Triangle<T>,
    mut operator: Triangle<T>,
    rows: usize,
    options: &Options,
) -> Result<Vec<f64>> {
    let n = data.unknowns();
    let k = data.targets();
    // The operator is multiplied by `2^balance`, which makes it as large as the data.
    let size = |triangle: &Triangle<T>| (0..n).filter_map(|j| triangle.size_exponent(j)).max();
    let Some(balance) = size(&data).zip(size(&operator)).map(|(a, d)| a - d) else {
        return Ok(vec![0.0; k]);
    };
    let exponents = (0..n + k).map(|j| operator.exponent(j) + balance).collect();
    operator = operator.with_exponents(exponents);
    data.graded = None;
    let whole = data.copy()?.merge(operator.copy()?)?;
    let (inverse, _) = invert_on_unit_columns(&whole, options)?;
    let [of_data, of_penalty] = [&mut data, &mut operator].map(|part| {
        (0..n).for_each(|j| part.rescale(j, whole.exponent(j)));
        inverse.image(part.r())
    });
    let parts = svd(of_data?.all(), SingularVectors::Both)?;
    let of_penalty = product(of_penalty?.all(), parts.v.all())?;
    // The targets are split into their coordinates along the directions, and what lies outside
    // them.
    let mut coordinates = inner(parts.u.all(), data.z())?;
    let mut outside = copy_of(data.z())?;
    subtract(outside.all_mut(), parts.u.all(), coordinates.all())?;
    // Rows of weight zero add directions that hold no data, so at most `rows` directions count.
    let pair =
        |(i, &cosine): (usize, &f64)| GeneralisedPair { cosine, sine: norm(of_penalty.col(i)) };
    let mut pairs = Vec::from_iter(parts.values.iter().take(rows).enumerate().map(pair));

    // Where `c` is near 1, only an SVD of the penalty's part tells the directions apart (Van Loan).
    let near_one = pairs.iter().take_while(|pair| pair.cosine > pair.sine).count();
    if near_one > 0 {
        let entry =
            |i: usize, j: usize| if i < of_penalty.nrows() { of_penalty[(i, j)] } else { T::ZERO };
        let penalty_svd = svd(
            tabulate(of_penalty.nrows().max(near_one), near_one, entry)?.all(),
            SingularVectors::Both,
        )?;
        let scaled = tabulate(near_one, k, |i, j| coordinates[(i, j)].scale(pairs[i].cosine))?;
        let rotated = inner(penalty_svd.v.all(), scaled.all())?;
        for (i, &sine) in penalty_svd.values.iter().enumerate() {
            let cosine = (1.0 - sine * sine).sqrt();
            pairs[i] = GeneralisedPair { cosine, sine };
            (0..k).for_each(|j| coordinates[(i, j)] = rotated[(i, j)].unscale(cosine));
        }
    }
    // The weight `(c / s)²` halves a direction's share in the fit.
    let sine_noise = NOISE_FLOOR.max(inverse.rounding() * inverse.extremes.cond()).min(1e-8);
    let halving_weights = Vec::from_iter(pairs.iter().map(|&GeneralisedPair { cosine, sine }| {
        if cosine <= NOISE_FLOOR {
            0.0
        } else if sine <= sine_noise {
            f64::INFINITY
        } else {
            (cosine / sine).powi(2)
        }
    }));
    let spare_rows = rows.saturating_sub(halving_weights.len()) as f64;

    let choose = |target: usize| {
        let least_rss = if spare_rows > 0.0 {
            data.rss[target] + sum_of_squares(outside.col(target))
        } else {
            0.0
        };
        let score = |logarithm: f64| {
            let l2 = logarithm.exp();
            let mut rss = least_rss;
            let mut df = spare_rows;
            for (halving_weight, coordinate) in halving_weights.iter().zip(coordinates.col(target))
            {
                let share_left = l2 / (halving_weight + l2);
                rss += share_left * share_left * coordinate.modulus_squared();
                df += share_left;
            }
            GcvScore { value: rss / (df * df), residual_share: df / rows as f64 }
        };
        let l2 = best_weight(&halving_weights, score).ldexp(2 * balance);
        if !l2.is_normal() {
            return Err(Error::Numerical(
                "the best l2 is beyond float64; rescale the penalty".into(),
            ));
        }
        interrupt::poll().map(|()| l2)
    };
    (0..k).map(choose).collect()
}

/// Returns the weight with the least `score`, which takes a weight's logarithm. A grid that covers
/// the `halving_weights` finds the best interval, and a ternary search narrows it.
fn best_weight(halving_weights: &[f64], score: impl Fn(f64) -> GcvScore) -> f64 {
    let logarithms =
        || halving_weights.iter().map(|weight| weight.ln()).filter(|log| log.is_finite());
    let Some((first, last)) = logarithms().reduce(f64::min).zip(logarithms().reduce(f64::max))
    else {
        return 1.0;
    };
    let at = |i: usize| first - LOG_GRID_MARGIN + LOG_GRID_STEP * i as f64;
    let count = ((last - first + 2.0 * LOG_GRID_MARGIN) / LOG_GRID_STEP) as usize + 1;
    let scores = Vec::from_iter((0..count).map(|i| score(at(i))));
    let trusted = (0..count).rev().filter(|&i| scores[i].residual_share >= TRUSTED_SHARE);
    let mut best =
        trusted.min_by(|&a, &b| scores[a].value.total_cmp(&scores[b].value)).unwrap_or(count - 1);
    while best > 0 && scores[best - 1].value < scores[best].value {
        best -= 1;
    }
    let mut low = at(best) - LOG_GRID_STEP;
    let mut high = at(best) + LOG_GRID_STEP;
    for _ in 0..TERNARY_SEARCH_STEPS {
        let third = (high - low) / 3.0;
        if score(low + third).value < score(high - third).value {
            high -= third;
        } else {
            low += third;
        }
    }
    low.midpoint(high).exp()
}
