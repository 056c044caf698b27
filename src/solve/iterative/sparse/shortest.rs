//! The shortest of many best fits, in the norm of a diagonal `H` that weights the unknowns as the user's units
//! do. It is the one for which `H y` is orthogonal to the null space, and so in the range of the normal matrix `N`.

use super::cholesky::Cholesky;
use super::normal::Normal;
use super::pair::{Pair, both};
use crate::double::Double;
use crate::error::Result;
use crate::scalar::{EPS, largest_part};

/// The least that is added to the diagonal of a singular `N`, well above its factor's rounding errors.
pub const SHIFT: f64 = 256.0 * EPS;
/// An entry of a null vector that is below this share of the largest is an error of the solver.
const NEGLIGIBLE: f64 = 1e-13;

/// The weights of the unknowns that `sample`, a random null vector, involves. No other's weight matters.
pub fn involved(metric: Vec<f64>, sample: &[f64]) -> Vec<f64> {
    let least = NEGLIGIBLE * largest_part(sample);
    metric.into_iter().zip(sample).map(|(own, z)| if z.abs() > least { own } else { 0.0 }).collect()
}

/// The least weight that is not zero. None is above 1.
pub fn least_weight(metric: &[f64]) -> f64 {
    metric.iter().filter(|own| **own > 0.0).fold(1.0, |least, own| own.min(least))
}

/// Shortens `y`, if `z` spans the null space.
pub fn along_line(y: &mut [f64], z: &[f64], metric: &[f64]) {
    let with_z = |v: &[f64]| {
        (0..z.len()).fold(Double::from(0.0), |sum, j| sum + (z[j] * metric[j] * v[j]).into()).hi
    };
    let (along, square) = (with_z(y), with_z(z));
    if square > 0.0 {
        y.iter_mut().zip(z).for_each(|(y, z)| *y = z.mul_add(-along / square, *y));
    }
}

/// Keeps the steps of a solver orthogonal to a null space of any size, with no basis for it.
///
/// A step `s` becomes `H⁻¹ N w`, with `(N + μ H) w = H s`. That is orthogonal whatever the errors of `w`, since the
/// product is in double-double, and what it changes of the fit is for the next step to mend.
pub struct Filter<'a> {
    pub normal: &'a Normal<'a>,
    /// Of `N + μ H`.
    pub factor: &'a Cholesky,
    /// The diagonal of `μ H`. An unknown with no weight keeps its step.
    pub shifts: &'a [f64],
}

impl Filter<'_> {
    pub fn apply(&self, step: &mut [Pair]) -> Result<()> {
        let pull = step.iter().zip(self.shifts).map(|(own, shift)| own.map(|own| own * shift));
        let w = self.factor.solve(&Vec::from_iter(pull))?;
        let w = Vec::from_iter(w.iter().map(|own| own.map(|own| Double::from(-own))));
        let nothing = vec![[0.0; 2]; self.normal.blocks[0].matrix.shape.0];
        let (mut image, _) = self.normal.slopes(&w, &nothing)?;
        if self.normal.blocks[0].has_ones {
            // The intercept has no weight, so its entry must be zero.
            let (column, last) = (self.normal.last_column()?, image.len() - 1);
            let share = image[last].map(|own| own / column[last]);
            for (own, entry) in image.iter_mut().zip(column) {
                *own = both(|lane| own[lane] - share[lane] * entry);
            }
        }
        for ((step, image), &shift) in step.iter_mut().zip(image).zip(self.shifts) {
            if shift > 0.0 {
                *step = image.map(|own| own / shift);
            }
        }
        Ok(())
    }
}
