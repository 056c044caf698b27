//! Summaries and fits as built-in Python values, in the format that `docs/storage.md` describes.
//! Each key is spelt out here, so that renaming a field cannot change the format.

use std::collections::BTreeSet;

use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict};

use crate::bindings::call::require;
use crate::bindings::results::Object;
use crate::design::tiny::Digits;
use crate::design::{Domain, Layout};
use crate::factor::Graded;
use crate::factor::triangle::Triangle;
use crate::matrix::{Columns, Matrix, adjoint_of, tabulate};
use crate::model::summary::{Absorbed, Summary};
use crate::model::{Aliasing, Effect, FixedEffects, Group, Root, Statistics, Uncertainty};
use crate::solve::iterative::effects::Components;

/// A dict of these keys and values.
macro_rules! record {
    ($py:expr, $($key:literal: $value:expr),+ $(,)?) => {{
        let fields = pyo3::types::PyDict::new($py);
        $(fields.set_item($key, $value)?;)+
        fields
    }};
}
pub(super) use record;

pub type Record<'py> = Bound<'py, PyDict>;

fn get<'py, V: FromPyObjectOwned<'py>>(stored: &Object<'py>, key: &str) -> PyResult<V> {
    stored.get_item(key)?.extract().map_err(Into::into)
}

/// A matrix as its shape and its little-endian bytes, in C order.
struct Entries(Matrix<f64>);

fn entries<'py>(py: Python<'py>, matrix: &Matrix<f64>) -> PyResult<Record<'py>> {
    let by_rows = adjoint_of(matrix.all())?;
    let bytes = PyBytes::new_with(py, size_of_val(by_rows.as_slice()), |bytes| {
        bytes
            .as_chunks_mut()
            .0
            .iter_mut()
            .zip(&by_rows)
            .for_each(|(slot, x)| *slot = x.to_le_bytes());
        Ok(())
    })?;
    Ok(record!(py, "shape": matrix.shape(), "float64": bytes))
}

impl FromPyObject<'_, '_> for Entries {
    type Error = PyErr;

    fn extract(stored: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let ((rows, columns), bytes): ((usize, usize), Bound<'_, PyBytes>) =
            (get(&stored, "shape")?, get(&stored, "float64")?);
        let (words, rest) = bytes.as_bytes().as_chunks();
        require(
            rest.is_empty() && rows.checked_mul(columns) == Some(words.len()),
            "an array does not fill its shape",
        )?;
        Ok(Self(tabulate(rows, columns, |i, j| f64::from_le_bytes(words[i * columns + j]))?))
    }
}

fn store_domains(domains: &[Domain]) -> Vec<(f64, f64)> {
    domains.iter().map(|domain| (domain.low, domain.high)).collect()
}

fn restore_domains(layout: &Layout, stored: &Object<'_>) -> PyResult<Vec<Domain>> {
    let ends: Vec<(f64, f64)> = get(stored, "axes")?;
    require(
        ends.is_empty() || (ends.len() == layout.inputs && layout.takes_domains()),
        "the axes do not match the inputs",
    )?;
    Ok(ends.into_iter().map(|(low, high)| Domain { low, high }).collect())
}

fn store_triangle<'py>(py: Python<'py>, triangle: &Triangle<f64>) -> PyResult<Record<'py>> {
    let Triangle { data, rss: rest, amplification, noise, graded, .. } = triangle;
    let store_graded = |Graded { rows, terms, order, grades, cancelled }: &_| -> PyResult<_> {
        Ok(
            record!(py, "entries": entries(py, rows)?, "terms": entries(py, terms)?, "order": order, "grades": grades, "cancelled": cancelled),
        )
    };
    let exponents = Vec::from_iter((0..data.ncols()).map(|j| triangle.exponent(j)));
    Ok(record!(py,
        "entries": entries(py, data)?, "rest": rest, "exponents": exponents,
        "excess": amplification, "noise": noise, "graded": graded.as_deref().map(store_graded).transpose()?,
    ))
}

/// It must have this many unknowns and right-hand sides, and a row if it `has_rows`.
fn restore_triangle(
    stored: &Object<'_>,
    (n, k): (usize, usize),
    has_rows: bool,
) -> PyResult<Triangle<f64>> {
    /// Beyond the range of `f64` twice over, which no scaling reaches.
    const LARGEST_EXPONENT: u32 = 1 << 13;
    let (Entries(data), exponents): (_, Vec<i32>) =
        (get(stored, "entries")?, get(stored, "exponents")?);
    let mut triangle = Triangle::new(data, get(stored, "rest")?);
    (triangle.amplification, triangle.noise) = (get(stored, "excess")?, get(stored, "noise")?);
    if let Some(stored) = get::<Option<Object<'_>>>(stored, "graded")? {
        let (Entries(rows), Entries(terms)) = (get(&stored, "entries")?, get(&stored, "terms")?);
        let (order, grades) = (get(&stored, "order")?, get(&stored, "grades")?);
        triangle.graded = Some(Box::new(Graded {
            rows,
            terms: terms.abs(),
            order,
            grades,
            cancelled: get(&stored, "cancelled")?,
        }));
    }
    let Triangle { data, rss: rest, noise, graded, .. } = &triangle;
    let matches = |Graded { rows, terms, order, grades, .. }: &_| {
        [rows.shape(), terms.shape()] == [data.shape(); 2]
            && (grades.len(), order.len()) == (data.nrows(), n)
            && BTreeSet::from_iter(order.iter().copied()).into_iter().eq(0..n)
    };
    let has_shape = (rest.len(), data.ncols(), exponents.len()) == (k, n + k, n + k)
        && [0, n + k].contains(&noise.len())
        && graded.as_deref().is_none_or(matches)
        && (n.min(has_rows.into())..=n).contains(&data.nrows());
    require(has_shape, "a triangle does not match the model")?;
    let grades = graded.iter().flat_map(|own| own.grades.iter().chain(&own.cancelled));
    let held = graded.iter().flat_map(|own| own.rows.iter().chain(&own.terms));
    let in_range = data.iter().chain(held).chain(rest).all(|entry| entry.is_finite())
        && exponents.iter().chain(grades).all(|e| e.unsigned_abs() < LARGEST_EXPONENT);
    require(in_range, "a triangle is out of range").map(|()| triangle.with_exponents(exponents))
}

fn restore_targets(stored: &Object<'_>) -> PyResult<Vec<usize>> {
    let targets: Vec<usize> = get(stored, "targets")?;
    require(!targets.is_empty() && targets.is_sorted(), "the targets are out of order")
        .map(|()| targets)
}

pub fn store_summary<'py>(py: Python<'py>, summary: &Summary) -> PyResult<Record<'py>> {
    let tiny = |(column, Digits { low, high, bits, holds_sine }): (_, &Digits)| {
        Ok(
            record!(py, "column": column, "low": low, "high": high, "bits": bits, "sine": holds_sine),
        )
    };
    Ok(record!(py,
        "targets": &summary.targets,
        "axes": store_domains(&summary.domains),
        "triangle": store_triangle(py, &summary.triangle)?,
        "powers": summary.powers.as_ref().map(|powers| store_triangle(py, powers)).transpose()?,
        "tiny": summary.tiny.iter().map(tiny).collect::<PyResult<Vec<_>>>()?,
        "lopsided": &summary.lopsided,
        "nobs": summary.rows, "weight": summary.weight, "log_weight": summary.log_weight,
    ))
}

pub fn restore_summary(layout: &Layout, stored: &Object<'_>) -> PyResult<Summary> {
    let (targets, rows, n) = (restore_targets(stored)?, get(stored, "nobs")?, layout.columns());
    let shape = (n, targets.len() + 1 - layout.intercepts);
    let triangle = |stored| restore_triangle(&stored, shape, rows > 0);
    let tiny = |stored: &Object<'_>| {
        let column = get(stored, "column")?;
        require(column < n, "a tiny column does not match the model")?;
        let digits = Digits {
            low: get(stored, "low")?,
            high: get(stored, "high")?,
            bits: get(stored, "bits")?,
            holds_sine: get(stored, "sine")?,
        };
        Ok((column, digits))
    };
    Ok(Summary {
        domains: restore_domains(layout, stored)?,
        triangle: triangle(get(stored, "triangle")?)?,
        powers: get::<Option<_>>(stored, "powers")?.map(triangle).transpose()?,
        condensed: None,
        absorbed: Absorbed::default(),
        tiny: get::<Vec<_>>(stored, "tiny")?.iter().map(tiny).collect::<PyResult<_>>()?,
        lopsided: get(stored, "lopsided")?,
        weight: get(stored, "weight")?,
        log_weight: get(stored, "log_weight")?,
        targets,
        rows,
    })
}

pub fn store_group<'py>(py: Python<'py>, group: &Group) -> PyResult<Record<'py>> {
    let Group { statistics, uncertainty, .. } = group;
    let rows = |&Statistics { rss, sigma, r2, adj_r2, fvalue, aic, bic, .. }| {
        [rss, sigma, r2, adj_r2, fvalue, aic, bic]
    };
    let known = uncertainty.as_ref();
    let roots = |part: fn(&Root) -> &Matrix<f64>| {
        let roots = known.iter().flat_map(|known| &known.roots);
        roots.map(|root| entries(py, part(root))).collect::<PyResult<Vec<_>>>()
    };
    let optional = |matrix: Option<&Matrix<f64>>| matrix.map(|own| entries(py, own)).transpose();
    let each = |pick: fn(&Statistics) -> f64| Vec::from_iter(statistics.iter().map(pick));
    let aliasing = |Aliasing { basis, aliased, weights, tolerance }: &Aliasing| {
        PyResult::Ok(record!(py,
            "basis": basis, "aliased": aliased, "weights": entries(py, weights)?, "tolerance": tolerance,
        ))
    };
    Ok(record!(py,
        "targets": &group.targets, "nobs": group.rows, "rank": group.rank,
        "entangled": &group.aliased, "noise": &group.noise, "constant": &group.constant,
        "edf": each(|own| own.edf), "df_model": each(|own| own.df_model), "r2_within": each(|own| own.r2_within),
        "length": each(|own| own.target_norm), "variation": each(|own| own.centred_norm),
        "iterations": &group.iterations,
        "axes": store_domains(&group.domains),
        "coef": entries(py, &group.coef)?,
        "internal": entries(py, &group.coef_on_domains)?,
        "statistics": entries(py, &tabulate(7, statistics.len(), |i, j| rows(&statistics[j])[i])?)?,
        "roots": roots(|root| &root.added)?, "removed": roots(|root| &root.removed)?,
        "df": group.test_df(), "counts": known.map_or(&[][..], |known| &known.counts),
        "scales": known.map_or(&[][..], |known| &known.scales),
        "floors": known.map_or(&[][..], |known| &known.floors),
        "stderr": optional(known.map(|known| &known.stderr))?,
        "classical": optional(known.and_then(|known| known.classical.as_ref()))?,
        "column_edf": &group.column_edf, "spreads": &group.spreads,
        "aliasing": group.aliasing.as_ref().map(aliasing).transpose()?,
        "unknown": optional(known.and_then(|known| known.unit_leverage_directions.as_ref()))?,
        "effects": group.effects.as_ref().map(|own| store_effects(py, own)).transpose()?,
    ))
}

fn store_effects<'py>(py: Python<'py>, effects: &FixedEffects) -> PyResult<Record<'py>> {
    let factor = |Effect { codes, values, components }: &Effect| {
        Ok(
            record!(py, "codes": codes, "values": entries(py, values)?, "components": Vec::from_iter(components.iter().map(|own| &own.of))),
        )
    };
    let factors = effects.factors.iter().map(factor).collect::<PyResult<Vec<_>>>()?;
    Ok(record!(py, "factors": factors, "singletons": effects.singletons))
}

fn restore_effects(stored: &Object<'_>, targets: usize) -> PyResult<FixedEffects> {
    let mut factors = Vec::<Effect>::new();
    for stored in get::<Vec<Object<'_>>>(stored, "factors")? {
        let (codes, Entries(values)): (Vec<u32>, _) =
            (get(&stored, "codes")?, get(&stored, "values")?);
        let pairs: Vec<[Vec<u32>; 2]> = get(&stored, "components")?;
        let fits = codes.is_sorted()
            && (codes.is_empty()
                || (values.shape(), pairs.len()) == ((codes.len(), targets), factors.len()))
            && factors
                .iter()
                .zip(&pairs)
                .all(|(other, of)| [of[0].len(), of[1].len()] == [other.codes.len(), codes.len()]);
        require(fits, "its effects do not match their levels")?;
        factors.push(Effect {
            codes,
            values,
            components: pairs.into_iter().map(|of| Components { of }).collect(),
        });
    }
    Ok(FixedEffects { factors, singletons: get(stored, "singletons")? })
}

pub fn restore_group(layout: &Layout, stored: &Object<'_>) -> PyResult<Group> {
    const MISFIT: &str = "its coefficients do not match its columns";
    let (targets, rows, edf) =
        (restore_targets(stored)?, get(stored, "nobs")?, get::<Vec<f64>>(stored, "edf")?);
    let (n, k) = (layout.columns(), targets.len());
    let by_target = |key, height| {
        let Entries(matrix) = get(stored, key)?;
        require(matrix.shape() == (height, k) && edf.len() == k, MISFIT).map(|()| matrix)
    };
    let columns = |stored, key| {
        let columns: Vec<usize> = get(stored, key)?;
        require(columns.iter().all(|&j| j < n), MISFIT).map(|()| columns)
    };
    let root = |Entries(root)| require(root.nrows() == n, MISFIT).map(|()| root);
    let aliasing: Option<Object<'_>> = get(stored, "aliasing")?;
    let aliasing = aliasing.as_ref().map(|stored| {
        let (basis, aliased) = (columns(stored, "basis")?, columns(stored, "aliased")?);
        let (Entries(weights), tolerance): (_, Vec<f64>) =
            (get(stored, "weights")?, get(stored, "tolerance")?);
        require(
            weights.shape() == (basis.len(), aliased.len()) && tolerance.len() == aliased.len(),
            MISFIT,
        )?;
        PyResult::Ok(Aliasing { basis, aliased, weights, tolerance })
    });
    let optional = |key| get::<Option<Entries>>(stored, key)?.map(root).transpose();
    let (added, removed): (Vec<Entries>, Vec<Entries>) =
        (get(stored, "roots")?, get(stored, "removed")?);
    let (scales, df, counts): (Vec<f64>, _, _) =
        (get(stored, "scales")?, get(stored, "df")?, get(stored, "counts")?);
    let (classical, unknown) = (optional("classical")?, optional("unknown")?);
    let uncertainty = get::<Option<Object<'_>>>(stored, "stderr")?.map(|_| {
        require(
            [1, k].contains(&added.len()) && removed.len() == added.len() && scales.len() == k,
            MISFIT,
        )?;
        let both = |(added, removed)| Ok(Root { added: root(added)?, removed: root(removed)? });
        let roots = added.into_iter().zip(removed).map(both).collect::<PyResult<_>>()?;
        PyResult::Ok(Uncertainty {
            roots,
            scales,
            stderr: by_target("stderr", n)?,
            df,
            counts,
            classical,
            unit_leverage_directions: unknown,
            floors: get(stored, "floors")?,
            without_variance: Vec::new(),
        })
    });
    let floats = |key, count| {
        get::<Vec<f64>>(stored, key)
            .and_then(|own| require(own.len() == count, MISFIT).map(|()| own))
    };
    let (numbers, df_model, r2_within) =
        (by_target("statistics", 7)?, floats("df_model", k)?, floats("r2_within", k)?);
    let (length, variation) = (floats("length", k)?, floats("variation", k)?);
    let statistics = |j: usize| Statistics {
        df_model: df_model[j],
        r2_within: r2_within[j],
        target_norm: length[j],
        centred_norm: variation[j],
        ..Statistics::from_parts(std::array::from_fn(|i| numbers[(i, j)]), rows, edf[j])
    };
    let effects: Option<Object<'_>> = get(stored, "effects")?;
    require(effects.is_none() || layout.intercepts > 0, MISFIT)?;
    Ok(Group {
        rank: get(stored, "rank")?,
        coef: by_target("coef", n)?,
        aliased: columns(stored, "entangled")?,
        noise: columns(stored, "noise")?,
        constant: columns(stored, "constant")?,
        is_approximate: false,
        refused_task: None,
        statistics: (0..k).map(statistics).collect(),
        iterations: get(stored, "iterations")?,
        domains: restore_domains(layout, stored)?,
        coef_on_domains: by_target("internal", n)?,
        uncertainty: uncertainty.transpose()?,
        aliasing: aliasing.transpose()?,
        column_edf: get(stored, "column_edf")?,
        spreads: floats("spreads", n).or_else(|_| floats("spreads", n * k))?,
        effects: effects.map(|own| restore_effects(&own, k)).transpose()?,
        targets,
        rows,
    })
}
