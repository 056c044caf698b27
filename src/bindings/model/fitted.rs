//! The binding of a fitted model. A result that belongs to each target has a last axis of targets.

use pyo3::prelude::*;

use super::inputs::{GivenTable, Sample, matrix, run_fit, run_model};
use super::spec::{GivenLoss, Layout, Spec};
use super::stored::{restore_group, store_group};
use crate::bindings::arrays::Array;
use crate::bindings::call::{require, run};
use crate::bindings::results::{Object, Record, ResultBuilder, record, tabulated};
use crate::design::{Rows, Table};

use crate::error::Result;
use crate::matrix::{Columns, Matrix, require_room};
use crate::model::data::Data;
use crate::model::infer::questions::{Test, wald};
use crate::model::infer::{hypotheses, influence};
use crate::model::series::Series;
use crate::model::{self, FixedEffects, Group, Statistics, fit};
use crate::solve::Loss;

#[pyclass(frozen, module = "orthofit._orthofit")]
pub struct Fitted(pub model::Fitted);

impl Fitted {
    fn series<'a>(&'a self, lags: &'a [usize], recent: &'a [f64]) -> PyResult<Series<'a>> {
        let fits = self.0.layout.intercepts + lags.len() == self.0.layout.columns()
            && lags.iter().all(|lag| (1..=recent.len()).contains(lag));
        require(fits, "the lags do not match the model")?;
        Ok(Series { fitted: &self.0, lags, recent })
    }

    /// Runs `work` that needs each coefficient's degrees of freedom, which may take long under CR2.
    fn on_tests<R: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce() -> Result<R> + Send,
    ) -> Result<R> {
        let is_long = self.0.groups.iter().any(Group::has_df_for_each_test);
        run(py, if is_long { usize::MAX } else { self.0.targets() }, work)
    }

    /// Runs `work` on new rows.
    fn on_rows<R: Send>(
        &self,
        py: Python<'_>,
        x: &GivenTable,
        work: impl FnOnce(&Table<'_>) -> Result<R> + Send,
    ) -> PyResult<R> {
        let layout = &self.0.layout;
        let targets = self.0.targets();
        let x = x.borrow(py, Some(layout.inputs))?;
        run_model(py, layout, x.shape().0.saturating_mul(layout.columns() * targets), || work(&x))
    }
}

/// Converts the lower and the upper limits of some intervals to arrays.
fn limits(py: Python<'_>, [lower, upper]: [Matrix<f64>; 2]) -> PyResult<(Object<'_>, Object<'_>)> {
    Ok((
        ResultBuilder::double(py).solution(lower, false)?,
        ResultBuilder::double(py).solution(upper, false)?,
    ))
}

/// Returns an array with a column for each test: its statistic, its two degrees of freedom and its
/// p-value.
pub(super) fn table_of_tests<'py>(py: Python<'py>, tests: &[Test]) -> PyResult<Object<'py>> {
    let pvalues = run(py, usize::MAX, || hypotheses::pvalues(tests))?;
    let entry = |i: usize| {
        let (field, test) = (i / tests.len(), i % tests.len());
        let Test { statistic, numerator_df, denominator_df } = tests[test];
        [statistic, numerator_df, denominator_df, pvalues[test]][field]
    };
    tabulated(py, &[4, tests.len()], entry)
}

#[pymethods]
impl Fitted {
    /// Fits `spec` to `sample`. The callback `progress` is given the number of rows that have been
    /// read. With `quantiles`, the result has a target for each of those, of the sample's only target.
    #[new]
    #[pyo3(signature = (spec, sample, progress=None, quantiles=None))]
    fn new(
        py: Python<'_>,
        spec: &Spec,
        sample: Sample,
        progress: Option<Py<PyAny>>,
        quantiles: Option<Vec<f64>>,
    ) -> PyResult<Self> {
        let data = sample.borrow_for_fit(py, &spec.0.layout)?;
        let are_valid = |all: &Vec<f64>| !all.is_empty() && all.iter().all(|&q| q > 0.0 && q < 1.0);
        require(
            quantiles.iter().all(|all| are_valid(all) && data.targets.len() == 1),
            "the quantiles do not match the model",
        )?;
        let work = |data: &Data<'_>| match &quantiles {
            Some(quantiles) => fit::of_quantiles(&spec.0, quantiles, data, sample.missing),
            None => fit::of_rows(&spec.0, data, sample.missing),
        };
        run_fit(py, &spec.0.layout, data, progress, work).map(Self)
    }

    /// Fits each target under the one of `specs` that its entry of `choices` numbers.
    #[staticmethod]
    fn per_target(
        py: Python<'_>,
        specs: Vec<PyRef<'_, Spec>>,
        choices: Vec<usize>,
        sample: Sample,
    ) -> PyResult<Self> {
        let specs = Vec::from_iter(specs.iter().map(|spec| &spec.0));
        let are_alike = specs.windows(2).all(|pair| pair[0].layout.is_like(&pair[1].layout));
        require(are_alike && !specs.is_empty(), "the candidates do not match the model")?;
        let layout = &specs[0].layout;
        let data = sample.borrow(py, layout)?;
        require(
            choices.len() == data.targets.len()
                && choices.iter().all(|&choice| choice < specs.len())
                && data.structure.absorb.is_none(),
            "the choices do not match the targets",
        )?;
        let work = || fit::per_target(&specs, &choices, &data, sample.missing);
        run_model(py, layout, usize::MAX, work).map(Self)
    }

    /// Returns the result whose attribute on Python's `Fit` has this name.
    fn __getitem__<'py>(&self, py: Python<'py>, name: &str) -> PyResult<Object<'py>> {
        // A result may be listed by target before it becomes an array.
        require_room::<f64>(self.0.targets(), 4)?;
        let fitted = &self.0;
        let results = ResultBuilder::double(py);
        let counts = |count: fn(&Group, usize) -> usize| {
            let counts = fitted.per_target(count);
            tabulated(py, &[counts.len()], |i| counts[i] as i64)
        };
        let statistic = |pick: fn(&Statistics) -> f64| {
            let values = fitted.per_target(|group, i| pick(&group.statistics[i]));
            results.array(&[values.len()], values)
        };
        match name {
            "coef" => results.solution(fitted.coef()?, false),
            "column_edf" => results.solution(fitted.column_edf()?, false),
            "stderr" => results.solution(fitted.stderr()?, false),
            "tvalues" => results.solution(fitted.tvalues()?, false),
            "pvalues" => results.solution(self.on_tests(py, || fitted.pvalues())?, false),
            "df_test" => results.solution(self.on_tests(py, || fitted.test_df())?, false),
            "cov" => {
                results.solution(run_model(py, &fitted.layout, usize::MAX, || fitted.cov())?, false)
            }
            "nobs" => counts(|group, _| group.rows),
            "rank" => counts(|group, _| group.rank.saturating_sub(group.effects.is_some().into())),
            "singletons" => {
                counts(|group, _| group.effects.as_ref().map_or(0, |effects| effects.singletons))
            }
            "vif" => results.solution(influence::variance_inflation(fitted)?, false),
            "r2_within" => statistic(|statistics| statistics.r2_within),
            "f_pvalue" => {
                let tests = fitted.per_target(|group, i| Test {
                    statistic: group.statistics[i].fvalue,
                    numerator_df: group.statistics[i].df_model,
                    denominator_df: group.overall_df(),
                });
                let values = hypotheses::pvalues(&tests)?;
                results.array(&[values.len()], values)
            }
            "iterations" => counts(|group, i| group.iterations.get(i).copied().unwrap_or(0)),
            "scale" => {
                let scales = fitted.per_target(Group::robust_scale);
                results.array(&[scales.len()], scales)
            }
            "edf" => statistic(|statistics| statistics.edf),
            "df_resid" => statistic(|statistics| statistics.df_resid),
            "rss" => statistic(|statistics| statistics.rss),
            "sigma" => statistic(|statistics| statistics.sigma),
            "r2" => statistic(|statistics| statistics.r2),
            "adj_r2" => statistic(|statistics| statistics.adj_r2),
            "fvalue" => statistic(|statistics| statistics.fvalue),
            "aic" => statistic(|statistics| statistics.aic),
            "bic" => statistic(|statistics| statistics.bic),
            _ => Err(pyo3::exceptions::PyKeyError::new_err(name.to_owned())),
        }
    }

    /// Describes the dependencies among the columns, for the first `most` groups of targets that
    /// have any. Groups that have lost rank through their gaps are left out.
    fn deficiencies<'py>(&self, py: Python<'py>, most: usize) -> PyResult<Vec<Record<'py>>> {
        let first = self.0.hidden_coefficients();
        let shown =
            |columns: &[usize]| Vec::from_iter(columns.iter().filter_map(|j| j.checked_sub(first)));
        let describe = |group: &Group| {
            Ok(record!(py,
                "rank": group.rank.saturating_sub(first),
                "aliased": shown(&group.aliased), "noise": shown(&group.noise),
                "constant": shown(&group.constant), "is_approximate": group.is_approximate,
            ))
        };
        self.0
            .groups
            .iter()
            .filter(|group| !group.aliased.is_empty() && !group.has_lost_rank())
            .take(most)
            .map(describe)
            .collect()
    }

    fn has_observations(&self) -> bool {
        self.0.groups.iter().any(|group| group.rows > 0)
    }

    /// For each target, the task for which it was refused, or `None`.
    fn refused_tasks(&self) -> Vec<Option<&'static str>> {
        self.0.per_target(|group, _| group.refused_task)
    }

    /// The targets whose gaps leave some coefficient unidentified, in order.
    fn targets_with_lost_rank(&self) -> Vec<usize> {
        let groups = self.0.groups.iter().filter(|group| group.has_lost_rank());
        let mut targets = Vec::from_iter(groups.flat_map(|group| group.targets.iter().copied()));
        targets.sort_unstable();
        targets
    }

    /// The coefficients whose robust variance is zero for some target, in order.
    fn without_variance(&self) -> Vec<usize> {
        let uncertainties = self.0.groups.iter().filter_map(|group| group.uncertainty.as_ref());
        let columns = uncertainties.flat_map(|uncertainty| &uncertainty.without_variance);
        let shown = columns.filter_map(|j| j.checked_sub(self.0.hidden_coefficients()));
        std::collections::BTreeSet::from_iter(shown).into_iter().collect()
    }

    fn conf_int<'py>(&self, py: Python<'py>, level: f64) -> PyResult<(Object<'py>, Object<'py>)> {
        limits(py, self.on_tests(py, || self.0.conf_int(level))?)
    }

    /// For each target, the number of clusters in each clustering, or the number of Newey and
    /// West's lags.
    fn counts(&self) -> Vec<Vec<usize>> {
        self.0.per_target(|group, _| {
            group.uncertainty.iter().flat_map(|uncertainty| uncertainty.counts.clone()).collect()
        })
    }

    /// For each target, the coefficients that the data cannot identify.
    fn aliased(&self) -> Vec<Vec<usize>> {
        self.0.per_target(|group, _| {
            group
                .aliased
                .iter()
                .filter_map(|j| j.checked_sub(self.0.hidden_coefficients()))
                .collect()
        })
    }

    fn effects<'py>(&self, py: Python<'py>, factor: usize, count: usize) -> PyResult<Object<'py>> {
        ResultBuilder::double(py).solution(self.0.effects(factor, count)?, false)
    }

    /// Returns the two results of [`wald`], for the hypothesis `r coef = q`.
    fn test<'py>(
        &self,
        py: Python<'py>,
        r: &Array<'_>,
        q: Vec<f64>,
    ) -> PyResult<(Object<'py>, Object<'py>)> {
        let r = matrix(r)?;
        let layout = &self.0.layout;
        require(
            r.shape() == (q.len(), layout.columns() - self.0.hidden_coefficients()),
            "the hypothesis does not match the model",
        )?;
        let (outcomes, is_identified) = run(py, usize::MAX, || wald(&self.0, r.all(), &q))?;
        Ok((
            table_of_tests(py, &outcomes)?,
            tabulated(py, &[outcomes.len()], |i| is_identified[i])?,
        ))
    }

    /// For each target, the tests of [`hypotheses::nested`].
    #[staticmethod]
    fn nested<'py>(py: Python<'py>, fits: Vec<PyRef<'_, Self>>) -> PyResult<Vec<Object<'py>>> {
        let fits = Vec::from_iter(fits.iter().map(|fitted| &fitted.0));
        let targets = Vec::from_iter(fits.iter().map(|fitted| fitted.targets()));
        require(
            fits.len() > 1 && targets.iter().all(|&count| count == targets[0]),
            "the fits have different targets",
        )?;
        hypotheses::nested(&fits)?.iter().map(|of_target| table_of_tests(py, of_target)).collect()
    }

    /// Returns the fields of [`influence::Influence`], for the rows that were fitted.
    fn influence<'py>(&self, py: Python<'py>, sample: Sample) -> PyResult<Record<'py>> {
        let data = sample.borrow(py, &self.0.layout)?;
        let results = ResultBuilder::double(py);
        require(data.targets.len() == self.0.targets(), "the targets do not match the model")?;
        let influence =
            run_model(py, &self.0.layout, usize::MAX, || influence::influence(&self.0, &data))?;
        Ok(record!(py,
            "leverage": results.matrix(influence.leverage, false)?,
            "studentized": results.matrix(influence.studentized, false)?,
            "cooks_distance": results.matrix(influence.cooks_distance, false)?,
        ))
    }

    /// Returns the predictions at the rows of `x`. `codes` has the rows' codes in the absorbed
    /// factors, and what any varying slopes need. If the targets `y` are given, it returns their residuals instead.
    #[pyo3(signature = (x, codes=None, y=None))]
    fn predict<'py>(
        &self,
        py: Python<'py>,
        x: GivenTable,
        codes: Option<GivenTable>,
        y: Option<GivenTable>,
    ) -> PyResult<Object<'py>> {
        let width = self.0.groups[0].effects.as_ref().map_or(0, FixedEffects::inputs);
        let codes = codes.as_ref().map(|codes| codes.borrow(py, Some(width))).transpose()?;
        require(
            codes.iter().all(|codes| codes.shape().0 == x.rows),
            "the labels do not match the inputs",
        )?;
        let y = y.as_ref().map(|y| y.borrow(py, Some(self.0.targets()))).transpose()?;
        require(y.iter().all(|y| y.shape().0 == x.rows), "the targets do not match the inputs")?;
        let values = self.on_rows(py, &x, |x| match &y {
            Some(y) => self.0.residuals(x, y, codes.as_ref()),
            None => self.0.predict(x, codes.as_ref()),
        })?;
        ResultBuilder::double(py).matrix(values, false)
    }

    /// Returns the weights that a robust `loss` gives to the rows of `sample`.
    fn robust_weights<'py>(
        &self,
        py: Python<'py>,
        sample: Sample,
        loss: GivenLoss,
    ) -> PyResult<Object<'py>> {
        let data = sample.borrow(py, &self.0.layout)?;
        require(data.targets.len() == self.0.targets(), "the targets do not match the model")?;
        let Loss::Robust(loss) = loss.0 else {
            return Err(pyo3::exceptions::PyValueError::new_err("the loss is not robust"));
        };
        let work = || influence::robust_weights(&self.0, &data, loss);
        ResultBuilder::double(py).matrix(run_model(py, &self.0.layout, usize::MAX, work)?, false)
    }

    fn predict_interval<'py>(
        &self,
        py: Python<'py>,
        x: GivenTable,
        level: f64,
        observed: bool,
    ) -> PyResult<(Object<'py>, Object<'py>)> {
        limits(py, self.on_rows(py, &x, |x| self.0.predict_interval(x, level, observed))?)
    }

    fn forecast<'py>(
        &self,
        py: Python<'py>,
        lags: Vec<usize>,
        recent: Vec<f64>,
        steps: usize,
    ) -> PyResult<Object<'py>> {
        let series = self.series(&lags, &recent)?;
        ResultBuilder::double(py)
            .array(&[steps], run_model(py, &self.0.layout, steps, || series.forecast(steps))?)
    }

    fn forecast_interval<'py>(
        &self,
        py: Python<'py>,
        lags: Vec<usize>,
        recent: Vec<f64>,
        steps: usize,
        level: f64,
    ) -> PyResult<(Object<'py>, Object<'py>)> {
        let series = self.series(&lags, &recent)?;
        limits(py, run_model(py, &self.0.layout, steps, || series.interval(steps, level))?)
    }

    fn state<'py>(&self, py: Python<'py>) -> PyResult<Vec<Record<'py>>> {
        self.0.groups.iter().map(|group| store_group(py, group)).collect()
    }

    #[staticmethod]
    fn from_state(layout: &Layout, state: Vec<Object<'_>>) -> PyResult<Self> {
        let groups = state.iter().map(|stored| restore_group(&layout.0, stored));
        Ok(Self(model::Fitted::new(layout.0.clone(), groups.collect::<PyResult<_>>()?)?))
    }
}
