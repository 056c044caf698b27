//! The within transformation of a model: its rows, less the effects of their levels.

use std::ops::Range;
use std::sync::Arc;

use super::projection::Projection;
use super::slopes::Slopes;
use crate::design::terms::Kind;
use crate::design::{
    Chunk, Compact, Computed, Design, Domain, Labels, Layout, Noise, Rows, Table, Term,
};
use crate::error::{Error, Result};
use crate::matrix::{View, ViewMut, copy_into};
use crate::model::Spec;
use crate::model::data::{Data, read_labels};
use crate::model::estimate::{Fitter, standardized};
use crate::model::summary::{Absorbed, Summary};
use crate::rank::noise;
use crate::scalar::{EPS, NOISE_FLOOR};
use crate::solve::dispatch;
use crate::solve::iterative::effects::Connections;
use crate::solve::plan::{self, Absorption};

/// The rounding error of a target that is a sum of a few effects, relative to the target's norm.
const TARGET_NOISE: f64 = 4.0 * EPS;
/// Solving for the effects leaves errors of this many roundings of a centred column.
const SOLVER_ROUNDINGS: f64 = 32.0;

/// A model whose factors have been projected out of its columns and its targets.
pub struct Within<'a> {
    /// The design as it was given, before the projection.
    pub design: Design<'a>,
    /// The rows as they were given.
    pub data: &'a Data<'a>,
    pub factors: &'a [Labels],
    pub connections: Connections,
    pub projection: Projection<'a>,
    /// The model of the projected rows, whose inputs are the columns of `design`.
    pub spec: Spec,
    /// The precision of each input.
    precisions: Vec<f64>,
}

impl<'a> Within<'a> {
    /// Finds the effects of `factors` on the model's columns, which are taken on `domains`. An
    /// elimination is tried first, if the planner offers one and there are no varying slopes.
    pub fn new(
        spec: &'a Spec,
        data: &'a Data<'a>,
        factors: &'a [Labels],
        domains: &'a [Domain],
    ) -> Result<Self> {
        let layout = &*spec.layout;
        let design = Design { layout, domains, x: &data.x };
        let precisions = data.x.precisions()?;
        let mut noise = layout.noise(domains, &precisions, Some(&data.x))?;
        noise.iter_mut().for_each(|noise| noise.relative = noise.relative.max(NOISE_FLOOR));
        noise.resize(
            noise.len() + data.targets.len(),
            Noise { relative: TARGET_NOISE, absolute: 0.0 },
        );
        let weights = data.weights()?;
        let slopes = Arc::new(Slopes::read(data.structure.slopes.as_ref(), factors, weights)?);
        let compact = Compact::of(design);
        let levels = Vec::from_iter(factors.iter().map(Labels::count));
        let absorption = if slopes.columns.is_empty() {
            plan::absorption(&compact, data.targets.len(), &levels)
        } else {
            None
        };
        let eliminated = dispatch::try_each(absorption, |Absorption::Elimination| {
            Projection::by_elimination((&compact, &data.y), factors, weights, &noise)
        })?;
        let projection = match eliminated {
            Some(projection) => Ok(projection),
            None => Projection::new([&design, &data.y], factors, slopes, weights, &noise),
        };
        let mut projection = match projection {
            // A summary meets the same NaN or inf, and says where it is.
            Err(error @ Error::NotFinite { .. }) => {
                return Summary::of(layout, data).and(Err(error));
            }
            outcome => outcome?,
        };
        // Rounding residues and unit variances are judged on the columns as they were given.
        let mut objective = spec.objective.clone();
        if objective.is_standardized || layout.given_columns().any(|j| projection.may_be_tiny(j)) {
            let summary = Summary::of(layout, data)?;
            let fitter = Fitter::new(layout, &summary, None)?;
            for j in noise::pure_noise(&fitter.summary.triangle) {
                projection.clear(j);
            }
            objective = standardized(&fitter, objective)?;
        }
        let spec = Spec { layout: Arc::new(Projected::layout(layout)), objective, ..*spec };
        let connections = Connections::new(factors)?;
        Ok(Self { design, data, factors, connections, projection, spec, precisions })
    }

    /// Returns the transformation of a smaller model, whose design has this `layout` on `domains`.
    /// Its columns and then its targets are the listed `columns` of this model's `[A | B]`. It
    /// serves to [restore](super::restore()) a fit, and cannot give rows.
    pub fn part(
        &self,
        layout: &'a Layout,
        domains: &'a [Domain],
        columns: &[usize],
    ) -> Result<Self> {
        Ok(Self {
            design: Design { layout, domains, ..self.design },
            connections: self.connections.clone(),
            projection: self.projection.select(columns)?,
            spec: Spec { layout: Arc::new(Projected::layout(layout)), ..self.spec.clone() },
            precisions: Vec::new(),
            ..*self
        })
    }

    /// Calls `work` with the projected rows, which are computed whenever they are read.
    pub fn with_rows<R>(&self, work: impl FnOnce(&Data<'_>) -> Result<R>) -> Result<R> {
        let (m, n) = self.design.shape();
        let targets =
            Vec::from_iter((0..self.data.targets.len()).map(|j| self.data.y.with_columns(&[j])));
        let x = self.projection.of(&self.design, 0);
        let y =
            Vec::from_iter((n..).zip(&targets).map(|(j, target)| self.projection.of(target, j)));
        let computed = |rows| vec![Chunk::Computed(Computed(rows))];
        work(&Data {
            x: Table::new(m, vec![computed(&x)])?,
            y: Table::new(m, y.iter().map(|target| computed(target)).collect())?,
            ..self.data.clone()
        })
    }

    /// The summary of the projected `rows`. It has the noise of the columns as they were given, and
    /// counts the degrees of freedom that the factors use.
    pub fn summary(&self, rows: &Data<'_>) -> Result<Summary> {
        let Design { layout, domains, .. } = self.design;
        let columns = &self.projection.columns;
        let mut summary = match &self.projection.elimination {
            Some(elimination) => {
                let cleared = (0..columns.len()).filter(|&j| columns[j].is_cleared);
                let (triangle, sums) = elimination.triangle(layout.columns(), cleared)?;
                Summary::of_reduced(rows, triangle, sums)?
            }
            None => Summary::of(&self.spec.layout, rows)?,
        };
        let mut noise =
            Vec::from_iter(columns[..layout.columns()].iter().map(|column| column.noise));
        for perturbation in layout.perturbations(domains, &self.precisions)? {
            for (j, weight) in perturbation.sum {
                noise[perturbation.column] =
                    noise[perturbation.column].hypot(weight.hi * columns[j].length);
            }
        }
        for (j, &noise) in noise.iter().enumerate().skip(1) {
            summary.triangle.raise_noise(j, summary.triangle.stored(j, noise));
        }
        let clusterings =
            self.data.structure.cluster.as_ref().map_or(Ok(Vec::new()), read_labels)?;
        let is_nested = self.factors.iter().map(|factor| factor.is_nested_in_any(&clusterings));
        let is_nested = is_nested.collect::<Result<Vec<_>>>()?;
        let is_unnested = |&i: &usize| !is_nested[i];
        // As in fixest, slopes count even where they are nested in the clusters.
        let slopes = self.projection.slopes.count();
        summary.absorbed = Absorbed {
            sizes: columns
                .iter()
                .map(|column| column.length + SOLVER_ROUNDINGS * column.variation)
                .collect(),
            elimination: self.projection.elimination.clone(),
            df: self.connections.rank(0..self.factors.len()) - 1 + slopes,
            unnested: self.connections.rank((0..self.factors.len()).filter(is_unnested)) - 1
                + slopes,
        };
        Ok(summary)
    }
}

/// The term whose columns are the projected ones after the intercept. They keep the roughness
/// penalties of the terms that made them.
struct Projected {
    count: usize,
    roughness: Vec<Vec<f64>>,
}

impl Projected {
    /// Returns the layout for the projected columns of the layout `given`.
    fn layout(given: &Layout) -> Layout {
        let count = given.columns() - 1;
        let padded = |(penalty, span): (Vec<f64>, Range<usize>)| {
            [vec![0.0; span.start - 1], penalty, vec![0.0; count + 1 - span.end]].concat()
        };
        let kind = Box::new(Self { count, roughness: given.roughness().map(padded).collect() });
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

    fn has_meaningful_row_sizes(&self) -> bool {
        false
    }

    fn roughness(&self) -> Vec<Vec<f64>> {
        self.roughness.clone()
    }
}
