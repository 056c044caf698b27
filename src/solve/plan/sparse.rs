//! The planner's choices for a [sparse matrix](crate::solve::iterative::sparse).
//!
//! Costs are estimates in nanoseconds. They depend on the pattern alone, and never on a clock, so
//! that a problem always takes the same route.

use super::applicable;

/// The most entries of a dense triangle for a sparse matrix.
pub const LARGEST_TRIANGLE: usize = 100_000_000;
/// The most operations that a dense triangle may take.
const LONGEST_TRIANGLE: f64 = 2e12;
/// The operations of a dense triangle that take a millisecond.
const QUICK_TRIANGLE: f64 = 2e7;
/// The most pairs of entries that share a row, for a sparse factor. More would take too long to
/// multiply.
const MOST_NORMAL_PRODUCTS: f64 = 4e8;
/// The most operations of a sparse factor, which take a few seconds and cannot be interrupted.
const LONGEST_FACTOR: f64 = 2e11;
/// The most entries of a sparse factor, which take 2 GB.
const MOST_FACTOR_ENTRIES: usize = 1 << 28;
/// The most entries of a matrix that is copied to speed up its products. The copy takes 100 MB.
const MOST_COPIED_ENTRIES: usize = 1 << 23;
/// The most iterations in a round with a factor, which needs one or two, and one more for each
/// direction that its rounding has spoilt.
const MOST_FACTOR_ITERATIONS: usize = 400;
/// The operations of dense arithmetic that take a nanosecond.
const DENSE_SPEED: f64 = 40.0;

/// The sizes of a sparse problem, with the rows of any penalty.
#[derive(Clone, Copy, Debug)]
pub struct SparseShape {
    pub rows: usize,
    pub columns: usize,
    pub targets: usize,
    pub entries: usize,
    /// The number of pairs of entries that share a row.
    pub products: f64,
    /// The most columns that a row reaches over, from its first entry to its last.
    pub width: usize,
}

impl SparseShape {
    /// Returns the operations of the dense triangle, which are infinite if it is out of reach.
    fn triangle_operations(&self) -> f64 {
        let Self { rows, columns, .. } = *self;
        let entries = rows.min(columns) as f64 * columns as f64;
        // Below full rank, a wide triangle takes several factorisations.
        let passes = if rows < columns { 4 * columns.min(4 * rows) } else { rows };
        let operations = entries * passes as f64;
        let is_in_reach = entries <= LARGEST_TRIANGLE as f64 && operations <= LONGEST_TRIANGLE;
        if is_in_reach { operations } else { f64::INFINITY }
    }

    /// Whether the band of the normal matrix is a small part of it, and its factor takes at most
    /// this many products.
    fn has_band_within(&self, most_products: f64) -> bool {
        4 * self.width <= self.columns
            && self.rows >= self.columns
            && self.targets > 0
            && self.columns as f64 * (self.width as f64).powi(2) <= most_products
    }

    /// Returns the products up to which a band's factor costs about as much as reading the rows.
    fn cheap_band_products(&self) -> f64 {
        16.0 * (self.products + self.columns as f64)
    }
}

/// A way to solve a sparse problem. Each may decline.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SparseRoute {
    /// The factor of a banded normal matrix, in double-double.
    Banded,
    /// Conjugate gradients with a diagonal preconditioner. Unless they are the last resort, they
    /// [yield](SparseCosts::yields_to) to the routes after them.
    ConjugateGradients { is_last_resort: bool },
    /// Conjugate gradients with a sparse Cholesky factor of the normal matrix.
    Cholesky,
    /// The triangle, from a block of rows at a time.
    Triangle,
}

/// The routes that apply to a sparse matrix.
pub fn routes(shape: &SparseShape) -> impl Iterator<Item = SparseRoute> {
    let triangle = shape.triangle_operations();
    // The triangle of a few columns costs less than a few dozen iterations.
    let size = (shape.entries + shape.rows + shape.columns) as f64;
    let is_large = triangle > QUICK_TRIANGLE.max(2e3 * size);
    applicable([
        (SparseRoute::Banded, shape.has_band_within(shape.cheap_band_products())),
        (SparseRoute::ConjugateGradients { is_last_resort: false }, is_large),
        (SparseRoute::Cholesky, is_large),
        (SparseRoute::Triangle, triangle.is_finite()),
        (SparseRoute::ConjugateGradients { is_last_resort: true }, triangle.is_infinite()),
    ])
}

/// The route that comes before the triangle when generalised cross-validation chooses the weight of
/// a penalty. No iteration can do that, so a band is worth more here.
pub fn route_for_gcv(shape: &SparseShape) -> Option<SparseRoute> {
    /// The products of a factor for which the search takes about a minute.
    const LONGEST_SEARCH: f64 = 4e9;
    let has_band = shape.has_band_within(shape.cheap_band_products().max(LONGEST_SEARCH));
    has_band.then_some(SparseRoute::Banded)
}

/// The costs of the steps of a sparse solve. A step that is out of reach has an infinite cost.
#[derive(Clone, Copy, Debug)]
pub struct SparseCosts {
    /// One iteration of conjugate gradients, for all the targets.
    pub iteration: f64,
    /// Forming the normal matrix and ordering it, which tells the cost of its factor.
    pub analysis: f64,
    /// The number of times that the normal matrix is likely to be factored.
    factorisations: f64,
    pub triangle: f64,
    /// The number of runs of the solver, each of which takes two targets or a target and the probe.
    runs: f64,
    /// Whether the pattern is that of a mesh, on which the pace only falls, so that a prediction can be
    /// trusted early.
    is_like_mesh: bool,
}

impl SparseCosts {
    pub fn of(shape: &SparseShape) -> Self {
        let SparseShape { rows, columns, targets, entries, products, .. } = *shape;
        let runs = (targets / 2 + 1) as f64;
        let iteration = runs * (0.4 * entries as f64 + 0.5 * rows as f64 + 2.5 * columns as f64);
        // A mesh whose points are numbered along its lines has a narrow band, and is quick to order.
        // A random network may take fifty times as long, and then has too large a factor.
        let is_like_mesh = (shape.width as f64).powi(2) <= 16.0 * columns as f64;
        let analysis = if products > MOST_NORMAL_PRODUCTS {
            f64::INFINITY
        } else if is_like_mesh {
            20.0 * products
        } else {
            300.0 * products
        };
        // A wide matrix has a large null space, for which the factor is made again with shifts.
        let factorisations = if rows < columns { 3.0 } else { 1.0 };
        Self {
            factorisations,
            is_like_mesh,
            iteration,
            analysis,
            triangle: shape.triangle_operations() / DENSE_SPEED,
            runs,
        }
    }

    /// The costs for the dual of a problem, whose transpose has these `products` and this `width`.
    pub fn of_dual(primal: &SparseShape, products: f64, width: usize) -> Self {
        let dual =
            SparseShape { rows: primal.columns, columns: primal.rows, products, width, ..*primal };
        Self { triangle: Self::of(primal).triangle, ..Self::of(&dual) }
    }

    /// Returns the cost of computing a factor with these `operations` and `entries`, and of the few
    /// rounds of refinement that use it.
    pub fn of_factor(&self, operations: f64, entries: usize) -> f64 {
        let of_one = operations / DENSE_SPEED + (8.0 + 5.0 * self.runs) * entries as f64;
        self.factorisations * of_one + 40.0 * self.iteration
    }

    /// Whether an iteration should stop for a step of this `cost`, when it has `spent` so much and is
    /// `predicted` to cost so much more. It must have spent a share of the cost, which bounds what a
    /// wrong prediction can lose.
    pub fn yields_to(&self, cost: f64, spent: f64, predicted: f64) -> bool {
        let patience = if self.is_like_mesh { 1.0 / 16.0 } else { 1.0 / 4.0 };
        spent >= patience * cost && predicted > cost
    }

    /// Whether an iteration should pause for the analysis of a factor. Except on a mesh, the factor may
    /// well prove too costly, so there must be twice as much to gain.
    pub fn repays_analysis(&self, spent: f64, predicted: f64) -> bool {
        let gain = if self.is_like_mesh { predicted } else { predicted / 2.0 };
        self.yields_to(self.analysis, spent, gain)
    }

    /// Whether a round should go on after these `steps` with a factor of so many `entries`, if `left`
    /// more are predicted. A factor that needs many steps will have many rounds, and may fail in the end.
    /// So a round may cost only a small share of the triangle.
    pub fn allows_with_factor(&self, entries: usize, steps: usize, left: f64) -> bool {
        const FEW_FACTOR_STEPS: usize = 8;
        let most = MOST_FACTOR_ITERATIONS;
        let spent = steps as f64 * (entries as f64 * self.runs + self.iteration);
        let is_affordable = steps < FEW_FACTOR_STEPS || spent < self.triangle / 16.0;
        is_affordable && (steps < most / 8 || (steps < most && left < 4.0 * most as f64))
    }
}

/// Whether a matrix with so many `entries` is copied to a layout that is quicker to multiply by.
pub fn copies_rows(entries: usize) -> bool {
    entries <= MOST_COPIED_ENTRIES
}

/// Returns the number of parts in which threads share a product with a matrix of so many `entries`.
/// Each part has a vector of `sums` to clear and to send to another core, which its entries must
/// outweigh.
pub fn parts_of_product(entries: usize, sums: usize) -> usize {
    if entries < 16 * sums + 60_000 {
        return 1;
    }
    match entries / (8 * sums + 4096) {
        0..8 => 2,
        8..16 => 4,
        _ => 8,
    }
}

/// Whether a sparse factor with these `operations` and `entries` is within reach.
pub fn can_factor(operations: f64, entries: usize) -> bool {
    operations <= LONGEST_FACTOR && entries <= MOST_FACTOR_ENTRIES
}

/// Whether to give up after these `iterations`, with `left` more predicted. It takes a thousand
/// iterations and some seconds to be sure that the pace will not pick up.
pub fn is_hopeless(costs: &SparseCosts, iterations: usize, left: f64) -> bool {
    let of_each_run = iterations as f64 / costs.runs;
    let has_had_time = of_each_run >= 1000.0 && of_each_run * costs.iteration / costs.runs >= 2.5e9;
    (has_had_time && left > 12.0 * of_each_run) || of_each_run > 200_000.0
}
