//! One pass over the rows, which gives the residuals' squared norms and their products with the columns.
//! Both products are taken while a block of rows is in the cache.

use std::ops::Range;

use super::factor::{NormalFactor, Scaling};
use crate::design::Split;
use crate::design::shifted::{Shifted, read_transposed};
use crate::double::Double;
use crate::error::Result;
use crate::factor::cross_products::{Augmented, rows_per_read};
use crate::factor::dense::product_work;
use crate::kernel::{
    Packed, Precision, RUN_ROWS, Tile, add_inner, add_inner_extended, add_strip_product,
    squared_norm, subtract_extended, subtract_product, vectorized,
};
use crate::matrix::{Columns, ColumnsMut, Matrix, View, split_columns, tabulate, zeros};
use crate::scalar::EPS;
use crate::solve::dispatch::{self, ExtraStep};
use crate::{interrupt, parallel};

/// From this many targets, packing the rows repays itself.
pub const PACKED_TARGETS: usize = 8;
/// The rows that are packed at a time.
const PASS_PANEL_ROWS: usize = 512;

/// The arithmetic of a pass, from the cheapest.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Arithmetic {
    Single,
    Double,
    DoubleDouble,
}

impl Arithmetic {
    pub fn epsilon(self) -> f64 {
        match self {
            Self::Single => f32::EPSILON.into(),
            Self::Double => EPS,
            Self::DoubleDouble => 4.0 * EPS * EPS,
        }
    }
}

/// The sums of a pass, for each target.
pub struct Gradient {
    /// The products of the weighted residuals with the columns `[A' | 1]`, in double-double.
    hi: Matrix<f64>,
    lo: Matrix<f64>,
    pub rss: Vec<f64>,
    /// The sum of the squares of what each block of rows added to the products, on columns of unit length.
    /// The rounding errors of the products go with its root, whether or not the terms cancel.
    pub block_squares: Vec<f64>,
}

impl Gradient {
    fn new(order: usize, targets: usize) -> Result<Self> {
        Ok(Self {
            hi: parallel::zeros(order, targets)?,
            lo: parallel::zeros(order, targets)?,
            rss: vec![0.0; targets],
            block_squares: vec![0.0; targets],
        })
    }

    /// Adds the `products` of a block of rows, whose first entry belongs at `corner`. `units` has the
    /// reciprocal norm of every column.
    fn add(&mut self, (top, left): (usize, usize), products: View<'_, f64>, units: &[f64]) {
        let mut on_unit_columns = vec![0.0; products.nrows()];
        vectorized(
            #[inline(always)]
            || {
                for j in 0..products.ncols() {
                    let sums = self.hi.col_mut(left + j)[top..]
                        .iter_mut()
                        .zip(&mut self.lo.col_mut(left + j)[top..]);
                    for ((hi, lo), &product) in sums.zip(products.col(j)) {
                        let sum = Double::sum_of(*hi, product);
                        *hi = sum.hi;
                        *lo += sum.lo;
                    }
                    for ((scaled, product), unit) in
                        on_unit_columns.iter_mut().zip(products.col(j)).zip(&units[top..])
                    {
                        *scaled = product * unit;
                    }
                    self.block_squares[left + j] += squared_norm(&on_unit_columns);
                }
            },
        );
    }

    fn merge(mut self, other: Self) -> Result<Self> {
        // With no units, `add` leaves `block_squares` alone. The other's are added to them below.
        self.add((0, 0), other.hi.all(), &[]);
        self.lo += other.lo;
        self.rss.iter_mut().zip(other.rss).for_each(|(sum, more)| *sum += more);
        self.block_squares.iter_mut().zip(other.block_squares).for_each(|(sum, more)| *sum += more);
        Ok(self)
    }

    fn product(&self, column: usize, target: usize) -> Double {
        Double::sum_of(self.hi[(column, target)], self.lo[(column, target)])
    }

    /// Minus half the gradient of the objective at the solutions `y`. The terms cancel, so they are
    /// combined in double-double.
    pub fn of_objective(&self, scaling: &Scaling<'_>, y: &Matrix<f64>) -> Result<Matrix<f64>> {
        let ones = scaling.offsets.len();
        parallel::by_columns(y.shape(), 1, 100.0 * y.len() as f64, |target, mut column| {
            for (j, entry) in column.col_mut(0).iter_mut().enumerate() {
                let mut sum =
                    self.product(j, target) - Double::from(y[(j, target)]).times(scaling.l2[j]);
                if !scaling.problem.has_intercept {
                    sum = sum + self.product(ones, target).times(scaling.offsets[j]);
                }
                *entry = sum.hi;
            }
            Ok(())
        })
    }
}

/// A pass for the solutions `y` of all the targets `b`.
pub struct GradientPass<'a> {
    pub scaling: &'a Scaling<'a>,
    pub factor: &'a NormalFactor,
    pub b: &'a Shifted<'a>,
    pub y: &'a Matrix<f64>,
}

impl GradientPass<'_> {
    pub fn run(&self, arithmetic: Arithmetic) -> Result<Gradient> {
        dispatch::record(&ExtraStep::Refinement);
        match arithmetic {
            Arithmetic::DoubleDouble => self.over_leaves(|rows| self.in_double_double(rows)),
            Arithmetic::Single => self.packed::<f32>(),
            Arithmetic::Double if self.y.ncols() >= PACKED_TARGETS => self.packed::<f64>(),
            Arithmetic::Double => {
                let negated = self.negated_coefficients()?;
                self.over_leaves(|rows| self.unpacked(&negated, rows))
            }
        }
    }

    fn system(&self) -> Augmented<'_> {
        self.scaling.beside(self.b)
    }

    fn over_leaves(
        &self,
        leaf: impl Fn(Range<usize>) -> Result<Gradient> + Sync,
    ) -> Result<Gradient> {
        let m = self.b.rows();
        let split = Split::with_leaves_of::<f64>(m, PASS_PANEL_ROWS, self.system().width());
        let work =
            split.reading_work() + product_work::<f64>(m, self.y.nrows(), 2 * self.y.ncols());
        split.reduce(work, leaf, Gradient::merge)
    }

    /// The reciprocal of the norm of each of the columns `[A' | 1]`, or 0.
    fn units(&self) -> Vec<f64> {
        let norms = self.factor.spreads.iter().copied().chain([self.factor.total_weight().sqrt()]);
        norms.map(|norm| if norm > 0.0 { norm.recip() } else { 0.0 }).collect()
    }

    /// The multiple of the ones in a target's fit, when the target is shifted too.
    fn level(&self, target: usize) -> Double {
        let y = self.y.col(target);
        match y.get(self.scaling.offsets.len()) {
            Some(&level) => level.into(),
            None => {
                self.scaling.offset_of(y) - (self.b.shifts[target] * self.b.scales[target]).into()
            }
        }
    }

    /// Minus the coefficients of the columns `[A' | 1]`.
    fn negated_coefficients(&self) -> Result<Matrix<f64>> {
        let n = self.scaling.offsets.len();
        tabulate(n + 1, self.y.ncols(), |j, target| {
            if j < n { -self.y[(j, target)] } else { -self.level(target).hi }
        })
    }

    /// Sums in double precision, with a product of a matrix and a vector for each target.
    fn unpacked(&self, negated: &Matrix<f64>, rows: Range<usize>) -> Result<Gradient> {
        let system = self.system();
        let (order, k) = negated.shape();
        let units = self.units();
        let step = rows_per_read(system.width());
        let mut gradient = Gradient::new(order, k)?;
        let mut tile = Tile::new(system.width(), step)?;
        let mut residuals = Tile::new(step, k)?;
        let mut workspace = system.reading_space();
        let mut products = zeros(order, k)?;
        for start in rows.clone().step_by(step) {
            let height = step.min(rows.end - start);
            system.read(start, tile.view_mut().columns_mut(0, height), &mut workspace)?;
            let block = tile.view();
            let a = block.view((0, 0), (order, height));
            let mut residuals = residuals.top_mut(height);
            block.view((order, 0), (k, height)).transpose_to(&mut residuals);
            add_inner(residuals.all_mut(), a, negated.all());
            for (target, rss) in gradient.rss.iter_mut().enumerate() {
                *rss += squared_norm(residuals.col(target));
            }
            residuals.neg_mut();
            subtract_product(products.all_mut(), a, residuals.all());
            if (start + height - rows.start).is_multiple_of(RUN_ROWS) || start + height == rows.end
            {
                gradient.add((0, 0), products.all(), &units);
                products.fill(0.0);
                interrupt::poll()?;
            }
        }
        Ok(gradient)
    }

    /// Sums in the precision `R`, by products of packed matrices.
    fn packed<R: Precision>(&self) -> Result<Gradient> {
        let system = self.system();
        let order = system.order();
        let k = self.y.ncols();
        let width = R::STRIP_COLUMNS;
        let units = self.units();
        let negated = self.negated_coefficients()?.transpose();
        let pack =
            |first: usize| Packed::<R>::of_transpose(negated.rows(first, width.min(k - first)));
        let negated = (0..k).step_by(width).map(pack).collect::<Result<Vec<_>>>()?;
        self.over_leaves(|rows| {
            let mut gradient = Gradient::new(order, k)?;
            let mut a = Packed::<R>::new(PASS_PANEL_ROWS, order)?;
            let mut residuals = Packed::<R>::new(PASS_PANEL_ROWS, k)?;
            let mut workspace = system.reading_space();
            let mut products = zeros(width, width)?;
            for start in rows.clone().step_by(PASS_PANEL_ROWS) {
                let height = PASS_PANEL_ROWS.min(rows.end - start);
                for (index, (mut of_a, mut of_b)) in
                    a.runs_mut(height).zip(residuals.runs_mut(height)).enumerate()
                {
                    system.pack(
                        start + index * RUN_ROWS,
                        &mut of_a,
                        Some(&mut of_b),
                        &mut workspace,
                    )?;
                }
                residuals.add_product(&a, &negated);
                residuals.add_squares(&mut gradient.rss);
                for top in (0..order).step_by(width) {
                    for left in (0..k).step_by(width) {
                        products.fill(0.0);
                        let mut block = products
                            .view_mut((0, 0), (width.min(order - top), width.min(k - left)));
                        add_strip_product(
                            block.all_mut(),
                            a.strip(0..height, top),
                            residuals.strip(0..height, left),
                            false,
                        );
                        gradient.add((top, left), block.all(), &units);
                    }
                }
                interrupt::poll()?;
            }
            Ok(gradient)
        })
    }

    /// Sums in double-double. It reads the user's own numbers, which no shift or weight has rounded.
    fn in_double_double(&self, rows: Range<usize>) -> Result<Gradient> {
        let Scaling { problem, a: shifted, .. } = self.scaling;
        let n = shifted.columns();
        let k = self.y.ncols();
        let step = rows_per_read(n);
        // For each target: its slopes on the columns as they were given, and their products with its
        // residual. Each has a column of high parts and one of low parts.
        let slope = |j: usize, column: usize| {
            if column.is_multiple_of(2) { self.y[(j, column / 2)] * shifted.scales[j] } else { 0.0 }
        };
        let slopes = tabulate(n, 2 * k, slope)?;
        let mut products = zeros(n, 2 * k)?;
        let mut sums = vec![Double::ZERO; k];
        let constant = |target: usize| {
            let shift = self.b.shifts[target] * self.b.scales[target];
            self.level(target) - self.scaling.offset_of(self.y.col(target)) + shift.into()
        };
        let constants = Vec::from_iter((0..k).map(constant));
        let mut gradient = Gradient::new(n + 1, k)?;
        let mut a = Tile::new(n, step)?;
        for start in rows.clone().step_by(step) {
            let height = step.min(rows.end - start);
            let mut tile = a.view_mut();
            let (mut a, _) = split_columns(tile.all_mut(), height);
            read_transposed(problem.a, (start, 0), a.all_mut())?;
            let mut b = zeros(height, k)?;
            problem.b.fill(start, b.all_mut())?;
            let mut weights = vec![1.0; height];
            if let Some(given) = problem.weights {
                given.fill(start, &mut weights)?;
            }
            for target in 0..k {
                // These start as the fitted values, and become the weighted residuals with their signs changed.
                let mut misfits = vec![constants[target]; height];
                add_inner_extended(&mut misfits, a.all(), slopes.columns(2 * target, 2));
                for (i, misfit) in misfits.iter_mut().enumerate() {
                    let unweighted = *misfit - (b[(i, target)] * self.b.scales[target]).into();
                    *misfit = unweighted.times(weights[i]);
                    gradient.rss[target] += misfit.hi * unweighted.hi;
                    sums[target] = sums[target] - *misfit;
                }
                subtract_extended(products.columns_mut(2 * target, 2), a.all(), &misfits);
            }
            interrupt::poll()?;
        }
        for (target, &sum) in sums.iter().enumerate() {
            for j in 0..=n {
                let product = if j < n {
                    let plain =
                        Double::sum_of(products[(j, 2 * target)], products[(j, 2 * target + 1)]);
                    plain.times(shifted.scales[j]) - sum.times(self.scaling.offsets[j])
                } else {
                    sum
                };
                gradient.hi[(j, target)] = product.hi;
                gradient.lo[(j, target)] = product.lo;
            }
        }
        Ok(gradient)
    }
}
