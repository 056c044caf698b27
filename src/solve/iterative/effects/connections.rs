//! How the levels of several factors are connected by the rows that they share.

use crate::design::Labels;
use crate::error::Result;
use crate::matrix::zeroed;
use crate::parallel;

/// The rows that are alone in some level, and those that their going leaves alone, and so on.
pub fn singletons(factors: &[Labels]) -> Result<Vec<u32>> {
    if !factors.iter().any(|factor| factor.sizes.contains(&1)) {
        return Ok(Vec::new());
    }
    // Each level's size, and the exclusive or of its rows, which for one row is that row.
    let levels = |factor: &Labels| {
        let mut own = zeroed::<[u32; 2]>(factor.count(), 1)?;
        for (row, &level) in (0..).zip(&factor.of) {
            let [size, rows] = &mut own[level as usize];
            (*size, *rows) = (*size + 1, *rows ^ row);
        }
        Ok(own)
    };
    let mut levels = factors.iter().map(levels).collect::<Result<Vec<_>>>()?;
    let mut alone =
        Vec::from_iter(levels.iter().flatten().filter(|own| own[0] == 1).map(|own| own[1]));
    let (mut is_dropped, mut dropped) = (vec![false; factors[0].of.len()], Vec::new());
    while let Some(row) = alone.pop() {
        if std::mem::replace(&mut is_dropped[row as usize], true) {
            continue;
        }
        dropped.push(row);
        for (factor, levels) in factors.iter().zip(&mut levels) {
            let [size, rows] = &mut levels[factor.of[row as usize] as usize];
            (*size, *rows) = (*size - 1, *rows ^ row);
            alone.extend((*size == 1).then_some(*rows));
        }
    }
    dropped.sort_unstable();
    Ok(dropped)
}

/// The connected components of the graph of two factors.
#[derive(Clone, Default)]
pub struct Components {
    /// For each factor's levels, the first level of the second factor that is in the same one.
    pub of: [Vec<u32>; 2],
}

impl Components {
    /// By union and find on the second factor, with each level of the first tied to one of those.
    fn new(first: &Labels, second: &Labels) -> Self {
        fn find(parents: &mut [u32], mut at: u32) -> u32 {
            while parents[at as usize] != at {
                parents[at as usize] = parents[parents[at as usize] as usize];
                at = parents[at as usize];
            }
            at
        }
        let mut parents = Vec::from_iter(0..second.count() as u32);
        let (mut ties, mut count) = (vec![u32::MAX; first.count()], second.count());
        for (&own, &other) in first.of.iter().zip(&second.of) {
            let tie = &mut ties[own as usize];
            *tie = if *tie == u32::MAX { other } else { *tie };
            let (a, b) = (find(&mut parents, *tie), find(&mut parents, other));
            if a != b {
                (parents[a.max(b) as usize], count) = (a.min(b), count - 1);
            }
            if count == 1 {
                ties.fill(0);
                break;
            }
        }
        let of = [ties, Vec::from_iter(0..second.count() as u32)];
        Self { of: of.map(|own| own.into_iter().map(|at| find(&mut parents, at)).collect()) }
    }

    fn count(&self) -> usize {
        (0..).zip(&self.of[1]).filter(|(level, first)| level == *first).count()
    }
}

/// The components of every pair of some factors.
pub struct Connections {
    levels: Vec<usize>,
    /// For each factor, with each before it.
    pub pairs: Vec<Vec<Components>>,
}

impl Connections {
    pub fn new(factors: &[Labels]) -> Result<Self> {
        let mut pairs = Vec::from_iter((0..factors.len()).map(|b| vec![Components::default(); b]));
        let work = 32.0 * factors[0].of.len() as f64;
        parallel::for_each(pairs.iter_mut().zip(factors), work, |(own, second)| {
            own.iter_mut()
                .zip(factors)
                .for_each(|(own, first)| *own = Components::new(first, second));
            Ok(())
        })?;
        Ok(Self { levels: factors.iter().map(Labels::count).collect(), pairs })
    }

    /// The rank of a constant and the dummies of the `chosen` factors. A factor adds its levels, less the
    /// components that it has with one before it, and the order is that which adds least. For two factors
    /// that is exact. More may have dependencies that no pair shows, so it can be too high.
    pub fn rank(&self, chosen: impl Iterator<Item = usize>) -> usize {
        let (mut waiting, mut rank) = (Vec::from_iter(chosen.map(|factor| (1, factor))), 1);
        while let Some(next) = (0..waiting.len()).max_by_key(|&i| waiting[i].0) {
            let (shared, factor) = waiting.swap_remove(next);
            rank += self.levels[factor] - shared;
            for (most, other) in &mut waiting {
                *most = self.pairs[factor.max(*other)][factor.min(*other)].count().max(*most);
            }
        }
        rank
    }
}
