//! A model's rows, reduced to a triangle that knows the noise of its columns.

use crate::design::precision::is_single;
use crate::design::{
    Compact, Design, Domain, Layout, Noise, Rows, Scaled, Strided, System, Table, fold_rows,
};
use crate::error::{Error, Result};
use crate::factor::sparse::Condensed;
use crate::factor::strata::{self, RowSize};
use crate::factor::triangle::Triangle;
use crate::matrix::{Columns, View};
use crate::model::data::Data;
use crate::model::prepare::whitening::Whitening;
use crate::rank::noise;
use crate::solve::Method;
use crate::solve::reduction::{reduce, reduce_sparse};

/// The largest origin that `domains` take off a linear model's inputs.
pub fn largest_origin(domains: &[Domain]) -> f64 {
    domains.iter().map(|domain| domain.centre().abs()).fold(0.0, f64::max)
}

/// The triangle of the design on `domains`, with its noise; and what can stand in for its rows.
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
        let (rows, n) = (whitening.apply(system.to_matrix()?)?, layout.columns());
        let [a, b] = [rows.columns(0, n), rows.columns_range(n..)].map(Strided::from);
        let mut triangle = reduce(&System::new(&a, &b, None), Method::Auto, true)?;
        measure_noise(&mut triangle, layout, domains, &data.x, whitening.weight_sums()?.0.sqrt())?;
        return Ok((triangle, None));
    }
    let compact = Compact::of(design);
    let (mut triangle, condensed) = match reduce_sparse(&compact, &y, system.weights)? {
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
    let measure = match layout.grades_entries() {
        true => RowSize::Entries { origin: largest_origin(domains), single },
        false => RowSize::Weight,
    };
    let is_value = Vec::from_iter((0..compact.shape().1).map(|j| f64::from(j < compact.values())));
    strata::regrade(
        &mut triangle,
        &system,
        &Scaled { source: &compact, factors: &is_value },
        measure,
    )?;
    let condensed = condensed.filter(|_| triangle.graded.is_none());
    measure_noise(&mut triangle, layout, domains, &data.x, system.norm_of_ones())?;
    Ok((triangle, condensed))
}

/// Gives the triangle of a design the noise that the rounding of its inputs `x` causes.
fn measure_noise(
    triangle: &mut Triangle<f64>,
    layout: &Layout,
    domains: &[Domain],
    x: &Table<'_>,
    ones: f64,
) -> Result<()> {
    // Finding whole numbers takes a pass, which a linear model of clear rank can do without.
    if layout.is_linear() {
        let types = x.type_precisions();
        add_noise(triangle, layout.noise(domains, &types, Some(x))?, ones);
        if !types.into_iter().any(is_single) || noise::is_surely_full(triangle)? {
            return Ok(());
        }
        triangle.noise.clear();
    }
    let precisions = x.precisions()?;
    add_noise(triangle, layout.noise(domains, &precisions, Some(x))?, ones);
    for perturbation in layout.perturbations(domains, &precisions)? {
        let j = perturbation.column;
        let more = triangle.stored(j, triangle.length_of_sum(&perturbation.sum));
        triangle.raise_noise(j, triangle.noise[j].hypot(more));
    }
    Ok(())
}

/// `ones` is the norm of a weighted column of ones.
pub fn add_noise(triangle: &mut Triangle<f64>, noise: Vec<Noise>, ones: f64) {
    for (j, Noise { relative, absolute }) in noise.into_iter().enumerate() {
        let absolute = absolute * triangle.stored(j, ones);
        triangle.raise_noise(
            j,
            (relative * triangle.squared_norm(j).sqrt()).hypot(absolute).min(f64::MAX),
        );
    }
}

/// The sum of positive weights, and of their logarithms.
pub fn weight_sums(weights: &Table<'_>) -> Result<(f64, f64)> {
    let each = |sums: &mut (f64, f64), _, tile: View<'_, f64>| {
        *sums = (sums.0 + tile.sum(), sums.1 + log_sum(tile.col(0).iter().copied()));
        Ok(())
    };
    fold_rows(weights, (0.0, 0.0), each, |a, b| (a.0 + b.0, a.1 + b.1))
}

/// The sum of the logarithms of positive numbers, for the cost of one.
pub fn log_sum(values: impl Iterator<Item = f64>) -> f64 {
    /// This many mantissas cannot underflow together.
    const RUN: usize = 512;
    let (mut product, mut exponent) = (1.0, 0_i64);
    for (count, (mantissa, own)) in (1..).zip(values.map(libm::frexp)) {
        (product, exponent) = (product * mantissa, exponent + i64::from(own));
        if count % RUN == 0 {
            let (mantissa, own) = libm::frexp(product);
            (product, exponent) = (mantissa, exponent + i64::from(own));
        }
    }
    let (mantissa, own) = libm::frexp(product);
    mantissa.ln() + (exponent + i64::from(own)) as f64 * std::f64::consts::LN_2
}
