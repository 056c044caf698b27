//! Many targets of one small design, each with its own gaps or weights, as the pixels of an image
//! have.
//!
//! The products of each row's columns are computed once. Their weighted sums, which are the Gram
//! matrices, are then formed for eight targets at a time.

use std::collections::BTreeMap;
use std::sync::Mutex;

use super::columns_of;
use super::reader::BAD_ENTRY;
use crate::design::{Change, Design, Domain, RowSet, Rows, Table};
use crate::double::Double;
use crate::error::Result;
use crate::kernel::{Doubles, LANES, Lanes, vectorized};
use crate::matrix::{
    Columns as _, ColumnsMut, Matrix, ViewMut, joined, require_room, tabulate, zeros,
};
use crate::model::data::{Data, Missing};
use crate::model::infer::statistics::Observations;
use crate::model::prepare::domains;
use crate::model::summary::Variation;
use crate::model::weights::log_sum;
use crate::model::{CovarianceKind, Group, Spec, Statistics, Uncertainty};
use crate::solve::dense::moments::{MomentColumns, MomentSolver, packed_index};
use crate::{interrupt, parallel};

/// The number of targets that are read together.
const TARGETS_PER_STRIP: usize = 8 * LANES;
/// The number of terms that are added to a double-double sum before it is renormalised.
const TERMS_PER_RENORMALIZATION: usize = 64;

/// Returns the fits that this route can vouch for, and the columns of `y` that are left for another
/// route. Returns `None` if the route does not suit the model or the data.
pub fn fit(
    spec: &Spec,
    data: &Data<'_>,
    missing: Missing,
) -> Result<Option<(Vec<Group>, Vec<usize>)>> {
    let Spec { layout, objective, covariance, .. } = spec;
    let (m, k) = data.y.shape();
    let is_simple = !(objective.is_standardized || objective.is_averaged || layout.is_smooth())
        && covariance.is_some_and(|kind| !kind.is_sandwich())
        && data.structure.absorb.is_none()
        && data.structure.unit.is_none()
        && data.structure.covariance.is_none()
        && matches!(data.y.rows(), RowSet::Range(_))
        && data.weights.iter().chain([&data.y]).all(Table::is_array);
    if !is_simple || !targets_differ_in_rows(data, missing) {
        return Ok(None);
    }
    let complete = data.with_complete_inputs(missing)?;
    let shared = SharedDesign::new(spec, data, missing, &complete)?;
    let by_first_target = Mutex::new(BTreeMap::new());
    let targets_per_task = (k / 64)
        .clamp(TARGETS_PER_STRIP, 64 * TARGETS_PER_STRIP)
        .next_multiple_of(TARGETS_PER_STRIP);
    let work = (8 * m * shared.columns.count().pow(2)) as f64 * k as f64;
    parallel::for_each((0..k).step_by(targets_per_task), work, |first| {
        let outcome = shared.fit(first, k.min(first + targets_per_task))?;
        by_first_target.lock().expect("nothing panics under this lock").insert(first, outcome);
        Ok(())
    })?;
    let (groups, left_over): (Vec<_>, Vec<_>) =
        by_first_target.into_inner().expect("nothing panics under this lock").into_values().unzip();
    Ok(Some((joined(groups)?, joined(left_over)?)))
}

/// Whether enough targets have different rows or weights from the others, to judge by a sample.
/// Targets that share their rows cost less by the other routes.
fn targets_differ_in_rows(data: &Data<'_>, missing: Missing) -> bool {
    const SAMPLED_TARGETS: usize = 64;
    let k = data.targets.len();
    let count = k.min(SAMPLED_TARGETS);
    let count_alone = || {
        let groups = data
            .of_targets(&Vec::from_iter((0..count).map(|i| i * k / count)))
            .groups(missing, true);
        groups.iter().flatten().filter(|group| group.targets.len() == 1).count()
    };
    data.has_weights_per_target() || (missing == Missing::Drop && count_alone() >= 2)
}

/// The design that all the targets share, with the products of its columns.
struct SharedDesign<'a> {
    spec: &'a Spec,
    data: &'a Data<'a>,
    drops_missing: bool,
    columns: MomentColumns,
    /// The rows that have all their inputs.
    rows: Vec<usize>,
    /// For each column but the target, its entries in `rows`.
    entries: Vec<Vec<Double>>,
    /// For each pair of columns of `entries`, in the order of a lower triangle stored by rows,
    /// their products in `rows`.
    products: Vec<Vec<Double>>,
    kept_domains: Option<KeptDomains>,
}

/// The domains on which the fits of a polynomial are kept. They are solved on plain powers in
/// double-double, but once rounded to `f64` those would predict poorly far from the origin.
struct KeptDomains {
    domains: Vec<Domain>,
    /// The change that takes the plain coefficients to those on the domains.
    from_plain: Change,
}

impl KeptDomains {
    /// Returns `None` if plain powers lose too few digits to be worth converting.
    fn of(spec: &Spec, complete: &Data<'_>) -> Result<Option<Self>> {
        /// Plain powers are kept if they magnify rounding errors by no more than this.
        const TOLERATED_CANCELLATION: f64 = 100.0;
        let layout = &spec.layout;
        if layout.degree < 2 {
            return Ok(None);
        }
        let domains = domains::choose(layout, complete)?;
        let cancellation = |domain: &Domain| domain.stretch().powi(layout.degree as i32);
        if domains.iter().all(|domain| cancellation(domain) <= TOLERATED_CANCELLATION) {
            return Ok(None);
        }
        Ok(Some(Self { from_plain: layout.change(&domains, &[]), domains }))
    }
}

/// The fits of targets that have the same number of observations, which become one [`Group`].
/// `coef` and `stderr` hold one target's column after another.
#[derive(Default)]
struct FitsOfEqualSize {
    group: Group,
    uncertainty: Uncertainty,
    coef: Vec<f64>,
    /// The low parts of `coef`, if there is a [`KeptDomains`].
    low: Vec<f64>,
    stderr: Vec<f64>,
}

impl<'a> SharedDesign<'a> {
    fn new(
        spec: &'a Spec,
        data: &'a Data<'a>,
        missing: Missing,
        complete: &Data<'_>,
    ) -> Result<Self> {
        let x = &complete.x;
        let columns = columns_of(spec, x)?;
        let m = x.shape().0;
        let n = columns.unknowns();
        let count = columns.count() - 1;
        let mut hi = tabulate(m, count, |_, _| 1.0)?;
        let mut lo = zeros(m, count)?;
        if m > 0 {
            Design { layout: &spec.layout, domains: &[], x }.fill_extended(
                0,
                hi.columns_mut(0, n),
                lo.columns_mut(0, n),
            )?;
        }
        // The entries and their products are in double-double.
        require_room::<f64>(m, count * (count + 3) + 1)?;
        let entry = |i, j| Double { hi: hi[(i, j)], lo: lo[(i, j)] };
        let pairs = (0..count).flat_map(|a| (0..=a).map(move |b| (a, b)));
        Ok(Self {
            spec,
            data,
            drops_missing: missing == Missing::Drop,
            columns,
            rows: x.rows().rows(0..m),
            entries: (0..count).map(|j| (0..m).map(|i| entry(i, j)).collect()).collect(),
            products: pairs
                .map(|(a, b)| (0..m).map(|i| entry(i, a) * entry(i, b)).collect())
                .collect(),
            kept_domains: KeptDomains::of(spec, complete)?,
        })
    }

    /// Fits the columns `first..end` of `y`. Returns the fits that have full rank and are neither
    /// exact nor in doubt, and the columns that are left over.
    fn fit(&self, first: usize, end: usize) -> Result<(Vec<Group>, Vec<usize>)> {
        let m = self.data.rows();
        let mut solver = MomentSolver::new(&self.columns)?;
        let mut y = zeros(TARGETS_PER_STRIP, m)?;
        let mut given_weights = tabulate(TARGETS_PER_STRIP, m, |_, _| 1.0)?;
        if let Some(shared_weights) = &self.data.weights
            && !self.data.has_weights_per_target()
        {
            for (i, &weight) in shared_weights.to_matrix()?.iter().enumerate() {
                given_weights.col_mut(i).fill(weight);
            }
        }
        require_room::<f64>(self.rows.len(), 3 * 2 * LANES)?;
        let [mut weights, mut targets, mut weighted] =
            [(); 3].map(|()| vec![Doubles::ZERO; self.rows.len()]);
        let mut by_size = BTreeMap::<usize, FitsOfEqualSize>::new();
        let mut left_over = Vec::new();
        for start in (first..end).step_by(TARGETS_PER_STRIP) {
            let count = TARGETS_PER_STRIP.min(end - start);
            // Each target has a root, and a few numbers in vectors that may now double in size.
            let n = self.columns.unknowns();
            require_room::<f64>(count * n * n + (start + count - first) * (64 + 8 * n), 1)?;
            let read =
                |table: &Table<'_>, out: ViewMut<'_, f64>| table.fill_transposed((0, start), out);
            read(&self.data.y, y.rows_mut(0, count));
            if let Some(weights_per_target) = &self.data.weights
                && self.data.has_weights_per_target()
            {
                read(weights_per_target, given_weights.rows_mut(0, count));
            }
            self.check(&y, &given_weights)?;
            for offset in (0..count).step_by(LANES) {
                vectorized(
                    #[inline(always)]
                    || {
                        solver.rows = Lanes::<f64>::ZERO;
                        for (i, &row) in self.rows.iter().enumerate() {
                            let lanes = |strip: &Matrix<f64>| {
                                Lanes(
                                    *strip.col(row)[offset..]
                                        .first_chunk()
                                        .expect("a strip has whole lanes"),
                                )
                            };
                            let weight = lanes(&given_weights).zip(lanes(&y), |weight, y| {
                                if (weight > 0.0) & !y.is_nan() { weight } else { 0.0 }
                            });
                            weights[i].hi = weight;
                            targets[i].hi = lanes(&y)
                                .zip(weight, |y, weight| if weight > 0.0 { y } else { 0.0 });
                            weighted[i] = weights[i].times(&targets[i]);
                            solver.rows += weight.map(|weight| f64::from(weight > 0.0));
                        }
                        let last = self.entries.len();
                        for (sum, products) in solver.sums.iter_mut().zip(&self.products) {
                            *sum = inner_product(
                                &weights,
                                #[inline(always)]
                                |i| Doubles::splat(products[i]),
                            );
                        }
                        for (j, entries) in self.entries.iter().enumerate() {
                            solver.sums[packed_index(last, j)] = inner_product(
                                &weighted,
                                #[inline(always)]
                                |i| Doubles::splat(entries[i]),
                            );
                        }
                        solver.sums[packed_index(last, last)] = inner_product(
                            &weighted,
                            #[inline(always)]
                            |i| targets[i],
                        );
                    },
                );
                // The rows' sizes are not tracked, so any fit to which they could matter is left
                // over.
                solver.spread = Lanes::<f64>::splat(f64::INFINITY);
                solver.solve();
                for (lane, target) in (start + offset..end).take(LANES).enumerate() {
                    let is_full = solver.rank.0[lane] == self.columns.unknowns() as f64;
                    if !is_full || solver.is_doubtful.0[lane] + solver.is_exact.0[lane] > 0.0 {
                        left_over.push(target);
                        continue;
                    }
                    let positive = weights
                        .iter()
                        .map(|weight| weight.hi.0[lane])
                        .filter(|&weight| weight > 0.0);
                    let log_weight = if self.data.weights.is_some() {
                        log_sum(&Vec::from_iter(positive))
                    } else {
                        0.0
                    };
                    let fits = by_size.entry(solver.rows.0[lane] as usize).or_default();
                    fits.group.targets.push(self.data.targets[target]);
                    self.record(fits, &solver, lane, log_weight)?;
                }
            }
            interrupt::poll()?;
        }
        let groups = by_size.into_iter().map(|(rows, fits)| self.finish(rows, fits));
        Ok((groups.collect::<Result<_>>()?, left_over))
    }

    /// Returns an error if a strip has an infinity, a negative weight, or a missing value that may
    /// not be dropped.
    fn check(&self, y: &Matrix<f64>, weights: &Matrix<f64>) -> Result<()> {
        let drops_missing = self.drops_missing;
        let is_bad = |entry: f64| entry.is_infinite() | (entry.is_nan() & !drops_missing);
        let pairs = y.as_slice().iter().zip(weights.as_slice());
        let any = vectorized(
            #[inline(always)]
            || pairs.fold(false, |any, (&y, &w)| any | is_bad(y) | is_bad(w) | (w < 0.0)),
        );
        if any { Err(BAD_ENTRY) } else { Ok(()) }
    }

    /// Appends the fit in one lane of the solver to `fits`.
    fn record(
        &self,
        fits: &mut FitsOfEqualSize,
        solver: &MomentSolver<'_>,
        lane: usize,
        log_weight: f64,
    ) -> Result<()> {
        let n = self.columns.unknowns();
        let last = self.entries.len();
        let total = solver.total.0[lane].sqrt();
        let observed = Observations {
            rows: solver.rows.0[lane] as usize,
            absorbed: 0,
            log_weight,
            has_constant: solver.has_constant.0[lane] > 0.0,
            target_norm: solver.sums[packed_index(last, last)].hi.0[lane].sqrt(),
            variation: Variation { explained: total * solver.r2.0[lane].sqrt(), total },
        };
        let is_plain = self.spec.objective.is_plain();
        let mut statistics =
            Statistics::new(observed, solver.rss.0[lane].sqrt(), solver.edf.0[lane], is_plain);
        fits.coef.extend(solver.coef.iter().map(|x| x.hi.0[lane]));
        if self.kept_domains.is_some() {
            fits.low.extend(solver.coef.iter().map(|x| x.lo.0[lane]));
        }
        if is_plain {
            let is_known = self.spec.covariance == Some(CovarianceKind::Known);
            if is_known {
                statistics.take_errors_as_known();
            }
            let scale = if is_known { 1.0 } else { statistics.sigma };
            fits.uncertainty.df = if is_known { f64::INFINITY } else { statistics.df_resid };
            fits.uncertainty.scales.push(scale);
            let mut root = solver.root(lane)?;
            if let Some(KeptDomains { from_plain, .. }) = &self.kept_domains {
                root = from_plain.apply(root.all(), None)?;
            }
            fits.uncertainty.roots.push(root.into());
            fits.stderr.extend(solver.lengths.iter().map(|length| scale * length.0[lane]));
        }
        fits.group.spreads.extend((0..n).map(|j| solver.spread_of(lane, j)));
        fits.group.statistics.push(statistics);
        Ok(())
    }

    /// Makes one group of the fits that have this number of observations.
    fn finish(&self, rows: usize, fits: FitsOfEqualSize) -> Result<Group> {
        let FitsOfEqualSize { mut group, uncertainty, coef, low, stderr } = fits;
        let n = self.columns.unknowns();
        let k = group.targets.len();
        let uncertainty = if stderr.is_empty() {
            None
        } else {
            Some(Uncertainty { stderr: Matrix::from_vec(n, k, stderr), ..uncertainty })
        };
        let coef = Matrix::from_vec(n, k, coef);
        if let Some(KeptDomains { domains, from_plain }) = &self.kept_domains {
            let low = Matrix::from_vec(n, k, low);
            group.leading_coef_on_domains = from_plain.apply(coef.all(), Some(&low))?;
            group.domains = domains.clone();
        }
        Ok(Group { rows, rank: n, coef, uncertainty, ..group })
    }
}

/// Returns the sum of `a[i] * b(i)` in double-double, for each lane.
#[inline(always)]
fn inner_product(a: &[Doubles], b: impl Fn(usize) -> Doubles) -> Doubles {
    let mut sum = Doubles::ZERO;
    for (first, run) in
        (0..).step_by(TERMS_PER_RENORMALIZATION).zip(a.chunks(TERMS_PER_RENORMALIZATION))
    {
        for (i, a) in (first..).zip(run) {
            sum = sum.plus_product(a, &b(i));
        }
        sum = sum.renormalized();
    }
    sum
}
