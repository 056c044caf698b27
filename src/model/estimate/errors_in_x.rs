//! The fit with known errors in the inputs. Least squares gives the rank and the start, and
//! [reweighting](crate::solve::reweighted::distance) the answer.

use super::fitter::{Estimate, Fitter, LossDetails};
use crate::design::{Design, Rows, Table, fold_rows};
use crate::error::{Error, Result};
use crate::kernel::{largest_magnitude, vectorized};
use crate::matrix::{Columns, ColumnsMut, View};
use crate::solve::reweighted::distance::{PlainFit, UncertainRows, nearest_plane, vertical};

/// Turns `start`, the least-squares estimate that takes the inputs as exact, into the nearest plane.
pub fn solve(fitter: &Fitter<'_>, mut start: Estimate) -> Result<Estimate> {
    let layout = fitter.layout;
    let data = fitter.rows()?;
    let (Some(deviations), Some(weights)) = (&data.structure.sigma_x, &data.weights) else {
        return Err(Error::Invalid("errors in x need both sigma_x and sigma".into()));
    };
    if deviations.shape().1 + layout.intercepts != layout.columns() {
        return Err(Error::Invalid("sigma_x does not match the columns".into()));
    }
    // A dependency among uncertain columns is a vertical plane through every row.
    let is_uncertain = uncertain_columns(deviations)?;
    let mut aliased_inputs = start.aliased.iter().filter_map(|j| j.checked_sub(layout.intercepts));
    if aliased_inputs.any(|input| is_uncertain[input]) {
        return Err(vertical());
    }

    let (triangle, inverse) = start.factors.as_ref().expect("least squares keeps its factors");
    let basis = inverse.shortest_root(triangle)?;
    let design = Design { layout, domains: &start.domains, x: &data.x };
    let to_plain = layout.change(&[], &start.domains);
    let uncertain_inputs = Vec::from_iter((0..is_uncertain.len()).filter(|&j| is_uncertain[j]));
    let targets = start.coef.ncols();
    start.iterations = vec![0; targets];
    start.details = vec![LossDetails::Distance; targets];
    for target in 0..targets {
        if start.residual_norm[target] == 0.0 || uncertain_inputs.is_empty() {
            continue;
        }
        let y = data.y.with_columns(&[target]);
        let plane = nearest_plane(
            UncertainRows { design, y: &y, weights, deviations },
            &uncertain_inputs,
            PlainFit {
                coef: start.coef_on_domains.col(target),
                residual_norm: start.residual_norm[target],
                basis: &basis,
                condition: inverse.extremes.cond(),
            },
        )?;
        start.coef_on_domains.col_mut(target).copy_from_slice(&plane.coef);
        let plain = to_plain.apply(start.coef_on_domains.columns(target, 1), None)?;
        start.coef.set_column(target, &plain.column(0));
        start.residual_norm[target] = plane.distance;
        start.iterations[target] = plane.corrections;
    }
    Ok(start)
}

/// Returns whether each column of standard deviations has one above zero. One that is negative or
/// not finite is an error.
fn uncertain_columns(deviations: &Table<'_>) -> Result<Vec<bool>> {
    let is_valid = |deviation: &f64| (0.0..f64::INFINITY).contains(deviation);
    let check = |is_uncertain: &mut Vec<bool>, start, tile: View<'_, f64>| {
        for (column, is_uncertain) in is_uncertain.iter_mut().enumerate() {
            let values = tile.col(column);
            let are_valid = vectorized(
                #[inline(always)]
                || values.iter().fold(true, |all, value| all & is_valid(value)),
            );
            if !are_valid {
                let at = values.iter().take_while(|value| is_valid(value)).count();
                let row = deviations.rows().row(start + at);
                return Err(if values[at].is_finite() {
                    Error::Invalid(format!(
                        "sigma_x must not be negative, but row {row}, column {column} has {}",
                        values[at]
                    ))
                } else {
                    Error::NotFinite { input: "sigma_x", row, column }
                });
            }
            *is_uncertain |= largest_magnitude(values) > 0.0;
        }
        Ok(())
    };
    let either = |a: Vec<bool>, b: Vec<bool>| a.iter().zip(b).map(|(a, b)| a | b).collect();
    fold_rows(deviations, vec![false; deviations.shape().1], check, either)
}
