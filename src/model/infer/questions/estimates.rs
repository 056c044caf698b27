//! The estimates of linear functions of the coefficients, with their standard errors.

use super::functions::{LinearFunctions, stderr_of};
use super::identification::NullSpace;
use super::restrictions::{by_covariance, rounding_of_exact_fit};
use crate::error::Result;
use crate::factor::dense::inner;
use crate::matrix::{Columns, ColumnsMut, Matrix, copy_into, tabulate, zeros};
use crate::model::{Fitted, Group, Root};

/// The most weights that are held at once for the differences between functions.
const WEIGHTS_PER_BLOCK: usize = 1 << 22;

/// The number of results for each function: its estimate, its standard error, and the degrees of
/// freedom of their ratio.
const ESTIMATE_FIELDS: usize = 3;

/// Returns a column for each target, with the results of one function after another: its estimate, its
/// standard error and its degrees of freedom.
///
/// A function that the data do not identify is NaN. So is a standard error that the covariance
/// cannot give, such as that of a function which includes the mean of the absorbed effects.
pub fn estimate(fitted: &Fitted, functions: &LinearFunctions<'_>) -> Result<Matrix<f64>> {
    let lone_coefficients = lone_coefficients(functions);
    fitted.gather(|group| {
        if group.is_blank() {
            let height = ESTIMATE_FIELDS * functions.count();
            return tabulate(height, group.targets.len(), |_, _| f64::NAN);
        }
        let weights = functions.weights_on(&fitted.layout, &group.domains)?;
        let mut values = inner(weights.all(), group.coef_on_domains()?.all())?;
        // A plain coefficient was converted in double-double, from more digits than the fit keeps.
        for &(function, j) in &lone_coefficients {
            for target in 0..values.ncols() {
                values[(function, target)] =
                    functions.weights[(j, function)] * group.coef[(j, target)];
            }
        }
        // Combinations of coefficients keep the errors that their covariance matrix gives.
        let lacks_error = if functions.are_averages {
            group.uncertainty()?.rests_on_lone_level(weights.all())?
        } else {
            vec![false; functions.count()]
        };
        with_errors(group, &weights, &values, lacks_error)
    })
}

/// Lists each function that is a multiple of one plain coefficient, with that coefficient.
fn lone_coefficients(functions: &LinearFunctions<'_>) -> Vec<(usize, usize)> {
    if !functions.domains.is_empty() {
        return Vec::new();
    }
    let lone_coefficient = |function: usize| {
        let weights = functions.weights.col(function);
        let mut used = (0..weights.len()).filter(|&j| weights[j] != 0.0);
        let first = used.next()?;
        if used.next().is_none() { Some((function, first)) } else { None }
    };
    (0..functions.count()).filter_map(lone_coefficient).collect()
}

/// Completes the `values` of the functions that have these `weights` on a group's domains. Those that
/// `lacks_error` marks are already known to have no standard error.
fn with_errors(
    group: &Group,
    weights: &Matrix<f64>,
    values: &Matrix<f64>,
    mut lacks_error: Vec<bool>,
) -> Result<Matrix<f64>> {
    let uncertainty = group.uncertainty()?;
    let count = weights.ncols();
    let is_identified = match NullSpace::of(group)? {
        Some(null_space) => null_space.identifies(weights.all(), uncertainty.classical_root(0))?,
        None => vec![true; count],
    };
    for (function, rests) in
        uncertainty.rests_on_unit_leverage(weights.all())?.into_iter().enumerate()
    {
        lacks_error[function] |=
            rests || (group.effects.is_some() && weights[(0, function)] != 0.0);
    }
    let df = uncertainty.df_of(weights.all())?;
    let classical_stderr = match &uncertainty.classical {
        Some(root) => Some(stderr_of(weights.all(), root, &zeros(0, 0)?)?),
        None => None,
    };
    by_covariance(group, ESTIMATE_FIELDS * count, |targets| {
        let Root { added, removed } = uncertainty.root(targets.start);
        let unit_stderr = stderr_of(weights.all(), added, removed)?;
        let classical_stderr = classical_stderr.as_ref().unwrap_or(&unit_stderr);
        let floor = uncertainty.unscaled_floor(targets.start);
        let mut results = zeros(ESTIMATE_FIELDS * count, targets.len())?;
        for (i, target) in targets.enumerate() {
            let rounding = rounding_of_exact_fit(group, target);
            for (function, fields) in results.col_mut(i).chunks_mut(ESTIMATE_FIELDS).enumerate() {
                let mut value = values[(function, target)];
                let mut stderr = unit_stderr[function] * uncertainty.scales[target];
                if value.abs() < rounding * classical_stderr[function] {
                    value = 0.0;
                }
                if lacks_error[function]
                    || unit_stderr[function] < floor * classical_stderr[function]
                {
                    stderr = f64::NAN;
                }
                if is_identified[function] {
                    fields.copy_from_slice(&[value, stderr, df[function]]);
                } else {
                    fields.fill(f64::NAN);
                }
            }
        }
        Ok(results)
    })
}

/// Lists the pairs of a family of `members`: each earlier member with each later one.
pub fn pairs_among(members: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..members).flat_map(move |earlier| (earlier + 1..members).map(move |later| (earlier, later)))
}

/// Returns what [`estimate`] does, for the difference of each [pair](pairs_among) in each family. A
/// family is a run of `members` functions. The weights are subtracted and not the estimates, so that
/// whatever two functions share cancels exactly.
pub fn estimate_pairs(
    fitted: &Fitted,
    functions: &LinearFunctions<'_>,
    members: usize,
) -> Result<Matrix<f64>> {
    let weights = &functions.weights;
    let of_family = |first| pairs_among(members).map(move |(a, b)| (first + a, first + b));
    let pairs = Vec::from_iter((0..functions.count()).step_by(members).flat_map(of_family));
    let of_block = |pairs: &[(usize, usize)]| {
        let differences = tabulate(weights.nrows(), pairs.len(), |j, pair| {
            let (earlier, later) = pairs[pair];
            weights[(j, earlier)] - weights[(j, later)]
        })?;
        estimate(fitted, &LinearFunctions { weights: differences, ..*functions })
    };
    let block_pairs = WEIGHTS_PER_BLOCK.div_ceil(weights.nrows());
    if pairs.len() <= block_pairs {
        return of_block(&pairs);
    }
    let mut results = zeros(ESTIMATE_FIELDS * pairs.len(), fitted.targets())?;
    for (first, pairs) in (0..).step_by(block_pairs).zip(pairs.chunks(block_pairs)) {
        let block = of_block(pairs)?;
        copy_into(results.rows_mut(ESTIMATE_FIELDS * first, block.nrows()), block.all());
    }
    Ok(results)
}
