//! The sums of sparse rows within groups, and the triangle of those sums, which are never stored.
//!
//! Group `c` has the sum `s = Σ u (z - m)` over its rows `z`, where `u` is a row's multiplier and
//! `m` is the mean of its level in an absorbed factor, or zero if there is none.

use super::cholesky;
use super::outer::OuterProducts;
use crate::design::{Labels, Rows, RowsByLevel, SparseRows, SparseSum};
use crate::double::Double;
use crate::error::Result;
use crate::factor::triangle::{SAFE_SQUARES, Triangle};
use crate::interrupt;
use crate::matrix::{ViewMut, zeroed};

/// The number of groups whose sums are formed to see how sparse they are.
const SAMPLED_GROUPS: usize = 32;

/// The sums, as a source of dense rows with one row for each group.
pub struct GroupSums<'a> {
    pub rows: &'a SparseRows,
    /// The multiplier of each row, which must be no larger than about 1.
    pub multipliers: &'a [f64],
    /// The absorbed factor, with the mean of each of its levels.
    pub absorbed: Option<(&'a Labels, &'a SparseRows)>,
    pub members: RowsByLevel,
}

impl GroupSums<'_> {
    /// Adds `Σ u z` over a group to `sum`, and returns `Σ u`.
    #[inline]
    fn add_rows(&self, group: usize, sum: &mut SparseSum) -> Double {
        let mut total = Double::ZERO;
        for (multiplier, row) in self.rows.of_level(&self.members, group, self.multipliers) {
            sum.add(multiplier, row);
            total = total + multiplier;
        }
        total
    }

    /// Adds a group's `s` to `sum`. `by_level` is scratch space.
    fn add_group(&self, group: usize, sum: &mut SparseSum, by_level: &mut Vec<(u32, u32)>) {
        self.add_rows(group, sum);
        let Some((levels, means)) = self.absorbed else { return };
        by_level.clear();
        by_level.extend(self.members.of(group).iter().map(|&row| (levels.of[row as usize], row)));
        by_level.sort_unstable();
        for run in by_level.chunk_by(|a, b| a.0 == b.0) {
            let multipliers = run.iter().map(|&(_, row)| self.multipliers[row as usize]);
            sum.add(-multipliers.map(Double::from).sum::<Double>(), means.row(run[0].0 as usize));
        }
    }

    /// Estimates the number of products of two entries in the Gram matrix of the sums.
    pub fn products(&self) -> f64 {
        let groups = self.members.count();
        let sampled = groups.min(SAMPLED_GROUPS);
        let mut sum = SparseSum::new(self.rows.columns);
        let mut squares = 0.0;
        for i in 0..sampled {
            self.add_group(i * groups / sampled, &mut sum, &mut Vec::new());
            squares += (sum.take().len() as f64).powi(2);
        }
        squares / 2.0 * groups as f64 / sampled as f64
    }

    /// Computes the triangle from the outer product of each `s`.
    pub fn triangle_by_group(&self) -> Result<Triangle<f64>> {
        let order = self.rows.columns;
        let products = self.products() + self.rows.size() as f64;
        triangle_of(OuterProducts::sum(order, self.members.count(), products, |groups, gram| {
            let mut sum = SparseSum::new(order);
            let mut by_level = Vec::new();
            for group in groups {
                self.add_group(group, &mut sum, &mut by_level);
                gram.add(Double::ONE, sum.take());
                if group % 256 == 0 {
                    interrupt::poll()?;
                }
            }
            Ok(())
        })?)
    }

    /// Computes the same triangle when each group lies within one absorbed level. A level's mean `m`
    /// may have far more entries than a group's rows, so it is kept out of the groups' outer
    /// products, and each level adds two of its own. With `p = Σ u z` and `U = Σ u` for a group, and
    /// `q = Σ U p` and `V = Σ U²` over the groups of a level, those groups add
    ///
    /// `Σ p pᵀ - q qᵀ / V + (q - V m) (q - V m)ᵀ / V`.
    pub fn triangle_by_level(&self) -> Result<Triangle<f64>> {
        let (levels, means) = self.absorbed.expect("the groups lie within absorbed levels");
        let mut level_of_group = zeroed::<u32>(self.members.count(), 1)?;
        for (group, level) in level_of_group.iter_mut().enumerate() {
            *level = levels.of[self.members.of(group)[0] as usize];
        }
        let groups = Labels::of_codes(level_of_group)?.members()?;
        let order = self.rows.columns;
        let products =
            self.rows.size() as f64 + (means.size() as f64).powi(2) / levels.count() as f64;
        triangle_of(OuterProducts::sum(order, levels.count(), products, |levels, gram| {
            let [mut p, mut q, mut centred] = [(); 3].map(|()| SparseSum::new(order));
            for level in levels {
                let mut v = Double::ZERO;
                for &group in groups.of(level) {
                    let total = self.add_rows(group as usize, &mut p);
                    let p = p.take();
                    gram.add(Double::ONE, p);
                    q.add(total, p);
                    v = v + total * total;
                }
                let q = q.take();
                if v.hi >= SAFE_SQUARES.start {
                    centred.add(Double::ONE, q);
                    centred.add(-v, means.row(level));
                    gram.add(-Double::ONE / v, q);
                    gram.add(Double::ONE / v, centred.take());
                }
                interrupt::poll()?;
            }
            Ok(())
        })?)
    }
}

/// Factors a Gram matrix, in which a column that is too small to be scaled counts as zero.
fn triangle_of(products: OuterProducts) -> Result<Triangle<f64>> {
    let order = products.uncancelled_squares.len();
    let mut gram = products.gram(0..order, order)?;
    drop(products);
    for j in 0..order {
        if gram.uncancelled_squares[j] < SAFE_SQUARES.start.powi(2) {
            gram.clear(j);
        }
    }
    Ok(Triangle::new(cholesky::factor(gram, 0)?.hi, Vec::new()))
}

impl Rows<f64> for GroupSums<'_> {
    fn shape(&self) -> (usize, usize) {
        (self.members.count(), self.rows.columns)
    }

    fn fill(&self, start: usize, mut out: ViewMut<'_, f64>) -> Result<()> {
        let mut sum = SparseSum::new(self.rows.columns);
        let mut by_level = Vec::new();
        out.fill(0.0);
        for i in 0..out.nrows() {
            self.add_group(start + i, &mut sum, &mut by_level);
            for entry in sum.take() {
                out[(i, entry.column as usize)] = entry.value.hi;
            }
        }
        Ok(())
    }
}
