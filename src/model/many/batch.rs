//! Batches of fits that are solved together, and then write their results.

use std::ops::Range;

use super::faded::{FadedFit, FadedSums};
use super::fits::{DecayCorrection, FitStatistics, SharedFits};
use super::reader::RowReader;
use super::refit::Refitter;
use super::sequence::TargetRows;
use super::sums::Decay;
use crate::design::{Design, RowSet};
use crate::double::Double;
use crate::error::Result;
use crate::kernel::{LANES, MomentQuad, MomentRow, Tally, vectorized};
use crate::matrix::Columns;
use crate::model::predict::predict;
use crate::solve::dense::moments::MomentSolver;

/// A fit that waits to be solved.
#[derive(Clone, Default)]
pub struct PendingFit {
    /// The place of the fit among its target's results.
    pub index: usize,
    /// The positions of the rows that are fitted.
    pub positions: Range<usize>,
    /// The positions that get their fitted values from this fit: all those of a group, or the last
    /// of a window.
    pub fitted_positions: Range<usize>,
    pub is_window: bool,
}

/// Up to [`LANES`] fits of one target, which wait to be solved together.
pub struct FitBatch<'a> {
    pub reader: RowReader<'a>,
    solver: MomentSolver<'a>,
    refitter: Refitter<'a>,
    /// The sums that are tried before a refit, once a decaying window has been in doubt.
    faded: Option<FadedSums<'a>>,
    pending: Vec<(PendingFit, Tally)>,
    results: &'a SharedFits<'a>,
    /// The position of the target among those of the model.
    target_index: usize,
}

impl<'a> FitBatch<'a> {
    pub fn new(
        target_index: usize,
        target: &'a TargetRows<'a>,
        decay: Option<Decay<'a>>,
        results: &'a SharedFits<'a>,
    ) -> Result<Self> {
        Ok(Self {
            reader: RowReader::new(target)?,
            solver: MomentSolver::new(&target.columns)?,
            refitter: Refitter::new(decay),
            faded: None,
            pending: Vec::with_capacity(LANES),
            results,
            target_index,
        })
    }

    /// Adds a fit whose Gram matrix is `sums`, and solves the batch if it is then full.
    #[inline(always)]
    pub fn push(&mut self, fit: PendingFit, sums: &[MomentQuad]) -> Result<()> {
        let moments = &self.reader.target.moments;
        let lane = self.pending.len();
        let solver = &mut self.solver;
        let tally = moments.tally(sums);
        solver.rows.0[lane] = tally.rows;
        solver.spread.0[lane] = tally.spread;
        solver.has_underflow.0[lane] = tally.has_underflow;
        moments.write(sums, &mut solver.sums, lane);
        self.pending.push((fit, tally));
        if self.pending.len() == LANES { self.finish() } else { Ok(()) }
    }

    /// Solves the fits that are waiting, and writes their results.
    pub fn finish(&mut self) -> Result<()> {
        self.solver.solve();
        vectorized(
            #[inline(always)]
            || {
                for lane in 0..self.pending.len() {
                    self.write(lane % LANES)?;
                }
                Result::Ok(())
            },
        )?;
        self.pending.clear();
        Ok(())
    }

    /// Returns the correction for a fit with `edf` degrees of freedom whose errors took each of its
    /// `rows` to count in full. Rows whose weights have decayed count as Kish's effective sample
    /// size, `(Σ d)² / Σ d²`. The residual degrees of freedom that follow are written to the
    /// results.
    #[inline(always)]
    fn allow_for_decay(&self, lane: usize, rows: usize, edf: f64) -> DecayCorrection {
        if self.refitter.decay.is_none() {
            return DecayCorrection::NONE;
        }
        let (fit, Tally { decays: [sum, squares], .. }) = &self.pending[lane];
        let df = sum / squares * sum - edf;
        let df = if df > 0.0 && df.is_finite() { df } else { f64::NAN };
        self.results.set_df((self.target_index, fit.index), df);
        let growth = (rows as f64 - edf) / df;
        DecayCorrection { of_stderr: growth.sqrt(), of_sigma: (growth * sum / squares).sqrt() }
    }

    /// Writes the results of the fit in one lane of the solver, or makes it again if it is in
    /// doubt.
    #[inline(always)]
    fn write(&mut self, lane: usize) -> Result<()> {
        let (fit, _) = &self.pending[lane];
        let fit = fit.clone();
        let solver = &self.solver;
        let sequence = self.reader.target.sequence;
        let rows = solver.rows.0[lane] as usize;
        let rank = solver.rank.0[lane] as usize;
        if rows < sequence.request.least_rows.max(1) {
            self.results.set_unmade((self.target_index, fit.index), rows);
            for at in fit.fitted_positions {
                self.results.set_row(self.target_index, sequence.row(at), [f64::NAN; 2]);
            }
            return Ok(());
        }
        if solver.is_doubtful.0[lane] > 0.0 {
            return if self.write_faded(lane)? { Ok(()) } else { self.refit(lane) };
        }
        let correction = self.allow_for_decay(lane, rows, solver.edf.0[lane]);
        let scale = correction.of_stderr * solver.sigma.0[lane];
        let sigma = correction.of_sigma * solver.sigma.0[lane];
        self.results.set_fit(
            (self.target_index, fit.index),
            FitStatistics {
                nobs: rows,
                rank,
                rss: solver.rss.0[lane],
                sigma,
                r2: solver.r2.0[lane],
            },
            #[inline(always)]
            |j| {
                if solver.aliased[j].0[lane] > 0.0 {
                    [f64::NAN; 2]
                } else {
                    [solver.coef[j].hi.0[lane], scale * solver.lengths[j].0[lane]]
                }
            },
        );
        let n = solver.coef.len();
        let target_column = solver.columns.count() - 1;
        let is_exact = solver.is_exact.0[lane] > 0.0;
        for at in fit.fitted_positions {
            let (MomentRow { hi, extended, .. }, is_observed) = self.reader.row(at)?;
            let [hi, lo]: [&[f64]; 2] = [hi, extended].map(bytemuck::cast_slice);
            // A row that is no observation may break a dependency.
            let mut sum = Double::from(if is_observed || rank == n { 0.0 } else { f64::NAN });
            for (j, x) in solver.coef.iter().enumerate() {
                sum = sum.plus_product(
                    Double { hi: hi[j], lo: lo.get(j).copied().unwrap_or(0.0) },
                    x.lane(lane),
                );
            }
            let values = if is_exact && is_observed {
                [hi[target_column], 0.0]
            } else {
                [sum.hi + sum.lo, (hi[target_column] - sum.hi) - sum.lo]
            };
            self.results.set_row(self.target_index, sequence.row(at), values);
        }
        Ok(())
    }

    /// Writes the results of a decaying window in one lane from its [`FadedSums`], and returns
    /// whether they could give them.
    #[inline(never)]
    fn write_faded(&mut self, lane: usize) -> Result<bool> {
        let Some(decay) = self.refitter.decay else { return Ok(false) };
        let target = self.reader.target;
        if self.faded.is_none() {
            self.faded = FadedSums::new(&target.columns, decay)?;
        }
        let Some(faded) = &mut self.faded else { return Ok(false) };
        let (fit, tally) = self.pending[lane].clone();
        let Some(FadedFit { coef_and_length, last_row }) =
            faded.fit(&mut self.reader, fit.positions.clone())?
        else {
            return Ok(false);
        };
        let MomentSolver { rows, rank, edf, rss, sigma, r2, .. } = faded.solver;
        let [rows, rank, edf, rss, sigma, r2] = [rows, rank, edf, rss, sigma, r2].map(|of| of.0[0]);
        let correction = self.allow_for_decay(lane, rows as usize, edf);
        let statistics = FitStatistics {
            nobs: tally.rows as usize,
            rank: rank as usize,
            rss,
            sigma: correction.of_sigma * sigma,
            r2,
        };
        self.results.set_fit((self.target_index, fit.index), statistics, |j| {
            let [coef, length] = coef_and_length[j];
            [coef, correction.of_stderr * sigma * length]
        });
        let row = target.sequence.row(fit.positions.end - 1);
        self.results.set_row(self.target_index, row, last_row);
        Ok(true)
    }

    /// Makes the fit in one lane again from its rows, as any other model is made, and writes its
    /// results.
    #[inline(never)]
    fn refit(&mut self, lane: usize) -> Result<()> {
        let TargetRows { sequence, data, .. } = self.reader.target;
        let (fit, tally) = self.pending[lane].clone();
        let target_column = self.solver.columns.count() - 1;
        let mut rows_with_inputs = Vec::new();
        let mut targets = Vec::new();
        for at in fit.fitted_positions {
            let (MomentRow { hi, .. }, is_observed) = self.reader.row(at)?;
            let hi: &[f64] = bytemuck::cast_slice(hi);
            self.results.set_row(self.target_index, sequence.row(at), [f64::NAN; 2]);
            // The reader marks a row that lacks an input by NaN in its first column.
            if !hi[0].is_nan() {
                rows_with_inputs.push(sequence.row(at));
                targets.push((hi[target_column], is_observed));
            }
        }
        let spec = sequence.request.spec;
        let group = self.refitter.fit(&mut self.reader, fit.positions, fit.is_window)?;
        let correction = self.allow_for_decay(lane, group.rows, group.statistics[0].edf);
        let place = (self.target_index, fit.index);
        self.results.set_corrected(place, &group, 0, tally.rows as usize, correction);
        let x = data.with_rows(RowSet::List(rows_with_inputs)).x;
        let design = Design { layout: &spec.layout, domains: &group.domains, x: &x };
        let fitted = predict(&design, group.coef_on_domains()?.all())?;
        for (i, (y, is_observed)) in targets.into_iter().enumerate() {
            if is_observed || group.aliased.is_empty() {
                self.results.set_row(
                    self.target_index,
                    x.rows().row(i),
                    [fitted[i], y - fitted[i]],
                );
            }
        }
        Ok(())
    }
}
