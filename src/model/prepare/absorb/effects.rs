//! The fixed effects of the absorbed levels, and their part in a prediction.
//!
//! Only sums of effects are identified. So in each connected component that a later factor forms
//! with the first factor, the later factor's first level is the *reference*, and its effect is
//! zero.
//!
//! With varying slopes, the effect of a level is its value where the slopes' variables are zero. That
//! may be far outside the data, so such effects are kept, and are added up, in double-double.

use std::ops::{Add, Sub};

use super::projection::Projection;
use super::slopes::SlopeEffect;
use crate::design::{Labels, Rows, Table};
use crate::double::Double;
use crate::error::Result;
use crate::matrix::{
    Columns, ColumnsMut, Matrix, collected, require_room, tabulate, zeroed, zeros,
};
use crate::model::data::Structure;
use crate::solve::iterative::effects::{Components, Connections};

/// The effects of all the absorbed factors of a fit.
pub struct FixedEffects {
    pub factors: Vec<Effect>,
    pub slopes: Vec<SlopeEffect>,
    /// The number of rows that were dropped because they were alone in some level.
    pub singletons: usize,
}

/// The effects of the levels of one factor.
#[derive(Clone, Default)]
pub struct Effect {
    /// The codes of the levels that have observations, in ascending order.
    pub codes: Vec<u32>,
    /// The effects, with a row for each of `codes` and a column for each target. Those of the first
    /// factor are relative to the intercept.
    pub values: Matrix<f64>,
    /// What rounding has left out of `values`. It is empty unless there are varying slopes.
    pub remainders: Matrix<f64>,
    /// The connected components of this factor with each earlier one.
    pub components: Vec<Components>,
}

/// Recovers the fixed effects of `y - A coef` from those of each column, given the coefficients of
/// the projected columns. It also sets the intercept in `coef` to the mean effect.
pub(super) fn recover(
    projection: &Projection<'_>,
    factors: &[Labels],
    connections: Connections,
    coef: &mut Matrix<f64>,
) -> Result<FixedEffects> {
    let (n, k) = coef.shape();
    let mut effects = Vec::<Effect>::new();
    let residual = |row: &[f64], coef: &[f64], target: usize| {
        (1..n).fold(row[n + target], |sum, j| sum - row[j] * coef[j])
    };
    let means = Vec::from_iter(projection.columns.iter().map(|column| column.mean));
    let centres_less_means =
        Vec::from_iter(projection.columns.iter().map(|column| column.centre - column.mean));
    for (index, (factor, components)) in factors.iter().zip(connections.pairs).enumerate() {
        let mut values = zeros(factor.count(), k)?;
        for target in 0..k {
            let level_effects = values.col_mut(target);
            projection.write_eliminated(index, coef.col(target), target, level_effects);
            for table in projection.layers.iter().map(|layer| &layer[index]) {
                for (value, row) in level_effects.iter_mut().zip(table.as_slice().chunks(n + k)) {
                    *value += residual(row, coef.col(target), target);
                }
            }
            let Some(first) = effects.first_mut() else {
                // This is the first factor. Its effects are given relative to the mean effect.
                let shift = residual(&centres_less_means, coef.col(target), target);
                level_effects.iter_mut().for_each(|value| *value += shift);
                coef[(0, target)] = residual(&means, coef.col(target), target);
                continue;
            };
            move_references(first.values.col_mut(target), level_effects, &components[0]);
        }
        let remainders = zeros(0, 0)?;
        let codes = collected(factor.codes.iter().copied())?;
        effects.push(Effect { codes, values, remainders, components });
    }

    let mut slopes = Vec::new();
    for (index, slope) in (factors.len()..).zip(&projection.slopes.columns) {
        slopes.push(tabulate(slope.labels.count(), k, |level, target| {
            let rows = projection.layers.iter().map(|layer| layer[index].col(level));
            rows.map(|row| residual(row, coef.col(target), target)).sum()
        })?);
    }
    let slopes = with_slopes_as_given(projection, factors, slopes, &mut effects)?;
    Ok(FixedEffects { factors: effects, slopes, singletons: 0 })
}

/// Moves the effect of each reference level from a `later` factor to the `first`.
fn move_references<T>(first: &mut [T], later: &mut [T], components: &Components)
where
    T: Copy + Add<Output = T> + Sub<Output = T>,
{
    let [references_of_first, references] = &components.of;
    for (value, &reference) in first.iter_mut().zip(references_of_first) {
        *value = *value + later[reference as usize];
    }
    // A reference comes before the rest of its component, so it is zeroed last.
    for level in (0..later.len()).rev() {
        later[level] = later[level] - later[references[level] as usize];
    }
}

/// Returns the slopes of the variables as they were given, from the `coefficients` of the orthogonal
/// columns, and changes the `effects` of the factors to go with them.
fn with_slopes_as_given(
    projection: &Projection<'_>,
    factors: &[Labels],
    coefficients: Vec<Matrix<f64>>,
    effects: &mut [Effect],
) -> Result<Vec<SlopeEffect>> {
    let Some(k) = coefficients.first().map(Matrix::ncols) else { return Ok(Vec::new()) };
    require_room::<f64>(effects.iter().map(|effect| effect.values.len()).sum(), 2)?;
    let by_target = |effect: &Effect| {
        let doubled =
            |target| Vec::from_iter(effect.values.col(target).iter().map(|&x| Double::from(x)));
        Vec::from_iter((0..k).map(doubled))
    };
    let mut doubled = Vec::from_iter(effects.iter().map(by_target));
    let slopes = projection.slopes.as_given(coefficients, factors, &mut doubled)?;
    let (first, others) = doubled.split_first_mut().expect("slopes go with some factor");
    for (later, effect) in others.iter_mut().zip(&effects[1..]) {
        for (first, later) in first.iter_mut().zip(later) {
            move_references(first, later, &effect.components[0]);
        }
    }
    for (effect, doubled) in effects.iter_mut().zip(doubled) {
        let levels = effect.codes.len();
        effect.values = tabulate(levels, k, |level, target| doubled[target][level].hi)?;
        effect.remainders = tabulate(levels, k, |level, target| doubled[target][level].lo)?;
    }
    Ok(slopes)
}

/// Returns the level of each row, from column `index` of `codes`, or `None` if its code is not among the
/// `observed` ones.
fn levels_of(observed: &[u32], codes: &Table<'_>, index: usize) -> Result<Vec<Option<u32>>> {
    // Each code's entry is one more than its level, or zero if it has no level.
    let mut places = zeroed::<u32>(observed.last().map_or(0, |&last| last as usize + 1), 1)?;
    observed.iter().zip(1..).for_each(|(&code, place)| places[code as usize] = place);
    let level =
        |&code: &f64| if code >= 0.0 { places.get(code as usize)?.checked_sub(1) } else { None };
    collected(codes.with_columns(&[index]).to_matrix()?.iter().map(level))
}

impl FixedEffects {
    /// Returns an empty table for each factor and each slope of a `structure`, for targets that were
    /// not fitted. Returns `None` if nothing is absorbed.
    pub fn unknown(structure: &Structure<'_>) -> Option<Self> {
        let slopes = structure.slopes.as_ref().map_or(0, |table| table.shape().1 / 2);
        Some(Self {
            factors: vec![Effect::default(); structure.absorb.as_ref()?.shape().1],
            slopes: vec![SlopeEffect::default(); slopes],
            singletons: 0,
        })
    }

    /// The number of columns that [`FixedEffects::add_to`] reads: the codes of each factor, those of each
    /// slope, and the variable of each slope.
    pub fn inputs(&self) -> usize {
        self.factors.len() + 2 * self.slopes.len()
    }

    /// The codes and the effects of one factor or one slope. The slopes are numbered after the factors.
    pub fn table(&self, index: usize) -> Option<(&[u32], &Matrix<f64>)> {
        let of_factors = self.factors.iter().map(|effect| (&effect.codes[..], &effect.values));
        of_factors
            .chain(self.slopes.iter().map(|slope| (&slope.codes[..], &slope.values)))
            .nth(index)
    }

    /// Adds each row's effects to `out`. A row gets NaN if one of its `codes` had no observation, if no
    /// chain of observations joins its levels, or if it needs a slope that its level cannot identify.
    pub fn add_to(&self, out: &mut Matrix<f64>, codes: &Table<'_>) -> Result<()> {
        let levels = self.levels_of_factors(codes)?;
        if !self.slopes.is_empty() {
            return self.add_with_slopes(out, &levels, codes);
        }
        for (Effect { values, .. }, levels) in self.factors.iter().zip(levels) {
            for target in 0..out.ncols() {
                for (sum, level) in out.col_mut(target).iter_mut().zip(&levels) {
                    *sum += level.map_or(f64::NAN, |level| values[(level as usize, target)]);
                }
            }
        }
        Ok(())
    }

    /// Returns each row's level in each factor, or `None` if that is unknown or is not joined to the row's
    /// other levels.
    fn levels_of_factors(&self, codes: &Table<'_>) -> Result<Vec<Vec<Option<u32>>>> {
        let mut earlier = Vec::<Vec<Option<u32>>>::new();
        for (index, effect) in self.factors.iter().enumerate() {
            let mut levels = levels_of(&effect.codes, codes, index)?;
            for (Components { of: [of_earlier, of_this] }, earlier_levels) in
                effect.components.iter().zip(&earlier)
            {
                let component = |of: &[u32], level: Option<u32>| Some(of[level? as usize]);
                for (level, &earlier_level) in levels.iter_mut().zip(earlier_levels) {
                    if level.is_some()
                        && component(of_this, *level) != component(of_earlier, earlier_level)
                    {
                        *level = None;
                    }
                }
            }
            earlier.push(levels);
        }
        Ok(earlier)
    }

    /// Does the work of [`FixedEffects::add_to`] in double-double, for a fit with varying slopes.
    /// `of_factors` has each row's level in each factor.
    fn add_with_slopes(
        &self,
        out: &mut Matrix<f64>,
        of_factors: &[Vec<Option<u32>>],
        codes: &Table<'_>,
    ) -> Result<()> {
        let first_variable = self.factors.len() + self.slopes.len();
        let variables =
            codes.with_columns(&Vec::from_iter(first_variable..self.inputs())).to_matrix()?;
        let mut of_slopes = Vec::new();
        for (index, slope) in (self.factors.len()..).zip(&self.slopes) {
            let mut levels = levels_of(&slope.codes, codes, index)?;
            for (row, level) in levels.iter_mut().enumerate() {
                let dependencies = &slope.dependencies;
                let found = dependencies.binary_search_by_key(&*level, |each| Some(each.level));
                if found
                    .is_ok_and(|i| !dependencies[i].holds_for(variables.row(row).iter().copied()))
                {
                    *level = None;
                }
            }
            of_slopes.push(levels);
        }
        let total = |row: usize, target: usize| {
            let mut sum = Double::ZERO;
            for (effect, levels) in self.factors.iter().zip(of_factors) {
                let place = (levels[row]? as usize, target);
                sum = sum + Double { hi: effect.values[place], lo: effect.remainders[place] };
            }
            for (j, (slope, levels)) in self.slopes.iter().zip(&of_slopes).enumerate() {
                let value = slope.values[(levels[row]? as usize, target)];
                sum = sum + Double::from(value).times(variables[(row, j)]);
            }
            Some(sum.hi)
        };
        for target in 0..out.ncols() {
            for (row, sum) in out.col_mut(target).iter_mut().enumerate() {
                *sum += total(row, target).unwrap_or(f64::NAN);
            }
        }
        Ok(())
    }
}
