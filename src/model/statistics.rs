//! The statistics of one target, as statsmodels defines them. They are computed from norms rather
//! than sums of squares, so that they are right wherever the data is in range.

use std::f64::consts::TAU;

use super::exact_fit::REDUCTION;
use super::summary::Summary;
use crate::matrix::Columns;
use crate::scalar::{Scalar, norm};

/// A column of ones that is fitted to this relative error is in the span of the design.
const CONSTANT_FIT: f64 = 1e-11;

#[derive(Clone, Copy, Debug)]
pub struct Statistics {
    pub rss: f64,
    pub sigma: f64,
    pub r2: f64,
    pub adj_r2: f64,
    pub fvalue: f64,
    pub aic: f64,
    pub bic: f64,
    /// The degrees of freedom that the fit uses: its rank, or fewer under a penalty.
    pub edf: f64,
}

impl Summary {
    /// The unit vector along a constant, in the rows of the triangle, if the design spans one.
    pub(super) fn constant(&self) -> Option<Vec<f64>> {
        let triangle = &self.triangle;
        let has_intercept = triangle.targets() == self.targets.len();
        let ones = triangle.data.col(if has_intercept { 0 } else { triangle.data.ncols() - 1 });
        let length = norm(ones);
        let spanned =
            has_intercept || triangle.rest[self.targets.len()].sqrt() <= CONSTANT_FIT * length;
        (spanned && length > 0.0).then(|| ones.iter().map(|entry| entry / length).collect())
    }

    /// The norms of what all the columns explain of a target and of the whole, both about its mean
    /// if the design spans a constant.
    pub fn variation(&self, target: usize) -> (f64, f64) {
        let (triangle, j) = (&self.triangle, self.triangle.unknowns() + target);
        let mut z = triangle.data.col(j).to_vec();
        if let Some(constant) = self.constant() {
            let mean: f64 = z.iter().zip(&constant).map(|(z, c)| z * c).sum();
            z.iter_mut().zip(constant).for_each(|(z, c)| *z -= mean * c);
        }
        let (explained, total) = (norm(&z), norm(&z).hypot(triangle.rest[target].sqrt()));
        if total <= REDUCTION * triangle.square(j).sqrt() && triangle.grades.is_empty() {
            return (0.0, 0.0);
        }
        (explained.ldexp(triangle.exponents[j]), total.ldexp(triangle.exponents[j]))
    }
}

impl Statistics {
    pub(super) const UNKNOWN: Self = {
        let nan = f64::NAN;
        Self {
            rss: nan,
            sigma: nan,
            r2: nan,
            adj_r2: nan,
            fvalue: nan,
            aic: nan,
            bic: nan,
            edf: 0.0,
        }
    };

    /// With `explains_all`, the fit is the projection on every column of the triangle.
    pub(super) fn new(
        summary: &Summary,
        target: usize,
        residual: f64,
        edf: f64,
        explains_all: bool,
    ) -> Self {
        let rows = summary.rows as f64;
        let constant = f64::from(summary.constant().is_some());
        let (df_resid, df_model) = (if rows > edf { rows - edf } else { f64::NAN }, edf - constant);
        let (explained, total) = summary.variation(target);
        let unexplained = if total > 0.0 { (residual / total).powi(2) } else { f64::NAN };
        // Near zero, a difference from 1 would have few digits left.
        let r2 = if explains_all && unexplained > 0.5 {
            (explained / total).powi(2)
        } else {
            1.0 - unexplained
        };
        let deviance =
            rows * (TAU.ln() + 2.0 * residual.ln() - rows.ln() + 1.0) - summary.log_weight;
        Self {
            rss: residual * residual,
            sigma: residual / df_resid.sqrt(),
            r2,
            adj_r2: 1.0 - unexplained * (rows - constant) / df_resid,
            fvalue: if df_model > 0.0 {
                r2 / df_model / (unexplained / df_resid)
            } else {
                f64::NAN
            },
            aic: deviance + 2.0 * edf,
            bic: deviance + rows.ln() * edf,
            edf,
        }
    }
}
