//! Groups of many rows and many columns, each fitted as any other model is. Their sums in
//! double-double would take ten times as long.

use std::sync::atomic::Ordering;

use super::fits::SharedFits;
use super::sequence::GroupedRows;
use crate::design::{Design, Gathered, RowSet, Rows};
use crate::error::Result;
use crate::matrix::{Columns, collected, make_room, zeroed};
use crate::model::data::Data;
use crate::model::fit::of_observations;
use crate::model::predict::predict;
use crate::parallel::map_groups;
use crate::solve::plan;

/// The rows of some data, as a subset of all the rows.
struct Subset<'a> {
    data: Data<'a>,
    /// Whether each row is in the subset, as 1 or 0. The vector is empty if all are.
    has_row: Vec<u8>,
}

impl<'a> Subset<'a> {
    /// `data` has some of `count` rows.
    fn new(data: Data<'a>, count: usize) -> Result<Self> {
        let mut has_row = Vec::new();
        if data.rows() < count {
            has_row = zeroed(count, 1)?;
            (0..data.rows()).for_each(|position| has_row[data.x.rows().row(position)] = 1);
        }
        Ok(Self { data, has_row })
    }

    fn contains(&self, row: usize) -> bool {
        self.has_row.get(row).is_none_or(|&flag| flag == 1)
    }

    /// Returns the data of those of the ascending `rows` that are in the subset.
    fn among(&self, rows: &[usize]) -> Result<Data<'a>> {
        let mut kept = Vec::new();
        make_room(&mut kept, rows.len())?;
        kept.extend(rows.iter().copied().filter(|&row| self.contains(row)));
        Ok(self.data.with_rows(match kept[..] {
            [first, .., last] if last - first + 1 == kept.len() => RowSet::Range(first..last + 1),
            _ => RowSet::List(kept),
        }))
    }
}

/// A copy of one group's observations.
struct GatheredGroup {
    x: Gathered,
    y: Gathered,
    weights: Option<Gathered>,
    targets: Vec<usize>,
}

impl GatheredGroup {
    fn of(rows: &Data<'_>) -> Result<Self> {
        Ok(Self {
            x: Gathered::of(&rows.x)?,
            y: Gathered::of(&rows.y)?,
            weights: rows.weights.as_ref().map(Gathered::of).transpose()?,
            targets: rows.targets.clone(),
        })
    }

    fn data(&self) -> Result<Data<'_>> {
        let weights = self.weights.as_ref().map(Gathered::table).transpose()?;
        let data = Data::new(self.x.table()?, self.y.table()?, weights);
        Ok(Data { targets: self.targets.clone(), ..data })
    }
}

/// Fits each group of the `sequence` by itself, and writes the `results`.
pub fn fit(sequence: &GroupedRows<'_>, results: &SharedFits<'_>) -> Result<()> {
    let request = sequence.request;
    let (spec, data) = (request.spec, request.data);
    let layout = &*spec.layout;
    let groups = Vec::from_iter(0..sequence.starts.len() - 1);
    for observed in data.groups_for(layout, request.missing, true)? {
        let observed = Subset::new(observed, data.rows())?;
        let fit_group = |index: usize| {
            let positions = sequence.starts[index]..sequence.starts[index + 1];
            let members = collected(positions.map(|at| sequence.row(at)))?;
            let rows = observed.among(&members)?;
            request.counter.fetch_add(members.len() * rows.targets.len(), Ordering::Relaxed);
            if rows.rows() < request.least_rows.max(1) {
                // The error must give the row among all the rows.
                rows.screen(request.missing).or_else(|_| data.screen(request.missing))?;
                for &target in &rows.targets {
                    results.set_unmade((target, index), rows.rows());
                    members.iter().for_each(|&row| results.set_row(target, row, [f64::NAN; 2]));
                }
                return Ok(());
            }
            let is_scattered = matches!(rows.x.rows(), RowSet::List(_));
            let is_copied = is_scattered && plan::gathers_group(rows.shape(layout));
            let copy = is_copied.then(|| GatheredGroup::of(&rows)).transpose()?;
            let read = copy.as_ref().map_or_else(|| Ok(rows.clone()), GatheredGroup::data)?;
            for group in of_observations(spec, &read)? {
                let mut predicted = read.of_model_targets(&group.targets);
                let mut places = rows.x.rows();
                let all_members;
                if rows.rows() < members.len() {
                    for &target in &group.targets {
                        members.iter().for_each(|&row| results.set_row(target, row, [f64::NAN; 2]));
                    }
                    // A row that is no observation may break a dependency.
                    if group.aliased.is_empty() {
                        all_members =
                            rows.with_rows(RowSet::List(collected(members.iter().copied())?));
                        predicted = all_members.of_model_targets(&group.targets);
                        places = all_members.x.rows();
                    }
                }
                let design = Design { layout, domains: &group.domains, x: &predicted.x };
                let fitted = predict(&design, group.coef_on_domains()?.all())?;
                let y = predicted.y.to_matrix()?;
                for (place, &target) in group.targets.iter().enumerate() {
                    results.set_group((target, index), &group, place);
                    for (i, (&fitted, y)) in fitted.col(place).iter().zip(y.col(place)).enumerate()
                    {
                        results.set_row(target, places.row(i), [fitted, y - fitted]);
                    }
                }
            }
            Ok(())
        };
        map_groups(groups.clone(), sequence.longest() * layout.columns().pow(2), fit_group)?;
    }
    Ok(())
}
