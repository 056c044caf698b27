//! The right-hand sides of a sparse problem, which are read a few at a time.

use std::ops::Range;

use super::block::RowWeights;
use crate::design::{Rows, Strided};
use crate::error::{Error, Result};
use crate::matrix::{Columns, ColumnsMut, Matrix, reserved};
use crate::scalar::{Scalar, norm, scaling_exponent};

/// The right-hand sides as the user holds them, with the weights of their rows.
pub struct Targets<'a> {
    pub b: Strided<'a>,
    pub weights: RowWeights<'a>,
}

/// Some right-hand sides, with zeros in the rows that have no weight.
pub struct ScaledTargets {
    /// The targets, of which column `j` is divided by `2^exponents[j]`.
    pub b: Matrix<f64>,
    pub exponents: Vec<i32>,
}

impl Targets<'_> {
    pub fn count(&self) -> usize {
        self.b.shape().1
    }

    /// Copies some `columns`, and scales each to a weighted norm near 1. NaN and inf are refused
    /// unless their rows have no weight.
    pub fn read(&self, columns: Range<usize>) -> Result<ScaledTargets> {
        let (rows, _) = self.b.shape();
        let mut b =
            Rows::<f64>::to_matrix(&self.b.part((0, columns.start), (rows, columns.len())))?;
        for (index, column) in columns.enumerate() {
            let target = b.col_mut(index);
            if !matches!(self.weights, RowWeights::Uniform(1.0)) {
                (0..rows)
                    .filter(|&row| self.weights.of(row) == 0.0)
                    .for_each(|row| target[row] = 0.0);
            }
            if let Some(row) = target.iter().position(|entry| !entry.is_finite()) {
                return Err(Error::NotFinite { input: "the right-hand side", row, column });
            }
        }
        let exponents = vec![0; b.ncols()];
        let mut targets = ScaledTargets { b, exponents };
        targets.rescale(self.weights)?;
        Ok(targets)
    }
}

impl ScaledTargets {
    /// Scales each target to a norm near 1 under these `weights`.
    pub fn rescale(&mut self, weights: RowWeights<'_>) -> Result<()> {
        for (column, exponent) in self.exponents.iter_mut().enumerate() {
            let length = match weights {
                RowWeights::Uniform(weight) => weight.sqrt() * norm(self.b.col(column)),
                RowWeights::Each(weights) => {
                    let mut weighted = reserved(weights.len(), 1)?;
                    weighted
                        .extend(self.b.col(column).iter().zip(weights).map(|(b, w)| b * w.sqrt()));
                    norm(&weighted)
                }
            };
            let change = scaling_exponent(length);
            self.b.col_mut(column).iter_mut().for_each(|entry| *entry = entry.ldexp(-change));
            *exponent += change;
        }
        Ok(())
    }
}
