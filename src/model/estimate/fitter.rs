//! The estimation problem of one group of targets, and the estimate that every solver returns.

use std::borrow::Cow;
use std::sync::Arc;

use crate::design::{Design, Domain, Layout, System};
use crate::error::{Error, Result};
use crate::factor::triangle::Triangle;
use crate::matrix::{Columns, Matrix};
use crate::model::data::Data;
use crate::model::derived::DerivedRows;
use crate::model::summary::{Summary, is_ill_conditioned};
use crate::rank::cutoff::Threshold;
use crate::rank::{noise, residues};
use crate::scalar::{EPS32, norm};
use crate::solve::finish::CHEAP_ENTRIES;
use crate::solve::inverse::Inverse;
use crate::solve::plan::Shape;
use crate::solve::reweighted::m_estimate::ResidualMoments;
use crate::solve::{Options, TOLERANCE, Truncation};

/// A tolerance that only double-double can meet, for when every digit is cheap.
pub const LAST_DIGIT: f64 = 1e-22;

/// The coefficients of a group of targets, and what was learnt in finding them.
#[derive(Default)]
pub struct Estimate {
    /// The coefficients of the plain columns, with a column for each target.
    pub coef: Matrix<f64>,
    /// The domains on which the problem was solved.
    pub domains: Vec<Domain>,
    /// The coefficients of the columns on `domains`, which predict more accurately than `coef`.
    pub coef_on_domains: Matrix<f64>,
    pub residual_norm: Vec<f64>,
    pub rank: usize,
    /// The plain columns whose coefficients the data cannot identify.
    pub aliased: Vec<usize>,
    /// The `aliased` columns that are not zero, but were dropped as rounding noise.
    pub noise: Vec<usize>,
    /// The targets, by position, that are fitted exactly. Their zero coefficients have no error.
    pub exact: Vec<usize>,
    /// The number of iterations for each target, if the solver was iterative.
    pub iterations: Vec<usize>,
    /// The triangle on `domains` and the inverse of the problem, if the solver computed them.
    pub factors: Option<(Arc<Triangle<f64>>, Inverse<'static, f64>)>,
    /// What a loss other than the squared one has learnt of each target.
    pub details: Vec<LossDetails>,
}

/// What the covariance of one target needs, under a loss other than the squared one.
#[derive(Clone)]
pub enum LossDetails {
    Robust(ResidualMoments),
    Quantile(Neighbours),
    /// The covariance of a fit with errors in the inputs needs only its coefficients and its rows.
    Distance,
}

/// The fits at a `bandwidth` below and above a quantile, on the estimate's domains.
#[derive(Clone)]
pub struct Neighbours {
    pub quantile: f64,
    pub bandwidth: f64,
    pub below: Vec<f64>,
    pub above: Vec<f64>,
    /// The root mean square of each column.
    pub typical_entries: Vec<f64>,
}

impl Estimate {
    pub fn on_plain_columns(coef: Matrix<f64>, residual_norm: Vec<f64>, rank: usize) -> Self {
        Self { coef_on_domains: coef.clone(), coef, residual_norm, rank, ..Self::default() }
    }
}

/// The estimation problem of one group of targets, which must have at least one observation.
pub struct Fitter<'a> {
    pub layout: &'a Layout,
    /// The summary of the rows, with its rounding residues marked as noise.
    pub summary: Cow<'a, Summary>,
    /// The rows behind the summary. Without them there is no refinement, and the loss must be
    /// squared.
    pub data: Option<&'a Data<'a>>,
    /// The rows for a sandwich covariance, where the summary is derived and so has no `data`.
    pub derived: Option<DerivedRows<'a>>,
}

impl<'a> Fitter<'a> {
    /// Prepares a summary for fitting, by settling which of its columns are only noise.
    pub fn new(
        layout: &'a Layout,
        summary: &'a Summary,
        data: Option<&'a Data<'a>>,
    ) -> Result<Self> {
        let mut fitter = Self { layout, summary: Cow::Borrowed(summary), data, derived: None };
        fitter.drop_columns(&summary.residues());
        if layout.intercepts > 0 && layout.degree == 1 && summary.rows > 1 {
            fitter.spare_narrow_columns()?;
        }
        Ok(fitter)
    }

    /// Drops the `given` columns, which hold the user's numbers, as rounding noise.
    pub fn drop_columns(&mut self, given: &[usize]) {
        if !given.is_empty() {
            self.summary.to_mut().mark_as_noise(self.layout, given);
        }
    }

    /// Lowers the noise of a float32 column whose spread is about the size of that noise, so that
    /// it is not taken for a constant. The noise allows for a sum of many such columns. Against the
    /// intercept alone it needs no such margin: a month of `yyyymmdd` has only fourteen values, and
    /// is data.
    fn spare_narrow_columns(&mut self) -> Result<()> {
        /// The range of a narrow column's spread, as a multiple of its noise. Rounding spreads a
        /// constant by under one eps32, and the noise is eight.
        const NARROW: std::ops::Range<f64> = 0.2..2.0;
        let triangle = &self.summary.triangle;
        let spread = |j: usize| norm(&triangle.data.col(j)[1..]);
        let is_narrow = |&j: &usize| {
            triangle.noise.get(j).is_some_and(|noise| NARROW.contains(&(spread(j) / noise)))
        };
        let narrow =
            Vec::from_iter(self.layout.given_columns().filter(is_narrow).map(|j| (j, spread(j))));
        if !narrow.is_empty() {
            let plain = self.plain()?;
            for (j, spread) in
                narrow.into_iter().filter(|&(j, _)| (EPS32..1.0).contains(&noise::share(&plain, j)))
            {
                self.summary.to_mut().triangle.noise[j] = spread / NARROW.end;
            }
        }
        Ok(())
    }

    /// The rows behind the summary, which every loss but the squared one needs.
    pub fn rows(&self) -> Result<&'a Data<'a>> {
        self.data.ok_or_else(|| Error::Invalid("this loss needs the rows themselves".into()))
    }

    pub fn shape(&self) -> Shape {
        let shape =
            Shape::new(self.summary.rows, self.layout.columns(), self.summary.targets.len());
        Shape { intercepts: self.layout.intercepts, ..shape }
    }

    /// Returns the solver's options for a model. A small problem is refined to the last digit.
    pub fn options(&self) -> Options {
        let uncounted = self.layout.intercepts;
        let threshold = Threshold::for_unit_columns(None, 0.0);
        let truncation = Truncation { uncounted, name_aliased: true, ..Truncation::default() };
        let is_cheap = self.summary.rows.saturating_mul(self.layout.columns()) <= CHEAP_ENTRIES;
        let tolerance = if is_cheap { LAST_DIGIT } else { TOLERANCE };
        Options { truncation, tolerance, keep_extended: true, ..Options::new(threshold, false) }
    }

    /// Calls `work` with the weighted rows on `domains`, or with the condensed sums that stand in
    /// for them. It passes `None` if the rows are not at hand.
    pub fn with_system<R>(
        &self,
        domains: &[Domain],
        work: impl FnOnce(Option<&System<'_, f64>>) -> Result<R>,
    ) -> Result<R> {
        let Some(data) = self.data else { return work(None) };
        let condensed = self.summary.condensed.as_ref().and_then(|condensed| {
            let change = self.layout.change(&self.summary.domains, domains);
            condensed.system(&self.summary.triangle, change, data.targets.len())
        });
        if let Some([a, b]) = &condensed {
            return work(Some(&System::new(a, b, None)));
        }
        work(Some(&System::new(
            &Design { layout: self.layout, domains, x: &data.x },
            &data.y,
            data.weights()?,
        )))
    }

    /// Whether the model is a polynomial that is ill conditioned even on its domains.
    pub fn is_doubtful(&self) -> Result<bool> {
        Ok(self.summary.powers.is_some() && is_ill_conditioned(&self.summary.triangle)?)
    }

    /// Whether the model is a polynomial whose plain powers are ill conditioned.
    pub fn has_dependent_powers(&self) -> Result<bool> {
        self.summary.powers.as_ref().map_or(Ok(false), is_ill_conditioned)
    }

    /// Returns the triangle of the model's columns and targets on the summary's domains.
    pub fn on_domains(&self) -> Result<Cow<'_, Triangle<f64>>> {
        let summary = &*self.summary;
        if summary.has_intercept() {
            return Ok(Cow::Borrowed(&summary.triangle));
        }
        summary.targets_on_domains(self.layout, &summary.domains).map(Cow::Owned)
    }

    /// Returns the triangle of the plain columns and the model's targets.
    pub fn plain(&self) -> Result<Triangle<f64>> {
        let mut plain = self.summary.targets_on_domains(self.layout, &[])?;
        if self.summary.powers.is_none() && !self.summary.domains.is_empty() {
            // A residue was marked at its size about its centre, which may be less.
            let mut residues_to_mark = noise::pure_noise(&self.summary.triangle);
            residues_to_mark.retain(|j| self.summary.tiny.contains_key(j));
            residues::mark_as_noise(&mut plain, &residues_to_mark);
        }
        Ok(plain)
    }
}
