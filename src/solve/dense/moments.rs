//! Small regressions from the sums of their products, eight at a time and with no allocation.
//!
//! The factorisation `Aᵀ A = Uᵀ D U` in double-double gives the triangle to more digits than
//! Householder QR does. A pivot is the squared norm of a combination of columns. If that is within
//! the combination's noise, its last column is dropped. Away from the margin that is the verdict of
//! [the noise rule](crate::rank::noise); near it, and wherever else a fit to the rows themselves
//! might differ, a lane is marked as doubtful. The *terms* of a combination are its columns times
//! their coefficients.

use super::RealLanes;
use crate::design::Noise;
use crate::error::Result;
use crate::factor::EVEN_ORDERS;
use crate::factor::triangle::SAFE_SQUARES;
use crate::kernel::{Doubles, LANES, vectorized};
use crate::matrix::{ColumnsMut, Matrix, require_room, zeros};
use crate::scalar::{EPS, NOISE_FLOOR, power_of_two};

/// A pivot within this factor of its squared noise is too close to call.
const PIVOT_NOISE_MARGIN: f64 = 64.0;
/// A pivot or a residual sum of squares that is this small beside its squared terms has only twelve
/// digits.
const INEXACT_SQUARE_RATIO: f64 = 1e-20;
/// A residual that is this small beside its terms counts as zero.
const EXACT_FIT_RESIDUAL: f64 = 32.0 * EPS;
/// A column of ones that is fitted to this squared relative error is in the span of the design.
const SPANNED_CONSTANT_ERROR: f64 = 1e-22;
/// A pivot below this is dropped, since its reciprocal would come too near to overflow.
const LEAST_INVERTIBLE_PIVOT: f64 = 1e-250;
/// A term with this share of a dependent column's sum of squares may be a true part of it.
const LARGE_TERM_SHARE: f64 = 1e-4;

/// The description of the columns that all the problems share. The columns are those of the design,
/// then a column of ones unless the first is an intercept, and last the target.
pub struct MomentColumns {
    pub has_intercept: bool,
    /// The noise of each column of the design.
    pub noise: Vec<Noise>,
    /// The ridge of each column of the design, or an empty vector.
    pub l2: Vec<f64>,
    /// For each column of the design, the root mean square below which it may be a
    /// [rounding residue](crate::design::tiny), or 0.
    pub floors: Vec<f64>,
    /// Whether columns may look dependent and not be: high powers, or those whose noise was judged
    /// from other rows.
    pub may_mislead: bool,
}

impl MomentColumns {
    #[inline(always)]
    pub fn unknowns(&self) -> usize {
        self.noise.len()
    }

    /// Returns the number of columns, with the ones and the target.
    #[inline(always)]
    pub fn count(&self) -> usize {
        self.unknowns() + 2 - usize::from(self.has_intercept)
    }

    /// Returns the position of the column of ones.
    #[inline(always)]
    pub fn ones(&self) -> usize {
        if self.has_intercept { 0 } else { self.unknowns() }
    }
}

/// Returns the position of entry `(i, j)` in a lower triangle that is stored by rows.
#[inline(always)]
pub fn packed_index(i: usize, j: usize) -> usize {
    i * (i + 1) / 2 + j
}

/// Returns a flag that is 1 in the lanes where `a > b`, and 0 in the others.
#[inline(always)]
fn above(a: RealLanes, b: RealLanes) -> RealLanes {
    a.zip(b, |a, b| f64::from(a > b))
}

/// Returns `a` in the lanes where `flag` is 1, and `b` in the others.
#[inline(always)]
fn choose(flag: RealLanes, a: RealLanes, b: RealLanes) -> RealLanes {
    RealLanes::from_fn(
        #[inline(always)]
        |lane| if flag.0[lane] > 0.0 { a.0[lane] } else { b.0[lane] },
    )
}

/// The inputs, the workspace and the results of eight regressions, one in each SIMD lane. A flag is
/// a number that is 1 or 0.
pub struct MomentSolver<'a> {
    pub columns: &'a MomentColumns,
    /// The weighted sums of products of the columns, as a lower triangle in the order of
    /// [`packed_index`].
    pub sums: Vec<Doubles>,
    /// The number of rows.
    pub rows: RealLanes,
    /// The ratio of the squared sizes of the largest and the smallest rows.
    pub spread: RealLanes,
    /// Whether the square of some entry has underflowed to zero.
    pub has_underflow: RealLanes,
    /// The unit lower triangle `Uᵀ`, without its diagonal.
    u: Vec<Doubles>,
    /// The diagonal of `D⁻¹`, with zero for a dropped column.
    reciprocals: Vec<Doubles>,
    /// The column of `D U` that is being eliminated.
    column: Vec<Doubles>,
    /// The lower triangle `U⁻ᵀ`.
    u_inverse: Vec<RealLanes>,
    /// The squared noise of each column.
    squared_noise: Vec<RealLanes>,
    /// A solution, in which the coefficients of dropped columns are zero.
    pub coef: Vec<Doubles>,
    /// Whether each coefficient is not identified, because its column takes part in a dependency.
    pub aliased: Vec<RealLanes>,
    /// The standard errors, for errors of variance 1.
    pub lengths: Vec<RealLanes>,
    pub rank: RealLanes,
    /// The effective degrees of freedom, which a ridge makes less than the rank.
    pub edf: RealLanes,
    pub rss: RealLanes,
    pub sigma: RealLanes,
    pub r2: RealLanes,
    /// The target's sum of squares, about its mean if the design spans a constant.
    pub total: RealLanes,
    /// Whether the design spans a constant.
    pub has_constant: RealLanes,
    /// Whether the residual is within rounding of zero.
    pub is_exact: RealLanes,
    /// Whether the results are uncertain, so that the fit must be made from the rows.
    pub is_doubtful: RealLanes,
}

impl<'a> MomentSolver<'a> {
    pub fn new(columns: &'a MomentColumns) -> Result<Self> {
        let n = columns.unknowns();
        let entries = packed_index(columns.count(), 0);
        // The three triangles have five numbers in each lane of an entry.
        require_room::<f64>(entries, 5 * LANES)?;
        Ok(Self {
            columns,
            sums: vec![Doubles::ZERO; entries],
            rows: RealLanes::ZERO,
            spread: RealLanes::ZERO,
            has_underflow: RealLanes::ZERO,
            u: vec![Doubles::ZERO; entries],
            reciprocals: vec![Doubles::ZERO; n],
            column: vec![Doubles::ZERO; n],
            u_inverse: vec![RealLanes::ZERO; packed_index(n, 0)],
            squared_noise: vec![RealLanes::ZERO; n],
            coef: vec![Doubles::ZERO; n],
            aliased: vec![RealLanes::ZERO; n],
            lengths: vec![RealLanes::ZERO; n],
            rank: RealLanes::ZERO,
            edf: RealLanes::ZERO,
            rss: RealLanes::ZERO,
            sigma: RealLanes::ZERO,
            r2: RealLanes::ZERO,
            total: RealLanes::ZERO,
            has_constant: RealLanes::ZERO,
            is_exact: RealLanes::ZERO,
            is_doubtful: RealLanes::ZERO,
        })
    }

    /// Computes the results of every lane from its `sums`.
    pub fn solve(&mut self) {
        vectorized(
            #[inline(always)]
            || {
                let MomentColumns { has_intercept, l2, .. } = self.columns;
                let ones = self.columns.ones();
                self.has_constant = RealLanes::ONE;
                // Whether the design spans a constant is a question without the ridge, so a ridge
                // with no intercept takes two factorisations.
                let ridges: &[&[f64]] =
                    if *has_intercept || l2.is_empty() { &[l2] } else { &[&[], l2] };
                for ridge in ridges {
                    self.factor(ridge);
                    if !has_intercept && ridge.is_empty() {
                        let least = self.sums[packed_index(ones, ones)].hi
                            * RealLanes::splat(SPANNED_CONSTANT_ERROR);
                        self.has_constant = above(least, self.eliminate(ones).hi);
                    }
                }
                self.fit_target();
            },
        );
    }

    /// Finds column `j` of `U`. Returns the Schur complement, which is the residual sum of squares
    /// of column `j` on the design's columns before it.
    #[inline(always)]
    fn eliminate(&mut self, j: usize) -> Doubles {
        let count = j.min(self.coef.len());
        let mut complement = self.sums[packed_index(j, j)];
        let (earlier, current) = self.u.split_at_mut(packed_index(j, 0));
        for i in 0..count {
            let mut entry = self.sums[packed_index(j, i)];
            for (u, done) in earlier[packed_index(i, 0)..][..i].iter().zip(&self.column) {
                entry = entry.minus_product(u, done);
            }
            self.column[i] = entry.renormalized();
            current[i] = self.column[i].times(&self.reciprocals[i]);
            complement = complement.minus_product(&current[i], &self.column[i]);
        }
        complement.renormalized()
    }

    /// Factors `Aᵀ A + l2`, drops the columns whose pivots are within their noise, and finds the
    /// diagonal of the inverse. It also marks the aliased columns and the doubtful lanes.
    #[inline(always)]
    fn factor(&mut self, l2: &[f64]) {
        let columns = self.columns;
        let splat = RealLanes::splat;
        let weight = self.sums[packed_index(columns.ones(), columns.ones())].hi;
        self.rank = RealLanes::ZERO;
        self.is_doubtful = RealLanes::ZERO;
        for (j, &Noise { relative, absolute }) in columns.noise.iter().enumerate() {
            let mut pivot = self.eliminate(j);
            let square = self.sums[packed_index(j, j)].hi;
            if let Some(&l2) = l2.get(j).filter(|&&l2| l2 > 0.0) {
                pivot = Doubles::from_fn(
                    #[inline(always)]
                    |lane| pivot.lane(lane) + l2.into(),
                );
            }
            self.squared_noise[j] = square * splat(relative.max(NOISE_FLOOR).powi(2))
                + weight * splat(absolute * absolute);
            let mut pivot_noise = self.squared_noise[j] + splat(LEAST_INVERTIBLE_PIVOT);
            let mut terms = square;
            for i in 0..j {
                let mut entry = RealLanes::ZERO;
                for l in i..j {
                    entry -= self.u_inverse[packed_index(l, i)] * self.u[packed_index(j, l)].hi;
                }
                self.u_inverse[packed_index(j, i)] = entry;
                pivot_noise += entry * entry * self.squared_noise[i];
                terms += entry * entry * self.sums[packed_index(i, i)].hi;
            }
            let kept = above(pivot.hi, pivot_noise);
            let is_nonzero = above(square, RealLanes::ZERO);
            self.u_inverse[packed_index(j, j)] = RealLanes::ONE;
            self.lengths[j] = RealLanes::ZERO;
            self.aliased[j] = RealLanes::ONE - kept;
            self.reciprocals[j] = pivot.recip_where(kept);
            self.rank += kept;
            for i in 0..=j {
                let square =
                    self.u_inverse[packed_index(j, i)] * self.u_inverse[packed_index(j, i)];
                // A column is part of a dependency if noise could not have given it its coefficient
                // there.
                let is_part = above(square, pivot_noise * self.lengths[i]);
                self.aliased[i] = self.aliased[i].max(self.aliased[j] * is_part);
                // Beside an input far from zero, noise could give an intercept even a large
                // coefficient.
                let is_large = above(
                    square * self.sums[packed_index(i, i)].hi,
                    self.sums[packed_index(j, j)].hi * splat(LARGE_TERM_SHARE),
                );
                let is_hidden =
                    self.aliased[j] * is_nonzero * is_large * (RealLanes::ONE - self.aliased[i]);
                self.is_doubtful = self.is_doubtful.max(is_hidden);
                self.lengths[i] += square * self.reciprocals[j].hi;
            }

            let least_sure_pivot =
                (pivot_noise * splat(PIVOT_NOISE_MARGIN)).max(terms * splat(INEXACT_SQUARE_RATIO));
            let is_weak = is_nonzero * above(least_sure_pivot, pivot.hi);
            let may_be_real = above(pivot.hi * splat(PIVOT_NOISE_MARGIN), pivot_noise)
                .max(self.is_graded())
                .max(splat(columns.may_mislead.into()));
            let may_be_residue =
                is_nonzero * above(weight * splat(columns.floors[j].powi(2)), square);
            self.is_doubtful = self.is_doubtful.max(is_weak * may_be_real).max(may_be_residue);
            self.check_range(square);
        }
    }

    /// Flags the lanes whose rows are too far apart in size to be reduced together.
    #[inline(always)]
    fn is_graded(&self) -> RealLanes {
        above(self.spread, RealLanes::splat(power_of_two(2 * EVEN_ORDERS)))
    }

    /// Marks as doubtful the lanes whose sum of squares has overflowed, or lost digits to
    /// underflow.
    #[inline(always)]
    fn check_range(&mut self, square: RealLanes) {
        let is_safe = square.zip(self.has_underflow, |value, underflow| {
            let is_zero = (value == 0.0) & (underflow == 0.0);
            f64::from(is_zero | ((value > SAFE_SQUARES.start) & (value < SAFE_SQUARES.end)))
        });
        self.is_doubtful = self.is_doubtful.max(RealLanes::ONE - is_safe);
    }

    /// Solves for the target by back substitution, and computes the statistics of the fit.
    #[inline(always)]
    fn fit_target(&mut self) {
        let columns = self.columns;
        let splat = RealLanes::splat;
        let n = self.coef.len();
        let y = columns.count() - 1;
        let ones = columns.ones();
        let mut rss = self.eliminate(y);
        let square = self.sums[packed_index(y, y)];
        let mut terms = RealLanes::ZERO;
        self.edf = self.rank;
        for i in (0..n).rev() {
            let mut x = self.u[packed_index(y, i)];
            for l in i + 1..n {
                x = x.minus_product(&self.u[packed_index(l, i)], &self.coef[l]);
            }
            x = x.renormalized();
            terms += x.hi * x.hi * self.sums[packed_index(i, i)].hi;
            if let Some(&l2) = columns.l2.get(i) {
                rss = rss.minus_product(&x, &x.times(&Doubles::splat(l2.into())));
                self.edf -= self.lengths[i] * splat(l2);
            }
            self.coef[i] = x;
            self.lengths[i] = self.lengths[i].sqrt();
        }
        let weight = self.sums[packed_index(ones, ones)];
        let sum = self.sums[packed_index(y, ones)];
        let mean =
            sum.times(&weight.recip_where(self.has_constant * above(weight.hi, RealLanes::ZERO)));
        let rss = rss.renormalized();
        let total = square.minus_product(&mean, &sum).renormalized();
        let rounding = square.hi.max(terms) * splat(EXACT_FIT_RESIDUAL * EXACT_FIT_RESIDUAL);
        let varies = above(total.hi, square.hi * splat(EXACT_FIT_RESIDUAL * EXACT_FIT_RESIDUAL));

        self.is_exact = RealLanes::ONE - above(rss.hi, rounding);
        self.rss = choose(self.is_exact, RealLanes::ZERO, rss.hi);
        self.total = varies * total.hi;
        let explained = choose(self.is_exact, total.hi, (total.hi - rss.hi) + (total.lo - rss.lo));
        self.r2 = choose(varies, explained * total.hi.recip(), splat(f64::NAN));
        self.r2 = choose(self.is_exact * varies, RealLanes::ONE, self.r2);
        let df = self.rows - self.edf;
        self.sigma =
            choose(above(df, RealLanes::ZERO), (self.rss * df.recip()).sqrt(), splat(f64::NAN));
        if self.is_exact.0.contains(&1.0) {
            // In an exact fit, a coefficient that the rounding of the residual can explain is zero.
            let residual_rounding = rounding.sqrt();
            for (x, &length) in self.coef.iter_mut().zip(&self.lengths) {
                let kept = RealLanes::ONE
                    - self.is_exact
                        * above(df, RealLanes::ZERO)
                        * above(residual_rounding * length, x.hi.map(f64::abs));
                *x = Doubles { hi: x.hi * kept + RealLanes::ZERO, lo: x.lo * kept };
            }
        }
        let is_rss_inexact = above(square.hi.max(terms) * splat(INEXACT_SQUARE_RATIO), rss.hi);
        self.check_range(square.hi);
        self.is_doubtful = self.is_doubtful.max(is_rss_inexact * self.is_graded());
    }

    /// Returns the matrix `F = U⁻¹ D^-½` of one lane, for which `F Fᵀ = (Aᵀ A)⁻¹`.
    pub fn root(&self, lane: usize) -> Result<Matrix<f64>> {
        let mut root = zeros(self.coef.len(), self.coef.len())?;
        for (j, reciprocal) in self.reciprocals.iter().enumerate() {
            let scale = reciprocal.hi.0[lane].sqrt();
            let column = &self.u_inverse[packed_index(j, 0)..=packed_index(j, j)];
            for (entry, lanes) in root.col_mut(j).iter_mut().zip(column) {
                *entry = lanes.0[lane] * scale;
            }
        }
        Ok(root)
    }

    /// Finds the first column of one lane that is not zero, and was dropped or has an inexact pivot.
    /// Returns the multiples of the columns before it that nearly cancel it.
    pub fn first_dependency(&self, lane: usize) -> Option<Vec<f64>> {
        let square = |j: usize| self.sums[packed_index(j, j)].hi.0[lane];
        (0..self.coef.len()).filter(|&j| square(j) > 0.0).find_map(|j| {
            let row = &self.u_inverse[packed_index(j, 0)..packed_index(j, j)];
            let weights = Vec::from_iter(row.iter().map(|weight| weight.0[lane]));
            let terms = (0..j).fold(square(j), |sum, i| sum + weights[i].powi(2) * square(i));
            let reciprocal = self.reciprocals[j].hi.0[lane];
            let is_weak = reciprocal == 0.0 || reciprocal * terms * INEXACT_SQUARE_RATIO > 1.0;
            is_weak.then_some(weights)
        })
    }

    /// Returns the norm of column `j` in one lane. If there is an intercept, any other column is
    /// taken about its mean.
    pub fn spread_of(&self, lane: usize, j: usize) -> f64 {
        let square = self.sums[packed_index(j, j)].lane(lane);
        if j == 0 || !self.columns.has_intercept {
            return square.hi.sqrt();
        }
        let centred = square.plus_product(
            -self.u[packed_index(j, 0)].lane(lane),
            self.sums[packed_index(j, 0)].lane(lane),
        );
        (centred.hi + centred.lo).sqrt()
    }
}
