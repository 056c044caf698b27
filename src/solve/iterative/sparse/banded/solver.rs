//! The solutions of a banded problem from its factor, with their errors.

use super::band::for_each_step;
use super::number::TargetNumber;
use super::rows::SideRows;
use super::twisted::{SidedVector, TwistedFactor};
use crate::error::Result;
use crate::kernel::LANES;
use crate::matrix::{ColumnsMut, ViewMut};
use crate::random::Generator;
use crate::scalar::{EPS, Scalar};
use crate::solve::Residual;
use crate::solve::iterative::sparse::block::Block;
use crate::solve::iterative::sparse::targets::ScaledTargets;
use crate::solve::refine::relative_error;
use crate::solve::stopping::Progress;

/// A solution is refined while its relative error may be above this.
const BAND_ERROR_GOAL: f64 = 1e-13;
/// The squared lengths of columns for which no product in double-double overflows or underflows.
const SAFE_SQUARED_LENGTHS: std::ops::Range<f64> = 1e-120..1e120;
/// The estimate of the condition number is from below, so the rank is called full only if the
/// estimate is this many times under the limit.
const FULL_RANK_MARGIN: f64 = 4.0;

/// The largest condition number of a penalised problem. A heavy penalty or a long gap makes columns
/// nearly dependent however exact the data are, so only double-double sets this limit. Rounding
/// leaves a singular matrix with a condition number above 1e15.
const MOST_PENALISED_CONDITION: f64 = 5e13;

/// What is known of a solution besides its entries.
#[derive(Clone, Copy, Default)]
pub struct TargetReport {
    pub residual: Residual,
    pub error: f64,
}

/// The factored normal equations of a problem whose non-zero columns are independent.
pub struct BandSolver<'a> {
    /// The data, and then any penalty operator.
    blocks: Vec<Block<'a>>,
    ridge: &'a [f64],
    factor: TwistedFactor,
    /// An estimate of the condition number of the rows, on columns of unit length.
    pub cond: f64,
    /// A bound on the relative error that the roundings of one solve leave.
    rounding: f64,
}

impl<'a> BandSolver<'a> {
    /// Factors the normal matrix of the `blocks` and the `ridge`, which has this `width`. Returns `None`
    /// if the columns may be dependent, or if their sizes are out of range. Without a penalty, their
    /// dependence is judged by the relative `noise` of their entries.
    pub fn new(
        blocks: Vec<Block<'a>>,
        ridge: &'a [f64],
        width: usize,
        noise: f64,
    ) -> Result<Option<Self>> {
        let factor = TwistedFactor::new(&blocks, ridge, width)?;
        let is_safe = |length: f64| SAFE_SQUARED_LENGTHS.contains(&length.powi(2));
        let rank = factor.lengths.iter().flatten().filter(|&&length| is_safe(length)).count();
        let is_out_of_range = rank < blocks[0].matrix.columns()
            && has_entries_in(&blocks, ridge, |j| !is_safe(factor.length_of(j)));
        if is_out_of_range || factor.positive_pivots < rank {
            return Ok(None);
        }
        let cond = estimate_condition(&factor)?;
        let is_penalised = blocks.len() > 1 || !ridge.is_empty();
        let limit = if is_penalised {
            MOST_PENALISED_CONDITION
        } else {
            (FULL_RANK_MARGIN * noise).recip()
        };
        if cond.is_nan() || cond > limit {
            return Ok(None);
        }
        let rounding = 4.0 * width as f64 * (EPS * cond).powi(2);
        Ok(Some(Self { blocks, ridge, factor, cond, rounding }))
    }

    pub fn rank(&self) -> usize {
        self.factor.positive_pivots
    }

    /// Solves for up to `N::LANES` targets, and writes their solutions to `out`.
    pub fn solve<N: TargetNumber>(
        &self,
        targets: &ScaledTargets,
        mut out: ViewMut<'_, f64>,
        reports: &mut [TargetReport],
    ) -> Result<()> {
        let b = Some(&targets.b);
        let mut x = self.factor.solve::<N>(|_, side, right| {
            SideRows::of(&self.blocks, 0, side).add_normal_residual(b, None, right)
        })?;

        // The errors come from the rounding of the factor, which grows with the solution's length, and
        // from that of the right-hand side, which grows with the target's weighted norm of about 1.
        let lengths = self.lengths_of(&x)?;
        let mut errors = [0.0; LANES];
        for (lane, error) in errors.iter_mut().enumerate().take(reports.len()) {
            let is_zero = lengths[lane] == 0.0;
            *error = if is_zero { 0.0 } else { self.rounding * (lengths[lane] + 1.0) };
        }
        let mut progress = Progress::default();
        while (0..LANES).any(|lane| errors[lane] > BAND_ERROR_GOAL * lengths[lane]) {
            let correction = self.correction(targets, &x)?;
            let sizes = self.lengths_of(&correction)?;
            if !progress.accepts(sizes.iter().sum()) {
                break;
            }
            self.factor.on_sides(x.each_mut(), |index, _, x| {
                let correction = &correction[index];
                for_each_step(
                    x.len(),
                    1,
                    #[inline(always)]
                    |j| x[j] = x[j].minus_multiple(-1.0, correction[j]).renormalized(),
                )
            })?;
            // The residuals themselves are in double-double, which limits what a correction can see.
            let unseen = EPS * EPS * self.cond * (1.0 + self.cond * EPS.sqrt());
            errors = sizes.map(|size| size * self.rounding.min(1.0) + unseen);
        }

        let [first_rss, second_rss] = self.factor.on_sides(x.each_ref(), |_, side, x| {
            SideRows::of(&self.blocks, 0, side).residual_sum_of_squares(b, x)
        })?;
        for (lane, report) in reports.iter_mut().enumerate() {
            let exponent = targets.exponents[lane];
            let rss = first_rss.lane(lane) + second_rss.lane(lane);
            report.residual = Residual { square: rss.hi, exponent };
            report.error = if self.write_lane(&x, lane, exponent, out.col_mut(lane))? {
                relative_error(errors[lane] + EPS * lengths[lane], lengths[lane])
            } else {
                f64::INFINITY
            };
        }
        Ok(())
    }

    /// Writes one `lane` of `x`, times `2^exponent`, to `out`. Returns whether every entry is finite.
    fn write_lane<N: TargetNumber>(
        &self,
        x: &SidedVector<N>,
        lane: usize,
        exponent: i32,
        out: &mut [f64],
    ) -> Result<bool> {
        let first_owned = self.factor.lengths[0].len();
        let (first, second) = out.split_at_mut(first_owned);
        let parts = [(0, first), (first_owned, second)];
        let are_finite = self.factor.on_sides(parts, |index, side, (start, out)| {
            let mut are_finite = true;
            for (column, entry) in (start..).zip(out) {
                *entry = x[index][side.place_of(column)].lane(lane).hi.ldexp(exponent);
                are_finite &= entry.is_finite();
            }
            Ok(are_finite)
        })?;
        Ok(are_finite == [true; 2])
    }

    /// Computes a step of iterative refinement. Its residual comes from the rows themselves, and so
    /// has none of the rounding errors of the normal matrix.
    fn correction<N: TargetNumber>(
        &self,
        targets: &ScaledTargets,
        x: &SidedVector<N>,
    ) -> Result<SidedVector<N>> {
        self.factor.solve(|index, side, right: &mut [N]| {
            let x = &x[index];
            for block in 0..self.blocks.len() {
                let b = if block == 0 { Some(&targets.b) } else { None };
                SideRows::of(&self.blocks, block, side).add_normal_residual(b, Some(x), right)?;
            }
            if self.ridge.is_empty() {
                return Ok(());
            }
            for_each_step(
                side.owned,
                1,
                #[inline(always)]
                |j| right[j] = right[j].minus_multiple(self.ridge[side.column_at(j)], x[j]),
            )
        })
    }

    /// Returns the 2-norm of each lane of `x`, on columns of unit length.
    fn lengths_of<N: TargetNumber>(&self, x: &SidedVector<N>) -> Result<[f64; LANES]> {
        let [first, second] = self.factor.on_sides(x.each_ref(), |index, _, x| {
            let mut squares = [0.0; LANES];
            for (x, length) in x.iter().zip(&self.factor.lengths[index]) {
                for lane in 0..N::LANES {
                    squares[lane] += (x.lane(lane).hi * length).powi(2);
                }
            }
            Ok(squares)
        })?;
        Ok(std::array::from_fn(|lane| (first[lane] + second[lane]).sqrt()))
    }
}

/// Whether a column that `is_chosen` has a ridge, or an entry that is not zero in a row that has
/// weight.
fn has_entries_in(blocks: &[Block<'_>], ridge: &[f64], is_chosen: impl Fn(usize) -> bool) -> bool {
    let mut found = ridge.iter().enumerate().any(|(j, &l2)| l2 > 0.0 && is_chosen(j));
    for block in blocks {
        block.for_each_entry(|i, j, value| {
            found |= value != 0.0 && block.weight(i) > 0.0 && is_chosen(j);
        });
    }
    found
}

/// Estimates the condition number of the rows on unit columns, by one step of inverse iteration. With
/// `z = N⁻¹ r` for a random `r`, the Rayleigh quotient `zᵀz / rᵀz` is close to the norm of `N⁻¹`
/// whenever that is large.
fn estimate_condition(factor: &TwistedFactor) -> Result<f64> {
    let generator_of = |side: usize| Generator::new(1 + side as u64);
    let z = factor.solve::<f64>(|index, _, right| {
        let mut generator = generator_of(index);
        for (right, length) in right.iter_mut().zip(&factor.lengths[index]) {
            *right = generator.signed::<f64>() * length;
        }
        Ok(())
    })?;
    let [first, second] = factor.on_sides(z.each_ref(), |index, _, z| {
        let mut generator = generator_of(index);
        let mut square = 0.0;
        let mut with_start = 0.0;
        for (z, length) in z.iter().zip(&factor.lengths[index]) {
            square += (z * length).powi(2);
            with_start += z * length * generator.signed::<f64>();
        }
        Ok([square, with_start])
    })?;
    let [square, with_start] = [0, 1].map(|sum| first[sum] + second[sum]);
    Ok(if square == 0.0 { 1.0 } else { (square / with_start).sqrt() })
}
