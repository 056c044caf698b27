//! The values of the absorbed levels, and their part in a prediction.
//!
//! Only sums of effects are identified. In each connected component that a later factor has with
//! the first, its first level is given zero.

use super::projection::Projection;
use crate::design::{Labels, Rows, Table};
use crate::error::Result;
use crate::matrix::{Columns, ColumnsMut, Matrix, zeroed, zeros};
use crate::solve::iterative::effects::{Components, Connections};

pub struct FixedEffects {
    pub factors: Vec<Effect>,
    /// The rows that were dropped.
    pub singletons: usize,
}

#[derive(Clone, Default)]
pub struct Effect {
    /// Of the levels that have observations, ascending.
    pub codes: Vec<u32>,
    /// A row for each of those, and a column for each target. The first factor's are about the
    /// intercept.
    pub values: Matrix<f64>,
    /// Of each earlier factor and this one.
    pub components: Vec<Components>,
}

/// From the coefficients of the projected columns, whose intercept is set to the mean effect.
pub(super) fn recover(
    projection: &Projection<'_>,
    factors: &[Labels],
    connections: Connections,
    coef: &mut Matrix<f64>,
) -> Result<Vec<Effect>> {
    let ((n, k), mut effects) = (coef.shape(), Vec::<Effect>::new());
    let residual = |row: &[f64], coef: &[f64], target: usize| {
        (1..n).fold(row[n + target], |sum, j| sum - row[j] * coef[j])
    };
    let means = Vec::from_iter(projection.columns.iter().map(|column| column.mean));
    let moves = Vec::from_iter(projection.columns.iter().map(|column| column.centre - column.mean));
    for (index, (factor, components)) in factors.iter().zip(connections.pairs).enumerate() {
        let mut values = zeros(factor.count(), k)?;
        for target in 0..k {
            let own = values.col_mut(target);
            for table in projection.layers.iter().map(|layer| &layer[index]) {
                for (value, row) in own.iter_mut().zip(table.as_slice().chunks(n + k)) {
                    *value += residual(row, coef.col(target), target);
                }
            }
            let Some(first) = effects.first_mut() else {
                let moved = residual(&moves, coef.col(target), target);
                own.iter_mut().for_each(|value| *value += moved);
                coef[(0, target)] = residual(&means, coef.col(target), target);
                continue;
            };
            let firsts = first.values.col_mut(target).iter_mut().zip(&components[0].of[0]);
            firsts.for_each(|(value, &reference)| *value += own[reference as usize]);
            // A reference comes before the rest of its component.
            (0..own.len())
                .rev()
                .for_each(|level| own[level] -= own[components[0].of[1][level] as usize]);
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
        for (index, Effect { codes: known, values, components }) in self.factors.iter().enumerate()
        {
            // One more than each code's level.
            let mut places = zeroed::<u32>(known.last().map_or(0, |&last| last as usize + 1), 1)?;
            known.iter().zip(1..).for_each(|(&code, place)| places[code as usize] = place);
            let level =
                |&code: &f64| places.get(code as usize).filter(|_| code >= 0.0)?.checked_sub(1);
            let mut levels =
                Vec::from_iter(codes.with_columns(&[index]).to_matrix()?.iter().map(level));
            for (Components { of }, theirs) in components.iter().zip(&earlier) {
                let component = |side: usize, level: Option<u32>| Some(of[side][level? as usize]);
                for (own, &other) in levels.iter_mut().zip(theirs) {
                    *own = own.filter(|_| component(1, *own) == component(0, other));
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
