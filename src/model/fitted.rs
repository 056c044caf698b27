//! A fitted model, which keeps nothing of the rows. Each result has a column for every target.

use std::borrow::Cow;
use std::sync::Arc;

use crate::design::{Design, Domain, Layout, Rows, Table, map_rows};
use crate::distributions::{TAIL_COST, critical_value, two_sided_tail};
use crate::error::{Error, Result};
use crate::matrix::{
    Columns, ColumnsMut, Matrix, adjoint_of, column_blocks, copy_into, copy_of, require_headroom,
    reserved, tabulate, zeros,
};
use crate::model::predict::{predict, subtract_from};
use crate::model::{Aliasing, FixedEffects, Statistics, Uncertainty};
use crate::parallel;

/// Writing an entry of a new matrix takes as long as this many floating-point operations.
const COPYING_COST: f64 = 32.0;
/// The targets whose columns one task fills.
const COLUMNS_FILLED_PER_TASK: usize = 1024;

/// The fit of a group of targets that share their observations. Targets that are fitted at full
/// rank may also be grouped if they only have the same number of observations.
#[derive(Default)]
pub struct Group {
    /// The positions of the group's targets among those of the model.
    pub targets: Vec<usize>,
    /// The number of observations.
    pub rows: usize,
    pub rank: usize,
    /// The coefficients of the plain columns, with a column for each target.
    pub coef: Matrix<f64>,
    /// The plain columns whose coefficients the data cannot identify.
    pub aliased: Vec<usize>,
    /// The `aliased` columns that are not zero, but were dropped as rounding noise.
    pub noise: Vec<usize>,
    /// The `aliased` columns that are constant, and so repeat the intercept, or that fixed effects
    /// absorb.
    pub constant: Vec<usize>,
    /// Whether the dependencies among the columns hold only to a precision below that of `f64`.
    pub is_approximate: bool,
    pub statistics: Vec<Statistics>,
    /// The number of iterations for each target, if the solver was iterative.
    pub iterations: Vec<usize>,
    /// Under a robust loss, the scale of each target's residuals.
    pub robust_scales: Vec<f64>,
    /// For a smooth model, the degrees of freedom that each column uses.
    pub column_edf: Vec<f64>,
    /// The [norm](crate::model::summary::Summary::spreads) of each column, if there are standard
    /// errors. The norms are listed once for the group, or once for each target.
    pub spreads: Vec<f64>,
    /// The domains on which predictions are made. [`Group::coef_on_domains`], `aliasing` and the roots of
    /// `uncertainty` refer to the columns on these domains.
    pub domains: Vec<Domain>,
    /// The first rows of the coefficients on the domains. Any other rows are those of `coef`.
    pub leading_coef_on_domains: Matrix<f64>,
    pub uncertainty: Option<Uncertainty>,
    /// The dependencies among the columns, if the rank is not full. They are kept only if the fit has
    /// intervals or sparse terms, or if its targets may have gaps. Under fixed effects they are those
    /// of the projected columns.
    pub aliasing: Option<Aliasing>,
    pub effects: Option<FixedEffects>,
    /// The name of the task for which these targets were refused, because their entries are too
    /// uneven in size. Their results are then NaN.
    pub refused_task: Option<&'static str>,
}

impl Group {
    /// Records that the targets of this blank group have `rows` observations, which are too few.
    pub(super) fn counting(mut self, rows: usize) -> Self {
        self.statistics.iter_mut().for_each(|statistics| statistics.df_resid = rows as f64);
        Self { rows, ..self }
    }

    /// Whether no fit was made, for lack of observations, so that every result is NaN.
    pub fn is_blank(&self) -> bool {
        self.rank == 0 && self.statistics.iter().all(|statistics| statistics.rss.is_nan())
    }

    /// Whether some coefficients are NaN, since the gaps of these targets leave them unidentified.
    pub fn has_lost_rank(&self) -> bool {
        self.aliased.last().is_some_and(|&j| self.coef[(j, 0)].is_nan())
    }

    /// The coefficients of the columns on the group's domains, which predict more accurately.
    pub fn coef_on_domains(&self) -> Result<Cow<'_, Matrix<f64>>> {
        let leading = &self.leading_coef_on_domains;
        if leading.nrows() == self.coef.nrows() {
            return Ok(Cow::Borrowed(leading));
        } else if leading.is_empty() {
            return Ok(Cow::Borrowed(&self.coef));
        }
        let mut whole = copy_of(self.coef.all())?;
        copy_into(whole.rows_mut(0, leading.nrows()), leading.all());
        Ok(Cow::Owned(whole))
    }

    /// The dependencies that a new row must obey. Under fixed effects none is checked, since the
    /// row's levels would take part in them.
    fn row_aliasing(&self) -> Option<&Aliasing> {
        if self.effects.is_some() { None } else { self.aliasing.as_ref() }
    }

    /// The standard errors of all the coefficients, if the fit has any.
    pub fn stderr(&self) -> Result<Option<Matrix<f64>>> {
        let Some(uncertainty) = &self.uncertainty else { return Ok(None) };
        let mut stderr = zeros(self.coef.nrows(), self.targets.len())?;
        (0..self.targets.len())
            .for_each(|target| uncertainty.write_stderr(target, stderr.col_mut(target)));
        Ok(Some(stderr))
    }

    pub fn uncertainty(&self) -> Result<&Uncertainty> {
        self.uncertainty
            .as_ref()
            .ok_or_else(|| Error::Invalid("this fit has no standard errors".into()))
    }

    /// Returns the half-width, in standard errors, of an interval that covers with probability
    /// `level`.
    pub(super) fn critical_value(&self, level: f64) -> Result<f64> {
        Ok(critical_value(level, self.uncertainty()?.df))
    }

    /// The scale of one target's residuals under a robust loss, or NaN if it has none.
    pub fn robust_scale(&self, position: usize) -> f64 {
        self.robust_scales.get(position).copied().unwrap_or(f64::NAN)
    }

    /// The degrees of freedom of tests.
    pub fn test_df(&self) -> f64 {
        self.uncertainty.as_ref().map_or(f64::NAN, |uncertainty| uncertainty.df)
    }

    /// The denominator's degrees of freedom for the F of the whole model.
    pub fn overall_df(&self) -> f64 {
        let own = self.uncertainty.as_ref().and_then(|uncertainty| uncertainty.overall_df);
        own.unwrap_or(self.test_df())
    }

    /// Whether each test has degrees of freedom of its own, in place of [`Group::test_df`].
    pub fn has_df_for_each_test(&self) -> bool {
        self.uncertainty.as_ref().is_some_and(|uncertainty| uncertainty.satterthwaite.is_some())
    }
}

/// The fit of all the targets of a model.
pub struct Fitted {
    pub layout: Arc<Layout>,
    pub groups: Vec<Group>,
    /// For each target, the index of its group and its position in that group.
    places: Vec<(usize, usize)>,
}

impl Fitted {
    pub fn new(layout: Arc<Layout>, groups: Vec<Group>) -> Result<Self> {
        let mut by_target = reserved(groups.iter().map(|group| group.targets.len()).sum(), 1)?;
        for (index, group) in groups.iter().enumerate() {
            let places = (0..group.targets.len()).map(|position| (index, position));
            by_target.extend(group.targets.iter().copied().zip(places));
        }
        by_target.sort_unstable_by_key(|&(target, _)| target);
        // This reuses the storage of `by_target`.
        let places = by_target.into_iter().map(|(_, place)| place).collect();
        Ok(Self { layout, groups, places })
    }

    /// The number of targets.
    pub fn targets(&self) -> usize {
        self.places.len()
    }

    /// Lists `value(group, position)` for each target in order, where `position` is the target's
    /// place in its group.
    pub fn per_target<V>(&self, value: impl Fn(&Group, usize) -> V) -> Vec<V> {
        self.places.iter().map(|&(index, i)| value(&self.groups[index], i)).collect()
    }

    /// Assembles a matrix with a column for each target in order. `part` gives the columns for the
    /// targets of one group.
    pub(super) fn gather(
        &self,
        part: impl Fn(&Group) -> Result<Matrix<f64>>,
    ) -> Result<Matrix<f64>> {
        let mut parts = reserved(self.groups.len(), 1)?;
        for group in &self.groups {
            if parts.len() % 64 == 63 {
                require_headroom()?;
            }
            parts.push(part(group)?);
        }
        if parts.len() == 1 {
            return Ok(parts.remove(0));
        }
        let mut whole = zeros(parts.first().map_or(0, Matrix::nrows), self.places.len())?;
        for (target, &(index, i)) in self.places.iter().enumerate() {
            whole.col_mut(target).copy_from_slice(parts[index].col(i));
        }
        Ok(whole)
    }

    /// The number of leading coefficients that are not reported: 1 under fixed effects, for the
    /// intercept, and otherwise 0.
    pub fn hidden_coefficients(&self) -> usize {
        usize::from(self.groups.first().is_some_and(|group| group.effects.is_some()))
    }

    /// Assembles a matrix with a row for each reported coefficient and a column for each target. `write`
    /// fills the column of the target at a position of a group, and takes `cost` operations for each entry.
    fn by_coefficient(
        &self,
        cost: f64,
        write: impl Fn(&Group, usize, &mut [f64]) -> Result<()> + Sync,
    ) -> Result<Matrix<f64>> {
        let shape = (self.layout.columns() - self.hidden_coefficients(), self.targets());
        let work = cost * (shape.0 * shape.1) as f64;
        parallel::by_columns(shape, COLUMNS_FILLED_PER_TASK, work, |first, mut block| {
            for (j, &(index, position)) in self.places[first..][..block.ncols()].iter().enumerate()
            {
                write(&self.groups[index], position, block.col_mut(j))?;
            }
            Ok(())
        })
    }

    /// Assembles a matrix whose entries are `value(coefficient, standard error)`.
    fn by_standard_error(
        &self,
        cost: f64,
        value: impl Fn(f64, f64) -> f64 + Sync,
    ) -> Result<Matrix<f64>> {
        let hidden = self.hidden_coefficients();
        self.by_coefficient(cost, |group, position, out| {
            group.uncertainty()?.write_stderr(position, out);
            for (entry, &coef) in out.iter_mut().zip(&group.coef.col(position)[hidden..]) {
                *entry = value(coef, *entry);
            }
            Ok(())
        })
    }

    pub fn coef(&self) -> Result<Matrix<f64>> {
        let hidden = self.hidden_coefficients();
        self.by_coefficient(COPYING_COST, |group, position, out| {
            out.copy_from_slice(&group.coef.col(position)[hidden..]);
            Ok(())
        })
    }

    pub fn stderr(&self) -> Result<Matrix<f64>> {
        self.by_standard_error(COPYING_COST, |_, stderr| stderr)
    }

    pub fn tvalues(&self) -> Result<Matrix<f64>> {
        self.by_standard_error(COPYING_COST, |coef, stderr| coef / stderr)
    }

    /// Returns `value(df)` for the degrees of freedom of each reported coefficient of a group, or just
    /// once if they all have the same.
    fn by_test_df(&self, group: &Group, value: impl Fn(f64) -> f64) -> Result<Vec<f64>> {
        let uncertainty = group.uncertainty()?;
        if !group.has_df_for_each_test() {
            return Ok(vec![value(uncertainty.df)]);
        }
        let change = self.layout.change(&[], &group.domains);
        let root = change.apply(uncertainty.classical_root(0).all(), None)?;
        let directions = adjoint_of(root.rows_range(self.hidden_coefficients()..))?;
        Ok(uncertainty.df_of_directions(directions)?.into_iter().map(value).collect())
    }

    /// Calls `update` with each entry of a matrix like [`Fitted::coef`], and with `value(df)` for that
    /// coefficient's degrees of freedom. An update takes `cost` operations.
    fn with_test_df(
        &self,
        mut entries: Matrix<f64>,
        cost: f64,
        value: impl Fn(f64) -> f64,
        update: impl Fn(f64, f64) -> f64 + Sync,
    ) -> Result<Matrix<f64>> {
        let values = self.groups.iter().map(|group| self.by_test_df(group, &value));
        let values = values.collect::<Result<Vec<_>>>()?;
        let work = cost * entries.len() as f64;
        let blocks = column_blocks(entries.all_mut(), COLUMNS_FILLED_PER_TASK);
        parallel::for_each(blocks, work, |(first, mut block)| {
            for (j, &(index, _)) in self.places[first..][..block.ncols()].iter().enumerate() {
                for (entry, &value) in block.col_mut(j).iter_mut().zip(values[index].iter().cycle())
                {
                    *entry = update(*entry, value);
                }
            }
            Ok(())
        })?;
        Ok(entries)
    }

    /// Returns the degrees of freedom of each coefficient's t, or NaN if it has no standard error.
    pub fn test_df(&self) -> Result<Matrix<f64>> {
        let where_known = |stderr: f64, df| if stderr.is_nan() { f64::NAN } else { df };
        self.with_test_df(self.stderr()?, COPYING_COST, |df| df, where_known)
    }

    /// Returns the two-sided p-values of the coefficients, from Student's t distribution.
    pub fn pvalues(&self) -> Result<Matrix<f64>> {
        self.with_test_df(self.tvalues()?, TAIL_COST, |df| df, two_sided_tail)
    }

    /// Returns the lower and the upper confidence limits of the coefficients.
    pub fn conf_int(&self, level: f64) -> Result<[Matrix<f64>; 2]> {
        let critical = |df| critical_value(level, df);
        let margin = |stderr, critical_value| stderr * critical_value;
        let margins = self.with_test_df(self.stderr()?, COPYING_COST, critical, margin)?;
        Ok(limits(self.coef()?, margins))
    }

    /// Returns the covariances of the coefficients. Each column is the whole matrix of one target,
    /// with NaN for a coefficient that has no standard error.
    pub fn cov(&self) -> Result<Matrix<f64>> {
        let first = self.hidden_coefficients();
        let n = self.layout.columns() - first;
        self.gather(|group| {
            let uncertainty = group.uncertainty()?;
            let change = self.layout.change(&[], &group.domains);
            let mut all = zeros(n.saturating_mul(n), group.targets.len())?;
            for (i, &scale) in uncertainty.scales.iter().enumerate() {
                let plain =
                    |part: &Matrix<f64>| Ok(change.apply(part.all(), None)?.remove_rows(0, first));
                let mut cov = uncertainty.root(i).map(plain)?.covariance(scale)?;
                let mut stderr = vec![0.0; n];
                uncertainty.write_stderr(i, &mut stderr);
                for j in (0..n).filter(|&j| stderr[j].is_nan()) {
                    cov.fill_row(j, f64::NAN);
                    cov.fill_column(j, f64::NAN);
                }
                all.col_mut(i).copy_from_slice(cov.as_slice());
            }
            Ok(all)
        })
    }

    /// Returns the effective degrees of freedom that each column of a smooth model uses, or NaN for
    /// another model.
    pub fn column_edf(&self) -> Result<Matrix<f64>> {
        let hidden = self.hidden_coefficients();
        self.by_coefficient(COPYING_COST, |group, _, out| {
            for (j, edf) in (hidden..).zip(out) {
                *edf = group.column_edf.get(j).copied().unwrap_or(f64::NAN);
            }
            Ok(())
        })
    }

    /// Returns the predictions at the rows of `x`. A row gives NaN if an input is missing, or if it
    /// lies in a cell that the data say nothing about. With no `codes` for the absorbed factors,
    /// their mean effect is taken.
    pub fn predict(&self, x: &Table<'_>, codes: Option<&Table<'_>>) -> Result<Matrix<f64>> {
        let layout = &*self.layout;
        let dense = Vec::from_iter(layout.dense_columns());
        self.gather(|group| {
            let design = Design { layout, domains: &group.domains, x };
            let mut values = predict(&design, group.coef_on_domains()?.all())?;
            // Only the dependencies of sparse terms are checked, unless gaps have lowered the rank.
            let is_checked = |j| group.has_lost_rank() || dense.binary_search(&j).is_err();
            if let Some(aliasing) = group.row_aliasing()
                && (group.has_lost_rank() || dense.len() < layout.columns())
            {
                let breaches = aliasing.breaches(&design, is_checked)?;
                for i in (0..values.nrows()).filter(|&i| breaches[i] > 0.0) {
                    values.fill_row(i, f64::NAN);
                }
            }
            if let Some((effects, codes)) = group.effects.as_ref().zip(codes) {
                effects.add_to(&mut values, codes)?;
            }
            Ok(values)
        })
    }

    /// Returns the targets `y` less the [predictions](Self::predict).
    pub fn residuals(
        &self,
        x: &Table<'_>,
        y: &Table<'_>,
        codes: Option<&Table<'_>>,
    ) -> Result<Matrix<f64>> {
        let mut values = self.predict(x, codes)?;
        subtract_from(y, values.all_mut())?;
        Ok(values)
    }

    /// Returns the effect of each code below `count` of an absorbed factor, or NaN for a code with
    /// no observations. The effects of the first factor include the intercept. The varying slopes are
    /// numbered after the factors.
    pub fn effects(&self, factor: usize, count: usize) -> Result<Matrix<f64>> {
        self.gather(|group| {
            let mut all = tabulate(count, group.targets.len(), |_, _| f64::NAN)?;
            if let Some(effects) = &group.effects
                && let Some((codes, values)) = effects.table(factor)
            {
                for (level, &code) in
                    codes.iter().enumerate().filter(|&(_, &code)| (code as usize) < count)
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

    /// Returns the lower and the upper limits of the mean at each row of `x` or, if `is_observed`,
    /// of a new observation of weight 1.
    pub fn predict_interval(
        &self,
        x: &Table<'_>,
        level: f64,
        is_observed: bool,
    ) -> Result<[Matrix<f64>; 2]> {
        let margins = self.gather(|group| {
            let design = Design { layout: &self.layout, domains: &group.domains, x };
            let errors =
                group.uncertainty()?.of_predictions(&design, group.row_aliasing(), is_observed)?;
            let critical_values = if group.has_df_for_each_test() {
                critical_values_at(&design, group.uncertainty()?, level)?
            } else {
                Matrix::repeat(1, 1, group.critical_value(level)?)
            };
            tabulate(x.shape().0, errors.ncols(), |row, i| {
                let of_mean = errors[(row, i)];
                let stderr =
                    if is_observed { of_mean.hypot(group.statistics[i].sigma) } else { of_mean };
                critical_values[row.min(critical_values.len() - 1)] * stderr
            })
        })?;
        let centres = self.gather(|group| {
            predict(
                &Design { layout: &self.layout, domains: &group.domains, x },
                group.coef_on_domains()?.all(),
            )
        })?;
        Ok(limits(centres, margins))
    }
}

/// Returns the critical value for the fitted value at each row of `design`, by its own degrees of freedom.
fn critical_values_at(
    design: &Design<'_>,
    uncertainty: &Uncertainty,
    level: f64,
) -> Result<Matrix<f64>> {
    let mut values = zeros(design.shape().0, 1)?;
    map_rows(design, values.all_mut(), 16 * TAIL_COST as usize, |_, rows, mut out| {
        let df = uncertainty.df_of(adjoint_of(rows.all())?.all())?;
        out.iter_mut().zip(df).for_each(|(value, df)| *value = critical_value(level, df));
        Ok(())
    })?;
    Ok(values)
}

/// Returns `[centres - margins, centres + margins]`, in the storage of the arguments.
pub(super) fn limits(mut centres: Matrix<f64>, mut margins: Matrix<f64>) -> [Matrix<f64>; 2] {
    for (centre, margin) in centres.iter_mut().zip(&mut margins) {
        (*centre, *margin) = (*centre - *margin, *centre + *margin);
    }
    [centres, margins]
}
