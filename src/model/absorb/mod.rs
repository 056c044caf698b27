//! Fixed effects. The slopes are those of a fit to what the dummies leave of every column (Frisch, Waugh
//! and Lovell), and so are their errors. That fit is an ordinary one, whose rows are made as it reads them.
//!
//! The model has an intercept, which stands for the mean effect and is not reported.

mod effects;
mod projection;

pub use effects::{Effect, FixedEffects};

use std::ops::Range;
use std::sync::Arc;

use crate::design::terms::Kind;
use crate::design::{Chunk, Computed, Design, Domain, Labels, Layout, Noise, Table, Term};
use crate::error::{Error, Result};

use crate::matrix::{Columns, View, ViewMut, copy_into};
use crate::model::data::{Data, read_labels};
use crate::model::estimate::{Fitter, standardized};
use crate::model::summary::{Absorbed, Summary};
use crate::model::uneven::{self, LOST, lopsided_columns};
use crate::model::{Group, Spec, domains};
use crate::scalar::{EPS, NOISE_FLOOR};
use crate::solve::dummies::Connections;
use crate::solve::rank::noise;
use crate::solve::uneven::Task;
use projection::Projection;

/// The rounding errors of a target that is a sum of a few effects.
const TARGET_NOISE: f64 = 4.0 * EPS;

/// Solving for the effects leaves errors of this many roundings of a centred column.
const SOLVING: f64 = 32.0;

/// The projected columns after the intercept, which keep the penalties of the terms that made them.
struct Projected {
    count: usize,
    roughness: Vec<Vec<f64>>,
}

impl Projected {
    fn layout(of: &Layout) -> Layout {
        let count = of.columns() - 1;
        let padded = |(own, span): (Vec<f64>, Range<usize>)| {
            [vec![0.0; span.start - 1], own, vec![0.0; count + 1 - span.end]].concat()
        };
        let kind = Box::new(Self { count, roughness: of.roughness().map(padded).collect() });
        Layout::new(count + 1, true, vec![Term { inputs: (0..=count).collect(), kind }])
    }
}

impl Kind for Projected {
    fn columns(&self) -> usize {
        self.count
    }

    fn fill(
        &self,
        x: View<'_, f64>,
        _: &[Domain],
        hi: ViewMut<'_, f64>,
        _: Option<ViewMut<'_, f64>>,
    ) -> Result<()> {
        copy_into(hi, x.columns(1, self.count));
        Ok(())
    }

    fn has_given_rows(&self) -> bool {
        false
    }

    fn roughness(&self) -> Vec<Vec<f64>> {
        self.roughness.clone()
    }
}

/// Of rows that are all observations. `ordinary` fits a model that absorbs nothing.
pub fn fit(
    spec: &Spec,
    given: &Data<'_>,
    ordinary: impl Fn(&Spec, &Summary, &Data<'_>) -> Result<Group>,
) -> Result<Group> {
    let (layout, (data, factors)) = (&*spec.layout, given.without_singletons()?);
    let singletons = given.rows() - data.rows();
    if data.rows() == 0 {
        let effects =
            Some(FixedEffects { factors: vec![Effect::default(); factors.len()], singletons });
        return Ok(Group { effects, ..ordinary(spec, &Summary::of(layout, &data)?, &data)? });
    }
    let on = |domains: &[Domain]| fit_on(spec, &data, &factors, domains, &ordinary);
    // A penalty is on plain powers, and so is the shortest solution, unless they lose some of the rank.
    let is_polynomial = layout.is_polynomial && spec.objective.is_plain();
    let mut group = on(&if is_polynomial { domains::choose(layout, &data)? } else { Vec::new() })?;
    if is_polynomial && !group.aliased.is_empty() {
        group = Some(on(&[])?).filter(|plain| plain.rank >= group.rank).unwrap_or(group);
    }
    group.effects.iter_mut().for_each(|effects| effects.singletons = singletons);
    Ok(group)
}

fn fit_on(
    spec: &Spec,
    data: &Data<'_>,
    factors: &[Labels],
    domains: &[Domain],
    ordinary: impl Fn(&Spec, &Summary, &Data<'_>) -> Result<Group>,
) -> Result<Group> {
    let (layout, m, n) = (&*spec.layout, data.rows(), spec.layout.columns());
    let design = Design { layout, domains, x: &data.x };
    let floored = |own: Noise| Noise { relative: own.relative.max(NOISE_FLOOR), ..own };
    let precisions = data.x.precisions()?;
    let mut noise =
        Vec::from_iter(layout.noise(domains, &precisions, Some(&data.x))?.into_iter().map(floored));
    noise.resize(n + data.targets.len(), Noise { relative: TARGET_NOISE, absolute: 0.0 });
    let mut projection = match Projection::new([&design, &data.y], factors, data.weights()?, &noise)
    {
        Err(error @ Error::NotFinite { .. }) => Summary::of(layout, data).and(Err(error)),
        other => other,
    }?;

    // What is a residue, and what unit variance is, are matters of the columns as they were given.
    let mut objective = spec.objective.clone();
    if objective.is_standardized || layout.given_columns().any(|j| projection.may_be_tiny(j)) {
        let whole = Summary::of(layout, data)?;
        let fitter = Fitter::new(layout, &whole, None)?;
        noise::pure_noise(&fitter.summary.triangle).into_iter().for_each(|j| projection.clear(j));
        objective = standardized(&fitter, objective)?;
    }

    let targets = Vec::from_iter((0..data.targets.len()).map(|j| data.y.with_columns(&[j])));
    let x = projection.of(&design, 0);
    let y = Vec::from_iter((n..).zip(&targets).map(|(j, own)| projection.of(own, j)));
    let computed = |rows| vec![Chunk::Computed(Computed(rows))];
    let within = Data {
        x: Table::new(m, vec![computed(&x)])?,
        y: Table::new(m, y.iter().map(|own| computed(own)).collect())?,
        ..data.clone()
    };
    let spec = Spec { layout: Arc::new(Projected::layout(layout)), objective, ..*spec };
    let mut summary = Summary::of(&spec.layout, &within)?;
    let mut noise = Vec::from_iter(projection.columns[..n].iter().map(|column| column.noise));
    for perturbation in layout.perturbations(domains, &precisions)? {
        for (j, weight) in perturbation.sum {
            let more = weight.hi * projection.columns[j].length;
            noise[perturbation.column] = noise[perturbation.column].hypot(more);
        }
    }
    for j in 1..n {
        summary.triangle.raise_noise(j, summary.triangle.stored(j, noise[j]));
    }
    let connections = Connections::new(factors)?;
    let clusters = data.structure.cluster.as_ref().map_or(Ok(Vec::new()), read_labels)?;
    let is_unnested = |&i: &usize| !clusters.iter().any(|cluster| factors[i].is_nested_in(cluster));
    summary.absorbed = Absorbed {
        sizes: projection
            .columns
            .iter()
            .map(|column| column.length + SOLVING * column.variation)
            .collect(),
        df: connections.rank(0..factors.len()) - 1,
        unnested: connections.rank((0..factors.len()).filter(is_unnested)) - 1,
    };
    let mut group = ordinary(&spec, &summary, &within)?;
    check_rows(&design, data, &projection, &group)?;

    // From here on it is a fit of the columns as they were given.
    let means = Vec::from_iter(projection.columns.iter().map(|column| column.mean));
    let factors = effects::recover(&projection, factors, connections, &mut group.internal)?;
    let change = layout.change(&[], domains);
    for (statistics, column) in group.statistics.iter_mut().zip(&projection.columns[n..]) {
        statistics.count_effects(column.length, column.variation, m);
    }
    let in_plain = |&j: &usize| change.0[j].iter().map(|term| term.0).filter(|&i| i > 0);
    // A smooth's penalty would seem to identify what is absorbed.
    let held = (1..n).filter(|&j| {
        projection.columns[j].is_cleared && layout.is_smooth() && spec.objective.is_plain()
    });
    let held = Vec::from_iter(held.filter(|j| !group.aliased.contains(j)));
    group.rank -= held.len();
    group
        .column_edf
        .iter_mut()
        .zip(&projection.columns)
        .filter(|(_, column)| column.is_cleared)
        .for_each(|own| *own.0 = 0.0);
    group.aliased = group.aliased.iter().chain(&held).flat_map(in_plain).collect();
    group.aliased.sort_unstable();
    group.aliased.dedup();
    if let Some(uncertainty) = &mut group.uncertainty {
        uncertainty.centre_on(&means[..n]);
        held.iter().for_each(|&j| uncertainty.stderr.fill_row(j, f64::NAN));
        if !domains.is_empty() {
            uncertainty.find_stderr(&change, &group.aliased)?;
            summary.triangle = summary.triangle.times(&layout.change(domains, &[]))?;
            group.spreads = summary.spreads(layout);
        }
    }
    let is_absorbed = |j: &usize| projection.columns[*j].is_cleared || group.noise.contains(j);
    Ok(Group {
        coef: change.apply(group.internal.all(), None)?,
        constant: group.aliased.iter().copied().filter(is_absorbed).collect(),
        noise: Vec::new(),
        aliasing: None,
        effects: Some(FixedEffects { factors, singletons: 0 }),
        domains: domains.to_vec(),
        ..group
    })
}

/// Refuses a fit in which huge rows have made a column seem absorbed or dependent, or a target seem
/// exact. The mean of such a row's level is taken off that level's other rows, and wipes them out.
fn check_rows(
    design: &Design<'_>,
    data: &Data<'_>,
    projection: &Projection<'_>,
    group: &Group,
) -> Result<()> {
    let task = Task::AbsorbedEffects;
    if !group.aliased.is_empty() {
        uneven::check_design(task, &Summary::of(design.layout, data)?)?;
        let mut columns = lopsided_columns(design)?.into_iter().zip(&projection.columns);
        if columns.any(|(is_lopsided, column)| is_lopsided && column.is_cleared) {
            return Err(task.refusal(Vec::new()));
        }
    }
    let mut refused = Vec::new();
    for (place, statistics) in group.statistics.iter().enumerate() {
        let length = projection.columns[design.layout.columns() + place].length;
        if statistics.rss.sqrt() < LOST * length
            && lopsided_columns(&data.y.with_columns(&[place]))?[0]
        {
            refused.push(data.targets[place]);
        }
    }
    if refused.is_empty() { Ok(()) } else { Err(task.refusal(refused)) }
}
