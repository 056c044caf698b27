//! The statistics of one target, as statsmodels defines them. They are computed from norms rather
//! than sums of squares, so that they are right wherever the data is in range.

use std::f64::consts::TAU;

use crate::model::summary::{Summary, Variation};

/// The goodness of fit of one target.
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
    pub df_resid: f64,
    /// The degrees of freedom of the numerator of `fvalue`.
    pub df_model: f64,
    /// The R² of the fit after the within transformation, or NaN if there are no fixed effects.
    pub r2_within: f64,
    /// The weighted norm of the target. With `centred_norm`, it tells one set of rows from another.
    pub target_norm: f64,
    /// The weighted norm of the target about its mean, or NaN if the design spans no constant.
    pub centred_norm: f64,
}

/// What the statistics need of a target's rows.
#[derive(Clone, Copy)]
pub(in crate::model) struct Observations {
    pub rows: usize,
    /// The degrees of freedom of fixed effects, beyond a constant's.
    pub absorbed: usize,
    /// The sum of the logarithms of the weights.
    pub log_weight: f64,
    /// Whether the design spans a constant.
    pub has_constant: bool,
    /// The weighted norm of the target.
    pub target_norm: f64,
    pub variation: Variation,
}

impl Observations {
    pub fn of(summary: &Summary, target: usize) -> Self {
        let Summary { rows, log_weight, ref triangle, .. } = *summary;
        Self {
            rows,
            absorbed: summary.absorbed.df,
            log_weight,
            has_constant: summary.constant().is_some(),
            target_norm: triangle.length(triangle.unknowns() + target),
            variation: summary.variation(target),
        }
    }
}

impl Statistics {
    pub(in crate::model) const UNKNOWN: Self = Self::from_parts([f64::NAN; 7], 0, 0.0);

    /// Builds the statistics from their first seven fields, for a fit to `rows` observations that
    /// uses `edf` degrees of freedom. The fields that do not follow from these are NaN.
    pub const fn from_parts(
        [rss, sigma, r2, adj_r2, fvalue, aic, bic]: [f64; 7],
        rows: usize,
        edf: f64,
    ) -> Self {
        Self {
            rss,
            sigma,
            r2,
            adj_r2,
            fvalue,
            aic,
            bic,
            edf,
            df_resid: rows as f64 - edf,
            df_model: f64::NAN,
            r2_within: f64::NAN,
            target_norm: f64::NAN,
            centred_norm: f64::NAN,
        }
    }

    /// Computes the statistics of a fit whose residual has the norm `residual`, and whose columns
    /// use `edf` degrees of freedom. `explains_all` says that the fit is the orthogonal projection
    /// on every column.
    pub(in crate::model) fn new(
        observed: Observations,
        residual: f64,
        edf: f64,
        explains_all: bool,
    ) -> Self {
        let Observations { absorbed, log_weight, target_norm, variation, .. } = observed;
        let Variation { explained, total } = variation;
        let rows = observed.rows as f64;
        let constant = f64::from(observed.has_constant);
        let df_model = edf - constant;
        let edf = (edf + absorbed as f64).min(rows);
        let counted = Self::from_parts([0.0; 7], observed.rows, edf);
        let df_resid = if counted.df_resid > 0.0 { counted.df_resid } else { f64::NAN };
        let unexplained = if total > 0.0 { (residual / total).powi(2) } else { f64::NAN };
        // Near zero, a difference from 1 would have few digits left.
        let r2 = if explains_all && unexplained > 0.5 {
            (explained / total).powi(2)
        } else {
            1.0 - unexplained
        };
        let deviance = rows * (TAU.ln() + 2.0 * residual.ln() - rows.ln() + 1.0) - log_weight;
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
            df_model,
            target_norm,
            centred_norm: if constant > 0.0 { total } else { f64::NAN },
            ..counted
        }
    }

    /// Replaces the F statistic by the one for errors whose variance is known to be 1.
    pub(in crate::model) fn take_errors_as_known(&mut self) {
        let total = if self.centred_norm.is_nan() { self.target_norm } else { self.centred_norm };
        let explained = if total > 0.0 { self.r2 * total * total } else { 0.0 };
        self.fvalue = if self.df_model > 0.0 { explained / self.df_model } else { f64::NAN };
    }

    /// Measures the fit against another target than the one that was fitted, which is `observed` and
    /// leaves a residual of the same norm. The fit is then no maximum of a likelihood, so it has no
    /// AIC or BIC.
    pub(in crate::model) fn measure_against(&mut self, observed: Observations) {
        // The norm is taken from sigma, since the residual sum of squares may have overflowed.
        let residual = if self.df_resid > 0.0 { self.sigma * self.df_resid.sqrt() } else { 0.0 };
        let rank = self.edf - observed.absorbed as f64;
        let Self { r2, adj_r2, target_norm, centred_norm, .. } =
            Self::new(observed, residual, rank, false);
        *self =
            Self { r2, adj_r2, target_norm, centred_norm, aic: f64::NAN, bic: f64::NAN, ..*self };
    }

    /// Converts the statistics of a target after the within transformation to those of the target
    /// as it was given, which has the norms `target_norm` and `centred_norm`.
    pub(in crate::model) fn count_effects(
        &mut self,
        target_norm: f64,
        centred_norm: f64,
        rows: usize,
    ) {
        let unexplained_within = if self.centred_norm > 0.0 { 1.0 - self.r2 } else { 0.0 };
        let unexplained = unexplained_within * (self.centred_norm / centred_norm).powi(2);
        let df_resid = if self.df_resid > 0.0 { self.df_resid } else { f64::NAN };
        self.r2_within = self.r2;
        self.r2 = 1.0 - unexplained;
        self.target_norm = target_norm;
        self.centred_norm = centred_norm;
        self.adj_r2 = 1.0 - unexplained * (rows - 1) as f64 / df_resid;
    }
}
