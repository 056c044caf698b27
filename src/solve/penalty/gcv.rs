//! The weight of a penalty `|D x|²` with the least generalised cross-validation score, `rss / (rows - edf)²`
//! (Golub, Heath and Wahba).
//!
//! With `[A; D] F` orthonormal, the SVD of `A F` gives directions that `A` scales by `c` and `D` by `s`. A weight
//! `l2` keeps the share `c² / (c² + l2 s²)` of each in the fit, so every score costs one short sum.

use crate::error::{Error, Result};
use crate::factor::dense::{inner, product, subtract};
use crate::factor::svd::{SingularVectors, svd};
use crate::factor::triangle::Triangle;
use crate::interrupt;
use crate::matrix::{Columns, ColumnsMut, copy_of, tabulate};
use crate::scalar::{NOISE_FLOOR, Scalar, norm, sum_of_squares};
use crate::solve::Options;
use crate::solve::dense::triangle::invert_on_unit_columns;

/// The step of the grid, and how far it reaches beyond the weights that matter, in natural logarithms.
const STEP: f64 = 0.125;
const MARGIN: f64 = 14.0;
/// A fit that leaves a smaller share of the rows' degrees of freedom may score well by chance, since its score
/// rests on a few noisy numbers. It is chosen only if the score falls all the way there.
const TRUSTED_SHARE: f64 = 0.25;
/// Narrowings of the best interval by a third, which find the weight to eight digits.
const NARROWINGS: usize = 45;

/// For each target of `data`, which stands for this many `rows`. `operator` has as many targets, all zero.
pub fn choose<T: Scalar>(
    mut data: Triangle<T>,
    mut operator: Triangle<T>,
    rows: usize,
    options: &Options,
) -> Result<Vec<f64>> {
    let (n, k) = (data.unknowns(), data.targets());
    let size = |own: &Triangle<T>| (0..n).filter_map(|j| own.size_exponent(j)).max();
    let Some(balance) = size(&data).zip(size(&operator)).map(|(a, d)| a - d) else {
        return Ok(vec![0.0; k]);
    };
    let exponents = (0..n + k).map(|j| operator.exponent(j) + balance).collect();
    operator = operator.with_exponents(exponents);
    data.graded = None;
    let whole = data.copy()?.merge(operator.copy()?)?;
    let (inverse, _) = invert_on_unit_columns(&whole, options)?;
    let [fit, rough] = [&mut data, &mut operator].map(|part| {
        (0..n).for_each(|j| part.rescale(j, whole.exponent(j)));
        inverse.image(part.r())
    });
    let parts = svd(fit?.all(), SingularVectors::Both)?;
    let rough = product(rough?.all(), parts.v.all())?;
    let (mut along, mut outside) = (inner(parts.u.all(), data.z())?, copy_of(data.z())?);
    subtract(outside.all_mut(), parts.u.all(), along.all())?;
    // Rows of no weight add directions that nothing is seen along.
    let mut pairs = Vec::from_iter(
        parts.values.iter().take(rows).enumerate().map(|(i, &c)| (c, norm(rough.col(i)))),
    );

    // Where `c` is near 1, only an SVD of the penalty's part tells the directions apart (Van Loan).
    let smooth = pairs.iter().take_while(|(c, s)| c > s).count();
    if smooth > 0 {
        let entry = |i: usize, j: usize| if i < rough.nrows() { rough[(i, j)] } else { T::ZERO };
        let finer =
            svd(tabulate(rough.nrows().max(smooth), smooth, entry)?.all(), SingularVectors::Both)?;
        let seen = tabulate(smooth, k, |i, j| along[(i, j)].scale(pairs[i].0))?;
        let turned = inner(finer.v.all(), seen.all())?;
        for (i, &s) in finer.values.iter().enumerate() {
            pairs[i] = ((1.0 - s * s).sqrt(), s);
            (0..k).for_each(|j| along[(i, j)] = turned[(i, j)].unscale(pairs[i].0));
        }
    }
    // The weight at which each direction is halved.
    let knees = Vec::from_iter(pairs.iter().map(|&(c, s)| match () {
        _ if c <= NOISE_FLOOR => 0.0,
        _ if s <= NOISE_FLOOR.max(inverse.rounding() * inverse.extremes.cond()).min(1e-8) => {
            f64::INFINITY
        }
        _ => (c / s).powi(2),
    }));
    let spare = rows.saturating_sub(knees.len()) as f64;

    let choose = |target: usize| {
        let rest =
            if spare > 0.0 { data.rss[target] + sum_of_squares(outside.col(target)) } else { 0.0 };
        let score = |logarithm: f64| {
            let (l2, mut rss, mut df) = (logarithm.exp(), rest, spare);
            for (knee, own) in knees.iter().zip(along.col(target)) {
                let left = l2 / (knee + l2);
                (rss, df) = (rss + left * left * own.modulus_squared(), df + left);
            }
            (rss / (df * df), df / rows as f64)
        };
        let l2 = least(&knees, score).ldexp(2 * balance);
        if !l2.is_normal() {
            return Err(Error::Numerical(
                "the best l2 is beyond float64; rescale the penalty".into(),
            ));
        }
        interrupt::poll().map(|()| l2)
    };
    (0..k).map(choose).collect()
}

/// `score` takes a weight's logarithm, and also gives the share of the degrees of freedom that is left.
fn least(knees: &[f64], score: impl Fn(f64) -> (f64, f64)) -> f64 {
    let known = || knees.iter().map(|knee| knee.ln()).filter(|own| own.is_finite());
    let Some((first, last)) = known().reduce(f64::min).zip(known().reduce(f64::max)) else {
        return 1.0;
    };
    let at = |i: usize| first - MARGIN + STEP * i as f64;
    let count = ((last - first + 2.0 * MARGIN) / STEP) as usize + 1;
    let scores = Vec::from_iter((0..count).map(|i| score(at(i))));
    let trusted = (0..count).rev().filter(|&i| scores[i].1 >= TRUSTED_SHARE);
    let mut best =
        trusted.min_by(|&a, &b| scores[a].0.total_cmp(&scores[b].0)).unwrap_or(count - 1);
    while best > 0 && scores[best - 1].0 < scores[best].0 {
        best -= 1;
    }
    let (mut low, mut high) = (at(best) - STEP, at(best) + STEP);
    for _ in 0..NARROWINGS {
        let third = (high - low) / 3.0;
        if score(low + third).0 < score(high - third).0 { high -= third } else { low += third }
    }
    low.midpoint(high).exp()
}
