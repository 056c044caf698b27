//! Many targets of one small design, each with its own gaps or weights, as the pixels of an image
//! have.
//!
//! The products of each row's columns are made once, and weighed for eight targets at a time.

use std::collections::BTreeMap;
use std::sync::Mutex;

use super::columns_of;
use super::reader::BAD_ENTRY;
use crate::design::{Design, Rows, Table};
use crate::double::Double;
use crate::error::Result;
use crate::kernel::{Doubles, LANES, Lanes, vectorized};
use crate::matrix::{Columns as _, ColumnsMut, Matrix, ViewMut, tabulate, zeros};
use crate::model::data::{Data, Missing};
use crate::model::infer::statistics::Observations;
use crate::model::summary::Variation;
use crate::model::weights::log_sum;
use crate::model::{CovarianceKind, Group, Spec, Statistics, Uncertainty};
use crate::solve::dense::moments::{Columns, Solver, at};
use crate::{interrupt, parallel};

type Real = Lanes<f64>;

/// Targets that are read together.
const STRIP: usize = 8 * LANES;
/// Terms that are added before a sum is settled.
const RUN: usize = 64;

/// The fits that this route can vouch for, and the columns of `y` that are left. `None` if it is
/// not the way.
pub fn fit(
    spec: &Spec,
    data: &Data<'_>,
    missing: Missing,
) -> Result<Option<(Vec<Group>, Vec<usize>)>> {
    let (Spec { layout, objective, covariance, .. }, (m, k)) = (spec, data.y.shape());
    let is_simple = !(objective.is_standardized || objective.is_averaged || layout.is_smooth())
        && covariance.is_some_and(|kind| !kind.is_sandwich())
        && data.structure.absorb.is_none()
        && data.structure.covariance.is_none()
        && data.weights.iter().chain([&data.y]).all(Table::is_array);
    if !is_simple || !differ(data, missing) {
        return Ok(None);
    }
    let complete = data.with_complete_inputs(missing)?.x;
    let shared = Shared::new(spec, data, missing, &complete, columns_of(spec, &complete)?)?;
    let (found, length) =
        (Mutex::new(BTreeMap::new()), (k / 64).clamp(STRIP, 64 * STRIP).next_multiple_of(STRIP));
    let work = (8 * m * shared.columns.count().pow(2)) as f64 * k as f64;
    parallel::for_each((0..k).step_by(length), work, |first| {
        let own = shared.fit(first, k.min(first + length))?;
        found.lock().expect("nothing panics under this lock").insert(first, own);
        Ok(())
    })?;
    let (groups, left): (Vec<_>, Vec<_>) =
        found.into_inner().expect("nothing panics under this lock").into_values().unzip();
    Ok(Some((groups.into_iter().flatten().collect(), left.concat())))
}

/// Whether enough targets have rows of their own, to judge by a sample. Those that share them cost
/// less together.
fn differ(data: &Data<'_>, missing: Missing) -> bool {
    const SAMPLE: usize = 64;
    let (k, count) = (data.targets.len(), data.targets.len().min(SAMPLE));
    let alone = || {
        let groups = data
            .of_targets(&Vec::from_iter((0..count).map(|i| i * k / count)))
            .groups(missing, true);
        groups.iter().flatten().filter(|group| group.targets.len() == 1).count()
    };
    data.has_weights_per_target() || (missing == Missing::Drop && alone() >= 2)
}

struct Shared<'a> {
    spec: &'a Spec,
    data: &'a Data<'a>,
    is_dropped: bool,
    columns: Columns,
    /// The rows that have all their inputs.
    rows: Vec<usize>,
    /// For each column but the target, and then for each pair of those, its entries in those rows.
    entries: Vec<Vec<Double>>,
    products: Vec<Vec<Double>>,
}

/// The fits of targets with the same number of observations, with the coefficients' columns run
/// together.
#[derive(Default)]
struct Alike {
    group: Group,
    known: Uncertainty,
    coef: Vec<f64>,
    stderr: Vec<f64>,
}

impl<'a> Shared<'a> {
    fn new(
        spec: &'a Spec,
        data: &'a Data<'a>,
        missing: Missing,
        x: &Table<'_>,
        columns: Columns,
    ) -> Result<Self> {
        let (m, n, count) = (x.shape().0, columns.unknowns(), columns.count() - 1);
        let (mut hi, mut lo) = (tabulate(m, count, |_, _| 1.0)?, zeros(m, count)?);
        if m > 0 {
            Design { layout: &spec.layout, domains: &[], x }.fill_extended(
                0,
                hi.columns_mut(0, n),
                lo.columns_mut(0, n),
            )?;
        }
        let entry = |i, j| Double { hi: hi[(i, j)], lo: lo[(i, j)] };
        let pairs = (0..count).flat_map(|a| (0..=a).map(move |b| (a, b)));
        Ok(Self {
            spec,
            data,
            is_dropped: missing == Missing::Drop,
            columns,
            rows: x.rows().rows(0..m),
            entries: (0..count).map(|j| (0..m).map(|i| entry(i, j)).collect()).collect(),
            products: pairs
                .map(|(a, b)| (0..m).map(|i| entry(i, a) * entry(i, b)).collect())
                .collect(),
        })
    }

    fn fit(&self, first: usize, end: usize) -> Result<(Vec<Group>, Vec<usize>)> {
        let (m, mut solver) = (self.data.rows(), Solver::new(&self.columns));
        let (mut y, mut given) = (zeros(STRIP, m)?, tabulate(STRIP, m, |_, _| 1.0)?);
        if let Some(weights) =
            self.data.weights.as_ref().filter(|_| !self.data.has_weights_per_target())
        {
            weights
                .to_matrix()?
                .iter()
                .enumerate()
                .for_each(|(i, &weight)| given.col_mut(i).fill(weight));
        }
        let [mut weights, mut targets, mut weighted] =
            [(); 3].map(|()| vec![Doubles::ZERO; self.rows.len()]);
        let (mut found, mut left) = (BTreeMap::<usize, Alike>::new(), Vec::new());
        for start in (first..end).step_by(STRIP) {
            let count = STRIP.min(end - start);
            let read =
                |table: &Table<'_>, out: ViewMut<'_, f64>| table.fill_transposed((0, start), out);
            read(&self.data.y, y.rows_mut(0, count));
            self.data
                .weights
                .iter()
                .filter(|_| self.data.has_weights_per_target())
                .for_each(|own| read(own, given.rows_mut(0, count)));
            self.check(&y, &given)?;
            for offset in (0..count).step_by(LANES) {
                vectorized(
                    #[inline(always)]
                    || {
                        solver.rows = Real::ZERO;
                        for (i, &row) in self.rows.iter().enumerate() {
                            let lanes = |own: &Matrix<f64>| {
                                Lanes(
                                    *own.col(row)[offset..]
                                        .first_chunk()
                                        .expect("a strip has whole lanes"),
                                )
                            };
                            let weight = lanes(&given).zip(lanes(&y), |weight, y| {
                                if (weight > 0.0) & !y.is_nan() { weight } else { 0.0 }
                            });
                            (weights[i].hi, targets[i].hi) = (
                                weight,
                                lanes(&y)
                                    .zip(weight, |y, weight| if weight > 0.0 { y } else { 0.0 }),
                            );
                            weighted[i] = weights[i].times(&targets[i]);
                            solver.rows += weight.map(|weight| f64::from(weight > 0.0));
                        }
                        let last = self.entries.len();
                        for (sum, products) in solver.sums.iter_mut().zip(&self.products) {
                            *sum = inner(
                                &weights,
                                #[inline(always)]
                                |i| Doubles::splat(products[i]),
                            );
                        }
                        for (j, entries) in self.entries.iter().enumerate() {
                            solver.sums[at(last, j)] = inner(
                                &weighted,
                                #[inline(always)]
                                |i| Doubles::splat(entries[i]),
                            );
                        }
                        solver.sums[at(last, last)] = inner(
                            &weighted,
                            #[inline(always)]
                            |i| targets[i],
                        );
                    },
                );
                // The rows' sizes are not followed, so any fit that they could matter to is left.
                solver.spread = Real::splat(f64::INFINITY);
                solver.solve();
                for (lane, target) in (start + offset..end).take(LANES).enumerate() {
                    let is_full = solver.rank.0[lane] == self.columns.unknowns() as f64;
                    if !is_full || solver.is_doubtful.0[lane] + solver.is_exact.0[lane] > 0.0 {
                        left.push(target);
                        continue;
                    }
                    let own = weights
                        .iter()
                        .map(|weight| weight.hi.0[lane])
                        .filter(|&weight| weight > 0.0);
                    let log_weight = if self.data.weights.is_some() { log_sum(own) } else { 0.0 };
                    let alike = found.entry(solver.rows.0[lane] as usize).or_default();
                    alike.group.targets.push(self.data.targets[target]);
                    self.record(alike, &solver, lane, log_weight)?;
                }
            }
            interrupt::poll()?;
        }
        Ok((found.into_iter().map(|(rows, alike)| self.finish(rows, alike)).collect(), left))
    }

    fn check(&self, y: &Matrix<f64>, weights: &Matrix<f64>) -> Result<()> {
        let is_dropped = self.is_dropped;
        let is_bad = |own: f64| own.is_infinite() | (own.is_nan() & !is_dropped);
        let pairs = y.as_slice().iter().zip(weights.as_slice());
        let any = vectorized(
            #[inline(always)]
            || pairs.fold(false, |any, (&y, &w)| any | is_bad(y) | is_bad(w) | (w < 0.0)),
        );
        if any { Err(BAD_ENTRY) } else { Ok(()) }
    }

    fn record(
        &self,
        alike: &mut Alike,
        solver: &Solver<'_>,
        lane: usize,
        log_weight: f64,
    ) -> Result<()> {
        let (n, last, total) =
            (self.columns.unknowns(), self.entries.len(), solver.total.0[lane].sqrt());
        let observed = Observations {
            rows: solver.rows.0[lane] as usize,
            absorbed: 0,
            log_weight,
            has_constant: solver.has_constant.0[lane] > 0.0,
            target_norm: solver.sums[at(last, last)].hi.0[lane].sqrt(),
            variation: Variation { explained: total * solver.r2.0[lane].sqrt(), total },
        };
        let is_plain = self.spec.objective.is_plain();
        let mut statistics =
            Statistics::new(observed, solver.rss.0[lane].sqrt(), solver.edf.0[lane], is_plain);
        alike.coef.extend(solver.coef.iter().map(|x| x.hi.0[lane]));
        if is_plain {
            let is_known = self.spec.covariance == Some(CovarianceKind::Known);
            if is_known {
                statistics.take_errors_as_known();
            }
            let scale = if is_known { 1.0 } else { statistics.sigma };
            alike.known.df = if is_known { f64::INFINITY } else { statistics.df_resid };
            alike.known.scales.push(scale);
            alike.known.roots.push(solver.root(lane)?.into());
            alike.stderr.extend(solver.lengths.iter().map(|length| scale * length.0[lane]));
        }
        alike.group.spreads.extend((0..n).map(|j| solver.spread_of(lane, j)));
        alike.group.statistics.push(statistics);
        Ok(())
    }

    fn finish(&self, rows: usize, Alike { group, known, coef, stderr }: Alike) -> Group {
        let (n, k) = (self.columns.unknowns(), group.targets.len());
        let uncertainty = (!stderr.is_empty())
            .then(|| Uncertainty { stderr: Matrix::from_vec(n, k, stderr), ..known });
        let coef = Matrix::from_vec(n, k, coef);
        Group { rows, rank: n, coef_on_domains: coef.clone(), coef, uncertainty, ..group }
    }
}

#[inline(always)]
fn inner(a: &[Doubles], b: impl Fn(usize) -> Doubles) -> Doubles {
    let mut sum = Doubles::ZERO;
    for (first, run) in (0..).step_by(RUN).zip(a.chunks(RUN)) {
        for (i, a) in (first..).zip(run) {
            sum = sum.plus_product(a, &b(i));
        }
        sum = sum.renormalized();
    }
    sum
}
