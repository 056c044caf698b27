//! The results of many fits, and the batches that write them.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

use super::reader::RowReader;
use super::refit::Refitter;
use super::sequence::{GroupedRows, TargetRows};
use super::sums::Decay;
use crate::design::{Design, RowSet, Rows};
use crate::double::Double;
use crate::error::Result;
use crate::kernel::{LANES, MomentQuad, MomentRow, Tally, vectorized};
use crate::matrix::{Columns, zeroed};
use crate::model::Statistics;
use crate::model::predict::predict;
use crate::solve::dense::moments::MomentSolver;

/// The results of many fits. Each field is in C order, with an axis of targets first. A fit that is
/// not made has the rank 0.
pub struct Fits {
    /// The coefficients, by fit and column.
    pub coef: Vec<f64>,
    /// The standard errors, by fit and column. The vector is empty under a penalty.
    pub stderr: Vec<f64>,
    /// The number of observations of each fit. The next five fields also have an entry for each
    /// fit.
    pub nobs: Vec<i64>,
    pub rank: Vec<i64>,
    pub rss: Vec<f64>,
    pub sigma: Vec<f64>,
    pub r2: Vec<f64>,
    /// The residual degrees of freedom if weights decay, and otherwise empty.
    pub df: Vec<f64>,
    /// The fitted value of each row.
    pub fitted: Vec<f64>,
    /// The residual of each row.
    pub resid: Vec<f64>,
    /// The code of each fit's group, if the fits are of whole groups.
    pub codes: Vec<u32>,
}

/// The fields of [`Fits`] as atomic words. Any thread may write them, since a group's rows may lie
/// anywhere.
pub struct SharedFits<'a> {
    coef: &'a [AtomicU64],
    stderr: &'a [AtomicU64],
    nobs: &'a [AtomicU64],
    rank: &'a [AtomicU64],
    rss: &'a [AtomicU64],
    sigma: &'a [AtomicU64],
    r2: &'a [AtomicU64],
    df: &'a [AtomicU64],
    fitted: &'a [AtomicU64],
    resid: &'a [AtomicU64],
    /// The number of coefficients in a fit.
    columns: usize,
    fits_per_target: usize,
    rows: usize,
}

/// The results of which one fit has a single number each.
struct FitStatistics {
    nobs: usize,
    rank: usize,
    rss: f64,
    sigma: f64,
    r2: f64,
}

fn as_atomic<V: bytemuck::Pod>(values: &mut [V]) -> &[AtomicU64] {
    let words: &mut [u64] = bytemuck::cast_slice_mut(values);
    assert!(words.is_empty() || words.as_ptr().cast::<AtomicU64>().is_aligned());
    // SAFETY: an atomic word has the layout of a plain one, and nothing else can reach these
    // meanwhile.
    unsafe { &*(std::ptr::from_mut(words) as *const [AtomicU64]) }
}

#[inline(always)]
fn set(field: &[AtomicU64], at: usize, value: f64) {
    field[at].store(value.to_bits(), Ordering::Relaxed);
}

impl Fits {
    /// Allocates `count` fits for each target, and calls `work` to write them. `decays` says
    /// whether weights decay.
    pub(super) fn new(
        sequence: &GroupedRows<'_>,
        count: usize,
        decays: bool,
        work: impl FnOnce(&SharedFits<'_>) -> Result<()>,
    ) -> Result<Self> {
        let spec = sequence.request.spec;
        let (m, k) = sequence.request.data.y.shape();
        let n = spec.layout.columns();
        let all_fits = count.saturating_mul(k);
        let mut fits = Self {
            coef: zeroed(all_fits, n)?,
            stderr: zeroed(all_fits, if spec.objective.is_plain() { n } else { 0 })?,
            nobs: zeroed(count, k)?,
            rank: zeroed(count, k)?,
            rss: zeroed(count, k)?,
            sigma: zeroed(count, k)?,
            r2: zeroed(count, k)?,
            df: zeroed(count, if decays { k } else { 0 })?,
            fitted: zeroed(m, k)?,
            resid: zeroed(m, k)?,
            codes: Vec::new(),
        };
        let results = SharedFits {
            coef: as_atomic(&mut fits.coef),
            stderr: as_atomic(&mut fits.stderr),
            nobs: as_atomic(&mut fits.nobs),
            rank: as_atomic(&mut fits.rank),
            rss: as_atomic(&mut fits.rss),
            sigma: as_atomic(&mut fits.sigma),
            r2: as_atomic(&mut fits.r2),
            df: as_atomic(&mut fits.df),
            fitted: as_atomic(&mut fits.fitted),
            resid: as_atomic(&mut fits.resid),
            columns: n,
            fits_per_target: count,
            rows: m,
        };
        for target in 0..k {
            for &row in &sequence.unlabelled {
                results.set_row(target, row, [f64::NAN; 2]);
            }
        }
        work(&results).map(|()| fits)
    }
}

impl SharedFits<'_> {
    /// Writes one fit of one target. `coef_and_stderr` gives a column's coefficient and its
    /// standard error.
    #[inline(always)]
    fn set_fit(
        &self,
        (target, fit): (usize, usize),
        statistics: FitStatistics,
        coef_and_stderr: impl Fn(usize) -> [f64; 2],
    ) {
        let n = self.columns;
        let at = target * self.fits_per_target + fit;
        self.nobs[at].store(statistics.nobs as u64, Ordering::Relaxed);
        self.rank[at].store(statistics.rank as u64, Ordering::Relaxed);
        set(self.rss, at, statistics.rss);
        set(self.sigma, at, statistics.sigma);
        set(self.r2, at, statistics.r2);
        for j in 0..n {
            let [coef, stderr] = coef_and_stderr(j);
            set(self.coef, at * n + j, coef);
            if !self.stderr.is_empty() {
                set(self.stderr, at * n + j, stderr);
            }
        }
    }

    /// Records that the fit at `place`, which is a target and a fit's index, is not made from its
    /// `nobs` observations.
    pub fn set_unmade(&self, place: (usize, usize), nobs: usize) {
        let statistics =
            FitStatistics { nobs, rank: 0, rss: f64::NAN, sigma: f64::NAN, r2: f64::NAN };
        self.set_fit(place, statistics, |_| [f64::NAN; 2]);
    }

    #[inline(always)]
    fn set_row(&self, target: usize, row: usize, [fitted, resid]: [f64; 2]) {
        let at = target * self.rows + row;
        set(self.fitted, at, fitted);
        set(self.resid, at, resid);
    }
}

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

/// The factors that correct a fit's errors for the decay of its weights.
struct DecayCorrection {
    of_stderr: f64,
    of_sigma: f64,
}
/// Up to [`LANES`] fits of one target, which wait to be solved together.
pub struct FitBatch<'a> {
    pub reader: RowReader<'a>,
    solver: MomentSolver<'a>,
    refitter: Refitter<'a>,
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
            solver: MomentSolver::new(&target.columns),
            refitter: Refitter::new(decay),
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
            return DecayCorrection { of_stderr: 1.0, of_sigma: 1.0 };
        }
        let (fit, Tally { decays: [sum, squares], .. }) = &self.pending[lane];
        let df = sum / squares * sum - edf;
        let df = if df > 0.0 && df.is_finite() { df } else { f64::NAN };
        set(self.results.df, self.target_index * self.results.fits_per_target + fit.index, df);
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
            return self.refit(lane);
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
        let Statistics { rss, sigma, r2, edf, .. } = group.statistics[0];
        let DecayCorrection { of_stderr, of_sigma } = self.allow_for_decay(lane, group.rows, edf);
        let statistics = FitStatistics {
            nobs: tally.rows as usize,
            rank: group.rank,
            rss,
            sigma: sigma * of_sigma,
            r2,
        };
        self.results.set_fit((self.target_index, fit.index), statistics, |j| {
            let stderr =
                group.uncertainty.as_ref().map_or(f64::NAN, |uncertainty| uncertainty.stderr[j]);
            let coef = if group.aliased.contains(&j) { f64::NAN } else { group.coef[j] };
            [coef, stderr * of_stderr]
        });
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
