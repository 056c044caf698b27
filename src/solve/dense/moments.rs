//! Small regressions from the sums of their products, eight at a time and with no allocation.
//!
//! `Aᵀ A = Uᵀ D U` in double-double is the triangle, to more digits than reflectors give. A pivot is the
//! squared norm of a combination of columns. If that is within the combination's noise, its last column
//! is dropped. Away from the margin that is the verdict of [the noise rule](crate::rank::noise);
//! near it, and wherever else the rows themselves might say more, a lane is marked as doubtful.

use crate::design::Noise;
use crate::error::Result;
use crate::factor::EVEN_ORDERS;
use crate::factor::triangle::SAFE_SQUARES;
use crate::kernel::{Doubles, Lanes, vectorized};
use crate::matrix::{ColumnsMut, Matrix, zeros};
use crate::scalar::{EPS, NOISE_FLOOR, power_of_two};

type Real = Lanes<f64>;

/// A pivot within this factor of its squared noise is too close to call.
const MARGIN: f64 = 64.0;
/// One this small beside its squared terms has only twelve digits.
const INEXACT: f64 = 1e-20;
/// A residual this small beside its terms is zero.
const ROUNDING: f64 = 32.0 * EPS;
/// A column of ones that is fitted to this squared relative error is in the span of the design.
const CONSTANT_FIT: f64 = 1e-22;
/// No pivot below this has a reciprocal to spare.
const LEAST_PIVOT: f64 = 1e-250;
/// A term with this share of a dependent column's sum of squares may be a true part of it.
const LARGE_PART: f64 = 1e-4;

/// What all the problems share. Their columns are the design's, then ones unless the first is an
/// intercept, and last the target.
pub struct Columns {
    pub has_intercept: bool,
    /// For each of the design's.
    pub noise: Vec<Noise>,
    pub l2: Vec<f64>,
    /// The root mean square below which each may be a [rounding residue](crate::design::tiny), or 0.
    pub floors: Vec<f64>,
    /// Whether columns may look dependent and not be: high powers, or those whose noise was judged
    /// from other rows.
    pub may_mislead: bool,
}

impl Columns {
    #[inline(always)]
    pub fn unknowns(&self) -> usize {
        self.noise.len()
    }

    #[inline(always)]
    pub fn count(&self) -> usize {
        self.unknowns() + 2 - usize::from(self.has_intercept)
    }

    /// The position of the ones.
    #[inline(always)]
    pub fn ones(&self) -> usize {
        if self.has_intercept { 0 } else { self.unknowns() }
    }
}

/// The position of an entry in a lower triangle that is stored by rows.
#[inline(always)]
pub fn at(i: usize, j: usize) -> usize {
    i * (i + 1) / 2 + j
}

#[inline(always)]
fn above(a: Real, b: Real) -> Real {
    a.zip(b, |a, b| f64::from(a > b))
}

/// `a` where `flag` is 1, and else `b`.
#[inline(always)]
fn choose(flag: Real, a: Real, b: Real) -> Real {
    Real::from_fn(
        #[inline(always)]
        |lane| if flag.0[lane] > 0.0 { a.0[lane] } else { b.0[lane] },
    )
}

/// Flags are 1 or 0.
pub struct Solver<'a> {
    pub columns: &'a Columns,
    /// The problems: their weighted products, their numbers of rows, and the ratio of their rows' squares.
    pub sums: Vec<Doubles>,
    pub rows: Real,
    pub spread: Real,
    /// Whether the square of some entry has underflowed to zero.
    pub has_underflow: Real,
    /// `Uᵀ`, `D⁻¹` with zero for a dropped column, and one column of `D U`.
    u: Vec<Doubles>,
    reciprocals: Vec<Doubles>,
    column: Vec<Doubles>,
    /// `U⁻ᵀ`.
    v: Vec<Real>,
    /// The squared noise of each column.
    blurs: Vec<Real>,
    /// A solution, in which dropped columns are zero; and the flags of those that are not identified.
    pub coef: Vec<Doubles>,
    pub aliased: Vec<Real>,
    /// The standard errors, for errors of variance 1.
    pub lengths: Vec<Real>,
    pub rank: Real,
    pub edf: Real,
    pub rss: Real,
    pub sigma: Real,
    pub r2: Real,
    /// The target's sum of squares, about its mean if the design spans a constant.
    pub total: Real,
    pub has_constant: Real,
    pub is_exact: Real,
    pub is_doubtful: Real,
}

impl<'a> Solver<'a> {
    pub fn new(columns: &'a Columns) -> Self {
        let (n, entries, zero) = (columns.unknowns(), at(columns.count(), 0), Real::ZERO);
        let [sums, u, reciprocals, column, coef] =
            [entries, entries, n, n, n].map(|count| vec![Doubles::ZERO; count]);
        let [v, blurs, aliased, lengths] = [at(n, 0), n, n, n].map(|count| vec![zero; count]);
        let [
            rows,
            spread,
            has_underflow,
            rank,
            edf,
            rss,
            sigma,
            r2,
            total,
            has_constant,
            is_exact,
            is_doubtful,
        ] = [zero; 12];
        Self {
            columns,
            sums,
            rows,
            spread,
            has_underflow,
            u,
            reciprocals,
            column,
            v,
            blurs,
            coef,
            aliased,
            lengths,
            rank,
            edf,
            rss,
            sigma,
            r2,
            total,
            has_constant,
            is_exact,
            is_doubtful,
        }
    }

    pub fn solve(&mut self) {
        vectorized(
            #[inline(always)]
            || {
                let (Columns { has_intercept, l2, .. }, ones) = (self.columns, self.columns.ones());
                self.has_constant = Real::ONE;
                // Whether the design spans a constant is a question without the ridge.
                for own in
                    [&[][..], l2].into_iter().skip(usize::from(*has_intercept || l2.is_empty()))
                {
                    self.factor(own);
                    if !has_intercept && own.is_empty() {
                        let least = self.sums[at(ones, ones)].hi * Real::splat(CONSTANT_FIT);
                        self.has_constant = above(least, self.eliminate(ones).hi);
                    }
                }
                self.fit_target();
            },
        );
    }

    /// Finds column `j` of `U`, and returns the square that the design's columns before it leave.
    #[inline(always)]
    fn eliminate(&mut self, j: usize) -> Doubles {
        let (count, mut left) = (j.min(self.coef.len()), self.sums[at(j, j)]);
        let (earlier, own) = self.u.split_at_mut(at(j, 0));
        for i in 0..count {
            let mut entry = self.sums[at(j, i)];
            for (u, done) in earlier[at(i, 0)..][..i].iter().zip(&self.column) {
                entry = entry.minus_product(u, done);
            }
            self.column[i] = entry.renormalized();
            own[i] = self.column[i].times(&self.reciprocals[i]);
            left = left.minus_product(&own[i], &self.column[i]);
        }
        left.renormalized()
    }

    #[inline(always)]
    fn factor(&mut self, l2: &[f64]) {
        let (columns, splat) = (self.columns, Real::splat);
        let weight = self.sums[at(columns.ones(), columns.ones())].hi;
        (self.rank, self.is_doubtful) = (Real::ZERO, Real::ZERO);
        for (j, &Noise { relative, absolute }) in columns.noise.iter().enumerate() {
            let (mut pivot, square) = (self.eliminate(j), self.sums[at(j, j)].hi);
            if let Some(&l2) = l2.get(j).filter(|&&l2| l2 > 0.0) {
                pivot = Doubles::from_fn(
                    #[inline(always)]
                    |lane| pivot.lane(lane) + l2.into(),
                );
            }
            self.blurs[j] = square * splat(relative.max(NOISE_FLOOR).powi(2))
                + weight * splat(absolute * absolute);
            let (mut blur, mut terms) = (self.blurs[j] + splat(LEAST_PIVOT), square);
            for i in 0..j {
                let mut entry = Real::ZERO;
                for l in i..j {
                    entry -= self.v[at(l, i)] * self.u[at(j, l)].hi;
                }
                self.v[at(j, i)] = entry;
                blur += entry * entry * self.blurs[i];
                terms += entry * entry * self.sums[at(i, i)].hi;
            }
            let (kept, present) = (above(pivot.hi, blur), above(square, Real::ZERO));
            (self.v[at(j, j)], self.lengths[j], self.aliased[j]) =
                (Real::ONE, Real::ZERO, Real::ONE - kept);
            self.reciprocals[j] = pivot.recip_where(kept);
            self.rank += kept;
            for i in 0..=j {
                let square = self.v[at(j, i)] * self.v[at(j, i)];
                // A column is part of a dependency if noise could not have given it its factor there.
                let is_part = above(square, blur * self.lengths[i]);
                self.aliased[i] = self.aliased[i].max(self.aliased[j] * is_part);
                // Beside an input far from zero, noise could give an intercept even a large factor.
                let is_large = above(
                    square * self.sums[at(i, i)].hi,
                    self.sums[at(j, j)].hi * splat(LARGE_PART),
                );
                let is_hidden =
                    self.aliased[j] * present * is_large * (Real::ONE - self.aliased[i]);
                self.is_doubtful = self.is_doubtful.max(is_hidden);
                self.lengths[i] += square * self.reciprocals[j].hi;
            }

            let clear = (blur * splat(MARGIN)).max(terms * splat(INEXACT));
            let is_weak = present * above(clear, pivot.hi);
            let may_be_real = above(pivot.hi * splat(MARGIN), blur)
                .max(self.is_graded())
                .max(splat(columns.may_mislead.into()));
            let may_be_residue = present * above(weight * splat(columns.floors[j].powi(2)), square);
            self.is_doubtful = self.is_doubtful.max(is_weak * may_be_real).max(may_be_residue);
            self.check_range(square);
        }
    }

    #[inline(always)]
    fn is_graded(&self) -> Real {
        above(self.spread, Real::splat(power_of_two(2 * EVEN_ORDERS)))
    }

    /// Doubts sums that have overflowed, or lost digits to underflow.
    #[inline(always)]
    fn check_range(&mut self, square: Real) {
        let is_safe = square.zip(self.has_underflow, |own, underflow| {
            let is_zero = (own == 0.0) & (underflow == 0.0);
            f64::from(is_zero | ((own > SAFE_SQUARES.start) & (own < SAFE_SQUARES.end)))
        });
        self.is_doubtful = self.is_doubtful.max(Real::ONE - is_safe);
    }

    #[inline(always)]
    fn fit_target(&mut self) {
        let (columns, splat, n) = (self.columns, Real::splat, self.coef.len());
        let (y, ones) = (columns.count() - 1, columns.ones());
        let (mut rss, square, mut terms) = (self.eliminate(y), self.sums[at(y, y)], Real::ZERO);
        self.edf = self.rank;
        for i in (0..n).rev() {
            let mut x = self.u[at(y, i)];
            for l in i + 1..n {
                x = x.minus_product(&self.u[at(l, i)], &self.coef[l]);
            }
            x = x.renormalized();
            terms += x.hi * x.hi * self.sums[at(i, i)].hi;
            if let Some(&l2) = columns.l2.get(i) {
                rss = rss.minus_product(&x, &x.times(&Doubles::splat(l2.into())));
                self.edf -= self.lengths[i] * splat(l2);
            }
            (self.coef[i], self.lengths[i]) = (x, self.lengths[i].sqrt());
        }
        let (weight, sum) = (self.sums[at(ones, ones)], self.sums[at(y, ones)]);
        let mean = sum.times(&weight.recip_where(self.has_constant * above(weight.hi, Real::ZERO)));
        let (rss, total) = (rss.renormalized(), square.minus_product(&mean, &sum).renormalized());
        let rounding = square.hi.max(terms) * splat(ROUNDING * ROUNDING);
        let varies = above(total.hi, square.hi * splat(ROUNDING * ROUNDING));

        self.is_exact = Real::ONE - above(rss.hi, rounding);
        self.rss = choose(self.is_exact, Real::ZERO, rss.hi);
        self.total = varies * total.hi;
        let explained = choose(self.is_exact, total.hi, (total.hi - rss.hi) + (total.lo - rss.lo));
        self.r2 = choose(varies, explained * total.hi.recip(), splat(f64::NAN));
        self.r2 = choose(self.is_exact * varies, Real::ONE, self.r2);
        let df = self.rows - self.edf;
        self.sigma = choose(above(df, Real::ZERO), (self.rss * df.recip()).sqrt(), splat(f64::NAN));
        if self.is_exact.0.contains(&1.0) {
            let reach = rounding.sqrt();
            for (x, &length) in self.coef.iter_mut().zip(&self.lengths) {
                let kept = Real::ONE
                    - self.is_exact
                        * above(df, Real::ZERO)
                        * above(reach * length, x.hi.map(f64::abs));
                *x = Doubles { hi: x.hi * kept + Real::ZERO, lo: x.lo * kept };
            }
        }
        let is_slight = above(square.hi.max(terms) * splat(INEXACT), rss.hi);
        self.check_range(square.hi);
        self.is_doubtful = self.is_doubtful.max(is_slight * self.is_graded());
    }

    /// A root of one lane's `(Aᵀ A)⁻¹`.
    pub fn root(&self, lane: usize) -> Result<Matrix<f64>> {
        let mut root = zeros(self.coef.len(), self.coef.len())?;
        for (j, reciprocal) in self.reciprocals.iter().enumerate() {
            let (scale, own) = (reciprocal.hi.0[lane].sqrt(), &self.v[at(j, 0)..=at(j, j)]);
            root.col_mut(j).iter_mut().zip(own).for_each(|(entry, v)| *entry = v.0[lane] * scale);
        }
        Ok(root)
    }

    /// The norm of one lane's column `j`: about its mean, if there is an intercept.
    pub fn spread_of(&self, lane: usize, j: usize) -> f64 {
        let square = self.sums[at(j, j)].lane(lane);
        if j == 0 || !self.columns.has_intercept {
            return square.hi.sqrt();
        }
        let left =
            square.plus_product(-self.u[at(j, 0)].lane(lane), self.sums[at(j, 0)].lane(lane));
        (left.hi + left.lo).sqrt()
    }
}
