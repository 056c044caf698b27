//! The solutions of a banded problem from its factor, with their errors.

use super::band::{BandFactor, BandMatrix, for_each_step};
use super::number::TargetNumber;
use super::rows::{add_normal_residual, residual_sum_of_squares};
use crate::error::Result;
use crate::kernel::LANES;
use crate::matrix::{Columns, ColumnsMut, ViewMut, reserved};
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

/// What is known of a solution besides its entries.
#[derive(Clone, Copy, Default)]
pub struct TargetReport {
    pub residual: Residual,
    pub error: f64,
}

/// The factored normal equations of a problem whose non-zero columns are independent.
pub struct BandSolver<'a> {
    /// The data, and then any penalty operator.
    blocks: &'a [Block<'a>],
    ridge: &'a [f64],
    factor: BandFactor,
    /// The length of each column, with its weights and penalties.
    lengths: Vec<f64>,
    /// An estimate of the condition number of the rows, on columns of unit length.
    pub cond: f64,
    /// A bound on the relative error that the roundings of one solve leave.
    rounding: f64,
}

impl<'a> BandSolver<'a> {
    /// Factors `normal`, which is the normal matrix of the `blocks` and the `ridge`. Returns `None`
    /// if columns with this relative `noise` may be dependent, or if their sizes are out of range.
    pub fn new(
        normal: BandMatrix,
        blocks: &'a [Block<'a>],
        ridge: &'a [f64],
        noise: f64,
    ) -> Result<Option<Self>> {
        let mut lengths = reserved(normal.unknowns, 1)?;
        lengths.extend(normal.diagonal().map(f64::sqrt));
        let is_safe = |length: &f64| SAFE_SQUARED_LENGTHS.contains(&length.powi(2));
        let rank = lengths.iter().filter(|length| is_safe(length)).count();
        if rank < lengths.len() && has_entries_in(blocks, ridge, |j| !is_safe(&lengths[j])) {
            return Ok(None);
        }
        let width = normal.width as f64;
        let factor = normal.factor()?;
        if factor.positive_pivots < rank {
            return Ok(None);
        }
        let cond = estimate_condition(&factor, &lengths)?;
        if cond.is_nan() || FULL_RANK_MARGIN * cond * noise > 1.0 {
            return Ok(None);
        }
        let rounding = 4.0 * width * (EPS * cond).powi(2);
        Ok(Some(Self { blocks, ridge, factor, lengths, cond, rounding }))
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
        let data = &self.blocks[0];
        let mut x = self.factor.zero_vector::<N>()?;
        add_normal_residual(data, Some(&targets.b), None, &mut x)?;
        self.factor.solve(&mut x)?;

        // A target's weighted norm is near 1, and its products with the columns are rounded too.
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
            for_each_step(
                x.len(),
                1,
                #[inline(always)]
                |j| x[j] = x[j].minus_multiple(-1.0, correction[j]).renormalized(),
            )?;
            // The residuals themselves are in double-double, which limits what a correction can see.
            let unseen = EPS * EPS * self.cond * (1.0 + self.cond * EPS.sqrt());
            errors = sizes.map(|size| size * self.rounding.min(1.0) + unseen);
        }

        let rss = residual_sum_of_squares(data, &targets.b, Some(&x))?;
        for (lane, report) in reports.iter_mut().enumerate() {
            let exponent = targets.exponents[lane];
            let column = out.col_mut(lane);
            for (entry, x) in column.iter_mut().zip(&x) {
                *entry = x.lane(lane).hi.ldexp(exponent);
            }
            report.residual = Residual { square: rss.lane(lane).hi, exponent };
            report.error = if out.col(lane).iter().all(|entry| entry.is_finite()) {
                relative_error(errors[lane] + EPS * lengths[lane], lengths[lane])
            } else {
                f64::INFINITY
            };
        }
        Ok(())
    }

    /// Computes a step of iterative refinement. Its residual comes from the rows themselves, and so
    /// has none of the rounding errors of the normal matrix.
    fn correction<N: TargetNumber>(&self, targets: &ScaledTargets, x: &[N]) -> Result<Vec<N>> {
        let mut step = self.factor.zero_vector::<N>()?;
        add_normal_residual(&self.blocks[0], Some(&targets.b), Some(x), &mut step)?;
        for penalty in &self.blocks[1..] {
            add_normal_residual(penalty, None, Some(x), &mut step)?;
        }
        for_each_step(
            self.ridge.len(),
            1,
            #[inline(always)]
            |j| step[j] = step[j].minus_multiple(self.ridge[j], x[j]),
        )?;
        self.factor.solve(&mut step)?;
        Ok(step)
    }

    /// Returns the 2-norm of each lane of `x`, on columns of unit length.
    fn lengths_of<N: TargetNumber>(&self, x: &[N]) -> Result<[f64; LANES]> {
        let mut squares = [0.0; LANES];
        for_each_step(
            self.lengths.len(),
            1,
            #[inline(always)]
            |j| {
                for (lane, square) in squares.iter_mut().enumerate().take(N::LANES) {
                    *square += (x[j].lane(lane).hi * self.lengths[j]).powi(2);
                }
            },
        )?;
        Ok(squares.map(f64::sqrt))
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

/// Estimates the condition number of the rows on unit columns, whose `lengths` are given, by one
/// step of inverse iteration. With `z = N⁻¹ r` for a random `r`, the Rayleigh quotient `zᵀz / rᵀz`
/// is close to the norm of `N⁻¹` whenever that is large.
fn estimate_condition(factor: &BandFactor, lengths: &[f64]) -> Result<f64> {
    let mut z = factor.zero_vector::<f64>()?;
    let mut generator = Generator::new(1);
    for (z, length) in z.iter_mut().zip(lengths) {
        *z = generator.signed::<f64>() * length;
    }
    factor.solve(&mut z)?;
    let mut generator = Generator::new(1);
    let mut square = 0.0;
    let mut with_start = 0.0;
    for (z, length) in z.iter().zip(lengths) {
        square += (z * length).powi(2);
        with_start += z * length * generator.signed::<f64>();
    }
    Ok(if square == 0.0 { 1.0 } else { (square / with_start).sqrt() })
}
