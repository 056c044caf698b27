//! Summaries and fits as built-in Python values, in the format that `docs/storage.md` describes.
//! Each key is spelt out here, so that renaming a field cannot change the format.

use std::collections::BTreeSet;
use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::bindings::call::require;
use crate::bindings::results::{Object, Record, record};
use crate::design::tiny::Digits;
use crate::design::{Domain, Layout};
use crate::factor::Graded;
use crate::factor::triangle::Triangle;
use crate::matrix::{Columns, Matrix, adjoint_of, tabulate};
use crate::model::summary::{Absorbed, Summary};
use crate::model::{
    Aliasing, Dependency, Effect, FixedEffects, Group, Root, Satterthwaite, SlopeEffect,
    Statistics, Uncertainty,
};
use crate::solve::iterative::effects::Components;

/// Extracts the value of `key` from a stored record.
fn get<'py, V: FromPyObjectOwned<'py>>(stored: &Object<'py>, key: &str) -> PyResult<V> {
    stored.get_item(key)?.extract().map_err(Into::into)
}

/// A matrix that is read from the record which [`store_matrix`] writes.
struct StoredMatrix(Matrix<f64>);

/// Stores a matrix as its shape and its little-endian bytes, in C order.
fn store_matrix<'py>(py: Python<'py>, matrix: &Matrix<f64>) -> PyResult<Record<'py>> {
    let by_rows = adjoint_of(matrix.all())?;
    let bytes = PyBytes::new_with(py, size_of_val(by_rows.as_slice()), |bytes| {
        let (words, _) = bytes.as_chunks_mut();
        for (word, x) in words.iter_mut().zip(&by_rows) {
            *word = x.to_le_bytes();
        }
        Ok(())
    })?;
    Ok(record!(py, "shape": matrix.shape(), "float64": bytes))
}

impl FromPyObject<'_, '_> for StoredMatrix {
    type Error = PyErr;

    fn extract(stored: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let (rows, columns): (usize, usize) = get(&stored, "shape")?;
        let bytes: Bound<'_, PyBytes> = get(&stored, "float64")?;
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
    let Triangle { data, rss, amplification, noise, graded, .. } = triangle;
    let store_graded = |Graded { rows, terms, order, grades, cancelled }: &_| -> PyResult<_> {
        Ok(record!(py,
            "entries": store_matrix(py, rows)?, "terms": store_matrix(py, terms)?,
            "order": order, "grades": grades, "cancelled": cancelled,
        ))
    };
    let exponents = Vec::from_iter((0..data.ncols()).map(|j| triangle.exponent(j)));
    Ok(record!(py,
        "entries": store_matrix(py, data)?, "rest": rss, "exponents": exponents,
        "excess": amplification, "noise": noise,
        "graded": graded.as_deref().map(store_graded).transpose()?,
    ))
}

/// Restores a triangle, which must have `n` unknowns and `k` right-hand sides, and at least one row
/// if `has_rows`.
fn restore_triangle(
    stored: &Object<'_>,
    (n, k): (usize, usize),
    has_rows: bool,
) -> PyResult<Triangle<f64>> {
    /// A limit on stored exponents. It is beyond the range of `f64` twice over, which no scaling
    /// reaches.
    const LARGEST_EXPONENT: u32 = 1 << 13;
    let StoredMatrix(data) = get(stored, "entries")?;
    let exponents: Vec<i32> = get(stored, "exponents")?;
    let mut triangle = Triangle::new(data, get(stored, "rest")?);
    triangle.amplification = get(stored, "excess")?;
    triangle.noise = get(stored, "noise")?;
    if let Some(stored) = get::<Option<Object<'_>>>(stored, "graded")? {
        let StoredMatrix(rows) = get(&stored, "entries")?;
        let StoredMatrix(terms) = get(&stored, "terms")?;
        let order = get(&stored, "order")?;
        let grades = get(&stored, "grades")?;
        triangle.graded = Some(Box::new(Graded {
            rows,
            terms: terms.abs(),
            order,
            grades,
            cancelled: get(&stored, "cancelled")?,
        }));
    }
    let Triangle { data, rss, noise, graded, .. } = &triangle;
    let matches = |Graded { rows, terms, order, grades, .. }: &_| {
        [rows.shape(), terms.shape()] == [data.shape(); 2]
            && (grades.len(), order.len()) == (data.nrows(), n)
            && BTreeSet::from_iter(order.iter().copied()).into_iter().eq(0..n)
    };
    let has_shape = (rss.len(), data.ncols(), exponents.len()) == (k, n + k, n + k)
        && [0, n + k].contains(&noise.len())
        && graded.as_deref().is_none_or(matches)
        && (n.min(has_rows.into())..=n).contains(&data.nrows());
    require(has_shape, "a triangle does not match the model")?;
    let grades = graded.iter().flat_map(|graded| graded.grades.iter().chain(&graded.cancelled));
    let graded_entries = graded.iter().flat_map(|graded| graded.rows.iter().chain(&graded.terms));
    let in_range = data.iter().chain(graded_entries).chain(rss).all(|entry| entry.is_finite())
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
    let targets = restore_targets(stored)?;
    let rows = get(stored, "nobs")?;
    let n = layout.columns();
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
    let statistics = &group.statistics;
    let uncertainty = group.uncertainty.as_ref();
    let first_fields = |&Statistics { rss, sigma, r2, adj_r2, fvalue, aic, bic, .. }| {
        [rss, sigma, r2, adj_r2, fvalue, aic, bic]
    };
    let roots = |part: fn(&Root) -> &Matrix<f64>| {
        let roots = uncertainty.iter().flat_map(|uncertainty| &uncertainty.roots);
        roots.map(|root| store_matrix(py, part(root))).collect::<PyResult<Vec<_>>>()
    };
    let optional =
        |matrix: Option<&Matrix<f64>>| matrix.map(|matrix| store_matrix(py, matrix)).transpose();
    let per_target = |pick: fn(&Statistics) -> f64| Vec::from_iter(statistics.iter().map(pick));
    let aliasing = |Aliasing { basis, aliased, weights, tolerance, total_weight }: &Aliasing| {
        PyResult::Ok(record!(py,
            "basis": basis, "aliased": aliased,
            "weights": store_matrix(py, weights)?, "tolerance": tolerance, "weight": total_weight,
        ))
    };
    let table = || tabulate(7, statistics.len(), |i, j| first_fields(&statistics[j])[i]);
    let directions =
        uncertainty.and_then(|uncertainty| uncertainty.unit_leverage_directions.as_ref());
    let stored = record!(py,
        "targets": &group.targets, "nobs": group.rows, "rank": group.rank,
        "entangled": &group.aliased, "noise": &group.noise, "constant": &group.constant,
        "edf": per_target(|statistics| statistics.edf),
        "df_model": per_target(|statistics| statistics.df_model),
        "r2_within": per_target(|statistics| statistics.r2_within),
        "length": per_target(|statistics| statistics.target_norm),
        "variation": per_target(|statistics| statistics.centred_norm),
        "iterations": &group.iterations, "robust_scales": &group.robust_scales,
        "axes": store_domains(&group.domains),
        "coef": store_matrix(py, &group.coef)?,
        "internal": store_matrix(py, &*group.coef_on_domains()?)?,
        "statistics": store_matrix(py, &table()?)?,
        "roots": roots(|root| &root.added)?, "removed": roots(|root| &root.removed)?,
        "df": group.test_df(),
        "counts": uncertainty.map_or(&[][..], |uncertainty| &uncertainty.counts),
        "scales": uncertainty.map_or(&[][..], |uncertainty| &uncertainty.scales),
        "floors": uncertainty.map_or(&[][..], |uncertainty| &uncertainty.floors),
        "stderr": optional(group.stderr()?.as_ref())?,
        "classical": optional(uncertainty.and_then(|uncertainty| uncertainty.classical.as_ref()))?,
        "column_edf": &group.column_edf, "spreads": &group.spreads,
        "aliasing": group.aliasing.as_ref().map(aliasing).transpose()?,
        "unknown": optional(directions)?,
        "effects": group.effects.as_ref().map(|effects| store_effects(py, effects)).transpose()?,
    );
    if let Some(lone) =
        uncertainty.and_then(|uncertainty| uncertainty.lone_level_directions.as_ref())
    {
        stored.set_item("lone_levels", store_matrix(py, lone)?)?;
    }
    if let Some(source) = uncertainty.and_then(|uncertainty| uncertainty.satterthwaite.as_ref()) {
        stored.set_item("satterthwaite", store_satterthwaite(py, source, group.overall_df())?)?;
    }
    Ok(stored)
}

fn store_satterthwaite<'py>(
    py: Python<'py>,
    source: &Satterthwaite,
    overall_df: f64,
) -> PyResult<Record<'py>> {
    Ok(record!(py,
        "basis_size": source.basis_size, "overall_df": overall_df,
        "variances": store_matrix(py, &source.variances)?,
        "separate": store_matrix(py, &source.separate)?,
        "pooled": store_matrix(py, &source.pooled)?,
        "self_pairs": store_matrix(py, &source.self_pairs)?,
    ))
}

/// Restores what [`store_satterthwaite`] stored, which must go with this `classical` root.
fn restore_satterthwaite(
    stored: &Object<'_>,
    classical: Option<&Matrix<f64>>,
) -> PyResult<Arc<Satterthwaite>> {
    let matrix = |key| get(stored, key).map(|StoredMatrix(matrix)| matrix);
    let source = Satterthwaite {
        basis_size: get(stored, "basis_size")?,
        variances: matrix("variances")?,
        separate: matrix("separate")?,
        pooled: matrix("pooled")?,
        self_pairs: matrix("self_pairs")?,
    };
    let matches = classical.is_some_and(|root| source.matches(root.ncols()));
    require(matches, "its degrees of freedom do not match its columns").map(|()| Arc::new(source))
}

fn store_effects<'py>(py: Python<'py>, effects: &FixedEffects) -> PyResult<Record<'py>> {
    let factor = |Effect { codes, values, components, .. }: &Effect| {
        let components = Vec::from_iter(components.iter().map(|pair| &pair.of));
        Ok(
            record!(py, "codes": codes, "values": store_matrix(py, values)?, "components": components),
        )
    };
    let factors = effects.factors.iter().map(factor).collect::<PyResult<Vec<_>>>()?;
    let stored = record!(py, "factors": &factors, "singletons": effects.singletons);
    if !effects.slopes.is_empty() {
        for (stored, effect) in factors.iter().zip(&effects.factors) {
            stored.set_item("remainders", store_matrix(py, &effect.remainders)?)?;
        }
        let slopes = effects.slopes.iter().map(|slope| store_slope(py, slope));
        stored.set_item("slopes", slopes.collect::<PyResult<Vec<_>>>()?)?;
    }
    Ok(stored)
}

fn store_slope<'py>(py: Python<'py>, slope: &SlopeEffect) -> PyResult<Record<'py>> {
    let dependencies = Vec::from_iter(
        slope.dependencies.iter().map(|each| (each.level, &each.weights, each.constant, each.size)),
    );
    Ok(record!(py,
        "codes": &slope.codes, "values": store_matrix(py, &slope.values)?, "dependencies": dependencies,
    ))
}

fn restore_slope(stored: &Object<'_>, targets: usize) -> PyResult<SlopeEffect> {
    let codes: Vec<u32> = get(stored, "codes")?;
    let StoredMatrix(values) = get(stored, "values")?;
    require(
        codes.is_sorted() && (codes.is_empty() || values.shape() == (codes.len(), targets)),
        "its slopes do not match their levels",
    )?;
    let dependency =
        |(level, weights, constant, size)| Dependency { level, weights, constant, size };
    let dependencies = get::<Vec<_>>(stored, "dependencies")?.into_iter().map(dependency).collect();
    Ok(SlopeEffect { codes, values, dependencies })
}

fn restore_effects(stored: &Object<'_>, targets: usize) -> PyResult<FixedEffects> {
    let mut slopes = Vec::new();
    if stored.contains("slopes")? {
        for stored in get::<Vec<Object<'_>>>(stored, "slopes")? {
            slopes.push(restore_slope(&stored, targets)?);
        }
    }
    let mut factors = Vec::<Effect>::new();
    for stored in get::<Vec<Object<'_>>>(stored, "factors")? {
        let codes: Vec<u32> = get(&stored, "codes")?;
        let StoredMatrix(values) = get(&stored, "values")?;
        let pairs: Vec<[Vec<u32>; 2]> = get(&stored, "components")?;
        let mut remainders = Matrix::zeros(0, 0);
        if !slopes.is_empty() {
            StoredMatrix(remainders) = get(&stored, "remainders")?;
        }
        let is_consistent = codes.is_sorted()
            && (slopes.is_empty() || remainders.shape() == values.shape())
            && (codes.is_empty()
                || (values.shape(), pairs.len()) == ((codes.len(), targets), factors.len()))
            && factors.iter().zip(&pairs).all(|(earlier, [of_earlier, of_this])| {
                of_earlier.len() == earlier.codes.len() && of_this.len() == codes.len()
            });
        require(is_consistent, "its effects do not match their levels")?;
        factors.push(Effect {
            codes,
            values,
            remainders,
            components: pairs.into_iter().map(|of| Components { of }).collect(),
        });
    }
    Ok(FixedEffects { factors, slopes, singletons: get(stored, "singletons")? })
}

pub fn restore_group(layout: &Layout, stored: &Object<'_>) -> PyResult<Group> {
    const SHAPE_MISMATCH: &str = "its coefficients do not match its columns";
    let targets = restore_targets(stored)?;
    let rows = get(stored, "nobs")?;
    let edf: Vec<f64> = get(stored, "edf")?;
    let n = layout.columns();
    let k = targets.len();
    let by_target = |key, height| {
        let StoredMatrix(matrix) = get(stored, key)?;
        require(matrix.shape() == (height, k) && edf.len() == k, SHAPE_MISMATCH).map(|()| matrix)
    };
    let columns = |stored, key| {
        let columns: Vec<usize> = get(stored, key)?;
        require(columns.iter().all(|&j| j < n), SHAPE_MISMATCH).map(|()| columns)
    };
    let root = |StoredMatrix(root)| require(root.nrows() == n, SHAPE_MISMATCH).map(|()| root);
    let aliasing: Option<Object<'_>> = get(stored, "aliasing")?;
    let aliasing = aliasing.as_ref().map(|stored| {
        let basis = columns(stored, "basis")?;
        let aliased = columns(stored, "aliased")?;
        let StoredMatrix(weights) = get(stored, "weights")?;
        let tolerance: Vec<f64> = get(stored, "tolerance")?;
        require(
            weights.shape() == (basis.len(), aliased.len()) && tolerance.len() == aliased.len(),
            SHAPE_MISMATCH,
        )?;
        let total_weight =
            if stored.contains("weight")? { get(stored, "weight")? } else { rows as f64 };
        PyResult::Ok(Aliasing { basis, aliased, weights, tolerance, total_weight })
    });
    let optional = |key| get::<Option<StoredMatrix>>(stored, key)?.map(root).transpose();
    let added: Vec<StoredMatrix> = get(stored, "roots")?;
    let removed: Vec<StoredMatrix> = get(stored, "removed")?;
    let scales: Vec<f64> = get(stored, "scales")?;
    let df = get(stored, "df")?;
    let counts = get(stored, "counts")?;
    let classical = optional("classical")?;
    let mut satterthwaite = None;
    let mut overall_df = None;
    if stored.contains("satterthwaite")? {
        let stored = stored.get_item("satterthwaite")?;
        satterthwaite = Some(restore_satterthwaite(&stored, classical.as_ref())?);
        overall_df = get(&stored, "overall_df")?;
    }
    let unit_leverage_directions = optional("unknown")?;
    let lone_level_directions =
        if stored.contains("lone_levels")? { optional("lone_levels")? } else { None };
    let uncertainty = get::<Option<Object<'_>>>(stored, "stderr")?.map(|_| {
        require(
            [1, k].contains(&added.len()) && removed.len() == added.len() && scales.len() == k,
            SHAPE_MISMATCH,
        )?;
        let restore_root =
            |(added, removed)| Ok(Root { added: root(added)?, removed: root(removed)? });
        let roots = added.into_iter().zip(removed).map(restore_root).collect::<PyResult<_>>()?;
        PyResult::Ok(Uncertainty {
            roots,
            scales,
            stderr: by_target("stderr", n)?,
            unit_stderr: Vec::new(),
            df,
            satterthwaite,
            overall_df,
            counts,
            classical,
            unit_leverage_directions,
            lone_level_directions,
            floors: get(stored, "floors")?,
            without_variance: Vec::new(),
        })
    });
    let floats = |key, count| {
        get::<Vec<f64>>(stored, key)
            .and_then(|values| require(values.len() == count, SHAPE_MISMATCH).map(|()| values))
    };
    let first_fields = by_target("statistics", 7)?;
    let df_model = floats("df_model", k)?;
    let r2_within = floats("r2_within", k)?;
    let length = floats("length", k)?;
    let variation = floats("variation", k)?;
    let statistics = |j: usize| Statistics {
        df_model: df_model[j],
        r2_within: r2_within[j],
        target_norm: length[j],
        centred_norm: variation[j],
        ..Statistics::from_parts(std::array::from_fn(|i| first_fields[(i, j)]), rows, edf[j])
    };
    let effects: Option<Object<'_>> = get(stored, "effects")?;
    require(effects.is_none() || layout.intercepts > 0, SHAPE_MISMATCH)?;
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
        robust_scales: floats("robust_scales", 0).or_else(|_| floats("robust_scales", k))?,
        domains: restore_domains(layout, stored)?,
        leading_coef_on_domains: by_target("internal", n)?,
        uncertainty: uncertainty.transpose()?,
        aliasing: aliasing.transpose()?,
        column_edf: get(stored, "column_edf")?,
        spreads: floats("spreads", n).or_else(|_| floats("spreads", n * k))?,
        effects: effects.map(|effects| restore_effects(&effects, k)).transpose()?,
        targets,
        rows,
    })
}
