//! A fitted model, which keeps nothing of the rows. Each result has a column for every target.

use std::sync::Arc;

use crate::design::{Design, Domain, Layout, Rows, Table};
use crate::distributions::{critical_value, two_sided_tail};
use crate::error::{Error, Result};
use crate::matrix::{Columns, ColumnsMut, Matrix, tabulate, zeros};
use crate::model::predict::predict;
use crate::model::{Aliasing, Effect, FixedEffects, Statistics, Uncertainty};

/// The fit of a group of targets that share their observations, or at full rank just their number.
#[derive(Default)]
pub struct Group {
    pub targets: Vec<usize>,
    pub rows: usize,
    pub rank: usize,
    pub coef: Matrix<f64>,
    /// The plain columns whose coefficients the data cannot identify.
    pub aliased: Vec<usize>,
    /// Those of them that are not zero, but were dropped as rounding noise.
    pub noise: Vec<usize>,
    /// Those of them that are constant, and so repeat the intercept; or that fixed effects absorb.
    pub constant: Vec<usize>,
    /// The dependencies hold only to a precision below that of `f64`.
    pub is_approximate: bool,
    pub statistics: Vec<Statistics>,
    pub iterations: Vec<usize>,
    /// For a smooth model, the degrees of freedom that each column uses.
    pub column_edf: Vec<f64>,
    /// With standard errors, the [norm](crate::model::summary::Summary::spreads) of each column: once, or for each target.
    pub spreads: Vec<f64>,
    /// The domains of the fields below, on which predictions are made.
    pub domains: Vec<Domain>,
    pub coef_on_domains: Matrix<f64>,
    pub uncertainty: Option<Uncertainty>,
    /// What a new row must obey, if the rank is not full and there are intervals or sparse terms.
    pub aliasing: Option<Aliasing>,
    pub effects: Option<FixedEffects>,
    /// What the targets' own entries were too uneven for, if they were refused and are NaN.
    pub refused_task: Option<&'static str>,
}

impl Group {
    /// Whether some coefficients are NaN, since the gaps of these targets leave them unidentified.
    pub fn has_lost_rank(&self) -> bool {
        self.aliased.last().is_some_and(|&j| self.coef[(j, 0)].is_nan())
    }

    pub fn uncertainty(&self) -> Result<&Uncertainty> {
        self.uncertainty
            .as_ref()
            .ok_or_else(|| Error::Invalid("this fit has no standard errors".into()))
    }

    /// How many standard errors an interval reaches, if it covers with the chance `level`.
    pub(super) fn critical_value(&self, level: f64) -> Result<f64> {
        Ok(critical_value(level, self.uncertainty()?.df))
    }

    /// The degrees of freedom of tests.
    pub fn test_df(&self) -> f64 {
        self.uncertainty.as_ref().map_or(f64::NAN, |known| known.df)
    }
}

pub struct Fitted {
    pub layout: Arc<Layout>,
    pub groups: Vec<Group>,
    /// Each target's group, and its position there.
    places: Vec<(usize, usize)>,
}

impl Fitted {
    pub fn new(layout: Arc<Layout>, groups: Vec<Group>) -> Self {
        let mut places = Vec::with_capacity(groups.iter().map(|group| group.targets.len()).sum());
        for (index, group) in groups.iter().enumerate() {
            places.extend(group.targets.iter().enumerate().map(|(i, &target)| (target, index, i)));
        }
        places.sort_by_key(|place| place.0);
        let places = places.into_iter().map(|(_, index, i)| (index, i)).collect();
        Self { layout, groups, places }
    }

    /// The number of targets.
    pub fn targets(&self) -> usize {
        self.places.len()
    }

    /// One value for each target, from its group and its position there.
    pub fn per_target<V>(&self, value: impl Fn(&Group, usize) -> V) -> Vec<V> {
        self.places.iter().map(|&(index, i)| value(&self.groups[index], i)).collect()
    }

    /// Puts the columns that each group gives for its own targets in the order of all.
    pub(super) fn gather(
        &self,
        part: impl Fn(&Group) -> Result<Matrix<f64>>,
    ) -> Result<Matrix<f64>> {
        let mut parts = self.groups.iter().map(part).collect::<Result<Vec<_>>>()?;
        if parts.len() == 1 {
            return Ok(parts.remove(0));
        }
        let mut whole = zeros(parts.first().map_or(0, Matrix::nrows), self.places.len())?;
        for (target, &(index, i)) in self.places.iter().enumerate() {
            whole.col_mut(target).copy_from_slice(parts[index].col(i));
        }
        Ok(whole)
    }

    /// The number of leading coefficients that are not reported: the intercept, under fixed effects.
    pub fn hidden_coefficients(&self) -> usize {
        self.groups.iter().take(1).filter(|group| group.effects.is_some()).count()
    }

    /// As [`Fitted::gather`], for a row for each coefficient.
    fn by_coefficient(&self, part: impl Fn(&Group) -> Result<Matrix<f64>>) -> Result<Matrix<f64>> {
        Ok(self.gather(part)?.remove_rows(0, self.hidden_coefficients()))
    }

    pub fn coef(&self) -> Result<Matrix<f64>> {
        self.by_coefficient(|group| Ok(group.coef.clone()))
    }

    pub fn stderr(&self) -> Result<Matrix<f64>> {
        self.by_coefficient(|group| Ok(group.uncertainty()?.stderr.clone()))
    }

    pub fn tvalues(&self) -> Result<Matrix<f64>> {
        Ok(self.coef()?.component_div(&self.stderr()?))
    }

    /// Two-sided, from Student's t.
    pub fn pvalues(&self) -> Result<Matrix<f64>> {
        let (t, df) = (self.tvalues()?, self.per_target(|group, _| group.test_df()));
        tabulate(t.nrows(), t.ncols(), |j, target| two_sided_tail(t[(j, target)], df[target]))
    }

    /// The lower and the upper limits of the coefficients.
    pub fn conf_int(&self, level: f64) -> Result<[Matrix<f64>; 2]> {
        Ok(limits(
            self.coef()?,
            self.by_coefficient(|group| {
                Ok(&group.uncertainty()?.stderr * group.critical_value(level)?)
            })?,
        ))
    }

    /// Each column is a whole covariance matrix, with NaN for a coefficient that has no standard error.
    pub fn cov(&self) -> Result<Matrix<f64>> {
        let (first, n) =
            (self.hidden_coefficients(), self.layout.columns() - self.hidden_coefficients());
        self.gather(|group| {
            let (uncertainty, change) =
                (group.uncertainty()?, self.layout.change(&[], &group.domains));
            let mut all = zeros(n.saturating_mul(n), group.targets.len())?;
            for (i, &scale) in uncertainty.scales.iter().enumerate() {
                let plain =
                    |part: &Matrix<f64>| Ok(change.apply(part.all(), None)?.remove_rows(0, first));
                let mut cov = uncertainty.root(i).map(plain)?.covariance(scale)?;
                for j in (0..n).filter(|&j| uncertainty.stderr[(first + j, i)].is_nan()) {
                    cov.fill_row(j, f64::NAN);
                    cov.fill_column(j, f64::NAN);
                }
                all.col_mut(i).copy_from_slice(cov.as_slice());
            }
            Ok(all)
        })
    }

    /// For a smooth model, the degrees of freedom that each column uses.
    pub fn column_edf(&self) -> Result<Matrix<f64>> {
        let n = self.layout.columns();
        self.by_coefficient(|group| {
            tabulate(n, group.targets.len(), |j, _| *group.column_edf.get(j).unwrap_or(&f64::NAN))
        })
    }

    /// A row gives NaN if an input is missing, or if it lies in a cell that the data say nothing about.
    /// With no `codes` for the absorbed factors, their mean effect is taken.
    pub fn predict(&self, x: &Table<'_>, codes: Option<&Table<'_>>) -> Result<Matrix<f64>> {
        let (layout, dense) = (&*self.layout, Vec::from_iter(self.layout.dense_columns()));
        self.gather(|group| {
            let design = Design { layout, domains: &group.domains, x };
            let mut values = predict(&design, group.coef_on_domains.all())?;
            let counts = |j| group.has_lost_rank() || dense.binary_search(&j).is_err();
            if let Some(aliasing) = &group.aliasing
                && (group.has_lost_rank() || dense.len() < layout.columns())
            {
                let breaches = aliasing.breaches(&design, counts)?;
                (0..values.nrows())
                    .filter(|&i| breaches[i] > 0.0)
                    .for_each(|i| values.fill_row(i, f64::NAN));
            }
            if let Some((effects, codes)) = group.effects.as_ref().zip(codes) {
                effects.add_to(&mut values, codes)?;
            }
            Ok(values)
        })
    }

    /// The value of each code of an absorbed factor, up to `count`, or NaN.
    pub fn effects(&self, factor: usize, count: usize) -> Result<Matrix<f64>> {
        self.gather(|group| {
            let mut all = tabulate(count, group.targets.len(), |_, _| f64::NAN)?;
            for Effect { codes, values, .. } in
                group.effects.iter().filter_map(|own| own.factors.get(factor))
            {
                for (level, &code) in
                    codes.iter().enumerate().filter(|own| (*own.1 as usize) < count)
                {
                    for i in 0..all.ncols() {
                        let intercept = if factor == 0 { group.coef[(0, i)] } else { 0.0 };
                        all[(code as usize, i)] = intercept + values[(level, i)];
                    }
                }
            }
            Ok(all)
        })
    }

    /// The limits for the curve itself or, if `is_observed`, for a new observation of weight 1.
    pub fn predict_interval(
        &self,
        x: &Table<'_>,
        level: f64,
        is_observed: bool,
    ) -> Result<[Matrix<f64>; 2]> {
        let margins = self.gather(|group| {
            let design = Design { layout: &self.layout, domains: &group.domains, x };
            let (errors, reach) = (
                group.uncertainty()?.of_predictions(
                    &design,
                    group.aliasing.as_ref(),
                    is_observed,
                )?,
                group.critical_value(level)?,
            );
            tabulate(x.shape().0, errors.ncols(), |row, i| {
                reach
                    * if is_observed {
                        errors[(row, i)].hypot(group.statistics[i].sigma)
                    } else {
                        errors[(row, i)]
                    }
            })
        })?;
        let centres = self.gather(|group| {
            predict(
                &Design { layout: &self.layout, domains: &group.domains, x },
                group.coef_on_domains.all(),
            )
        })?;
        Ok(limits(centres, margins))
    }
}

pub(super) fn limits(mut centres: Matrix<f64>, mut margins: Matrix<f64>) -> [Matrix<f64>; 2] {
    for (centre, margin) in centres.iter_mut().zip(&mut margins) {
        (*centre, *margin) = (*centre - *margin, *centre + *margin);
    }
    [centres, margins]
}
