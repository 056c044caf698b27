//! The statistics of one target, as statsmodels defines them. They are computed from norms rather
//! than sums of squares, so that they are right wherever the data is in range.

use std::f64::consts::TAU;

use crate::model::summary::Summary;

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
    /// Those of the numerator of `fvalue`.
    pub df_model: f64,
    /// Of what fixed effects leave; NaN with none.
    pub r2_within: f64,
    /// The target's weighted norm, and that about its mean or NaN. They tell one set of rows from another.
    pub norms: [f64; 2],
}

/// What the statistics need of a target's rows.
#[derive(Clone, Copy)]
pub(in crate::model) struct Observations {
    pub rows: usize,
    /// The degrees of freedom of fixed effects, beyond a constant's.
    pub absorbed: usize,
    pub log_weight: f64,
    /// Whether the design spans one.
    pub has_constant: bool,
    /// Of the target; and, about its mean if so, of it and of what all the columns explain.
    pub norms: [f64; 3],
}

impl Observations {
    pub fn of(summary: &Summary, target: usize) -> Self {
        let Summary { rows, log_weight, ref triangle, .. } = *summary;
        let (explained, total) = summary.variation(target);
        let norms = [triangle.length(triangle.unknowns() + target), total, explained];
        Self {
            rows,
            absorbed: summary.absorbed.df,
            log_weight,
            has_constant: summary.constant().is_some(),
            norms,
        }
    }
}

impl Statistics {
    pub(in crate::model) const UNKNOWN: Self = Self::from_parts([f64::NAN; 7], 0, 0.0);

    /// From the first seven fields, for this many observations.
    pub const fn from_parts(
        [rss, sigma, r2, adj_r2, fvalue, aic, bic]: [f64; 7],
        rows: usize,
        edf: f64,
    ) -> Self {
        let (df_resid, df_model, r2_within, norms) =
            (rows as f64 - edf, f64::NAN, f64::NAN, [f64::NAN; 2]);
        Self { rss, sigma, r2, adj_r2, fvalue, aic, bic, edf, df_resid, df_model, r2_within, norms }
    }

    /// With `explains_all`, the fit is the projection on every column.
    pub(in crate::model) fn new(
        observed: Observations,
        residual: f64,
        edf: f64,
        explains_all: bool,
    ) -> Self {
        let Observations { absorbed, log_weight, norms: [length, total, explained], .. } = observed;
        let (rows, constant) = (observed.rows as f64, f64::from(observed.has_constant));
        let (df_model, edf) = (edf - constant, (edf + absorbed as f64).min(rows));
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
            norms: [length, if constant > 0.0 { total } else { f64::NAN }],
            ..counted
        }
    }

    /// Makes F that of errors whose variance is 1.
    pub(in crate::model) fn take_errors_as_known(&mut self) {
        let total = if self.norms[1].is_nan() { self.norms[0] } else { self.norms[1] };
        let explained = if total > 0.0 { self.r2 * total * total } else { 0.0 };
        self.fvalue = if self.df_model > 0.0 { explained / self.df_model } else { f64::NAN };
    }

    /// From the statistics of a projected target, to those of the whole, which has these norms.
    pub(in crate::model) fn count_effects(&mut self, length: f64, variation: f64, rows: usize) {
        let left = if self.norms[1] > 0.0 { 1.0 - self.r2 } else { 0.0 };
        let unexplained = left * (self.norms[1] / variation).powi(2);
        let df_resid = if self.df_resid > 0.0 { self.df_resid } else { f64::NAN };
        (self.r2_within, self.r2, self.norms) = (self.r2, 1.0 - unexplained, [length, variation]);
        self.adj_r2 = 1.0 - unexplained * (rows - 1) as f64 / df_resid;
    }
}
