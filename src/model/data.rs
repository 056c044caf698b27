//! A model's rows: inputs, targets and weights, and which rows count for which target.

use std::collections::HashMap;
use std::sync::Arc;

use crate::design::{Labels, Layout, Marks, RowSet, Rows, Split, Table, Weights};
use crate::error::{Error, Result};
use crate::interrupt;
use crate::kernel::{Tile, fetch_announced, vectorized};
use crate::matrix::{
    Columns, Matrix, as_column_mut, collected, require_headroom, require_room, reserved,
};
use crate::parallel;
use crate::solve::iterative::effects::singletons;
use crate::solve::plan::Shape;

/// What to do with a row that holds NaN.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Missing {
    /// The row is an error.
    Raise,
    /// The row is left out, separately for each target.
    Drop,
}

/// How the rows are related, where they are not independent.
#[derive(Clone, Default)]
pub struct Structure<'a> {
    /// The fixed effects. Each column holds the codes of a factor whose dummies are projected out.
    pub absorb: Option<Table<'a>>,
    /// The varying slopes, which need some fixed effect beside them. There is a column with the codes of
    /// each slope's levels, and after all those, a column with each slope's variable.
    pub slopes: Option<Table<'a>>,
    /// One column, with the codes of the units of a panel.
    pub unit: Option<Table<'a>>,
    /// The clusters. Each column holds the codes of one clustering.
    pub cluster: Option<Table<'a>>,
    /// One column, with the codes of the groups that are fitted separately.
    pub by: Option<Table<'a>>,
    /// One column, with the time of each row as a whole number of steps.
    pub time: Option<Table<'a>>,
    /// The covariance matrix of the errors. It has a column for each row of the underlying arrays.
    pub covariance: Option<Table<'a>>,
    /// The standard deviations of the errors in the inputs, with a column for each slope.
    pub sigma_x: Option<Table<'a>>,
}

/// Reads each column of a table of codes as the labels of a factor.
pub fn read_labels(table: &Table<'_>) -> Result<Vec<Labels>> {
    (0..table.shape().1).map(|j| Labels::read(&table.with_columns(&[j]))).collect()
}

/// The rows of a model. All the tables have the same selection of rows.
#[derive(Clone)]
pub struct Data<'a> {
    pub x: Table<'a>,
    pub y: Table<'a>,
    /// The weights: one column that all targets share, or one for each column of `y`.
    pub weights: Option<Table<'a>>,
    pub structure: Structure<'a>,
    /// The position of each column of `y` among the model's targets.
    pub targets: Vec<usize>,
}

impl<'a> Data<'a> {
    pub fn new(x: Table<'a>, y: Table<'a>, weights: Option<Table<'a>>) -> Self {
        Self { targets: (0..y.shape().1).collect(), x, y, weights, structure: Structure::default() }
    }

    pub fn rows(&self) -> usize {
        self.x.shape().0
    }

    /// The shape of a model with this `layout`, if all its targets have these rows.
    pub fn shape(&self, layout: &Layout) -> Shape {
        Shape {
            intercepts: layout.intercepts,
            ..Shape::new(self.rows(), layout.columns(), self.targets.len())
        }
    }

    /// Whether there are several targets, each with a separate column of weights.
    pub fn has_weights_per_target(&self) -> bool {
        self.weights.as_ref().is_some_and(|weights| weights.shape().1 > 1)
    }

    /// Checks and returns the weights, which all the targets must share.
    pub fn weights(&self) -> Result<Option<Weights<'_>>> {
        self.weights.as_ref().map(|weights| Weights::new(weights)).transpose()
    }

    /// Returns a copy of the weights as they were given, or a column of ones if there are none.
    pub fn weights_or_ones(&self) -> Result<Matrix<f64>> {
        self.weights
            .as_ref()
            .map_or_else(|| Ok(Matrix::repeat(self.rows(), 1, 1.0)), Rows::to_matrix)
    }

    /// Returns the same columns with another selection of the underlying arrays' rows.
    pub fn with_rows(&self, rows: RowSet) -> Self {
        let rows = Arc::new(rows);
        let reselected =
            |table: &Option<Table<'a>>| table.as_ref().map(|table| table.with_rows(&rows));
        let Structure { absorb, slopes, unit, cluster, by, time, covariance, sigma_x } =
            &self.structure;
        let [weights, absorb, slopes, unit, cluster, by, time, covariance] =
            [&self.weights, absorb, slopes, unit, cluster, by, time, covariance].map(reselected);
        let sigma_x = reselected(sigma_x);
        Self {
            x: self.x.with_rows(&rows),
            y: self.y.with_rows(&rows),
            weights,
            structure: Structure { absorb, slopes, unit, cluster, by, time, covariance, sigma_x },
            targets: self.targets.clone(),
        }
    }

    /// Drops the singletons, which are the rows that are alone in a level of an absorbed factor.
    /// Returns the rows that are left, and the absorbed factors on those rows.
    pub fn without_singletons(&self) -> Result<(Self, Vec<Labels>)> {
        let Some(absorb) = &self.structure.absorb else { return Ok((self.clone(), Vec::new())) };
        let mut factors = read_labels(absorb)?;
        let dropped = singletons(&factors)?;
        if dropped.is_empty() {
            return Ok((self.clone(), factors));
        }
        // No later pass will read the singletons, so they are screened for missing values here.
        let singleton_rows = RowSet::List(
            dropped.iter().map(|&position| absorb.rows().row(position as usize)).collect(),
        );
        if self.with_rows(singleton_rows).screen(Missing::Raise).is_err() {
            self.screen(Missing::Raise)?;
        }
        let work = 32.0 * (self.rows() * factors.len()) as f64;
        parallel::for_each(factors.iter_mut(), work, |factor| factor.remove(&dropped))?;
        require_room::<f64>(self.rows().div_ceil(64), 4)?;
        Ok((self.with_rows(absorb.rows().except(&dropped)), factors))
    }

    /// Returns the observations that a target would have if it had no gaps and no separate weights.
    /// The values of that target are ones.
    pub fn with_complete_inputs(&self, missing: Missing) -> Result<Self> {
        let weights = if self.has_weights_per_target() { None } else { self.weights.clone() };
        let ones = Self::new(self.x.clone(), self.x.with_columns(&[]).with_ones(), weights);
        let structure = self.structure.clone();
        Ok(Self { structure, ..ones }.groups(missing, false)?.swap_remove(0))
    }

    /// Returns the same rows with the listed `targets`, which are positions in the model and must
    /// all be in [`Data::targets`].
    pub fn of_model_targets(&self, targets: &[usize]) -> Self {
        if targets == self.targets {
            return self.clone();
        }
        let column = |target| self.targets.binary_search(target).expect("it is among these");
        self.of_targets(&Vec::from_iter(targets.iter().map(column)))
    }

    /// Returns the value of a column of `y` in the first row.
    pub fn first_target(&self, column: usize) -> Result<f64> {
        let mut value = [0.0];
        self.y.with_columns(&[column]).fill(0, as_column_mut(&mut value)).map(|()| value[0])
    }

    /// Returns the same rows with the listed `columns` of `y`, which must ascend.
    pub fn of_targets(&self, columns: &[usize]) -> Self {
        Self {
            x: self.x.clone(),
            y: self.y.with_columns(columns),
            weights: match &self.weights {
                Some(weights) if self.has_weights_per_target() => {
                    Some(weights.with_columns(columns))
                }
                shared => shared.clone(),
            },
            structure: self.structure.clone(),
            targets: columns.iter().map(|&column| self.targets[column]).collect(),
        }
    }

    /// Splits the targets into groups that have the same observations, which are the rows with no
    /// missing value and a weight above zero. With `defers_screening`, the rows are not read for
    /// missing values that would be an error anyway; the caller must then [`Data::screen`] them if
    /// it meets NaN.
    pub fn groups(&self, missing: Missing, defers_screening: bool) -> Result<Vec<Self>> {
        if defers_screening && missing == Missing::Raise && !self.has_weights_per_target() {
            match self.weights() {
                Ok(weights) if weights.is_none_or(|weights| weights.positive == self.rows()) => {
                    return Ok(vec![self.clone()]);
                }
                Ok(_) | Err(Error::NotFinite { .. }) => {}
                Err(other) => return Err(other),
            }
        }
        let (for_all_targets, by_target) = self.screen(missing)?;
        // Each target may have its own pattern, with a mask and its counts.
        require_room::<f64>(by_target.len(), 3 * self.rows().div_ceil(64) + 32)?;
        let mut by_pattern: HashMap<Vec<u64>, Vec<usize>> = HashMap::new();
        for (target, marks) in by_target.into_iter().enumerate() {
            by_pattern.entry(for_all_targets.union(&marks)).or_default().push(target);
            poll_at(target)?;
        }
        let mut patterns = collected(by_pattern.into_iter())?;
        if self.has_weights_per_target() {
            let separately = |(rows, targets): (Vec<u64>, Vec<usize>)| {
                targets.into_iter().map(move |target| (rows.clone(), vec![target]))
            };
            require_room::<f64>(self.targets.len(), self.rows().div_ceil(64) + 32)?;
            patterns = patterns.into_iter().flat_map(separately).collect();
        }
        patterns.sort_unstable_by_key(|(_, targets)| targets[0]);
        let group = |(dropped, targets): (Vec<u64>, Vec<usize>)| {
            require_room::<f64>(dropped.len(), 3)?;
            Ok(self.of_targets(&targets).with_rows(RowSet::without(self.rows(), &dropped)))
        };
        let mut groups = reserved(patterns.len(), 1)?;
        for pattern in patterns {
            if groups.len() % 16 == 15 {
                require_headroom()?;
            }
            groups.push(group(pattern)?);
            poll_at(groups.len())?;
        }
        Ok(groups)
    }

    /// Splits the targets into the groups that are fitted together, as [`Data::groups`] does. In a
    /// smooth model each target is a group, since its penalties are chosen for it alone.
    pub fn groups_for(
        &self,
        layout: &Layout,
        missing: Missing,
        defers_screening: bool,
    ) -> Result<Vec<Self>> {
        let defers_screening = defers_screening && layout.shows_missing();
        let groups = self.groups(missing, defers_screening)?;
        if !layout.is_smooth() {
            return Ok(groups);
        }
        let separately =
            |group: Self| (0..group.targets.len()).map(move |j| group.of_targets(&[j]));
        Ok(groups.into_iter().flat_map(separately).collect())
    }

    /// Returns the observations of data in which a missing value is an error, so that all targets
    /// share them.
    pub fn observations(&self) -> Result<Self> {
        Ok(self.groups(Missing::Raise, true)?.swap_remove(0))
    }

    /// Checks rows that no fit will read, and which may therefore not have been screened. They are
    /// some targets of `whole`, among which an error gives its column.
    pub fn screen_unread(&self, whole: &Self, missing: Missing) -> Result<()> {
        if missing == Missing::Raise {
            self.screen(missing).or_else(|_| whole.screen(missing))?;
        }
        Ok(())
    }

    /// Reads all the rows. Returns the marks of the rows that no target can use and, for each
    /// target, of the further rows that it cannot use. The first row with an infinity, a negative
    /// weight or a missing value that may not be dropped is an error.
    pub fn screen(&self, missing: Missing) -> Result<(Marks, Vec<Marks>)> {
        /// The most columns that are read at a time, so that a tile of many targets is no copy of them.
        const SCREENED_COLUMNS: usize = 128;
        let (m, k) = self.y.shape();
        require_room::<f64>(m.div_ceil(64) + 10, k + 1)?;
        let for_all_targets = Marks::new(m)?;
        let by_target = (0..k)
            .map(|target| poll_at(target).and_then(|()| Marks::new(m)))
            .collect::<Result<Vec<_>>>()?;
        let Structure { absorb, slopes, unit, cluster, by, time, .. } = &self.structure;
        let optional = [
            ("weights", &self.weights),
            ("absorb", absorb),
            ("slopes", slopes),
            ("unit", unit),
            ("cluster", cluster),
            ("by", by),
            ("time", time),
            ("sigma_x", &self.structure.sigma_x),
        ];
        let tables: Vec<_> = [("x", &self.x), ("y", &self.y)]
            .into_iter()
            .chain(optional.into_iter().filter_map(|(input, table)| Some((input, table.as_ref()?))))
            .flat_map(|(input, table)| {
                let blocks = table.column_blocks(SCREENED_COLUMNS).into_iter();
                blocks.map(move |(first, block)| (input, first, block))
            })
            .collect();
        let widest = tables.iter().map(|(.., table)| table.shape().1).fold(1, usize::max);
        let split = Split::of::<f64>(m, 1, self.x.shape().1 + k);
        let leaf = |rows| {
            let mut tile = Tile::new(split.tile_rows, widest)?;
            for (start, height) in split.tiles(rows) {
                let mut earliest: Option<(usize, Error)> = None;
                for &(input, first, ref table) in &tables {
                    let mut block = tile.top_mut(height);
                    table.fill(start, block.columns_mut(0, table.shape().1))?;
                    let are_weights = input == "weights";
                    let is_per_target =
                        input == "y" || (are_weights && self.has_weights_per_target());
                    for column in first..first + table.shape().1 {
                        let marks =
                            if is_per_target { &by_target[column] } else { &for_all_targets };
                        let values = block.col(column - first);
                        fetch_announced(height);
                        let Some(i) = mark_gaps(values, are_weights, missing, marks, start) else {
                            continue;
                        };
                        let (row, value) = (start + i, values[i]);
                        let fault = if value.is_infinite() {
                            Error::NotFinite { input, row, column }
                        } else if value.is_nan() {
                            Error::Missing { input, row, column }
                        } else {
                            Weights::refusal(row, value)
                        };
                        if earliest.as_ref().is_none_or(|&(earliest_row, _)| row < earliest_row) {
                            earliest = Some((row, fault));
                        }
                    }
                    interrupt::poll()?;
                }
                if let Some((_, fault)) = earliest {
                    return Err(fault);
                }
            }
            Ok(())
        };
        split.reduce(split.reading_work(), leaf, |(), ()| Ok(()))?;
        Ok((for_all_targets, by_target))
    }
}

/// Polls for an interrupt now and then, in a loop over targets that has come to this `position`.
fn poll_at(position: usize) -> Result<()> {
    const TARGETS_PER_POLL: usize = 256;
    if (position + 1).is_multiple_of(TARGETS_PER_POLL) { interrupt::poll() } else { Ok(()) }
}

/// Marks the `values` that are no observations, of which the first is in the row `start`. It stops at
/// the first value that is an error, and returns its position.
fn mark_gaps(
    values: &[f64],
    are_weights: bool,
    missing: Missing,
    marks: &Marks,
    start: usize,
) -> Option<usize> {
    const ENTRIES_PER_WORD: usize = u64::BITS as usize;
    #[inline(always)]
    fn bits_where(chunk: &[f64], holds: impl Fn(f64) -> bool) -> u64 {
        chunk.iter().enumerate().fold(0, |word, (i, &value)| word | u64::from(holds(value)) << i)
    }
    let least = if are_weights { 0.0 } else { f64::NEG_INFINITY };
    let drops_missing = missing == Missing::Drop;
    vectorized(
        #[inline(always)]
        || {
            for (first, chunk) in
                (0..).step_by(ENTRIES_PER_WORD).zip(values.chunks(ENTRIES_PER_WORD))
            {
                let unusual =
                    bits_where(chunk, |value| !((value > least) & (value < f64::INFINITY)));
                if unusual == 0 {
                    continue;
                }
                let gaps =
                    bits_where(chunk, |value| (value == 0.0) | (value.is_nan() & drops_missing));
                let faults = unusual & !gaps;
                if faults != 0 {
                    return Some(first + faults.trailing_zeros() as usize);
                }
                marks.set(start + first, unusual);
            }
            None
        },
    )
}
