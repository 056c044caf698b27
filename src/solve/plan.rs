//! Every choice of method: the route to a dense or a sparse solution, the reduction of the rows to
//! a triangle, and the inversion of that triangle.
//!
//! A choice here goes by the description of a problem alone. A route may still find that the
//! numbers do not suit it. It then declines, and the next that applies is taken.

use std::cell::RefCell;
use std::mem::ManuallyDrop;

use crate::design::{Compact, Rows, System};
use crate::error::Result;
use crate::factor::estimate::rounding_level;
use crate::factor::reduce::{self, Reduction};
use crate::factor::triangle::Triangle;
use crate::scalar::Scalar;
use crate::solve::Method;
use crate::solve::rank::verdict::NumericalRank;
use crate::solve::uneven::DEEP_LASSO_COLUMNS;

/// What the choice of a route depends on.
#[derive(Clone, Copy, Debug, Default)]
pub struct Problem {
    pub rows: usize,
    pub columns: usize,
    pub targets: usize,
    pub method: Method,
    /// It is one member of a stack.
    pub is_stacked: bool,
    /// It is a ridge or least squares with classical errors, and each target may have rows of its own.
    pub has_own_rows: bool,
    /// The matrix is an array, which can be read by columns too.
    pub is_array: bool,
    /// Its singular values are wanted too.
    pub needs_values: bool,
    /// The columns are a model's inputs, whose rows are at hand, and only coefficients are wanted.
    pub is_inputs: bool,
    pub is_quantile: bool,
    pub has_l1: bool,
    pub has_l2: bool,
    /// A penalty on some linear function of the unknowns.
    pub has_operator: bool,
    /// Bounds or equalities.
    pub has_constraints: bool,
    /// The number of uniform ridge penalties that are wanted at once.
    pub ridges: usize,
    /// So is each one's leverage at every row.
    pub needs_leverage: bool,
    /// The penalty is on columns that `f64` cannot hold apart.
    pub is_beyond_double: bool,
    /// Some rows are far larger than others.
    pub is_graded: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Route {
    /// Eight members of a stack at a time: [`super::routes::batch`].
    Batch,
    /// Eight fits at a time, from the sums of their products: [`super::routes::moments`].
    Moments,
    /// The linear program of a quantile: [`super::absolute`].
    Simplex,
    /// Ridge or lasso in double-double: [`super::penalty::extended`].
    Extended,
    /// The lasso: [`super::penalty::lasso`].
    ActiveSet,
    /// Bounds and equalities: [`super::constrained`].
    Constrained,
    /// Least squares or uniform ridges from the rows of wide inputs: `model::wide`.
    RowSpace,
    /// Many ridges from one SVD: [`super::penalty::path`].
    RidgePath,
    /// Ridge in the space of the rows: [`super::penalty::dual`].
    RidgeDual,
    /// Ridge as more rows of the triangle: [`super::penalty::ridge`].
    RidgeRows,
    /// The triangle of the transpose: [`super::routes::wide`].
    Wide,
    /// The band that gives the singular values: [`super::routes::square`].
    Square,
    /// The triangle: [`super::routes::triangle`].
    Triangle,
}

/// Beyond this, Jacobi's method loses to the general route to the singular values.
pub const BATCH_COLUMNS: usize = 12;
/// Entries of `[A | B]`: two copies of a batch then fill half of a 512 kB L2.
const BATCH_ENTRIES: usize = 2048;
/// Rows times squared columns. With more, a target repays a factorisation of its own.
const MOMENT_PRODUCTS: usize = 1 << 16;
/// The most columns for which ridge and lasso in scalar double-double take about a second.
const EXTENDED_COLUMNS: [usize; 2] = [500, 70];
/// From this many right-hand sides, a tile of all their rows would not stay in cache. It takes more
/// to repay reading them twice, as projection does beyond 256 rows.
const MANY_TARGETS: [usize; 2] = [128, 2048];
/// From this many columns, the singular values come by way of a band.
const SQUARE_COLUMNS: usize = 450;
/// Below this many columns the penalised triangle is cheap, whatever the shape.
const DUAL_COLUMNS: usize = 128;

/// The routes that apply, the best first. The last one never declines.
#[inline]
fn routes(problem: &Problem) -> impl Iterator<Item = Route> {
    let Problem { rows: m, columns: n, targets, is_quantile, has_l1, has_l2, ridges, .. } =
        *problem;
    let Problem { is_beyond_double, is_graded, .. } = *problem;
    let (by_svd, longest) = (problem.method == Method::Svd, EXTENDED_COLUMNS[usize::from(has_l1)]);
    let is_tiny =
        (1..=BATCH_COLUMNS).contains(&n) && m.saturating_mul(n + targets) <= BATCH_ENTRIES;
    // One SVD costs about four penalised triangles, or less than a pass for the leverages.
    // For wide data it is as quick as one, and keeps `1 - leverage` from cancelling.
    let path_length = if m <= n {
        1
    } else if problem.needs_leverage || m / 32 >= n {
        2
    } else {
        4
    };
    [
        (Route::Constrained, problem.has_constraints && !has_l1),
        (Route::Batch, problem.is_stacked && is_tiny && m >= n && !by_svd && !problem.has_operator),
        (
            Route::Moments,
            problem.has_own_rows && targets >= 16 && m.saturating_mul(n * n) <= MOMENT_PRODUCTS,
        ),
        (Route::Simplex, is_quantile),
        (
            Route::Extended,
            is_beyond_double && n <= longest || has_l1 && is_graded && n <= DEEP_LASSO_COLUMNS,
        ),
        (Route::ActiveSet, has_l1),
        (Route::RowSpace, problem.is_inputs && n >= DUAL_COLUMNS && (2..=n).contains(&m)),
        (Route::RidgePath, ridges >= path_length && !is_beyond_double && !is_graded),
        (Route::RidgeDual, has_l2 && n >= DUAL_COLUMNS.max(2 * m) && !by_svd),
        (Route::RidgeRows, has_l2),
        (Route::Wide, problem.is_array && (1..n).contains(&m) && !by_svd),
        (
            Route::Square,
            problem.needs_values
                && n >= SQUARE_COLUMNS
                && (n..n + n / 3).contains(&m)
                && targets <= 4,
        ),
        (Route::Triangle, true),
    ]
    .into_iter()
    .filter_map(|(route, applies)| applies.then_some(route))
}

/// The route to try first.
#[inline]
pub fn plan(problem: &Problem) -> Route {
    routes(problem).next().unwrap_or(Route::Triangle)
}

/// Gives `attempt` each route that applies, until one does not decline.
#[inline]
pub fn follow<R>(
    problem: &Problem,
    mut attempt: impl FnMut(Route) -> Result<Option<R>>,
) -> Result<R> {
    for route in routes(problem) {
        if let Some(found) = attempt(route)? {
            note(&route);
            return Ok(found);
        }
    }
    unreachable!("the triangle never declines")
}

/// Whether this many lassos cost less on the rows themselves than on their triangle.
pub fn lasso_skips_reduction(problem: &Problem, count: usize) -> bool {
    let most_rows = problem.columns * if count > 1 { 2 } else { 32 };
    problem.is_inputs && problem.columns >= DUAL_COLUMNS && (2..most_rows).contains(&problem.rows)
}

/// The most entries of a dense triangle for a sparse matrix.
pub const LARGEST_TRIANGLE: usize = 100_000_000;

/// The most unknowns whose faces are [tabulated](super::constrained).
pub const TABULATED_UNKNOWNS: usize = 16;

/// Whether so many constrained targets will meet the same faces, and an explicit inverse of each will do.
pub fn tabulates_faces(unknowns: usize, targets: usize, cond: f64) -> bool {
    unknowns <= TABULATED_UNKNOWNS && targets >= 16.max((1 << unknowns) / 16) && cond < 1e6
}

/// Whether the search for the active bounds of `n` unknowns should start from a guess.
pub fn guesses_face(n: usize) -> bool {
    n >= 32
}

/// A way to solve a [sparse](super::sparse) problem. Each may decline.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SparseRoute {
    /// Conjugate gradients, for at `most` so many iterations in each round. Below full rank, rounding may `leak` so
    /// large a share of the solution into the null space.
    Gradients { most: usize, leak: f64 },
    /// A Cholesky factor of the normal equations, if it takes at most this many operations.
    Cholesky(f64),
    /// The triangle, from a block of rows at a time.
    Triangle,
}

/// The sparse routes, the best first. `products` counts the pairs of entries that share a row.
pub fn sparse_routes(
    (m, n): (usize, usize),
    entries: usize,
    products: f64,
) -> impl Iterator<Item = SparseRoute> {
    /// A factor cannot be interrupted, and this takes a few seconds.
    const LONGEST_FACTOR: f64 = 2e11;
    /// Of the triangle: the work that takes a millisecond, and the most that it may take.
    const DENSE: [f64; 2] = [2e7, 2e12];
    let (size, entries) = (m.min(n) as f64 * n as f64, (entries + m + n) as f64);
    // Below full rank, a wide triangle takes several factorisations.
    let work = size * m.max(4 * n.min(4 * m) * usize::from(m < n)) as f64;
    // Ordering short rows costs a few iterations, and they are the ones that fill in little.
    let patience = if products <= 4.0 * entries { 40 } else { 200 };
    // The triangle of a few columns costs less than a few dozen iterations.
    let is_large = work > DENSE[0].max(2e3 * entries);
    [
        (SparseRoute::Gradients { most: patience, leak: 1e-11 }, is_large),
        // An iteration takes as long as a hundred dense operations for each entry.
        (SparseRoute::Cholesky(LONGEST_FACTOR.min(2e5 * entries)), is_large),
        (SparseRoute::Gradients { most: 5_000, leak: 1e-9 }, work > 2e5 * entries && is_large),
        (SparseRoute::Triangle, work <= DENSE[1] && size <= LARGEST_TRIANGLE as f64),
        (SparseRoute::Cholesky(LONGEST_FACTOR), 2e5 * entries < LONGEST_FACTOR),
        (SparseRoute::Gradients { most: 100_000, leak: 1e-6 }, true),
    ]
    .into_iter()
    .filter_map(|(route, applies)| applies.then_some(route))
}

/// What a triangle is for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Purpose {
    /// Anything: it must be as good as QR's.
    General,
    /// Singular values, and solutions that can be refined.
    Refining,
}

/// The triangle of `system`, by the reduction that suits it. NaN or inf in `B` spoils only its own
/// column, unless it must be `finite`.
#[inline]
pub fn reduce<T: Scalar>(
    system: &System<'_, T>,
    method: Method,
    finite: bool,
) -> Result<Triangle<T>> {
    reduce_for(Purpose::General, system, method, finite)
}

#[inline]
pub fn reduce_for<T: Scalar>(
    purpose: Purpose,
    system: &System<'_, T>,
    method: Method,
    finite: bool,
) -> Result<Triangle<T>> {
    let (m, n, k) = system.shape();
    // With fewer entries, or fewer rows to a column, the Gram matrix's trial costs what it saves.
    let pays = m.saturating_mul(n) >= 8_000 && m / 8 >= n && method == Method::Auto;
    // Refining a third right-hand side costs more than reflectors would.
    let reduction = match (pays, purpose == Purpose::Refining && k <= 2) {
        _ if k >= MANY_TARGETS[usize::from(m > 256)].max(4 * n)
            && m >= n
            && system.b.is_array() =>
        {
            Reduction::Projection
        }
        (true, true) => Reduction::GramToRefine,
        (true, false) => Reduction::Gram,
        (false, _) => Reduction::Householder,
    };
    let triangle = reduce::reduce(system, reduction)?;
    if finite && triangle.rest.iter().any(|rest| rest.is_nan()) {
        system.check_right_hand_side()?;
    }
    note(&match reduction {
        _ if triangle.amplification > 1.0 => Reduction::Gram,
        Reduction::Projection => reduction,
        _ => Reduction::Householder,
    });
    Ok(triangle)
}

/// Whether the triangle of a design costs less from its [non-zero entries](crate::factor::sparse).
pub fn is_sparse(design: &Compact<'_>, targets: usize) -> bool {
    let (m, n) = design.design.shape();
    let coded: usize = design.blocks.iter().map(|block| block.coding.size()).sum();
    let [m, n, k, coded, dense, values] =
        [m, n, targets, coded, design.dense.len(), design.values()].map(|count| count as f64);
    // In processor cycles. The dense cost includes the pass of refinement that the other spares.
    let per_row = 0.6 * dense * (dense / 2.0 + k) + 2.0 * (values - dense) * (values + k);
    let sparse = m * per_row + n * n * (n / 3.0 + k) / 3.0 + coded * n;
    !design.blocks.is_empty() && m >= 2.0 * n && sparse < m * n * (4.0 + k + n / 8.0)
}

/// How to invert a triangle that substitution will not do for; see [`super::inverse`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Inversion {
    /// A basis of the least noisy columns, whatever is left of the others.
    Basis,
    /// Moving the columns with the smallest pivots last; it declines unless that reveals the rank.
    SetAside,
    /// QR with column pivoting, which may decline likewise.
    Pivoted,
    Svd,
}

/// The inversions that apply at this rank, the best first. `is_graded` is said of the rows.
pub fn inversions(
    found: &NumericalRank,
    by_svd: bool,
    is_graded: bool,
) -> impl Iterator<Item = Inversion> {
    let (n, rank) = (found.divisors.len(), found.invertible());
    let rounding = rounding_level(n) * found.value(0);
    // Where only rounding noise is dropped, a pivoted QR drops the same as the SVD for far less work.
    let has_gap =
        !by_svd && found.value(rank) <= rounding && (rank == 0 || found.value(rank - 1) > rounding);
    [
        // An SVD would mix exact columns with noisy ones, and large rows with small.
        (Inversion::Basis, is_graded || !found.noise.is_empty()),
        (Inversion::SetAside, has_gap && rank > 0 && 4 * (n - rank) <= n),
        (Inversion::Pivoted, has_gap),
        (Inversion::Svd, true),
    ]
    .into_iter()
    .filter_map(|(inversion, applies)| applies.then_some(inversion))
}

thread_local! {
    /// It has no destructor, since registering one could abort a thread that is out of memory.
static TRACE: RefCell<ManuallyDrop<Option<Vec<String>>>> = const { RefCell::new(ManuallyDrop::new(None)) };
}

/// Records a choice that was carried out, if this thread is being traced.
#[inline]
pub fn note(choice: &dyn std::fmt::Debug) {
    TRACE.with_borrow_mut(|trace| {
        trace.iter_mut().for_each(|trace| trace.push(format!("{choice:?}")))
    });
}

/// Runs `work`, and returns the names of the choices that this thread carried out meanwhile.
pub fn trace<R>(work: impl FnOnce() -> R) -> (R, Vec<String>) {
    TRACE.with_borrow_mut(|trace| **trace = Some(Vec::new()));
    (work(), TRACE.with_borrow_mut(|trace| trace.take()).unwrap_or_default())
}
