//! How the levels of several factors are connected by the rows that they share.

use crate::design::Labels;
use crate::error::Result;
use crate::matrix::{collected, make_room, reserved, zeroed};
use crate::parallel;
use crate::solve::iterative::union_find::{join, root_of};

/// Lists, in order, the rows that are alone in some level, those that dropping them leaves alone,
/// and so on.
pub fn singletons(factors: &[Labels]) -> Result<Vec<u32>> {
    if !factors.iter().any(|factor| factor.sizes.contains(&1)) {
        return Ok(Vec::new());
    }
    // Each level has its size, and the exclusive or of its rows, which for one row is that row.
    let levels = |factor: &Labels| {
        let mut tallies = zeroed::<[u32; 2]>(factor.count(), 1)?;
        for (row, &level) in (0..).zip(&factor.of) {
            let [size, rows] = &mut tallies[level as usize];
            *size += 1;
            *rows ^= row;
        }
        Ok(tallies)
    };
    let mut levels = factors.iter().map(levels).collect::<Result<Vec<_>>>()?;
    let of_one_row = levels.iter().flatten().filter(|&&[size, _]| size == 1);
    // A level is left with one row only once.
    let mut alone = reserved(factors.iter().map(Labels::count).sum(), 1)?;
    alone.extend(of_one_row.map(|&[_, row]| row));
    let mut is_dropped = collected(factors[0].of.iter().map(|_| false))?;
    let mut dropped = Vec::new();
    while let Some(row) = alone.pop() {
        if std::mem::replace(&mut is_dropped[row as usize], true) {
            continue;
        }
        make_room(&mut dropped, 1)?;
        dropped.push(row);
        for (factor, levels) in factors.iter().zip(&mut levels) {
            let [size, rows] = &mut levels[factor.of[row as usize] as usize];
            *size -= 1;
            *rows ^= row;
            if *size == 1 {
                alone.push(*rows);
            }
        }
    }
    dropped.sort_unstable();
    Ok(dropped)
}

/// The connected components of the graph of two factors.
#[derive(Clone, Default)]
pub struct Components {
    /// For each level of either factor, the first level of the second factor that is in the same
    /// component.
    pub of: [Vec<u32>; 2],
}

impl Components {
    /// Finds the components by union-find on the levels of the second factor. Each level of the
    /// first factor is tied to one of those.
    pub fn new(first: &Labels, second: &Labels) -> Result<Self> {
        let mut parents = collected(0..second.count() as u32)?;
        let mut ties = collected(std::iter::repeat_n(u32::MAX, first.count()))?;
        let mut count = second.count();
        for (&level, &other) in first.of.iter().zip(&second.of) {
            let tie = &mut ties[level as usize];
            *tie = if *tie == u32::MAX { other } else { *tie };
            if join(&mut parents, *tie, other) {
                count -= 1;
            }
            if count == 1 {
                ties.fill(0);
                break;
            }
        }
        let mut of = [ties, collected(0..second.count() as u32)?];
        of.iter_mut().flatten().for_each(|level| *level = root_of(&mut parents, *level));
        Ok(Self { of })
    }

    pub fn count(&self) -> usize {
        (0..).zip(&self.of[1]).filter(|(level, first)| level == *first).count()
    }
}

/// The components of every pair of some factors.
#[derive(Clone)]
pub struct Connections {
    /// The number of levels of each factor.
    levels: Vec<usize>,
    /// `pairs[b][a]` has the components of factors `a` and `b`, where `a < b`.
    pub pairs: Vec<Vec<Components>>,
}

impl Connections {
    pub fn new(factors: &[Labels]) -> Result<Self> {
        let mut pairs = Vec::from_iter((0..factors.len()).map(|b| vec![Components::default(); b]));
        let work = 32.0 * factors[0].of.len() as f64;
        parallel::for_each(pairs.iter_mut().zip(factors), work, |(with_earlier, second)| {
            for (components, first) in with_earlier.iter_mut().zip(factors) {
                *components = Components::new(first, second)?;
            }
            Ok(())
        })?;
        Ok(Self { levels: factors.iter().map(Labels::count).collect(), pairs })
    }

    /// Returns the rank of a constant and the dummies of the `chosen` factors. A factor adds its
    /// levels, less the components that it has with one before it, and the order is that which adds
    /// least. For two factors that is exact. More may have dependencies that no pair shows, so it
    /// can be too high.
    pub fn rank(&self, chosen: impl Iterator<Item = usize>) -> usize {
        // Each waiting factor comes with the most components that it has with any factor already
        // counted.
        let mut waiting = Vec::from_iter(chosen.map(|factor| (1, factor)));
        let mut rank = 1;
        while let Some((next, _)) =
            waiting.iter().enumerate().max_by_key(|&(_, &(shared, _))| shared)
        {
            let (shared, factor) = waiting.swap_remove(next);
            rank += self.levels[factor] - shared;
            for (most, other) in &mut waiting {
                *most = self.pairs[factor.max(*other)][factor.min(*other)].count().max(*most);
            }
        }
        rank
    }
}
