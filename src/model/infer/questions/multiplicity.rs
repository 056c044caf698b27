//! P-values and critical values that allow for a whole family of comparisons.

use std::collections::{BTreeMap, BTreeSet};

use super::estimates::pairs_among;
use crate::distributions::{TAIL_COST, critical_value, two_sided_tail};
use crate::error::Result;
use crate::matrix::{Columns, ColumnsMut, Matrix, View};
use crate::studentized_range::{NormalRange, StudentizedRange};
use crate::{interrupt, parallel};

/// The number of t values that one task takes, unless one family has more.
const VALUES_PER_TASK: usize = 4096;

/// How the comparisons of a family are allowed for.
#[derive(Clone, Copy, PartialEq)]
pub enum Adjustment {
    /// Each t value stands alone.
    None,
    /// Tukey and Kramer's method, for all the pairs among this many members.
    Tukey(usize),
    /// Holm's step-down p-values and Bonferroni's intervals, for all the pairs among this many members.
    Holm(usize),
}

/// Some t values with their degrees of freedom. Each column is a target, and holds one family after
/// another. A t value of NaN does not count in its family.
pub struct Families<'a> {
    pub t: View<'a, f64>,
    pub df: View<'a, f64>,
    pub adjustment: Adjustment,
}

/// What decides a null distribution: the size of a family, and the bits of the degrees of freedom.
type NullKey = (usize, u64);

impl Families<'_> {
    /// The number of t values in each family.
    fn length(&self) -> usize {
        match self.adjustment {
            Adjustment::None => 1,
            Adjustment::Tukey(members) | Adjustment::Holm(members) => members * (members - 1) / 2,
        }
    }

    /// The size of the family that has these t values. For Tukey's method it is the number of members
    /// that are compared, and for Holm's the number of comparisons.
    fn size(&self, t: &[f64]) -> usize {
        let compared = t.iter().filter(|t| !t.is_nan()).count();
        match self.adjustment {
            Adjustment::None => 1,
            Adjustment::Holm(_) => compared.max(1),
            Adjustment::Tukey(members) if compared == t.len() => members,
            Adjustment::Tukey(members) => {
                let pairs = pairs_among(members).zip(t).filter(|(_, t)| !t.is_nan());
                BTreeSet::from_iter(pairs.flat_map(|((a, b), _)| [a, b])).len().max(2)
            }
        }
    }

    /// The null distributions that occur.
    fn null_keys(&self) -> BTreeSet<NullKey> {
        let mut keys = BTreeSet::new();
        let mut last = None;
        for target in 0..self.t.ncols() {
            let df = self.df.col(target).chunks(self.length());
            for (t, df) in self.t.col(target).chunks(self.length()).zip(df) {
                let size = self.size(t);
                for key in df.iter().map(|df| (size, df.to_bits())) {
                    if last.replace(key) != Some(key) {
                        keys.insert(key);
                    }
                }
            }
        }
        keys
    }

    /// Makes a matrix of the shape of `t`. `fill` is given the t values and degrees of freedom of one
    /// family, and writes its results.
    fn by_family(&self, fill: impl Fn(&[f64], &[f64], &mut [f64]) + Sync) -> Result<Matrix<f64>> {
        let length = self.length();
        let (rows, targets) = self.t.shape();
        let per_target = rows / length;
        let work = TAIL_COST * self.t.len() as f64;
        let shape = (length, per_target * targets);
        let results = parallel::by_columns(
            shape,
            VALUES_PER_TASK.div_ceil(length),
            work,
            |first, mut block| {
                for j in 0..block.ncols() {
                    let target = (first + j) / per_target;
                    let start = (first + j) % per_target * length;
                    let t = &self.t.col(target)[start..][..length];
                    fill(t, &self.df.col(target)[start..][..length], block.col_mut(j));
                }
                interrupt::poll()
            },
        )?;
        Ok(Matrix::from_vec(rows, targets, results.data.into()))
    }

    /// The two-sided p-values.
    pub fn pvalues(&self) -> Result<Matrix<f64>> {
        if !matches!(self.adjustment, Adjustment::Tukey(_)) {
            return self.by_family(|t, df, pvalues| {
                (0..t.len()).for_each(|i| pvalues[i] = two_sided_tail(t[i], df[i]));
                if t.len() > 1 {
                    step_down(pvalues);
                }
            });
        }
        let keys = self.null_keys();
        let ranges = normal_ranges(&keys);
        let studentized = |&(size, df): &NullKey| {
            ((size, df), StudentizedRange::new(&ranges[&size], f64::from_bits(df)))
        };
        let distributions = BTreeMap::from_iter(keys.iter().map(studentized));
        self.by_family(|t, df, pvalues| {
            let size = self.size(t);
            for i in 0..t.len() {
                pvalues[i] = distributions[&(size, df[i].to_bits())].tail_of_t(t[i]);
            }
        })
    }

    /// The half-widths, in standard errors, of intervals that cover a whole family with probability
    /// `level`.
    pub fn critical_values(&self, level: f64) -> Result<Matrix<f64>> {
        let keys = self.null_keys();
        let ranges = normal_ranges(&keys);
        let mut values = BTreeMap::new();
        for (size, bits) in keys {
            let df = f64::from_bits(bits);
            let value = match self.adjustment {
                Adjustment::None => critical_value(level, df),
                Adjustment::Holm(_) => critical_value(1.0 - (1.0 - level) / size as f64, df),
                Adjustment::Tukey(_) => StudentizedRange::new(&ranges[&size], df).critical_t(level),
            };
            values.insert((size, bits), value);
            interrupt::poll()?;
        }
        self.by_family(|t, df, out| {
            let size = self.size(t);
            out.iter_mut().zip(df).for_each(|(out, df)| *out = values[&(size, df.to_bits())]);
        })
    }
}

/// The distribution of the range for each size of family.
fn normal_ranges(keys: &BTreeSet<NullKey>) -> BTreeMap<usize, NormalRange> {
    let sizes = BTreeSet::from_iter(keys.iter().map(|&(size, _)| size));
    sizes.into_iter().map(|size| (size, NormalRange::new(size))).collect()
}

/// Applies Holm's method. Of `m` p-values, the least is multiplied by `m`, the next by `m - 1` and
/// so on, and none may fall below the one before.
fn step_down(pvalues: &mut [f64]) {
    let mut order = Vec::from_iter((0..pvalues.len()).filter(|&i| !pvalues[i].is_nan()));
    order.sort_unstable_by(|&a, &b| pvalues[a].total_cmp(&pvalues[b]));
    let mut greatest = 0.0_f64;
    for (place, &i) in order.iter().enumerate() {
        greatest = greatest.max((order.len() - place) as f64 * pvalues[i]).min(1.0);
        pvalues[i] = greatest;
    }
}
