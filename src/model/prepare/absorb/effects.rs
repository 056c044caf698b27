//! The fixed effects of the absorbed levels, and their part in a prediction.
//!
//! Only sums of effects are identified. So in each connected component that a later factor forms
//! with the first factor, the later factor's first level is the *reference*, and its effect is
//! zero.

use super::projection::Projection;
use crate::design::{Labels, Rows, Table};
use crate::error::Result;
use crate::matrix::{Columns, ColumnsMut, Matrix, zeroed, zeros};
use crate::solve::iterative::effects::{Components, Connections};

/// The effects of all the absorbed factors of a fit.
pub struct FixedEffects {
    pub factors: Vec<Effect>,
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
) -> Result<Vec<Effect>> {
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
            if let Some(elimination) = &projection.elimination {
                elimination.write_effects(index, coef.col(target), target, level_effects);
            }
            for table in projection.layers.iter().map(|layer| &layer[index]) {
                for (value, row) in level_effects.iter_mut().zip(table.as_slice().chunks(n + k)) {
                    *value += residual(row, coef.col(target), target);
                }
            }
            let Some(first) = effects.first_mut() else {
                let shift = residual(&centres_less_means, coef.col(target), target);
                level_effects.iter_mut().for_each(|value| *value += shift);
                coef[(0, target)] = residual(&means, coef.col(target), target);
                continue;
            };
            // The effect of each reference level moves from this factor to the first.
            let [references_of_first, references] = &components[0].of;
            for (value, &reference) in
                first.values.col_mut(target).iter_mut().zip(references_of_first)
            {
                *value += level_effects[reference as usize];
            }
            // A reference comes before the rest of its component, so it is zeroed last.
            for level in (0..level_effects.len()).rev() {
                level_effects[level] -= level_effects[references[level] as usize];
            }
        }
        effects.push(Effect { codes: factor.codes.clone(), values, components });
    }
    Ok(effects)
}

impl FixedEffects {
    /// Adds each row's effects to `out`. A row gets NaN if one of its `codes` had no observation,
    /// or if no chain of observations joins its levels.
    pub fn add_to(&self, out: &mut Matrix<f64>, codes: &Table<'_>) -> Result<()> {
        let mut earlier = Vec::<Vec<Option<u32>>>::new();
        for (index, Effect { codes: observed_codes, values, components }) in
            self.factors.iter().enumerate()
        {
            // Each code's entry is one more than its level, or zero if it has no level.
            let mut places =
                zeroed::<u32>(observed_codes.last().map_or(0, |&last| last as usize + 1), 1)?;
            observed_codes.iter().zip(1..).for_each(|(&code, place)| places[code as usize] = place);
            let level = |&code: &f64| {
                if code >= 0.0 { places.get(code as usize)?.checked_sub(1) } else { None }
            };
            let mut levels =
                Vec::from_iter(codes.with_columns(&[index]).to_matrix()?.iter().map(level));
            for (Components { of: [of_earlier, of_this] }, earlier_levels) in
                components.iter().zip(&earlier)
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
            for target in 0..out.ncols() {
                for (sum, level) in out.col_mut(target).iter_mut().zip(&levels) {
                    *sum += level.map_or(f64::NAN, |level| values[(level as usize, target)]);
                }
            }
            earlier.push(levels);
        }
        Ok(())
    }
}
