//! Reduces a model's rows to a triangle, and records the noise of its columns there.

use crate::design::precision::is_single;
use crate::design::{Compact, Design, Domain, Layout, Noise, Rows, Scaled, Strided, System, Table};
use crate::error::{Error, Result};
use crate::factor::sparse::Condensed;
use crate::factor::strata::{self, RowSize};
use crate::factor::triangle::Triangle;
use crate::model::data::Data;
use crate::model::prepare::whitening::Whitening;
use crate::rank::noise;
use crate::solve::Method;
use crate::solve::reduction::{reduce, reduce_sparse};

/// Returns the largest magnitude of the centres that `domains` subtract from a linear model's
/// inputs.
pub fn largest_origin(domains: &[Domain]) -> f64 {
    domains.iter().map(|domain| domain.centre().abs()).fold(0.0, f64::max)
}

/// Returns the triangle of the design on `domains`, with its noise. For a sparse design it may also
/// return the sums that refinement can read in place of the rows.
pub fn reduce_design(
    layout: &Layout,
    data: &Data<'_>,
    domains: &[Domain],
    whitening: Option<&Whitening>,
) -> Result<(Triangle<f64>, Option<Condensed>)> {
    let design = Design { layout, domains, x: &data.x };
    let y = if layout.intercepts > 0 { data.y.clone() } else { data.y.with_ones() };
    let system = System::new(&design, &y, data.weights()?);
    if let Some(whitening) = whitening {
        let rows = whitening.apply(system.to_matrix()?)?;
        let n = layout.columns();
        let [a, b] = [rows.columns(0, n), rows.columns_range(n..)].map(Strided::from);
        let mut triangle = reduce(&System::new(&a, &b, None), Method::Auto, true)?;
        let norm_of_ones = whitening.weight_sums()?.weight.sqrt();
        measure_noise(&mut triangle, layout, domains, &data.x, norm_of_ones)?;
        return Ok((triangle, None));
    }
    let compact = Compact::of(design);
    let (mut triangle, mut condensed) = match reduce_sparse(&compact, &y, system.weights)? {
        Some((triangle, condensed)) => (triangle, Some(condensed)),
        None => (
            reduce(&system, Method::Auto, true).map_err(|error| match error {
                Error::NotFinite { row, column, .. } => {
                    Error::NotFinite { input: "the basis", row: data.x.rows().row(row), column }
                }
                other => other,
            })?,
            None,
        ),
    };
    let single = data.x.type_precisions().into_iter().any(is_single);
    let measure = if layout.grades_entries() {
        RowSize::Entries { origin: largest_origin(domains), single }
    } else {
        RowSize::Weight
    };
    // The compact columns that number the cells do not count in the size of a row.
    let is_value = Vec::from_iter((0..compact.shape().1).map(|j| f64::from(j < compact.values())));
    strata::regrade(
        &mut triangle,
        &system,
        &Scaled { source: &compact, factors: &is_value },
        measure,
    )?;
    if triangle.graded.is_some() {
        condensed = None;
    }
    measure_noise(&mut triangle, layout, domains, &data.x, system.norm_of_ones())?;
    Ok((triangle, condensed))
}

/// Gives the triangle of a design the noise that the rounding of its inputs `x` causes.
fn measure_noise(
    triangle: &mut Triangle<f64>,
    layout: &Layout,
    domains: &[Domain],
    x: &Table<'_>,
    norm_of_ones: f64,
) -> Result<()> {
    // Finding whole numbers takes a pass, which a linear model of clear rank can do without.
    if layout.is_linear() {
        let types = x.type_precisions();
        add_noise(triangle, layout.noise(domains, &types, Some(x))?, norm_of_ones);
        if !types.into_iter().any(is_single) || noise::is_surely_full(triangle)? {
            return Ok(());
        }
        triangle.noise.clear();
    }
    let precisions = x.precisions()?;
    add_noise(triangle, layout.noise(domains, &precisions, Some(x))?, norm_of_ones);
    for perturbation in layout.perturbations(domains, &precisions)? {
        let j = perturbation.column;
        let perturbation_norm = triangle.stored(j, triangle.length_of_sum(&perturbation.sum));
        triangle.raise_noise(j, triangle.noise[j].hypot(perturbation_norm));
    }
    Ok(())
}

/// Raises the noise of each column of a triangle to at least its entry of `noise`. `norm_of_ones`
/// is the norm of a weighted column of ones, by which absolute noise is multiplied.
pub fn add_noise(triangle: &mut Triangle<f64>, noise: Vec<Noise>, norm_of_ones: f64) {
    for (j, Noise { relative, absolute }) in noise.into_iter().enumerate() {
        let absolute = absolute * triangle.stored(j, norm_of_ones);
        triangle.raise_noise(
            j,
            (relative * triangle.squared_norm(j).sqrt()).hypot(absolute).min(f64::MAX),
        );
    }
}
