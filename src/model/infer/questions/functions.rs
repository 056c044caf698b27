//! Linear functions of the coefficients, and their form on the columns of other domains.
//!
//! If the design on new domains is the old one times `M`, then the old coefficients are `M` times
//! the new ones, and the function with the weights `l` has the new weights `Mᵀ l`.

use crate::design::{Change, Domain, Layout};
use crate::double::Double;
use crate::error::Result;
use crate::factor::dense::inner;
use crate::matrix::{Columns, ColumnsMut, Matrix, View, copy_of, tabulate, zeros};
use crate::model::infer::covariance::net_length;
use crate::model::{Fitted, Root};
use crate::scalar::norm;
use crate::{interrupt, parallel};

/// Linear functions of the coefficients that the design has on some domains.
pub struct LinearFunctions<'a> {
    /// A column for each function, with a row for each column of the design.
    pub weights: Matrix<f64>,
    /// The domains, or none for functions of the plain coefficients.
    pub domains: &'a [Domain],
    /// Whether they are made from rows of the design, as means and slopes are.
    pub are_averages: bool,
}

/// The domains on which rows of the design are made for all targets at once. They are those of the
/// group with the most observations, among the groups that have any.
pub fn shared_domains(fitted: &Fitted) -> &[Domain] {
    let with_domains = fitted.groups.iter().filter(|group| !group.domains.is_empty());
    with_domains.max_by_key(|group| group.rows).map_or(&[], |group| &group.domains)
}

/// Returns `Gᵀ L`, for a covariance's `root` and the weights of some `functions`. Its columns have the
/// functions' standard errors as their norms. Contrasts of levels have few weights that are not zero,
/// and then only those are visited.
pub(super) fn images_of(functions: View<'_, f64>, root: &Matrix<f64>) -> Result<Matrix<f64>> {
    /// A dense product is as fast as a sparse one in which one weight in this many is not zero.
    const DENSE_ADVANTAGE: usize = 16;
    /// The functions of one task.
    const IMAGES_PER_TASK: usize = 32;
    let (n, count) = functions.shape();
    let mut uses = vec![0; n];
    for function in 0..count {
        let weights = functions.col(function);
        uses.iter_mut()
            .zip(weights)
            .for_each(|(uses, &weight)| *uses += usize::from(weight != 0.0));
    }
    let entries: usize = uses.iter().sum();
    if DENSE_ADVANTAGE * entries > n * count || entries == 0 || root.is_empty() {
        return inner(root.all(), functions);
    }
    let used = Vec::from_iter((0..n).filter(|&j| uses[j] > 0));
    let used_rows = tabulate(root.ncols(), used.len(), |i, place| root[(used[place], i)])?;
    let work = (2 * DENSE_ADVANTAGE * entries * root.ncols()) as f64;
    parallel::by_columns((root.ncols(), count), IMAGES_PER_TASK, work, |first, mut images| {
        for function in 0..images.ncols() {
            let weights = functions.col(first + function);
            for (place, &j) in used.iter().enumerate().filter(|&(_, &j)| weights[j] != 0.0) {
                let terms = images.col_mut(function).iter_mut().zip(used_rows.col(place));
                terms.for_each(|(sum, entry)| *sum += weights[j] * entry);
            }
        }
        Ok(())
    })
}

/// The standard errors of some `functions`, under the covariance `added addedᵀ - removed removedᵀ`.
pub(super) fn stderr_of(
    functions: View<'_, f64>,
    added: &Matrix<f64>,
    removed: &Matrix<f64>,
) -> Result<Vec<f64>> {
    let norms = |root: &Matrix<f64>| -> Result<Vec<f64>> {
        if root.is_empty() {
            return Ok(vec![0.0; functions.ncols()]);
        }
        let images = images_of(functions, root)?;
        Ok((0..images.ncols()).map(|j| norm(images.col(j))).collect())
    };
    Ok(norms(added)?.into_iter().zip(norms(removed)?).map(|(a, b)| net_length(a, b)).collect())
}

/// The weights `Mᵀ l` of one function, in double-double.
fn converted<'a>(change: &'a Change, weights: &'a [f64]) -> impl Iterator<Item = Double> {
    change.0.iter().map(|column| {
        let used = column.iter().filter(|&&(i, _)| weights[i] != 0.0);
        used.map(|&(i, entry)| entry.times(weights[i])).sum()
    })
}

impl LinearFunctions<'_> {
    /// The functions that are the rows of `r` times the reported coefficients.
    pub fn of_reported(fitted: &Fitted, r: View<'_, f64>) -> Result<Self> {
        let hidden = fitted.hidden_coefficients();
        let weight = |j: usize, function| j.checked_sub(hidden).map_or(0.0, |j| r[(function, j)]);
        Ok(Self {
            weights: tabulate(fitted.layout.columns(), r.nrows(), weight)?,
            domains: &[],
            are_averages: false,
        })
    }

    pub fn count(&self) -> usize {
        self.weights.ncols()
    }

    /// The functions at the listed positions.
    pub(super) fn select(&self, chosen: &[usize]) -> Result<Self> {
        let weight = |j, function: usize| self.weights[(j, chosen[function])];
        let weights = tabulate(self.weights.nrows(), chosen.len(), weight)?;
        Ok(Self { weights, ..*self })
    }

    /// The weights of the same functions on other `domains`.
    pub(super) fn weights_on(&self, layout: &Layout, domains: &[Domain]) -> Result<Matrix<f64>> {
        let mut result = copy_of(self.weights.all())?;
        if self.domains != domains {
            let change = layout.change(self.domains, domains);
            for function in 0..self.count() {
                let weights = converted(&change, self.weights.col(function));
                result.col_mut(function).iter_mut().zip(weights).for_each(|(to, sum)| *to = sum.hi);
            }
        }
        Ok(result)
    }

    /// Moves the equations `function = value` to other `domains`, and returns their weights with
    /// their `values` as a last row. The functions must be independent.
    ///
    /// The plain coefficients of high powers are nearly the same function there, so each equation
    /// loses its multiples of the earlier ones, by Gaussian elimination in double-double. Any
    /// number of leading equations then say together what they said before. Pivots are chosen in
    /// units of the standard errors from the `classical` root.
    pub(super) fn equations_on(
        &self,
        values: &[f64],
        layout: &Layout,
        domains: &[Domain],
        classical: &Matrix<f64>,
    ) -> Result<Matrix<f64>> {
        let n = layout.columns();
        if self.weights_on(layout, domains)? == self.weights {
            let entry = |j, function: usize| {
                if j < n { self.weights[(j, function)] } else { values[function] }
            };
            return tabulate(n + 1, self.count(), entry);
        }
        let change = layout.change(self.domains, domains);
        let mut units = Root::from(copy_of(classical.all())?).stderr()?;
        units.iter_mut().filter(|unit| **unit == 0.0).for_each(|unit| *unit = 1.0);

        let mut equations = zeros(n + 1, self.count())?;
        let mut earlier = Vec::<PivotEquation>::new();
        for (function, &value) in values.iter().enumerate() {
            let mut equation = Vec::from_iter(converted(&change, self.weights.col(function)));
            equation.push(value.into());
            earlier.iter().for_each(|pivot| pivot.eliminate_from(&mut equation));
            let rounded = equations.col_mut(function);
            rounded.iter_mut().zip(&equation).for_each(|(to, entry)| *to = entry.hi);
            let size = |j: &usize| rounded[*j].abs() * units[*j];
            if let Some(column) = (0..n).max_by(|a, b| size(a).total_cmp(&size(b))) {
                earlier.push(PivotEquation::new(equation, column));
            }
            interrupt::poll()?;
        }
        Ok(equations)
    }
}

/// An equation that is used to eliminate one coefficient from the later ones.
struct PivotEquation {
    column: usize,
    pivot: Double,
    /// The entries that are not zero, with their positions.
    entries: Vec<(usize, Double)>,
}

impl PivotEquation {
    fn new(equation: Vec<Double>, column: usize) -> Self {
        let pivot = equation[column];
        let entries = equation.into_iter().enumerate().filter(|(_, entry)| entry.hi != 0.0);
        Self { column, pivot, entries: entries.collect() }
    }

    fn eliminate_from(&self, equation: &mut [Double]) {
        if equation[self.column].hi == 0.0 {
            return;
        }
        let multiplier = equation[self.column] / self.pivot;
        for &(j, entry) in &self.entries {
            equation[j] = equation[j] - multiplier * entry;
        }
        equation[self.column] = Double::ZERO;
    }
}
