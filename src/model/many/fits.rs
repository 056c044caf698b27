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
use crate::solve::dense::moments::Solver;

/// Each field is in C order, with an axis of targets first. A fit that is not made has the rank 0.
pub struct Fits {
    /// By fit and coefficient. `stderr` is empty under a penalty.
    pub coef: Vec<f64>,
    pub stderr: Vec<f64>,
    /// By fit.
    pub nobs: Vec<i64>,
    pub rank: Vec<i64>,
    pub rss: Vec<f64>,
    pub sigma: Vec<f64>,
    pub r2: Vec<f64>,
    /// The residual degrees of freedom, if weights decay.
    pub df: Vec<f64>,
    /// By row.
    pub fitted: Vec<f64>,
    pub resid: Vec<f64>,
    /// The code of each fit's group, if it is of a whole one.
    pub codes: Vec<u32>,
}

/// The same fields, which any thread may write, since a group's rows lie anywhere.
pub struct SharedFits<'a> {
    coef: &'a [AtomicU64],
    stderr: &'a [AtomicU64],
    counts: [&'a [AtomicU64]; 2],
    statistics: [&'a [AtomicU64]; 3],
    df: &'a [AtomicU64],
    by_row: [&'a [AtomicU64]; 2],
    /// The number of coefficients, of fits and of rows.
    sizes: [usize; 3],
}

fn shared<V: bytemuck::Pod>(values: &mut [V]) -> &[AtomicU64] {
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
    /// Of `count` fits for each target, which `work` writes.
    pub(super) fn new(
        sequence: &GroupedRows<'_>,
        (count, decays): (usize, bool),
        work: impl FnOnce(&SharedFits<'_>) -> Result<()>,
    ) -> Result<Self> {
        let (spec, (m, k)) = (sequence.request.spec, sequence.request.data.y.shape());
        let (n, fits) = (spec.layout.columns(), count.saturating_mul(k));
        let mut all = Self {
            coef: zeroed(fits, n)?,
            stderr: zeroed(fits, if spec.objective.is_plain() { n } else { 0 })?,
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
            coef: shared(&mut all.coef),
            stderr: shared(&mut all.stderr),
            counts: [&mut all.nobs, &mut all.rank].map(|field| shared(field)),
            statistics: [&mut all.rss, &mut all.sigma, &mut all.r2].map(|field| shared(field)),
            df: shared(&mut all.df),
            by_row: [&mut all.fitted, &mut all.resid].map(|field| shared(field)),
            sizes: [n, count, m],
        };
        for (target, &row) in
            (0..k).flat_map(|target| sequence.unlabelled.iter().map(move |row| (target, row)))
        {
            results.set_row(target, row, [f64::NAN; 2]);
        }
        work(&results).map(|()| all)
    }
}

impl SharedFits<'_> {
    /// `counts` are the observations and the rank, and `each` gives a coefficient and its standard
    /// error.
    #[inline(always)]
    fn set_fit(
        &self,
        (target, fit): (usize, usize),
        counts: [usize; 2],
        statistics: [f64; 3],
        each: impl Fn(usize) -> [f64; 2],
    ) {
        let (n, at) = (self.sizes[0], target * self.sizes[1] + fit);
        for i in 0..2 {
            self.counts[i][at].store(counts[i] as u64, Ordering::Relaxed);
        }
        for i in 0..3 {
            set(self.statistics[i], at, statistics[i]);
        }
        for j in 0..n {
            let [coef, stderr] = each(j);
            set(self.coef, at * n + j, coef);
            if !self.stderr.is_empty() {
                set(self.stderr, at * n + j, stderr);
            }
        }
    }

    pub fn set_unmade(&self, place: (usize, usize), rows: usize) {
        self.set_fit(place, [rows, 0], [f64::NAN; 3], |_| [f64::NAN; 2]);
    }

    #[inline(always)]
    fn set_row(&self, target: usize, row: usize, values: [f64; 2]) {
        for i in 0..2 {
            set(self.by_row[i], target * self.sizes[2] + row, values[i]);
        }
    }
}

/// One fit.
#[derive(Clone, Default)]
pub struct PendingFit {
    pub index: usize,
    /// Its positions, and those of them that get their fitted values from it.
    pub positions: Range<usize>,
    pub own: Range<usize>,
    pub is_window: bool,
}

/// Fits that wait to be solved together.
pub struct FitBatch<'a> {
    pub reader: RowReader<'a>,
    solver: Solver<'a>,
    refitter: Refitter<'a>,
    jobs: Vec<(PendingFit, Tally)>,
    results: &'a SharedFits<'a>,
    /// The target's position among all.
    index: usize,
}

impl<'a> FitBatch<'a> {
    pub fn new(
        index: usize,
        target: &'a TargetRows<'a>,
        decay: Option<Decay<'a>>,
        results: &'a SharedFits<'a>,
    ) -> Result<Self> {
        Ok(Self {
            reader: RowReader::new(target)?,
            solver: Solver::new(&target.columns),
            refitter: Refitter::new(decay),
            jobs: Vec::with_capacity(LANES),
            results,
            index,
        })
    }

    #[inline(always)]
    pub fn push(&mut self, job: PendingFit, sums: &[MomentQuad]) -> Result<()> {
        let (moments, lane, solver) =
            (&self.reader.target.moments, self.jobs.len(), &mut self.solver);
        let tally = moments.tally(sums);
        (solver.rows.0[lane], solver.spread.0[lane]) = (tally.rows, tally.spread);
        solver.has_underflow.0[lane] = tally.has_underflow;
        moments.write(sums, &mut solver.sums, lane);
        self.jobs.push((job, tally));
        if self.jobs.len() == LANES { self.finish() } else { Ok(()) }
    }

    /// Makes the fits that are waiting.
    pub fn finish(&mut self) -> Result<()> {
        self.solver.solve();
        vectorized(
            #[inline(always)]
            || {
                for lane in 0..self.jobs.len() {
                    self.write(lane % LANES)?;
                }
                Result::Ok(())
            },
        )?;
        self.jobs.clear();
        Ok(())
    }

    /// What a fit's standard errors and its `sigma` are multiplied by, if they took each of its
    /// `rows` to count in full and it has `edf`. Rows whose weights have decayed count as Kish's
    /// effective number.
    #[inline(always)]
    fn allow_for_decay(&self, lane: usize, rows: usize, edf: f64) -> [f64; 2] {
        if self.refitter.decay.is_none() {
            return [1.0; 2];
        }
        let (job, Tally { decays: [sum, squares], .. }) = &self.jobs[lane];
        let df = Some(sum / squares * sum - edf).filter(|df| *df > 0.0 && df.is_finite());
        let df = df.unwrap_or(f64::NAN);
        set(self.results.df, self.index * self.results.sizes[1] + job.index, df);
        let growth = (rows as f64 - edf) / df;
        [growth.sqrt(), (growth * sum / squares).sqrt()]
    }

    #[inline(always)]
    fn write(&mut self, lane: usize) -> Result<()> {
        let (job, solver, sequence) =
            (self.jobs[lane].0.clone(), &self.solver, self.reader.target.sequence);
        let (rows, rank) = (solver.rows.0[lane] as usize, solver.rank.0[lane] as usize);
        if rows < sequence.request.least_rows.max(1) {
            self.results.set_unmade((self.index, job.index), rows);
            job.own
                .for_each(|at| self.results.set_row(self.index, sequence.row(at), [f64::NAN; 2]));
            return Ok(());
        }
        if solver.is_doubtful.0[lane] > 0.0 {
            return self.refit(lane);
        }
        let [scale, sigma] = self
            .allow_for_decay(lane, rows, solver.edf.0[lane])
            .map(|own| own * solver.sigma.0[lane]);
        self.results.set_fit(
            (self.index, job.index),
            [rows, rank],
            [solver.rss.0[lane], sigma, solver.r2.0[lane]],
            #[inline(always)]
            |j| match solver.aliased[j].0[lane] > 0.0 {
                true => [f64::NAN; 2],
                false => [solver.coef[j].hi.0[lane], scale * solver.lengths[j].0[lane]],
            },
        );
        let (n, last, is_exact) =
            (solver.coef.len(), solver.columns.count() - 1, solver.is_exact.0[lane] > 0.0);
        for at in job.own {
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
                [hi[last], 0.0]
            } else {
                [sum.hi + sum.lo, (hi[last] - sum.hi) - sum.lo]
            };
            self.results.set_row(self.index, sequence.row(at), values);
        }
        Ok(())
    }

    /// Makes a fit as any other model is made.
    #[inline(never)]
    fn refit(&mut self, lane: usize) -> Result<()> {
        let (TargetRows { sequence, data, .. }, job) =
            (self.reader.target, self.jobs[lane].0.clone());
        let (last, mut own, mut y) = (self.solver.columns.count() - 1, Vec::new(), Vec::new());
        for at in job.own {
            let (MomentRow { hi, .. }, is_observed) = self.reader.row(at)?;
            let hi: &[f64] = bytemuck::cast_slice(hi);
            self.results.set_row(self.index, sequence.row(at), [f64::NAN; 2]);
            own.extend((!hi[0].is_nan()).then(|| sequence.row(at)));
            y.extend((!hi[0].is_nan()).then_some((hi[last], is_observed)));
        }
        let spec = sequence.request.spec;
        let group = self.refitter.fit(&mut self.reader, job.positions, job.is_window)?;
        let Statistics { rss, sigma, r2, edf, .. } = group.statistics[0];
        let [of_errors, of_sigma] = self.allow_for_decay(lane, group.rows, edf);
        self.results.set_fit(
            (self.index, job.index),
            [self.jobs[lane].1.rows as usize, group.rank],
            [rss, sigma * of_sigma, r2],
            |j| {
                let stderr = group.uncertainty.as_ref().map_or(f64::NAN, |known| known.stderr[j]);
                [
                    if group.aliased.contains(&j) { f64::NAN } else { group.coef[j] },
                    stderr * of_errors,
                ]
            },
        );
        let x = data.with_rows(RowSet::List(own)).x;
        let fitted = predict(
            &Design { layout: &spec.layout, domains: &group.domains, x: &x },
            group.coef_on_domains.all(),
        )?;
        for (i, (y, _)) in
            y.into_iter().enumerate().filter(|(_, own)| own.1 || group.aliased.is_empty())
        {
            self.results.set_row(self.index, x.rows().row(i), [fitted[i], y - fitted[i]]);
        }
        Ok(())
    }
}
