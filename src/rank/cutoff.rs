//! The rank rule of the drop-ins, and explicit cut-offs. A rule picks a scaling of the columns, and
//! counts the singular values of the scaled matrix that are above a cut-off. Everything else
//! follows [`crate::rank::noise`].

use crate::design::{Rows, System};
use crate::error::Result;
use crate::factor::svd::singular_values;
use crate::factor::triangle::Triangle;
use crate::matrix::{Columns, ColumnsMut, copy_of};
use crate::rank::verdict::{Divisor, NumericalRank, count_above};
use crate::scalar::{EPS, EPS32, NOISE_FLOOR, Scalar, exponent_of, norm};

/// The drop-ins judge the rank again, with large columns scaled down, when these differ this much.
const DIVISOR_SPREAD: f64 = 100.0;
/// The least cut-off of that rescaled matrix. A modest column may carry the rounding noise of a far
/// larger computation, and scaling its neighbours down must not turn that noise into rank.
const RESCALED_RATIO: f64 = 1e-11;
/// NumPy's cut-off in `pinv`, which is below that of its `lstsq`.
const PINV_RATIO: f64 = 1e-15;
/// In single precision, NumPy's cut-off grows with the rows until it drops real data. It stops here.
const MOST_SINGLE_UNITS: usize = 1024;

/// A singular value is kept if it is strictly above the cut-off.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cutoff {
    /// A multiple of the largest singular value.
    Relative(f64),
    /// A multiple of the Frobenius norm.
    Frobenius(f64),
    Absolute(f64),
    /// An absolute level, plus a multiple of the largest singular value.
    Sum(f64, f64),
}

/// A cut-off, and whether it is ours or the caller's.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Threshold {
    pub cutoff: Cutoff,
    /// What a default cut-off drops is rounding noise; an explicit one is applied as it stands.
    pub is_default: bool,
    /// A direction above this ratio, which is the peer's, stays, unless it is below this cut-off on
    /// columns of unit length.
    pub lower_cutoff: Option<(f64, Cutoff)>,
}

impl Threshold {
    pub fn explicit(cutoff: Cutoff) -> Self {
        Self { cutoff, is_default: false, lower_cutoff: None }
    }

    pub fn default(cutoff: Cutoff) -> Self {
        Self { cutoff, is_default: true, lower_cutoff: None }
    }

    /// For `lstsq`. As in LAPACK, a ratio outside `(0, 1)` stands for the unit roundoff.
    pub fn for_lstsq(rcond: Option<f64>, m: usize, n: usize) -> Self {
        match rcond {
            None => Self::default(Cutoff::Relative(m.max(n) as f64 * EPS)),
            Some(ratio) => Self::explicit(Cutoff::Relative(if ratio > 0.0 && ratio < 1.0 {
                ratio
            } else {
                EPS / 2.0
            })),
        }
    }

    /// The default of `matrix_rank`, `null_space`, `orth` and `factor`.
    pub fn for_rank(m: usize, n: usize, single: bool) -> Self {
        if single {
            let units = m.max(n).min(MOST_SINGLE_UNITS.max(m.min(n)));
            Self::default(Cutoff::Relative(units as f64 * EPS32))
        } else {
            Self::for_lstsq(None, m, n)
        }
    }

    /// The default of `pinv`. In single precision it drops what rounding the entries can explain.
    pub fn for_pinv(m: usize, n: usize, single: bool) -> Self {
        /// What a reduction leaves of an exact dependency, twice over.
        const ROUNDING: f64 = 8.0 * EPS;
        let (threshold, rounding) = match single {
            true => (Self::default(Cutoff::Frobenius(EPS32 / 2.0)), Cutoff::Frobenius(EPS32 / 2.0)),
            false => (Self::for_lstsq(None, m, n), Cutoff::Relative(ROUNDING)),
        };
        Self { lower_cutoff: Some((PINV_RATIO, rounding)), ..threshold }
    }

    /// The default of SciPy's `lstsq`, whose own cut-off is so low that it keeps rounding errors.
    pub fn for_scipy_lstsq(m: usize, n: usize, single: bool) -> Self {
        let own = Self::for_pinv(m, n, single);
        Self { lower_cutoff: own.lower_cutoff.map(|(_, rounding)| (EPS, rounding)), ..own }
    }

    /// The peer's cut-off, if there is a reprieve.
    pub fn of_peer(&self) -> Self {
        self.lower_cutoff.map_or(*self, |(ratio, _)| Self::default(Cutoff::Relative(ratio)))
    }

    /// For `solve` and `fit`, on columns of unit length. The default stands for the noise rule,
    /// and is no lower than that for columns of this `precision`.
    pub fn for_unit_columns(rcond: Option<f64>, precision: f64) -> Self {
        match rcond {
            Some(ratio) => Self::explicit(Cutoff::Relative(ratio)),
            None => Self::default(Cutoff::Relative(precision.max(NOISE_FLOOR))),
        }
    }

    /// Whether this stands for the noise rule on columns of which some are in single precision.
    #[inline]
    pub fn is_single(&self) -> bool {
        self.is_default && matches!(self.cutoff, Cutoff::Relative(ratio) if ratio > EPS32)
    }

    /// The cut-off for `values`, which are singular values divided by `2^exponent`.
    #[inline]
    pub fn level(&self, values: &[f64], exponent: i32) -> f64 {
        match self.cutoff {
            Cutoff::Relative(ratio) => ratio * values.first().unwrap_or(&0.0),
            Cutoff::Frobenius(ratio) => ratio * norm(values),
            Cutoff::Absolute(level) => level.ldexp(-exponent),
            Cutoff::Sum(level, ratio) => {
                level.ldexp(-exponent) + ratio * values.first().unwrap_or(&0.0)
            }
        }
    }

    /// Whether a matrix whose condition number is estimated at `cond` surely loses nothing.
    #[inline]
    pub fn clears(&self, cond: f64) -> bool {
        /// The estimates of both ends are within a factor of about two.
        const MARGIN: f64 = 16.0;
        matches!(self.cutoff, Cutoff::Relative(ratio) if MARGIN * cond * ratio.max(EPS) < 1.0)
    }
}

impl NumericalRank {
    /// Judges on columns of unit length.
    pub fn on_unit_columns<T: Scalar>(
        triangle: &Triangle<T>,
        threshold: Threshold,
    ) -> Result<Self> {
        let level = |values: &[f64]| threshold.level(values, 0);
        Self::new(triangle, Self::unit_divisors(triangle), level, threshold.is_default)
    }
}

/// The singular values of a matrix in the user's units, which is how the drop-ins see it.
#[derive(Clone, Debug)]
pub struct Spectrum {
    /// Divided by `2^exponent`, so that they are in range even when the largest is not.
    pub values: Vec<f64>,
    pub exponent: i32,
}

impl Spectrum {
    #[inline]
    pub fn of<T: Scalar>(triangle: &Triangle<T>) -> Result<Self> {
        let n = triangle.unknowns();
        if (0..n).all(|j| triangle.exponent(j) == 0) {
            return Ok(Self { values: singular_values(triangle.r())?, exponent: 0 });
        }
        let exponent = (0..n).filter_map(|j| triangle.size_exponent(j)).max().unwrap_or(0);
        let mut scaled = copy_of(triangle.r())?;
        for j in 0..n {
            scaled
                .col_mut(j)
                .iter_mut()
                .for_each(|entry| *entry = entry.ldexp(triangle.exponent(j) - exponent));
        }
        Ok(Self { values: singular_values(scaled.all())?, exponent })
    }

    /// As [`Spectrum::of`], after dropping rows of noise that the cut-off would ignore anyway.
    /// The values that go with them are zero.
    #[inline]
    pub fn deflating<T: Scalar>(triangle: &mut Triangle<T>, threshold: Threshold) -> Result<Self> {
        let count = triangle.data.nrows();
        let is_high = matches!(threshold.cutoff, Cutoff::Relative(ratio) if ratio > NOISE_FLOOR);
        if (threshold.is_default || is_high) && threshold.lower_cutoff.is_none() {
            triangle.deflate()?;
        }
        let mut spectrum = Self::of(triangle)?;
        spectrum.values.resize(count, 0.0);
        Ok(spectrum)
    }

    /// The rank by NumPy's own rule.
    #[inline]
    pub fn count(&self, threshold: Threshold) -> usize {
        count_above(&self.values, threshold.level(&self.values, self.exponent))
    }

    #[inline]
    pub fn into_values(mut self) -> Vec<f64> {
        self.values.iter_mut().for_each(|value| *value = value.ldexp(self.exponent));
        self.values
    }

    /// The divisors that rescale `a`, if the drop-ins' rule calls for any: each column's
    /// largest entry, where that is above 1. No column is scaled up, as it may be rounding noise.
    pub fn rescaling<T: Scalar>(
        &self,
        a: &dyn Rows<T>,
        threshold: Threshold,
    ) -> Result<Option<Vec<f64>>> {
        // No entry is above the largest singular value, which often saves reading the matrix again.
        let bound = self.values.first().map_or(0.0, |value| value.ldexp(self.exponent));
        if !threshold.is_default || self.count(threshold) == a.shape().1 || bound <= DIVISOR_SPREAD
        {
            return Ok(None);
        }
        let found = System::of(a).magnitudes()?;
        let divisors: Vec<f64> = found.iter().map(|column| column.largest.max(1.0)).collect();
        let (least, most) = divisors
            .iter()
            .fold((f64::INFINITY, 1.0_f64), |(least, most), &d| (least.min(d), most.max(d)));
        Ok((most > DIVISOR_SPREAD * least).then_some(divisors))
    }

    /// Whether rescaling would find neither a higher rank nor a more accurate solution, which
    /// saves reading the matrix again. Dividing columns raises no singular value and leaves the
    /// largest at 1 or more, so what is below the second cut-off now stays below it.
    fn is_settled<T: Scalar>(&self, triangle: &Triangle<T>, rank: usize) -> bool {
        let sizes = || (0..triangle.unknowns()).filter_map(|j| triangle.size_exponent(j));
        let spread = sizes().max().zip(sizes().min()).map_or(0, |(most, least)| most - least);
        let dropped = self.values.get(rank).map_or(0.0, |value| value.ldexp(self.exponent));
        1.0.ldexp(spread) < DIVISOR_SPREAD && dropped <= RESCALED_RATIO
    }

    /// The drop-ins' rule, for the matrix `a` whose triangle and spectrum these are.
    pub fn judge<T: Scalar>(
        &self,
        triangle: &Triangle<T>,
        a: &dyn Rows<T>,
        threshold: Threshold,
    ) -> Result<NumericalRank> {
        let verdict = self.judge_by_cutoff(triangle, a, threshold)?;
        let peer = threshold.of_peer();
        let Some((_, rounding)) =
            threshold.lower_cutoff.filter(|_| self.count(peer) > verdict.rank)
        else {
            return Ok(verdict);
        };
        let on_unit_columns =
            NumericalRank::on_unit_columns(triangle, Threshold::default(rounding))?;
        Ok(match on_unit_columns.rank {
            rank if rank <= verdict.rank => verdict,
            rank if rank <= self.count(peer) => on_unit_columns,
            _ => self.unscaled_verdict(triangle, peer),
        })
    }

    fn judge_by_cutoff<T: Scalar>(
        &self,
        triangle: &Triangle<T>,
        a: &dyn Rows<T>,
        threshold: Threshold,
    ) -> Result<NumericalRank> {
        let (rank, n) = (self.count(threshold), triangle.unknowns());
        // Only columns of zeros are dropped, so no scaling can find more.
        if (1..n).contains(&rank)
            && rank == (0..n).filter(|&j| triangle.squared_norm(j) > 0.0).count()
        {
            let divisors = NumericalRank::unit_divisors(triangle);
            let verdict = NumericalRank::new(triangle, divisors, |_| 0.0, threshold.is_default)?;
            return Ok(NumericalRank { rank, ..verdict });
        }
        if !self.is_settled(triangle, rank)
            && let Some(divisors) = self.rescaling(a, threshold)?
        {
            let divisors = divisors.into_iter().map(|divisor| Divisor::new(divisor, 0)).collect();
            let level = |values: &[f64]| threshold.level(values, 0).max(RESCALED_RATIO * values[0]);
            let second = NumericalRank::new(triangle, divisors, level, true)?;
            // At equal rank the scaled matrix gives the same solution, with smaller rounding errors.
            if second.rank >= rank {
                return Ok(second);
            }
        }
        Ok(self.unscaled_verdict(triangle, threshold))
    }

    fn unscaled_verdict<T: Scalar>(
        &self,
        triangle: &Triangle<T>,
        threshold: Threshold,
    ) -> NumericalRank {
        // One divisor for all, which brings the largest value near 1.
        let shift = exponent_of(self.values.first().copied().unwrap_or(0.0));
        NumericalRank {
            rank: self.count(threshold),
            divisors: vec![
                Divisor { mantissa: 1.0, exponent: self.exponent + shift };
                triangle.unknowns()
            ],
            values: self.values.iter().map(|value| value.ldexp(-shift)).collect(),
            level: threshold.level(&self.values, self.exponent).ldexp(-shift),
            is_default: threshold.is_default,
            noise: Vec::new(),
        }
    }
}
