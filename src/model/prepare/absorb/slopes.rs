//! Varying slopes: for each level of a factor, a coefficient of some variable.
//!
//! Within each level, the variables of one factor are made orthogonal by Gram and Schmidt's process,
//! run twice. They are also centred if the absorbed factors span that level's dummy. So a calendar year
//! or a timestamp costs no accuracy, and each slope is then one more table of effects, whose entries
//! are multiplied by the row's value.
//!
//! A variable that cannot be centred, and is far from zero, makes the sum of its columns nearly a
//! constant, which the factors span. The iteration could not resolve that small difference. So it is
//! also given the centred variable, as a *common slope* that is redundant, and is in the end added to
//! each level's own.

use crate::design::{Labels, Rows, Slope, Table, Weights};
use crate::double::Double;
use crate::error::{Error, Result};
use crate::interrupt;
use crate::kernel::largest_magnitude;
use crate::matrix::{Columns, ColumnsMut, Matrix, collected, make_room, require_headroom, zeroed};
use crate::scalar::{EPS, power_of_two, scaling_exponent};
use crate::solve::iterative::effects::Components;

/// The rounding errors of a variable, and of making it orthogonal, as a share of its norm.
const VARIABLE_NOISE: f64 = 16.0 * EPS;
/// A row obeys a dependency if it misses by no more than this share of the size of its terms.
const DEPENDENCY_TOLERANCE: f64 = 1e-11;

/// The absorbed slopes of some rows.
#[derive(Default)]
pub struct Slopes {
    /// Each slope's variable, made orthogonal. It is zero in a level that cannot identify the slope.
    pub columns: Vec<Slope>,
    /// How each variable, as it was given, is made of the columns.
    recipes: Vec<VariableRecipe>,
    /// The common slopes, whose columns are the last. Each has the position of the slope that it serves.
    common: Vec<usize>,
}

/// In each level, a variable times `scale` is its centre, plus its own column, plus multiples of the
/// earlier columns of the same factor.
struct VariableRecipe {
    /// A power of two that brings the variable near 1.
    scale: f64,
    /// An absorbed factor whose levels each lie in one of the slope's. Without one, the centres are zero.
    host: Option<usize>,
    centres: Vec<Double>,
    /// The position of each earlier slope of the same factor, with its multiple in each level.
    multiples: Vec<(usize, Vec<f64>)>,
    /// The weighted squared norm of the column in each level, which is zero if the column is.
    squares: Vec<f64>,
    /// The norm of the column's noise in each level.
    noise: Vec<f64>,
    /// The weighted root mean square of the scaled variable in each level.
    sizes: Vec<f64>,
}

/// The fitted slopes of one variable.
#[derive(Clone, Default)]
pub struct SlopeEffect {
    /// The codes of the levels that have observations, in ascending order.
    pub codes: Vec<u32>,
    /// The slopes, with a row for each of `codes` and a column for each target.
    pub values: Matrix<f64>,
    /// A dependency for each level that cannot identify its slope, in the order of the levels. Such a
    /// slope is zero.
    pub dependencies: Vec<Dependency>,
}

/// In all the rows of one level, the slopes' variables times `weights` added up to `constant`.
#[derive(Clone)]
pub struct Dependency {
    pub level: u32,
    pub weights: Vec<f64>,
    pub constant: f64,
    /// The typical size of the terms of that sum.
    pub size: f64,
}

impl Dependency {
    /// Whether a row that has these values of the slopes' `variables` obeys the dependency.
    pub fn holds_for(&self, variables: impl Iterator<Item = f64>) -> bool {
        let terms = self.weights.iter().zip(variables).map(|(weight, value)| weight * value);
        (terms.sum::<f64>() - self.constant).abs() <= DEPENDENCY_TOLERANCE * self.size
    }
}

/// Sums `term(row)` times the row's weight over each level.
fn level_sums(labels: &Labels, weights: &[f64], term: impl Fn(usize) -> f64) -> Result<Vec<f64>> {
    let mut sums = zeroed::<f64>(labels.count(), 1)?;
    let rows = labels.of.iter().map(|&level| level as usize).enumerate();
    if weights.is_empty() {
        rows.for_each(|(row, level)| sums[level] += term(row));
    } else {
        rows.for_each(|(row, level)| sums[level] += weights[row] * term(row));
    }
    interrupt::poll()?;
    Ok(sums)
}

/// Takes from `values` their projection on a `column` in each level, where the column has these
/// `squares`. Returns the multiple of the column in each level.
fn project_out(
    values: &mut [f64],
    (labels, weights): (&Labels, &[f64]),
    column: impl Fn(usize) -> f64,
    squares: &[f64],
) -> Result<Vec<f64>> {
    let mut multiples = level_sums(labels, weights, |row| values[row] * column(row))?;
    for (multiple, &square) in multiples.iter_mut().zip(squares) {
        *multiple = if square > 0.0 { *multiple / square } else { 0.0 };
    }
    for (row, (value, &level)) in values.iter_mut().zip(&labels.of).enumerate() {
        *value -= multiples[level as usize] * column(row);
    }
    Ok(multiples)
}

/// Returns the level of `outer` in which each level of `inner` lies.
fn outer_levels(inner: &Labels, outer: &Labels) -> Result<Vec<u32>> {
    let mut levels = zeroed::<u32>(inner.count(), 1)?;
    inner.of.iter().zip(&outer.of).for_each(|(&inner, &outer)| levels[inner as usize] = outer);
    Ok(levels)
}

/// Finds which of the `factors` forms the most connected components with `labels`. Returns its position,
/// and the component of each row.
fn finest_components(labels: &Labels, factors: &[Labels]) -> Result<(usize, Labels)> {
    let all = factors.iter().map(|factor| Components::new(labels, factor));
    let all = all.collect::<Result<Vec<_>>>()?.into_iter().enumerate();
    let Some((host, components)) = all.max_by_key(|(_, components)| components.count()) else {
        return Err(Error::Invalid("varying slopes need an absorbed factor beside them".into()));
    };
    let mut codes = zeroed::<u32>(labels.of.len(), 1)?;
    codes
        .iter_mut()
        .zip(&labels.of)
        .for_each(|(code, &level)| *code = components.of[0][level as usize]);
    Ok((host, Labels::of_codes(codes)?))
}

impl Slopes {
    /// Reads the slopes that go with these absorbed `factors`. The first half of the `table` has the
    /// codes of each slope's levels, and the second half has its variable.
    pub fn read(
        table: Option<&Table<'_>>,
        factors: &[Labels],
        weights: Option<Weights<'_>>,
    ) -> Result<Self> {
        let mut slopes = Self::default();
        let Some(table) = table else { return Ok(slopes) };
        let (rows, width) = table.shape();
        let mut scaled_weights = zeroed(weights.map_or(0, |_| rows), 1)?;
        if let Some(weights) = weights {
            weights.fill(0, &mut scaled_weights)?;
        }
        let mut uncentred = Vec::new();
        for j in 0..width / 2 {
            let labels = Labels::read(&table.with_columns(&[j]))?;
            let column = width / 2 + j;
            let values: Vec<f64> = table.with_columns(&[column]).to_matrix()?.data.into();
            if !largest_magnitude(&values).is_finite() {
                let row = values.iter().take_while(|value| value.is_finite()).count();
                return Err(Error::NotFinite { input: "slopes", row, column });
            }
            let mut host = factors.iter().position(|factor| factor.of == labels.of);
            for (index, factor) in factors.iter().enumerate() {
                if host.is_none() && factor.is_nested_in(&labels)? {
                    host = Some(index);
                }
            }
            if host.is_none() {
                uncentred.push((j, column));
            }
            slopes.push(Slope { labels, values }, host, &scaled_weights)?;
        }
        for (j, column) in uncentred {
            let (host, labels) = finest_components(&slopes.columns[j].labels, factors)?;
            let values = table.with_columns(&[column]).to_matrix()?.data.into();
            slopes.push(Slope { labels, values }, Some(host), &scaled_weights)?;
            slopes.common.push(j);
        }
        Ok(slopes)
    }

    /// Slopes whose `columns` are orthogonal already. They serve to project, and not to report effects.
    pub fn of_columns(columns: Vec<Slope>) -> Self {
        Self { columns, ..Self::default() }
    }

    /// Adds a slope, whose values are still those of its variable. `weights` is empty if there are none.
    fn push(&mut self, mut slope: Slope, host: Option<usize>, weights: &[f64]) -> Result<()> {
        let Slope { labels, values } = &mut slope;
        let count = labels.count();
        let scale = power_of_two(-scaling_exponent(largest_magnitude(values)));
        values.iter_mut().for_each(|value| *value *= scale);
        let level_weights = if weights.is_empty() {
            collected(labels.sizes.iter().map(|&size| f64::from(size)))?
        } else {
            level_sums(labels, weights, |_| 1.0)?
        };
        let given_squares = level_sums(labels, weights, |row| values[row] * values[row])?;

        let is_of_same_factor = |&i: &usize| self.columns[i].labels.of == labels.of;
        let earlier = (0..self.columns.len()).filter(is_of_same_factor);
        let mut multiples =
            earlier.map(|i| Ok((i, zeroed::<f64>(count, 1)?))).collect::<Result<Vec<_>>>()?;
        let mut centres = collected(std::iter::repeat_n(Double::ZERO, count))?;
        for _sweep in 0..2 {
            if host.is_some() {
                let means = project_out(values, (labels, weights), |_| 1.0, &level_weights)?;
                centres.iter_mut().zip(means).for_each(|(sum, mean)| *sum = *sum + mean.into());
            }
            for (i, sums) in &mut multiples {
                let column = &self.columns[*i].values;
                let squares = &self.recipes[*i].squares;
                let more = project_out(values, (labels, weights), |row| column[row], squares)?;
                sums.iter_mut().zip(more).for_each(|(sum, more)| *sum += more);
            }
        }

        let mut squares = level_sums(labels, weights, |row| values[row] * values[row])?;
        let mut noise = zeroed::<f64>(count, 1)?;
        for level in 0..count {
            let inherited = |(i, multiples): &(usize, Vec<f64>)| {
                multiples[level].abs() * self.recipes[*i].noise[level]
            };
            noise[level] = VARIABLE_NOISE * given_squares[level].sqrt()
                + multiples.iter().map(inherited).sum::<f64>();
            if !squares[level].is_normal() || squares[level].sqrt() <= noise[level] {
                squares[level] = 0.0;
            }
        }
        if squares.contains(&0.0) {
            for (value, &level) in values.iter_mut().zip(&labels.of) {
                if squares[level as usize] == 0.0 {
                    *value = 0.0;
                }
            }
        }
        let sizes =
            given_squares.iter().zip(level_weights).map(|(sum, weight)| (sum / weight).sqrt());
        self.recipes.push(VariableRecipe {
            scale,
            host,
            centres,
            multiples,
            squares,
            noise,
            sizes: collected(sizes)?,
        });
        self.columns.push(slope);
        Ok(())
    }

    /// The number of slopes that their own levels can identify.
    pub fn count(&self) -> usize {
        self.recipes[..self.recipes.len() - self.common.len()]
            .iter()
            .flat_map(|recipe| &recipe.squares)
            .filter(|&&square| square > 0.0)
            .count()
    }

    /// Converts the coefficients of the columns, which have a row for each level and a column for each
    /// target, to the slopes of the variables. It takes each slope times its centre from the effects of
    /// its host among the `factors`, which are given as one list of `effects` for each factor and target.
    pub(super) fn as_given(
        &self,
        mut coefficients: Vec<Matrix<f64>>,
        factors: &[Labels],
        effects: &mut [Vec<Vec<Double>>],
    ) -> Result<Vec<SlopeEffect>> {
        let mut slopes = Vec::new();
        for (j, (Slope { labels, .. }, recipe)) in
            self.columns.iter().zip(&self.recipes).enumerate().rev()
        {
            let of_scaled = coefficients.pop().expect("there is a table for each slope");
            for target in 0..of_scaled.ncols() {
                for (i, multiples) in &recipe.multiples {
                    let terms = multiples.iter().zip(of_scaled.col(target));
                    for (earlier, (multiple, slope)) in
                        coefficients[*i].col_mut(target).iter_mut().zip(terms)
                    {
                        *earlier -= multiple * slope;
                    }
                }
            }
            if let Some(host) = recipe.host {
                let outer_levels = outer_levels(&factors[host], labels)?;
                for (target, of_host) in effects[host].iter_mut().enumerate() {
                    for (effect, &outer) in of_host.iter_mut().zip(&outer_levels) {
                        let outer = outer as usize;
                        *effect = *effect - recipe.centres[outer].times(of_scaled[(outer, target)]);
                    }
                }
            }
            let unidentified = (0..labels.count()).filter(|&level| recipe.squares[level] == 0.0);
            let mut dependencies = Vec::new();
            for level in unidentified {
                require_headroom()?;
                make_room(&mut dependencies, 1)?;
                dependencies.push(self.dependency(j, level)?);
            }
            slopes.push(SlopeEffect {
                codes: collected(labels.codes.iter().copied())?,
                values: of_scaled * recipe.scale,
                dependencies,
            });
        }
        slopes.reverse();
        let first_common = slopes.len() - self.common.len();
        let common = slopes.split_off(first_common);
        for ((common, column), &j) in
            common.iter().zip(&self.columns[first_common..]).zip(&self.common)
        {
            let components = outer_levels(&self.columns[j].labels, &column.labels)?;
            for target in 0..common.values.ncols() {
                for (slope, &component) in
                    slopes[j].values.col_mut(target).iter_mut().zip(&components)
                {
                    *slope += common.values[(component as usize, target)];
                }
            }
        }
        Ok(slopes)
    }

    /// The dependency among the variables that leaves the column of a `slope` zero in a `level`.
    fn dependency(&self, slope: usize, level: usize) -> Result<Dependency> {
        let mut weights = zeroed::<f64>(self.columns.len(), 1)?;
        weights[slope] = 1.0;
        let mut constant = 0.0;
        let mut size = 0.0;
        for (j, recipe) in self.recipes.iter().enumerate().rev() {
            let weight = weights[j];
            if weight != 0.0 {
                recipe
                    .multiples
                    .iter()
                    .for_each(|(i, multiples)| weights[*i] -= weight * multiples[level]);
                constant += weight * recipe.centres[level].hi;
                size += weight.abs() * recipe.sizes[level];
                weights[j] *= recipe.scale;
            }
        }
        Ok(Dependency { level: level as u32, weights, constant, size })
    }
}
