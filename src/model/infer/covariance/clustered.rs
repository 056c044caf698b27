//! The clustered covariance, for errors that may be related in any way within each cluster.
//!
//! The middle factor is the Gram matrix of the clusters' sums of scores. With several clusterings,
//! those of their intersections are added and taken off in turn (Cameron, Gelbach and Miller). The
//! covariance is multiplied by `G / (G - 1) * (rows - 1) / df`, where `G` is the fewest clusters of
//! any clustering, and tests have `G - 1` degrees of freedom.

use std::borrow::Cow;

use super::cluster_sums::triangle_of_sums;
use super::lone_levels;
use super::root::Root;
use super::sandwich::{Middle, Sandwich};
use super::scores::Scores;
use super::sparse_scores::SparseScores;
use crate::design::{Labels, Table};
use crate::error::{Error, Result};
use crate::factor::triangle::Triangle;
use crate::model::data::read_labels;
use crate::model::summary::Summary;

/// The most clusterings. Each one doubles the work.
const MOST_CLUSTERINGS: usize = 8;

/// Refuses a clustering that has only one cluster.
pub(super) fn require_two_clusters(clusters: &Labels) -> Result<()> {
    if clusters.count() < 2 {
        return Err(Error::Invalid(
            "the observations are all in one cluster, and clustered errors need at least two"
                .into(),
        ));
    }
    Ok(())
}

pub struct Clustered {
    clusterings: Vec<Labels>,
    /// The ratio `(rows - 1) / df`, where fixed effects that are nested in clusters use up no `df`.
    rows_per_df: f64,
}

impl Clustered {
    /// Each column of `codes` is a clustering of the rows that `summary` stands for.
    pub fn new(codes: Option<&Table<'_>>, summary: &Summary, residual_df: f64) -> Result<Self> {
        let clusterings = codes.map_or(Ok(Vec::new()), read_labels)?;
        if !(1..=MOST_CLUSTERINGS).contains(&clusterings.len()) {
            return Err(Error::Invalid(format!(
                "clustered errors need cluster, with at most {MOST_CLUSTERINGS} columns"
            )));
        }
        clusterings.iter().try_for_each(require_two_clusters)?;
        let df = residual_df + (summary.absorbed.df - summary.absorbed.unnested) as f64;
        Ok(Self { clusterings, rows_per_df: (summary.rows - 1) as f64 / df })
    }

    fn fewest_clusters(&self) -> f64 {
        self.clusterings.iter().map(Labels::count).min().unwrap_or(0) as f64
    }

    /// The clusterings that lie within no other. One that does would be added and taken off again.
    fn outermost(&self) -> Result<Vec<&Labels>> {
        let all = &self.clusterings;
        let mut outermost = Vec::new();
        for (i, clusters) in all.iter().enumerate() {
            let coarser = (0..all.len()).filter(|&j| (all[j].count(), j) < (clusters.count(), i));
            if !clusters.is_nested_in_any(coarser.map(|j| &all[j]))? {
                outermost.push(clusters);
            }
        }
        Ok(outermost)
    }
}

impl Sandwich for Clustered {
    fn middle(&self, scores: &Scores<'_>) -> Result<Middle> {
        let clusterings = self.outermost()?;
        let sparse = SparseScores::new(scores)?;
        let mut added = Triangle::empty(scores.coef.len(), 0)?;
        let mut removed = Triangle::empty(scores.coef.len(), 0)?;
        for subset in 1..1_u32 << clusterings.len() {
            let is_member = |i: &usize| subset >> i & 1 == 1;
            let mut members = (0..clusterings.len()).filter(is_member).map(|i| clusterings[i]);
            let first = Cow::Borrowed(members.next().expect("the subset is not empty"));
            let intersection = members.try_fold(first, |a, b| a.crossed(b).map(Cow::Owned))?;
            let triangle = match &sparse {
                Some(sparse) => sparse.triangle_of_sums(&intersection)?,
                None => triangle_of_sums(scores, &intersection)?,
            };
            if subset.count_ones() % 2 == 1 {
                added = triangle.merge(added)?;
            } else {
                removed = triangle.merge(removed)?;
            }
        }
        let clusters = self.fewest_clusters();
        let correction = (self.rows_per_df * clusters / (clusters - 1.0)).sqrt();
        let added = scores.root_of(&added)? * correction;
        let removed = scores.root_of(&removed)? * correction;
        Ok(Root { added, removed }.into())
    }

    fn lone_levels(&self, scores: &Scores<'_>) -> Result<Vec<f64>> {
        let mut directions = Vec::new();
        for clusters in &self.clusterings {
            directions.extend(lone_levels::directions(scores, |row| clusters.of[row] as usize)?);
        }
        Ok(directions)
    }

    fn test_df(&self, _residual_df: f64) -> f64 {
        self.fewest_clusters() - 1.0
    }

    fn most_restrictions(&self) -> f64 {
        self.fewest_clusters() - 1.0
    }

    fn counts(&self) -> Vec<usize> {
        self.clusterings.iter().map(Labels::count).collect()
    }
}
