//! `numpy.polyfit`: a fit on plain powers, real or complex. The rank and the minimum-norm solution
//! are those of the columns at unit length. Refinement sees the powers in double-double, so
//! rounding them costs no accuracy.

use std::marker::PhantomData;

use crate::design::{Rows, Strided, System, Weights};
use crate::double::Double;
use crate::error::{Error, Result};
use crate::factor::dense::inner;
use crate::kernel::vectorized;
use crate::matrix::{
    Columns, ColumnsMut, Matrix, ViewMut, adjoint_of, as_column_mut, check_room, split_columns,
    tabulate,
};
use crate::rank::cutoff::Threshold;
use crate::rank::verdict::NumericalRank;
use crate::scalar::{Scalar, power_of_two, scaling_exponent};
use crate::solve::dense::triangle::{at_full_rank, is_regular};
use crate::solve::finish::Inverted;
use crate::solve::inverse::Inverse;
use crate::solve::{Method, Options, Residual, Solution, Truncation, reduction};

/// The most passes of refinement, for all right-hand sides together.
const MOST_PASSES: usize = 4096;

/// A column, and the power of two that brings its largest entry near 1.
#[derive(Clone, Copy)]
struct Normalised<'a> {
    column: Strided<'a>,
    exponent: i32,
}

impl<'a> Normalised<'a> {
    /// Finds the scale of `column`. An error for NaN or inf calls it `input`.
    fn new<T: Scalar>(column: Strided<'a>, input: &'static str) -> Result<Self> {
        match System::<T>::of(&column).magnitudes() {
            Ok(magnitudes) => {
                Ok(Self { column, exponent: scaling_exponent(magnitudes[0].largest) })
            }
            Err(Error::NotFinite { row, column, .. }) => {
                Err(Error::NotFinite { input, row, column })
            }
            Err(other) => Err(other),
        }
    }

    /// Writes the scaled entries from row `start` on to `out`.
    fn read<T: Scalar>(&self, start: usize, out: &mut [T]) -> Result<()> {
        self.column.fill(start, as_column_mut(out))?;
        let factor = power_of_two(-self.exponent);
        out.iter_mut().for_each(|entry| *entry = entry.scale(factor));
        Ok(())
    }
}

/// The Vandermonde matrix `1, x, x², …` of a normalised `x`, whose powers therefore cannot
/// overflow.
struct Powers<'a> {
    x: Normalised<'a>,
    count: usize,
}

impl<T: Scalar> Rows<T> for Powers<'_> {
    fn shape(&self) -> (usize, usize) {
        (self.x.column.shape().0, self.count)
    }

    fn fill(&self, start: usize, mut out: ViewMut<'_, T>) -> Result<()> {
        out.col_mut(0).fill(T::ONE);
        if self.count > 1 {
            self.x.read(start, out.col_mut(1))?;
        }
        vectorized(
            #[inline(always)]
            || {
                for j in 2..self.count {
                    let (done, mut rest) = split_columns(out.all_mut(), j);
                    for ((out, &a), &b) in
                        rest.col_mut(0).iter_mut().zip(done.col(j / 2)).zip(done.col(j - j / 2))
                    {
                        *out = a * b;
                    }
                }
            },
        );
        Ok(())
    }

    fn is_rounded(&self) -> bool {
        self.count > 2
    }

    fn fill_extended(
        &self,
        start: usize,
        mut hi: ViewMut<'_, T>,
        mut lo: ViewMut<'_, T>,
    ) -> Result<()> {
        Powers { count: self.count.min(2), ..*self }.fill(start, hi.all_mut())?;
        let rows = hi.nrows();
        vectorized(
            #[inline(always)]
            || {
                for j in 2..self.count {
                    let (done_hi, mut hi) = split_columns(hi.all_mut(), j);
                    let (done_lo, mut lo) = split_columns(lo.all_mut(), j);
                    let (hi, lo) = (&mut hi.col_mut(0)[..rows], &mut lo.col_mut(0)[..rows]);
                    let x = &done_hi.col(1)[..rows];
                    let last_hi = &done_hi.col(j - 1)[..rows];
                    let last_lo = &done_lo.col(j - 1)[..rows];
                    for i in 0..rows {
                        Double { hi: hi[i], lo: lo[i] } =
                            Double { hi: last_hi[i], lo: last_lo[i] }.times_scalar(x[i]);
                    }
                }
            },
        );
        Ok(())
    }
}

/// The weights of the rows, as the squared moduli of NumPy's `w`, which multiplies the residuals.
struct SquaredMultipliers<'a, T> {
    multipliers: Normalised<'a>,
    scalar: PhantomData<T>,
}

impl<T: Scalar> Rows<f64> for SquaredMultipliers<'_, T> {
    fn shape(&self) -> (usize, usize) {
        self.multipliers.column.shape()
    }

    fn fill(&self, start: usize, mut out: ViewMut<'_, f64>) -> Result<()> {
        let mut values = vec![T::ZERO; out.nrows()];
        self.multipliers.read(start, &mut values)?;
        for (out, value) in out.col_mut(0).iter_mut().zip(values) {
            *out = value.modulus_squared();
        }
        Ok(())
    }
}

/// The covariance of the coefficients that is wanted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PolyfitCovariance {
    /// The inverse of the weighted normal matrix.
    Unscaled,
    /// The inverse of the weighted normal matrix, times each target's residual variance.
    Scaled,
}

/// Fits a polynomial of this `degree` to each column of `y`. The solution has the coefficients in
/// ascending order, and the singular values of the scaled design. The covariance matrices are
/// returned side by side, if they are asked for and the rank is full.
pub fn polyfit<T: Scalar>(
    x: Strided<'_>,
    y: Strided<'_>,
    multipliers: Option<Strided<'_>>,
    degree: usize,
    rcond: f64,
    covariance: Option<PolyfitCovariance>,
) -> Result<(Solution<T>, Option<Matrix<T>>)> {
    let (m, _) = x.shape();
    let n = degree.saturating_add(1);
    check_room::<T>(m.min(n), n)?;
    let powers = Powers { x: Normalised::new::<T>(x, "x")?, count: n };
    let multipliers = multipliers.map(|w| Normalised::new::<T>(w, "w")).transpose()?;
    let squares =
        multipliers.map(|multipliers| SquaredMultipliers::<T> { multipliers, scalar: PhantomData });
    let system = System::<T>::new(
        &powers,
        &y,
        squares.as_ref().map(|squares| Weights::new(squares)).transpose()?,
    );
    let triangle = reduction::reduce(&system, Method::Auto, false)?;

    let mut options = Options::new(Threshold::for_lstsq(Some(rcond), m, n), false);
    // NumPy solves an image cube at a fraction of a pass for each target, so that is not refined.
    options.passes = MOST_PASSES;
    let verdict = NumericalRank::on_unit_columns(&triangle, options.threshold)?;
    let triangular = if verdict.rank == n { at_full_rank(&triangle, is_regular)? } else { None };
    let (inverse, start) = match triangular {
        Some(start) => start,
        None => Inverse::truncated(
            &triangle,
            None,
            &verdict,
            Truncation { judged_units: true, ..Truncation::default() },
        )?,
    };
    let mut solution = Inverted::new(&triangle, Some(&system), &inverse).finish(start, &options)?;

    let power_exponent =
        |j: usize| (j as i32).saturating_mul(powers.x.exponent).clamp(-1 << 20, 1 << 20);
    let weight_exponent = multipliers.map_or(0, |w| w.exponent);
    solution.x =
        tabulate(n, y.shape().1, |j, target| solution.x[(j, target)].ldexp(-power_exponent(j)))?;
    solution.residuals.iter_mut().for_each(|residual| residual.exponent += weight_exponent);
    solution.singular_values = verdict.values;
    if covariance.is_none() || inverse.rank < n {
        return Ok((solution, None));
    }
    let root = adjoint_of(inverse.root()?.all())?;
    let stored = inner(root.all(), root.all())?;
    let column_exponent = |j| triangle.exponent(j) + power_exponent(j) + weight_exponent;
    // The residual's power of two goes in with the others: apart, either factor may overflow.
    let variance = |residual: &Residual| (residual.square / (m - n) as f64, 2 * residual.exponent);
    let factors: Vec<(f64, i32)> = match covariance {
        Some(PolyfitCovariance::Scaled) => solution.residuals.iter().map(variance).collect(),
        _ => vec![(1.0, 0)],
    };
    let covariances = tabulate(n, n * factors.len(), |i, column| {
        let j = column % n;
        let (factor, exponent) = factors[column / n];
        stored[(i, j)].scale(factor).ldexp(exponent - column_exponent(i) - column_exponent(j))
    })?;
    Ok((solution, Some(covariances)))
}
