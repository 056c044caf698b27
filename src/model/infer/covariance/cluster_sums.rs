//! The sums of dense scores over clusters. The intersection of two clusterings has nearly a cluster
//! for each row, so a table of all its sums would be as large as the design.

use super::scores::Scores;
use crate::design::{Labels, Rows, Strided, Totals};
use crate::error::Result;
use crate::factor::triangle::Triangle;
use crate::kernel::scale_rows;
use crate::matrix::{ColumnsMut, ViewMut, collected, zeroed};
use crate::solve::geometry::range::triangle_of;

/// A table of sums may have this many entries, however few the rows are.
const SMALL_TABLE_ENTRIES: usize = 1 << 20;
/// A table of sums may have this many entries for each row, which the labels take anyway.
const TABLE_ENTRIES_PER_ROW: usize = 6;
/// A table of sums may have a cluster for this many rows, which bounds the number of passes.
const ROWS_PER_TABLED_CLUSTER: usize = 12;

/// The triangle of the sums of the scores over each cluster.
pub fn triangle_of_sums(scores: &Scores<'_>, clusters: &Labels) -> Result<Triangle<f64>> {
    let (m, n) = scores.shape();
    if clusters.count() == m {
        return triangle_of(scores);
    }
    let entries = SMALL_TABLE_ENTRIES.max(TABLE_ENTRIES_PER_ROW * m);
    let most_tabled = (entries / n).max(m / ROWS_PER_TABLED_CLUSTER).max(1);
    if clusters.count() <= most_tabled {
        return triangle_of_leading_sums(scores, clusters, clusters.count());
    }

    // A cluster of one row needs no sum. The others are summed in batches, with a pass for each.
    let mut triangle = Triangle::empty(n, 0)?;
    if clusters.sizes.contains(&1) {
        triangle = triangle_of(&LoneRows { scores, clusters })?;
    }
    let mut next = 0;
    let mut places = zeroed::<u32>(clusters.count(), 1)?;
    loop {
        // The rows that are outside the batch go to one last level, which is then left out.
        places.fill(most_tabled as u32);
        let mut count = 0;
        for cluster in (next..clusters.count()).filter(|&i| clusters.sizes[i] > 1).take(most_tabled)
        {
            places[cluster] = count as u32;
            count += 1;
            next = cluster + 1;
        }
        if count == 0 {
            return Ok(triangle);
        }
        let batch = collected(clusters.of.iter().map(|&cluster| places[cluster as usize]))?;
        let sums = triangle_of_leading_sums(scores, &Labels::of_codes(batch)?, count)?;
        triangle = triangle.merge(sums)?;
    }
}

/// The triangle of the sums of the scores over the first `count` clusters.
fn triangle_of_leading_sums(
    scores: &Scores<'_>,
    clusters: &Labels,
    count: usize,
) -> Result<Triangle<f64>> {
    let sums = Totals::of(scores, None, &[clusters])?.by_level.swap_remove(0);
    triangle_of(&Strided::from(sums.columns(0, count)).transposed())
}

/// The scores of the rows that are alone in their clusters, with zeros in place of the others.
struct LoneRows<'a> {
    scores: &'a Scores<'a>,
    clusters: &'a Labels,
}

impl Rows<f64> for LoneRows<'_> {
    fn shape(&self) -> (usize, usize) {
        self.scores.shape()
    }

    fn fill(&self, start: usize, mut out: ViewMut<'_, f64>) -> Result<()> {
        let Labels { of, sizes, .. } = self.clusters;
        let is_alone = |&cluster: &u32| f64::from(sizes[cluster as usize] == 1);
        let factors = Vec::from_iter(of[start..][..out.nrows()].iter().map(is_alone));
        self.scores.fill(start, out.all_mut())?;
        scale_rows(out, &factors);
        Ok(())
    }
}
