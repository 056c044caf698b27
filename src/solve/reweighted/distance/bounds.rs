//! What the lower bounds on χ² share: their coordinates, and their pass over the rows.
//!
//! The weights depend only on a plane's *direction* `θ`: the coefficients of the uncertain inputs, and
//! last that of the target. A row has the variance `v = Σ aⱼ θⱼ²`, where `aⱼ` is the variance of
//! its entry `j`. Each bound replaces `v` by a *ceiling* `V` that holds for a set of directions, and
//! makes up for that with the *multiplier* `λ = r / v` of one plane. So each is a sum of squares in the
//! rows `[x, y, λ a] / √V`, which one reduction takes to a triangle.

use super::search::{PlaneSearch, with_unit_rows};
use crate::design::{Rows, System};
use crate::error::{Error, Result};
use crate::factor::dense::product;
use crate::factor::svd::{SingularVectors, svd};
use crate::kernel::{Tile, scale_columns, scale_rows, subtract_product, vectorized};
use crate::matrix::{
    Columns, ColumnsMut, Matrix, View, ViewMut, as_column, as_column_mut, copy_into, tabulate,
    zeros,
};
use crate::scalar::norm;
use crate::solve::Method;
use crate::solve::reduction::reduce;
use crate::solve::reweighted::{read_column, rows_in_basis};

/// Coordinates that divide a point of the search into its direction and its exact part.
#[derive(Clone)]
pub struct Frame {
    /// The entry of the plane's normal that each coordinate of the direction stands for.
    pub entries: Vec<usize>,
    /// The size of that entry, in the units of the search, where the coordinate is 1.
    pub scales: Vec<f64>,
    /// For each coordinate, a point at which it is 1 and the others are 0.
    pub axes: Matrix<f64>,
    /// A basis of the points whose direction is zero, which move only the exact columns.
    pub exact: Matrix<f64>,
}

impl Frame {
    /// Makes the frame whose axes have length 1, so that each variable is in units of its spread.
    pub fn new(search: &PlaneSearch<'_>, uncertain_inputs: &[usize]) -> Result<Self> {
        let to_normal = &search.to_normal;
        let (target, rank) = (to_normal.nrows() - 1, to_normal.ncols() - 1);
        let count = uncertain_inputs.len();
        // The null space of the map to the uncertain inputs' slopes is the exact part, and the columns of
        // its pseudoinverse are those inputs' axes.
        let (to_slopes, sizes) = with_unit_rows(tabulate(rank, rank, |j, i| {
            uncertain_inputs.get(j).map_or(0.0, |&input| to_normal[(input, i)])
        })?);
        let mut decomposition = svd(to_slopes.all(), SingularVectors::Both)?;
        let exact = decomposition.v.columns(count, rank - count).into_owned();
        scale_columns(decomposition.v.columns_mut(0, count), |j| decomposition.values[j].recip());
        let left = tabulate(count, count, |i, j| decomposition.u[(j, i)] / sizes[j])?;
        let of_inputs = product(decomposition.v.columns(0, count), left.all())?;

        // The target's axis is the start, less its slopes.
        let slopes = Vec::from_iter(uncertain_inputs.iter().map(|&j| -to_normal[(j, rank)]));
        let of_target = product(of_inputs.all(), as_column(&slopes))?;
        let mut axes = zeros(rank + 1, count + 1)?;
        copy_into(axes.view_mut((0, 0), (rank, count)), of_inputs.all());
        axes.col_mut(count)[..rank].copy_from_slice(of_target.as_slice());
        axes[(rank, count)] = 1.0;

        let mut scales = vec![1.0; count + 1];
        scales[count] = to_normal[(target, rank)];
        let factors = Vec::from_iter((0..=count).map(|j| norm(axes.col(j)).recip()));
        let entries = [uncertain_inputs, &[target]].concat();
        let exact = exact.resize_vertically(rank + 1, 0.0);
        Ok(Self { entries, scales, axes, exact }.stretched(&factors))
    }

    /// Returns the frame whose axes are longer by these `factors`.
    pub fn stretched(mut self, factors: &[f64]) -> Self {
        scale_columns(self.axes.all_mut(), |j| factors[j]);
        self.scales.iter_mut().zip(factors).for_each(|(scale, factor)| *scale *= factor);
        self
    }

    /// Returns the number of coordinates in a direction.
    pub fn width(&self) -> usize {
        self.entries.len()
    }

    /// Returns the direction of a `point`.
    pub fn direction(&self, search: &PlaneSearch<'_>, point: &[f64]) -> Result<Vec<f64>> {
        let normal = product(search.to_normal.all(), as_column(point))?;
        Ok(self.entries.iter().zip(&self.scales).map(|(&j, scale)| normal[j] / scale).collect())
    }

    /// Returns `Σ λ² aⱼ` for each coordinate, from the diagonal of `L` in the units of the search.
    pub fn curvatures(&self, diagonal: &[f64]) -> Vec<f64> {
        let pairs = self.entries.iter().zip(&self.scales);
        pairs.map(|(&j, scale)| scale * diagonal[j] * scale).collect()
    }
}

/// The directions for which a ceiling holds.
#[derive(Clone, Copy)]
pub enum Ceiling<'a> {
    /// All those of length 1. The ceiling is the greatest `aⱼ`.
    Sphere,
    /// Those whose squared coordinates are at most these.
    Squares(&'a [f64]),
}

/// The rows `[design, residual of the start, λ a] / √V`.
pub struct BoundingRows<'s, 'a> {
    search: &'s PlaneSearch<'a>,
    frame: &'s Frame,
    ceiling: Ceiling<'s>,
    /// The direction of the plane that gives the multipliers.
    direction: Vec<f64>,
    /// The combination of the design and the start's residual that is minus that plane's residual.
    negated_coef: Matrix<f64>,
}

impl<'s, 'a> BoundingRows<'s, 'a> {
    /// Takes the multipliers from the plane at `point`.
    pub fn new(
        search: &'s PlaneSearch<'a>,
        frame: &'s Frame,
        point: &[f64],
        ceiling: Ceiling<'s>,
    ) -> Result<Self> {
        let direction = frame.direction(search, point)?;
        let negated_coef = -Self::coefficients(search, as_column(point))?;
        Ok(Self { search, frame, ceiling, direction, negated_coef })
    }

    /// Returns the coefficients of the design and of the start's residual at each of some `points`.
    fn coefficients(search: &PlaneSearch<'_>, points: View<'_, f64>) -> Result<Matrix<f64>> {
        let (n, rank) = search.start.basis.shape();
        let of_design = product(search.start.basis.all(), points.rows(0, rank))?;
        tabulate(
            n + 1,
            points.ncols(),
            |i, j| {
                if i < n { of_design[(i, j)] } else { points[(rank, j)] }
            },
        )
    }

    /// Returns the matrix that takes a row to its residuals at the points `before`, then to its `λ a`,
    /// and then to its residuals at the points `after`.
    pub fn selection(&self, before: &[View<'_, f64>], after: View<'_, f64>) -> Result<Matrix<f64>> {
        let (height, width) = (self.negated_coef.nrows(), self.frame.width());
        let first: usize = before.iter().map(|points| points.ncols()).sum();
        let mut selection = zeros(height + width, first + width + after.ncols())?;
        selection.view_mut((height, first), (width, width)).fill_diagonal(1.0);
        let mut place = |column, points: View<'_, f64>| -> Result<usize> {
            let block = selection.view_mut((0, column), (height, points.ncols()));
            copy_into(block, Self::coefficients(self.search, points)?.all());
            Ok(column + points.ncols())
        };
        before.iter().try_fold(0, |column, &points| place(column, points))?;
        place(first + width, after)?;
        Ok(selection)
    }

    /// Returns a few rows with the same Gram matrix as these rows times `selection`, or `None` if they
    /// are not finite, as when a row has no variance in the plane.
    pub fn reduced(&self, selection: &Matrix<f64>) -> Result<Option<Matrix<f64>>> {
        let rows = match reduce(&System::of(self), Method::Auto, false) {
            Err(Error::NotFinite { .. }) => return Ok(None),
            triangle => rows_in_basis(&triangle?, selection.all())?,
        };
        Ok(rows.iter().all(|entry| entry.is_finite()).then_some(rows))
    }

    /// Overwrites `out` with the rows from `start` on. Returns `aⱼ / V` for those rows, with a column for
    /// each coordinate of the direction.
    pub fn read(&self, start: usize, mut out: ViewMut<'_, f64>) -> Result<Tile<f64>> {
        let Self { search, frame, .. } = *self;
        let (height, n) = (out.nrows(), search.start.basis.nrows());
        search.rows.design.fill(start, out.columns_mut(0, n))?;
        out.col_mut(n).copy_from_slice(&search.start_residuals[start..start + height]);
        let [mut multipliers, mut variances, mut ceilings] = [(); 3].map(|()| vec![0.0; height]);
        // The multipliers start as the residuals `r`, and are divided by the variances `v` below.
        let residuals = as_column_mut(&mut multipliers);
        subtract_product(residuals, out.columns(0, n + 1), self.negated_coef.all());

        let inputs = search.units.len() - 1;
        let mut deviations = Tile::new(height, inputs + 1)?;
        let mut deviations = deviations.view_mut();
        search.rows.deviations.fill(start, deviations.columns_mut(0, inputs))?;
        read_column(search.rows.weights, start, deviations.col_mut(inputs))?;
        let mut tile = Tile::new(height, frame.width())?;
        let mut shares = tile.view_mut();
        vectorized(
            #[inline(always)]
            || {
                // The targets' weights become standard deviations, as the other columns are.
                deviations.col_mut(inputs).iter_mut().for_each(|w| *w = w.sqrt().recip());
                for (j, &entry) in frame.entries.iter().enumerate() {
                    let scale = frame.scales[j] * search.units[entry];
                    let square = self.direction[j].powi(2);
                    let terms = shares.col_mut(j).iter_mut().zip(deviations.col(entry));
                    for ((a, deviation), variance) in terms.zip(&mut variances) {
                        *a = (deviation * scale).powi(2);
                        *variance += *a * square;
                    }
                    let terms = ceilings.iter_mut().zip(shares.col(j));
                    match self.ceiling {
                        Ceiling::Sphere => {
                            terms.for_each(|(ceiling, a)| *ceiling = a.max(*ceiling))
                        }
                        Ceiling::Squares(squares) => {
                            let square = squares[j];
                            terms.for_each(|(ceiling, a)| *ceiling += a * square);
                        }
                    }
                }
                multipliers.iter_mut().zip(&variances).for_each(|(r, variance)| *r /= variance);
                ceilings.iter_mut().for_each(|ceiling| *ceiling = ceiling.recip());
            },
        );
        // `shares` now holds each `aⱼ`, and `ceilings` holds `1 / V`.
        copy_into(out.columns_mut(n + 1, frame.width()), shares.all());
        scale_rows(out.columns_mut(n + 1, frame.width()), &multipliers);
        scale_rows(shares, &ceilings);
        ceilings.iter_mut().for_each(|weight| *weight = weight.sqrt());
        scale_rows(out, &ceilings);
        Ok(tile)
    }
}

impl Rows<f64> for BoundingRows<'_, '_> {
    fn shape(&self) -> (usize, usize) {
        (self.search.start_residuals.len(), self.negated_coef.nrows() + self.frame.width())
    }

    fn fill(&self, start: usize, out: ViewMut<'_, f64>) -> Result<()> {
        self.read(start, out).map(drop)
    }
}
