//! Tells a column of rounding noise from one of data in tiny units, where its type says nothing.
//!
//! A column is *faint* if it is no larger than the rounding errors of the others. Then:
//!
//! - If its entries have only a few bits, it is what a cancellation left, such as a column less its
//!   group means. It may well be correlated with the target, so it must explain much or all of it.
//! - If it holds the value of `sin(π)`, it is a sine of whole turns.
//! - Otherwise it is data if its entries have one sign, if it explains a target or the other columns
//!   explain it, or if it has the size of another faint column that is data.
//!
//! With no residual degrees of freedom there is no evidence against it, and it stays.

use crate::design::{Grain, System, largest_noise};
use crate::distributions::f_tail;
use crate::error::Result;
use crate::factor::triangle::Triangle;
use crate::interrupt;
use crate::matrix::Columns;
use crate::scalar::{EPS, EPS32, Scalar, norm, sum_of_squares};
use crate::solve::rank::noise;
use crate::solve::routes::triangle::dependent_columns;

/// Noise passes for data this often.
const SIGNIFICANCE: f64 = 0.01;
/// Faint columns within this factor of each other are taken to share their unit.
const SAME_UNIT: f64 = 16.0;

/// A small column of the user's own numbers.
#[derive(Clone, Debug)]
pub struct Suspect {
    pub grain: Grain,
    /// The column, and then those that were made from it.
    pub family: Vec<usize>,
}

/// The rows behind a triangle: their number, and the norm of a column of ones.
pub type Observations = (usize, f64);

fn is_single<T: Scalar>(triangle: &Triangle<T>, j: usize) -> bool {
    noise::share(triangle, j) > EPS32
}

/// Whether column `j` is small enough for its [`Grain`] to matter.
#[inline]
pub fn is_small<T: Scalar>(triangle: &Triangle<T>, j: usize, (_, ones): Observations) -> bool {
    triangle.length(j) < largest_noise(is_single(triangle, j)) * ones
}

/// Gives the listed columns more noise than they have size, which drops them from any fit in which
/// no penalty holds them.
pub fn condemn<T: Scalar>(triangle: &mut Triangle<T>, columns: &[usize]) {
    /// The verdict outlasts a merge with rows that are this many times larger.
    const MARGIN: f64 = 1e6;
    columns.iter().for_each(|&j| triangle.raise_noise(j, MARGIN * triangle.square(j).sqrt()));
}

/// Finds and condemns the noise among the columns of a system.
#[inline]
pub fn screen<T: Scalar>(triangle: &mut Triangle<T>, system: &System<'_, T>) -> Result<()> {
    let rows = system.observations();
    let is_suspect = |&j: &usize| is_small(triangle, j, rows) && triangle.square(j) > 0.0;
    let small: Vec<usize> = (0..triangle.unknowns()).filter(is_suspect).collect();
    if !small.is_empty() {
        let grains = Grain::of_columns(system.a, system.weights, &small)?.into_iter();
        let suspects = grains.zip(small).map(|(grain, j)| Suspect { grain, family: vec![j] });
        let found = noise_among(triangle, rows, suspects.collect())?;
        condemn(triangle, &found);
    }
    Ok(())
}

/// The columns of those `suspects` that are noise.
pub fn noise_among<T: Scalar>(
    triangle: &Triangle<T>,
    rows: Observations,
    mut suspects: Vec<Suspect>,
) -> Result<Vec<usize>> {
    let is_sine =
        |each: &mut Suspect| each.grain.is_sine || noise::share(triangle, each.family[0]) >= 1.0;
    let sines: Vec<usize> = suspects.extract_if(.., is_sine).flat_map(|each| each.family).collect();
    // Under weights far apart, no column has a size to compare.
    if suspects.is_empty() || triangle.graded.is_some() {
        return Ok(sines);
    }
    let lengths: Vec<f64> = (0..triangle.data.ncols()).map(|j| triangle.length(j)).collect();
    let burden = |suspect: &Suspect| burden_of_proof(triangle, &lengths, rows, suspect);
    let mut data = Vec::from_iter(
        suspects.extract_if(.., |each| burden(each).is_none()).map(|each| each.grain.peak()),
    );
    let is_coarse =
        |suspect: &Suspect| suspect.grain.is_coarse(is_single(triangle, suspect.family[0]));
    loop {
        suspects.retain(|suspect| {
            let is_alike = |peak: &f64| (suspect.grain.peak() / peak).ln().abs() < SAME_UNIT.ln();
            is_coarse(suspect) || !data.iter().any(is_alike)
        });
        if suspects.is_empty() {
            return Ok(sines);
        }
        let trial = Trial::new(triangle, rows.0, &suspects)?;
        let mut explains = Vec::new();
        for suspect in &suspects {
            let is_data = !is_coarse(suspect) && trial.is_explained(triangle, suspect.family[0]);
            explains.push(is_data || trial.explains(&[suspect], burden(suspect).unwrap_or(0.0))?);
            interrupt::poll()?;
        }
        // Columns may explain together what none does alone.
        if !explains.contains(&true) && suspects.len() > 1 {
            let fine: Vec<&Suspect> = suspects.iter().filter(|each| !is_coarse(each)).collect();
            if trial.explains(&suspects.iter().collect::<Vec<_>>(), 1.0)? {
                explains.fill(true);
            } else if fine.len() > 1 && trial.explains(&fine, 0.0)? {
                explains = suspects.iter().map(|suspect| !is_coarse(suspect)).collect();
            }
        }
        if !explains.contains(&true) {
            return Ok([sines, trial.columns].concat());
        }
        let mut verdicts = explains.into_iter();
        let cleared = suspects.extract_if(.., |_| verdicts.next() == Some(true));
        data.extend(cleared.map(|suspect| suspect.grain.peak()));
    }
}

/// If a column has the size and the look of rounding errors: the share of a target's residual that it
/// must explain, beyond chance, to be data. `lengths` are those of `[A | B]`.
fn burden_of_proof<T: Scalar>(
    triangle: &Triangle<T>,
    lengths: &[f64],
    (rows, ones): Observations,
    Suspect { grain, family }: &Suspect,
) -> Option<f64> {
    /// Group means that were taken off badly explain a little of the groups' effects by chance.
    const MUCH: f64 = 0.25;
    /// A target within this factor of a column is in the column's own tiny units.
    const NEAR: f64 = 1e3;
    /// A float32 mean is out by a few units in its last place. Differences of a series have more bits.
    const MEAN_BITS: u32 = 5;
    /// Of what is left when group means are taken off, at least one entry in this many is zero.
    const ZEROS: usize = 5;
    /// In fewer rows, that many zeros may be chance.
    const LEAST_ROWS: usize = 24;
    /// Among zeros, fewer entries than this may have one sign by chance.
    const LEAST_SIGNS: usize = 8;
    let has_one_sign =
        !grain.has_both_signs() && (grain.zeros == 0 || rows >= grain.zeros + LEAST_SIGNS);
    let (n, peak, single) = (triangle.unknowns(), grain.peak(), is_single(triangle, family[0]));
    let coarse = grain.is_coarse(single);
    // A cancellation may have left the only column, so it is held against the targets too.
    let sizes =
        lengths[..if coarse { lengths.len() } else { n }].iter().map(|length| length / ones);
    let size = norm(&sizes.filter(|&size| Grain::is_within_reach(peak, size)).collect::<Vec<_>>());
    let (bound, eps) =
        (largest_noise(single && coarse), if single && coarse { EPS32 } else { EPS });
    let numpy_cutoff = rows.max(n) as f64 * eps * size * (rows as f64).sqrt();
    // What cancelled may have been far larger than any column that is left, as incomes are.
    let is_unmistakable =
        coarse && !has_one_sign && rows >= LEAST_ROWS && ZEROS * grain.zeros >= rows;
    let cutoff = if is_unmistakable { bound * size } else { numpy_cutoff.min(bound * size) };
    let height = if is_unmistakable { lengths[family[0]] / ones } else { peak };
    let has_unit =
        lengths[n..].iter().any(|length| (peak / NEAR..peak * NEAR).contains(&(length / ones)));
    (peak > 0.0 && height < bound.min(cutoff) && (coarse || !has_one_sign)).then_some(
        if !coarse || has_unit || (single && grain.bits > MEAN_BITS) {
            0.0
        } else if is_unmistakable || !single {
            1.0
        } else {
            MUCH
        },
    )
}

/// The suspects and the targets, less what the other columns explain of them.
struct Trial<T> {
    /// The suspects' columns, in order.
    columns: Vec<usize>,
    left: Triangle<T>,
    /// The residual degrees of freedom without the suspects.
    df: usize,
    /// For each target, the sum of squares at which its fit is exact.
    exact: Vec<f64>,
}

impl<T: Scalar> Trial<T> {
    fn new(triangle: &Triangle<T>, rows: usize, suspects: &[Suspect]) -> Result<Self> {
        let (n, targets) = (triangle.unknowns(), Vec::from_iter(0..triangle.targets()));
        let mut columns: Vec<usize> =
            suspects.iter().flat_map(|each| each.family.clone()).collect();
        columns.sort_unstable();
        columns.dedup();
        let mut others: Vec<usize> = (0..n).filter(|j| columns.binary_search(j).is_err()).collect();
        let dependent = dependent_columns(triangle, &others)?;
        others.retain(|j| dependent.binary_search(j).is_err());
        let exact = |j: usize| noise::share(triangle, j).powi(2) * triangle.square(j);
        Ok(Self {
            left: triangle
                .select(&[&others[..], &columns].concat(), &targets)?
                .after(others.len())?,
            df: rows.saturating_sub(others.len()),
            exact: targets.iter().map(|target| exact(n + target)).collect(),
            columns,
        })
    }

    /// Whether the other columns explain column `j` of `triangle` too well for it to be noise.
    fn is_explained(&self, triangle: &Triangle<T>, j: usize) -> bool {
        const LEFT: f64 = 1e-6;
        self.columns
            .binary_search(&j)
            .is_ok_and(|own| self.left.square(own) < LEFT * triangle.square(j))
    }

    /// Whether these columns explain a target: to the last digit, or this `share` of it beyond chance.
    fn explains(&self, suspects: &[&Suspect], share: f64) -> Result<bool> {
        let family = suspects.iter().flat_map(|suspect| &suspect.family);
        let mut own: Vec<usize> =
            family.filter_map(|j| self.columns.binary_search(j).ok()).collect();
        own.sort_unstable();
        own.dedup();
        if self.df <= own.len() {
            return Ok(true);
        }
        let (count, df, k) = (own.len() as f64, (self.df - own.len()) as f64, self.exact.len());
        let fit = self.left.select(&own, &Vec::from_iter(0..k))?;
        // With a handful of rows the test has no power, and is made lenient.
        let level = SIGNIFICANCE * (10.0 / df).max(1.0) / k as f64;
        Ok((0..k).any(|target| {
            let (gain, rest) = (sum_of_squares(fit.z().col(target)), fit.rest[target]);
            let beyond_chance = || f_tail(gain / count / (rest / df), count, df) <= level;
            gain > self.exact[target]
                && (rest <= self.exact[target]
                    || (rest * share < gain * (1.0 - share) && beyond_chance()))
        }))
    }
}
