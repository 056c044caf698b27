//! The numerical rank by a cut-off on the singular values.
//!
//! This rule serves explicit cut-offs, and the *drop-ins*, which are the functions that replace
//! those of NumPy and SciPy. It picks a scaling of the columns, and counts the singular values of
//! the scaled matrix that are above the cut-off. All other solvers follow [`crate::rank::noise`].

use crate::design::{Rows, System};
use crate::error::Result;
use crate::factor::svd::singular_values;
use crate::factor::triangle::Triangle;
use crate::matrix::{Columns, ColumnsMut, copy_of};
use crate::rank::verdict::{Divisor, NumericalRank, count_above};
use crate::scalar::{EPS, EPS32, NOISE_FLOOR, Scalar, exponent_of, norm};

/// The drop-ins judge the rank a second time, with the large columns scaled down, if the divisors
/// that would scale them differ by more than this factor.
const DIVISOR_SPREAD: f64 = 100.0;
/// The least relative cut-off for a matrix whose large columns have been scaled down. A modest
/// column may carry the rounding noise of a far larger computation, and scaling its neighbours down
/// must not turn that noise into rank.
const RESCALED_RATIO: f64 = 1e-11;
/// NumPy's relative cut-off in `pinv`, which is below that of its `lstsq`.
const PINV_RATIO: f64 = 1e-15;
/// In single precision, NumPy's relative cut-off `max(m, n) * eps` grows with the rows until it
/// drops real data. Here the multiple of `eps` stops at this number, or at `min(m, n)` if that is
/// larger.
const MOST_SINGLE_ROUNDOFFS: usize = 1024;

/// A cut-off for singular values. A value is kept if it is strictly above the cut-off.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cutoff {
    /// A multiple of the largest singular value.
    Relative(f64),
    /// A multiple of the Frobenius norm.
    Frobenius(f64),
    /// An absolute level, in the user's units.
    Absolute(f64),
    /// An absolute level, plus a multiple of the largest singular value.
    Sum(f64, f64),
}

/// A cut-off, and whether it is a default or was given by the caller.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Threshold {
    pub cutoff: Cutoff,
    /// Whether the cut-off is a default, which means that what it drops is rounding noise. An
    /// explicit cut-off is applied as it stands.
    pub is_default: bool,
    /// A pair of cut-offs, for a function of NumPy or SciPy whose default is below `cutoff`. The
    /// first is that library's relative cut-off, and the second is the level of rounding errors. A
    /// direction that the library would keep is kept here too, unless it is below the second
    /// cut-off once the columns have unit length.
    pub lower_cutoff: Option<(f64, Cutoff)>,
}

impl Threshold {
    pub fn explicit(cutoff: Cutoff) -> Self {
        Self { cutoff, is_default: false, lower_cutoff: None }
    }

    pub fn default(cutoff: Cutoff) -> Self {
        Self { cutoff, is_default: true, lower_cutoff: None }
    }

    /// Returns the threshold of `lstsq`, whose default is `max(m, n) * eps`. As in LAPACK, an
    /// `rcond` outside `(0, 1)` stands for the unit roundoff.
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

    /// Returns the default threshold of `matrix_rank`, `null_space`, `orth` and `factor`.
    pub fn for_rank(m: usize, n: usize, single: bool) -> Self {
        if single {
            let roundoffs = m.max(n).min(MOST_SINGLE_ROUNDOFFS.max(m.min(n)));
            Self::default(Cutoff::Relative(roundoffs as f64 * EPS32))
        } else {
            Self::for_lstsq(None, m, n)
        }
    }

    /// Returns the default threshold of `pinv`. In single precision it drops the singular values
    /// that the rounding of the entries can explain.
    pub fn for_pinv(m: usize, n: usize, single: bool) -> Self {
        /// Twice the relative singular value that a reduction's rounding gives to an exact
        /// dependency.
        const DEPENDENCY_ROUNDING: f64 = 8.0 * EPS;
        if single {
            let rounding = Cutoff::Frobenius(EPS32 / 2.0);
            Self { lower_cutoff: Some((PINV_RATIO, rounding)), ..Self::default(rounding) }
        } else {
            let rounding = Cutoff::Relative(DEPENDENCY_ROUNDING);
            Self { lower_cutoff: Some((PINV_RATIO, rounding)), ..Self::for_lstsq(None, m, n) }
        }
    }

    /// Returns the default threshold of the drop-in for SciPy's `lstsq`. SciPy's cut-off, `eps`, is
    /// so low that it keeps rounding errors.
    pub fn for_scipy_lstsq(m: usize, n: usize, single: bool) -> Self {
        let of_pinv = Self::for_pinv(m, n, single);
        Self { lower_cutoff: of_pinv.lower_cutoff.map(|(_, rounding)| (EPS, rounding)), ..of_pinv }
    }

    /// Returns the threshold that NumPy or SciPy would apply if there is a
    /// [`lower_cutoff`](Self::lower_cutoff), and otherwise this threshold.
    pub fn of_library(&self) -> Self {
        self.lower_cutoff.map_or(*self, |(ratio, _)| Self::default(Cutoff::Relative(ratio)))
    }

    /// Returns the threshold of `solve` and `fit`, which applies to columns of unit length. The
    /// default stands for the noise rule, and is no lower than the noise of columns of this
    /// `precision`.
    pub fn for_unit_columns(rcond: Option<f64>, precision: f64) -> Self {
        match rcond {
            Some(ratio) => Self::explicit(Cutoff::Relative(ratio)),
            None => Self::default(Cutoff::Relative(precision.max(NOISE_FLOOR))),
        }
    }

    /// Whether the threshold stands for the noise rule on columns of which some are in single
    /// precision.
    #[inline]
    pub fn is_single(&self) -> bool {
        self.is_default && matches!(self.cutoff, Cutoff::Relative(ratio) if ratio > EPS32)
    }

    /// Returns the absolute cut-off for the singular `values`. Both the values and the result are
    /// divided by `2^exponent`.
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

    /// Whether a matrix whose condition number is estimated at `cond` surely has no singular value
    /// below the cut-off.
    #[inline]
    pub fn clears(&self, cond: f64) -> bool {
        /// The estimates of both extreme singular values are within a factor of about two.
        const CONDITION_MARGIN: f64 = 16.0;
        match self.cutoff {
            Cutoff::Relative(ratio) => CONDITION_MARGIN * cond * ratio.max(EPS) < 1.0,
            _ => false,
        }
    }
}

impl NumericalRank {
    /// Judges the rank by `threshold`, with the columns scaled to unit length.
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
    /// The singular values divided by `2^exponent`, which keeps them in range even when the largest
    /// would overflow.
    pub values: Vec<f64>,
    pub exponent: i32,
}

impl Spectrum {
    /// Computes the singular values of the matrix `A` of `triangle`.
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

    /// Computes the singular values like [`Spectrum::of`], but first drops the triangle's rows of
    /// rounding noise if the cut-off would ignore them anyway. Each dropped row gives a value of
    /// zero.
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

    /// Counts the singular values above the cut-off, which is NumPy's rule for the rank.
    #[inline]
    pub fn count(&self, threshold: Threshold) -> usize {
        count_above(&self.values, threshold.level(&self.values, self.exponent))
    }

    /// Returns the singular values in the user's units.
    #[inline]
    pub fn into_values(mut self) -> Vec<f64> {
        self.values.iter_mut().for_each(|value| *value = value.ldexp(self.exponent));
        self.values
    }

    /// Returns a divisor for each column of `a`, if the drop-ins' rule calls for a rescaling. The
    /// divisor is the column's largest entry, where that is above 1. No column is scaled up, as it
    /// may be rounding noise.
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
        let magnitudes = System::of(a).magnitudes()?;
        let divisors: Vec<f64> = magnitudes.iter().map(|column| column.largest.max(1.0)).collect();
        let least = divisors.iter().copied().fold(f64::INFINITY, f64::min);
        let most = divisors.iter().copied().fold(1.0, f64::max);
        Ok(if most > DIVISOR_SPREAD * least { Some(divisors) } else { None })
    }

    /// Whether rescaling would find neither a higher rank nor a more accurate solution, which
    /// saves reading the matrix again. Dividing columns raises no singular value and leaves the
    /// largest at 1 or more, so a value that is below [`RESCALED_RATIO`] stays below the cut-off.
    fn needs_no_rescaling<T: Scalar>(&self, triangle: &Triangle<T>, rank: usize) -> bool {
        let sizes = || (0..triangle.unknowns()).filter_map(|j| triangle.size_exponent(j));
        let spread = sizes().max().zip(sizes().min()).map_or(0, |(most, least)| most - least);
        let dropped = self.values.get(rank).map_or(0.0, |value| value.ldexp(self.exponent));
        1.0.ldexp(spread) < DIVISOR_SPREAD && dropped <= RESCALED_RATIO
    }

    /// Judges the rank of `a` by the drop-ins' rule. `triangle` and `self` are the triangle and the
    /// spectrum of `a`.
    pub fn judge<T: Scalar>(
        &self,
        triangle: &Triangle<T>,
        a: &dyn Rows<T>,
        threshold: Threshold,
    ) -> Result<NumericalRank> {
        let verdict = self.judge_by_cutoff(triangle, a, threshold)?;
        let Some((_, rounding)) = threshold.lower_cutoff else { return Ok(verdict) };
        let library_threshold = threshold.of_library();
        let library_rank = self.count(library_threshold);
        if library_rank <= verdict.rank {
            return Ok(verdict);
        }
        let on_unit_columns =
            NumericalRank::on_unit_columns(triangle, Threshold::default(rounding))?;
        Ok(match on_unit_columns.rank {
            rank if rank <= verdict.rank => verdict,
            rank if rank <= library_rank => on_unit_columns,
            _ => self.unscaled_verdict(triangle, library_threshold),
        })
    }

    /// Judges the rank by the main cut-off of `threshold`, with the large columns scaled down if
    /// that gives a rank that is no lower.
    fn judge_by_cutoff<T: Scalar>(
        &self,
        triangle: &Triangle<T>,
        a: &dyn Rows<T>,
        threshold: Threshold,
    ) -> Result<NumericalRank> {
        let rank = self.count(threshold);
        let n = triangle.unknowns();
        // If only columns of zeros are dropped, no scaling can find a higher rank.
        if (1..n).contains(&rank)
            && rank == (0..n).filter(|&j| triangle.squared_norm(j) > 0.0).count()
        {
            let divisors = NumericalRank::unit_divisors(triangle);
            let verdict = NumericalRank::new(triangle, divisors, |_| 0.0, threshold.is_default)?;
            return Ok(NumericalRank { rank, ..verdict });
        }
        if !self.needs_no_rescaling(triangle, rank)
            && let Some(divisors) = self.rescaling(a, threshold)?
        {
            let divisors = divisors.into_iter().map(|divisor| Divisor::new(divisor, 0)).collect();
            let level = |values: &[f64]| threshold.level(values, 0).max(RESCALED_RATIO * values[0]);
            let rescaled = NumericalRank::new(triangle, divisors, level, true)?;
            // At equal rank the scaled matrix gives the same solution, with smaller rounding
            // errors.
            if rescaled.rank >= rank {
                return Ok(rescaled);
            }
        }
        Ok(self.unscaled_verdict(triangle, threshold))
    }

    /// Returns the verdict of `threshold` on the columns as the user gave them.
    fn unscaled_verdict<T: Scalar>(
        &self,
        triangle: &Triangle<T>,
        threshold: Threshold,
    ) -> NumericalRank {
        // All columns have the same divisor, which brings the largest singular value near 1.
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
