//! The results of many fits, which any thread may write.

use std::sync::atomic::{AtomicU64, Ordering};

use super::sequence::GroupedRows;
use crate::design::Rows;
use crate::error::Result;
use crate::matrix::zeroed;
use crate::model::{Group, Statistics};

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
pub struct FitStatistics {
    pub nobs: usize,
    pub rank: usize,
    pub rss: f64,
    pub sigma: f64,
    pub r2: f64,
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
        work(&results)?;
        Ok(fits)
    }
}

impl SharedFits<'_> {
    /// Writes one fit of one target. `coef_and_stderr` gives a column's coefficient and its
    /// standard error.
    #[inline(always)]
    pub fn set_fit(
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

    /// Writes, at `place`, the fit of the target that is at `position` in a `group`.
    pub fn set_group(&self, place: (usize, usize), group: &Group, position: usize) {
        self.set_corrected(place, group, position, group.rows, DecayCorrection::NONE);
    }

    /// Does the work of [`SharedFits::set_group`] for a fit of `nobs` rows whose weights may decay.
    pub fn set_corrected(
        &self,
        place: (usize, usize),
        group: &Group,
        position: usize,
        nobs: usize,
        DecayCorrection { of_stderr, of_sigma }: DecayCorrection,
    ) {
        let Statistics { rss, sigma, r2, .. } = group.statistics[position];
        let statistics = FitStatistics { nobs, rank: group.rank, rss, sigma: sigma * of_sigma, r2 };
        let mut stderr = vec![f64::NAN; self.columns];
        if let Some(uncertainty) = &group.uncertainty {
            uncertainty.write_stderr(position, &mut stderr);
        }
        self.set_fit(place, statistics, |j| {
            let is_aliased = group.aliased.contains(&j);
            [if is_aliased { f64::NAN } else { group.coef[(j, position)] }, stderr[j] * of_stderr]
        });
    }

    /// Writes the residual degrees of freedom of a fit whose weights decay.
    #[inline(always)]
    pub fn set_df(&self, (target, fit): (usize, usize), df: f64) {
        set(self.df, target * self.fits_per_target + fit, df);
    }

    /// Records that the fit at `place`, which is a target and a fit's index, is not made from its
    /// `nobs` observations.
    pub fn set_unmade(&self, place: (usize, usize), nobs: usize) {
        let statistics =
            FitStatistics { nobs, rank: 0, rss: f64::NAN, sigma: f64::NAN, r2: f64::NAN };
        self.set_fit(place, statistics, |_| [f64::NAN; 2]);
    }

    #[inline(always)]
    pub fn set_row(&self, target: usize, row: usize, [fitted, resid]: [f64; 2]) {
        let at = target * self.rows + row;
        set(self.fitted, at, fitted);
        set(self.resid, at, resid);
    }
}

/// The factors that correct a fit's errors for the decay of its weights.
pub struct DecayCorrection {
    pub of_stderr: f64,
    pub of_sigma: f64,
}

impl DecayCorrection {
    pub const NONE: Self = Self { of_stderr: 1.0, of_sigma: 1.0 };
}
