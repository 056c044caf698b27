//! The planner, which makes every choice of method.
//!
//! A dense problem takes two choices. Its [`Route`] is what the rows are reduced to, and depends on
//! the [`Problem`] alone. If that is the triangle, a [`Solver`] then works on it. Each function here
//! lists the choices that apply, the best first. A choice may still find that the numbers do not suit
//! it. It then declines, and the [dispatcher](super::dispatch) takes the next.

mod bounds;
mod levels;
pub mod sparse;

pub use bounds::{
    NonNegativeRoute, TABULATED_UNKNOWNS, guesses_face, nonnegative_routes, tabulates_faces,
};
pub use levels::{
    Absorption, ClusterSums, Grouping, absorption, cluster_sums, gathers_group, grouping,
    has_sparse_scores, is_sparse, peels_effects,
};

use crate::factor::estimate::rounding_level;
use crate::factor::reduce::Reduction;
use crate::rank::verdict::NumericalRank;
use crate::solve::objective::{Loss, Objective};
use crate::solve::options::Method;
use crate::solve::uneven::DEEP_LASSO_COLUMNS;

/// The sizes of a problem, and how its rows are arranged.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    pub rows: usize,
    /// The number of unknowns, with any intercept.
    pub columns: usize,
    pub targets: usize,
    /// The number of leading columns of ones, which is 0 or 1. An intercept has no penalty.
    pub intercepts: usize,
    /// Whether the problem is one of a stack of problems with these sizes.
    pub is_stacked: bool,
    /// Whether all targets have the same observations and the same weights.
    pub targets_share_rows: bool,
}

impl Shape {
    /// The shape of a single matrix with no intercept, whose right-hand sides share its rows.
    #[inline]
    pub fn new(rows: usize, columns: usize, targets: usize) -> Self {
        Self { rows, columns, targets, intercepts: 0, is_stacked: false, targets_share_rows: true }
    }
}

/// The results that are wanted. Each includes the coefficients.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Wanted {
    Coefficients,
    /// The rank, the residuals' norms, the condition number and a bound on the error.
    ErrorBounds,
    /// The rank, the residuals' norms and all the singular values.
    SingularValues,
    /// The rank, the residuals' norms, the degrees of freedom and any covariance.
    Statistics,
    /// The leverage of every row, for leave-one-out residuals.
    Leverages,
}

/// All that the planner knows of a dense problem.
#[derive(Clone, Copy, Debug)]
pub struct Problem<'a> {
    pub shape: Shape,
    pub objective: &'a Objective<'a>,
    /// The number of objectives that are solved together, which differ only in their penalties.
    pub path_length: usize,
    pub wanted: Wanted,
    /// The factorisation that the user asked for.
    pub method: Method,
}

impl<'a> Problem<'a> {
    /// A problem with one objective, and a free choice of method.
    #[inline]
    pub fn new(shape: Shape, objective: &'a Objective<'a>, wanted: Wanted) -> Self {
        Self { shape, objective, path_length: 1, wanted, method: Method::Auto }
    }
}

/// Keeps, in order, the choices that are paired with `true`.
#[inline]
fn applicable<Choice, const N: usize>(
    choices: [(Choice, bool); N],
) -> impl Iterator<Item = Choice> {
    choices.into_iter().filter_map(|(choice, applies)| applies.then_some(choice))
}

/// What the rows are reduced to.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Route {
    /// Eight members of a stack, one in each SIMD lane: [`super::dense::batch`].
    Batch,
    /// The sums of products of eight fits at a time: [`super::dense::moments`].
    Moments,
    /// The centred rows themselves, for a lasso: [`super::dense::centred_rows`].
    Rows,
    /// The triangle of the transpose of a wide matrix: [`super::dense::row_space`].
    RowSpace,
    /// The matrix that takes each of many targets to its solution: [`super::dense::normal`].
    Operator,
    /// The Gram matrix of many columns, with refinement: [`super::dense::normal`].
    Normal,
    /// The band matrix that gives the singular values: [`super::dense::square`].
    Square,
    /// The triangle, which a [`Solver`] then takes.
    Triangle,
}

/// The most columns of a batch. With more, Jacobi's method is the slower way to the singular values.
pub const BATCH_COLUMNS: usize = 12;
/// The most entries of `[A | B]` in a batch, two copies of which then fill half of a 512 kB L2 cache.
const BATCH_ENTRIES: usize = 2048;
/// The most rows times squared columns for sums of products. With more, each target repays a
/// factorisation.
const MOMENT_PRODUCTS: usize = 1 << 16;
/// The fewest targets that fill enough SIMD lanes for sums of products.
const MOMENT_TARGETS: usize = 16;
/// From this many columns, the singular values come by way of a band matrix.
const SQUARE_COLUMNS: usize = 450;
/// With fewer columns than this, the triangle of a penalised problem is cheap at any shape.
const MANY_COLUMNS: usize = 128;

/// From this many columns, the arithmetic that a Gram matrix saves repays a second pass over the rows.
const NORMAL_COLUMNS: usize = 96;
/// The fewest targets that repay forming a solution operator.
const OPERATOR_TARGETS: usize = 128;

/// The routes that apply to a problem. The last one never declines.
#[inline]
pub fn routes(problem: &Problem<'_>) -> impl Iterator<Item = Route> {
    let all = [
        Route::Batch,
        Route::Moments,
        Route::Rows,
        Route::RowSpace,
        Route::Operator,
        Route::Normal,
        Route::Square,
        Route::Triangle,
    ];
    all.into_iter().filter(|&route| route_applies(route, problem))
}

#[inline]
fn route_applies(route: Route, problem: &Problem<'_>) -> bool {
    let Problem { shape, objective, wanted, method, .. } = *problem;
    let Shape { rows, columns, targets, intercepts, .. } = shape;
    match route {
        Route::Batch => {
            shape.is_stacked
                && objective.is_ridge()
                && method != Method::Svd
                && (1..=BATCH_COLUMNS.min(rows)).contains(&columns)
                && rows.saturating_mul(columns + targets) <= BATCH_ENTRIES
        }
        Route::Moments => {
            !shape.targets_share_rows
                && objective.is_ridge()
                && targets >= MOMENT_TARGETS
                && rows.saturating_mul(columns * columns) <= MOMENT_PRODUCTS
        }
        Route::Rows => {
            // One lasso reads few of the columns. A path reads them often, and a rank needs them all.
            let is_one_solution =
                wanted == Wanted::Coefficients && problem.path_length.saturating_mul(targets) == 1;
            let most_rows_per_column = if is_one_solution { 32 } else { 2 };
            columns >= MANY_COLUMNS + intercepts
                && (2..most_rows_per_column * (columns - intercepts)).contains(&rows)
                && objective.is_uniform_lasso(intercepts)
        }
        Route::RowSpace => {
            let is_wide = rows < columns || (rows == columns && wanted == Wanted::Leverages);
            is_wide
                && rows > intercepts
                && method != Method::Svd
                && (columns >= MANY_COLUMNS
                    || (objective.is_plain() && wanted != Wanted::Leverages))
                && objective.uniform_l2(intercepts).is_some()
        }
        Route::Operator => {
            // The operator is as large as the matrix, so it must be small beside the targets or the result.
            targets >= columns.max(OPERATOR_TARGETS)
                && (targets / 8 >= columns || targets >= rows / 4)
                && suits_normal_equations(problem)
        }
        Route::Normal => {
            columns >= NORMAL_COLUMNS
                && wanted != Wanted::SingularValues
                && suits_normal_equations(problem)
        }
        Route::Square => {
            wanted == Wanted::SingularValues
                && columns >= SQUARE_COLUMNS
                && (columns..columns + columns / 3).contains(&rows)
                && targets <= 4
        }
        Route::Triangle => true,
    }
}

/// Whether a problem is a ridge, or least squares with enough rows to make its columns independent.
#[inline]
fn suits_normal_equations(problem: &Problem<'_>) -> bool {
    let Problem { shape: Shape { rows, columns, intercepts, .. }, objective, .. } = *problem;
    let least_rows = if objective.l2.is_some() { columns } else { columns + columns / 8 + 1 };
    objective.is_ridge()
        && !objective.is_averaged
        && !objective.is_standardized
        && columns > intercepts
        && rows >= least_rows
        && problem.method == Method::Auto
        && problem.wanted != Wanted::Leverages
}

/// The precision that the products of a Gram matrix are taken in.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum GramPrecision {
    SingleGram,
    DoubleGram,
}

/// The precisions to try for [`Route::Normal`]. Single precision halves the cost of the Gram matrix, takes
/// one or two more passes to repair, and is never kept for results in double precision.
pub fn gram_precisions(
    shape: Shape,
    has_single_results: bool,
    keeps_factor: bool,
) -> impl Iterator<Item = GramPrecision> {
    // Costs are in double-precision operations for each entry of the matrix. Reading an entry costs 40.
    let saving = shape.columns / 2 + shape.targets;
    let passes = if has_single_results { 1 } else { 2 };
    let repair = passes * (40 + 4 * shape.targets);
    let tries_single = (has_single_results || !keeps_factor) && repair < saving;
    applicable([(GramPrecision::SingleGram, tries_single), (GramPrecision::DoubleGram, true)])
}

/// How an objective is minimised, once the triangle is known.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Solver {
    /// An active set for bounds and equalities: [`super::constrained`].
    Constrained,
    /// The linear program of a quantile: [`super::absolute`].
    Simplex,
    /// Reweighting, from the least-squares fit: [`super::reweighted`].
    Reweighting,
    /// A ridge or a lasso in double-double: [`super::penalty::extended`].
    Extended,
    /// An active set for the lasso: [`super::penalty::lasso`].
    ActiveSet,
    /// Many ridges from one SVD: [`super::penalty::path`].
    RidgePath,
    /// The dual form of a wide ridge: [`super::penalty::dual`].
    RidgeDual,
    /// A ridge as more rows of the triangle: [`super::penalty::ridge`].
    RidgeRows,
    /// Substitution, or a minimum-norm solution below full rank: [`super::dense::triangle`].
    LeastSquares,
}

/// What a triangle has shown about the numbers of a problem.
#[derive(Clone, Copy, Debug, Default)]
pub struct Conditioning {
    /// Whether a penalty is on columns that are dependent in `f64`, though not in exact arithmetic.
    pub is_beyond_double: bool,
    /// Whether some rows are far larger than others.
    pub is_graded: bool,
}

/// The most columns for which a ridge in scalar double-double takes about a second.
const EXTENDED_RIDGE_COLUMNS: usize = 500;
/// The most columns for which a lasso in scalar double-double takes about a second.
const EXTENDED_LASSO_COLUMNS: usize = 70;

/// The solvers that apply to the triangle of a problem. The last one never declines.
#[inline]
pub fn solvers(problem: &Problem<'_>, conditioning: Conditioning) -> impl Iterator<Item = Solver> {
    let all = [
        Solver::Constrained,
        Solver::Simplex,
        Solver::Reweighting,
        Solver::Extended,
        Solver::ActiveSet,
        Solver::RidgePath,
        Solver::RidgeDual,
        Solver::RidgeRows,
        Solver::LeastSquares,
    ];
    all.into_iter().filter(move |&solver| solver_applies(solver, problem, conditioning))
}

#[inline]
fn solver_applies(solver: Solver, problem: &Problem<'_>, conditioning: Conditioning) -> bool {
    let Problem { shape, objective, wanted, method, .. } = *problem;
    let Shape { rows, columns, .. } = shape;
    let Conditioning { is_beyond_double, is_graded } = conditioning;
    match solver {
        // The only constraint allowed beside `l1` is on the signs, and the lasso's active set keeps it.
        Solver::Constrained => objective.constraints.is_some() && !objective.l1.is_some(),
        Solver::Simplex => matches!(objective.loss, Loss::Quantile(_)),
        Solver::Reweighting => matches!(objective.loss, Loss::Robust(_) | Loss::Distance),
        Solver::Extended if objective.l1.is_some() => {
            (is_beyond_double && columns <= EXTENDED_LASSO_COLUMNS)
                || (is_graded && columns <= DEEP_LASSO_COLUMNS)
        }
        Solver::Extended => is_beyond_double && columns <= EXTENDED_RIDGE_COLUMNS,
        Solver::ActiveSet => objective.l1.is_some(),
        Solver::RidgePath => {
            matches!(wanted, Wanted::Coefficients | Wanted::Leverages)
                && objective.l2.is_some()
                && problem.path_length >= shortest_ridge_path(problem)
                && !is_beyond_double
                && !is_graded
        }
        Solver::RidgeDual => {
            objective.l2.is_some() && columns >= MANY_COLUMNS.max(2 * rows) && method != Method::Svd
        }
        Solver::RidgeRows => objective.l2.is_some(),
        Solver::LeastSquares => true,
    }
}

/// Returns the fewest ridges that repay an SVD. The SVD costs about as much as four penalised
/// triangles, and less than one pass over the rows for the leverages. For wide data it costs as much
/// as one penalised triangle, and it also keeps `1 - leverage` from cancelling.
fn shortest_ridge_path(problem: &Problem<'_>) -> usize {
    let Shape { rows, columns, .. } = problem.shape;
    if rows <= columns {
        1
    } else if problem.wanted == Wanted::Leverages || rows / 32 >= columns {
        2
    } else {
        4
    }
}

/// Whether targets that have this many different `penalties` among them should be solved from one SVD.
/// Fewer targets are each refined against the rows, which costs more than all the rest.
pub fn shares_svd(targets: usize, penalties: usize) -> bool {
    targets >= 32 && penalties >= 2
}

/// How candidate objectives are scored on folds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FoldRoute {
    /// The targets are projected on the singular directions of each training set:
    /// [`super::penalty::path_losses`].
    Directions,
    /// Each fold is reduced to a triangle with its targets, and a training set is a merge of those.
    Merges,
}

/// The ways to score these `objectives` on folds. The last one never declines.
pub fn fold_routes(shape: Shape, objectives: &[Objective<'_>]) -> impl Iterator<Item = FoldRoute> {
    let Shape { rows, columns, targets, intercepts, .. } = shape;
    let is_uniform_ridge = |objective: &Objective<'_>| {
        objective.is_ridge()
            && !objective.is_averaged
            && objective.is_standardized == objectives[0].is_standardized
            && objective.l2.uniform(intercepts).is_some()
    };
    // The directions take as much room as a target for each column. They read all the rows for each
    // fold, which costs more than solving every candidate if the rows are very many.
    let projects = targets >= (columns.min(rows) / 4).max(64)
        && objectives.len() >= 4
        && rows / 8 <= objectives.len().saturating_mul(columns)
        && objectives.iter().all(is_uniform_ridge);
    applicable([(FoldRoute::Directions, projects), (FoldRoute::Merges, true)])
}

/// The matrix with which a step of an [M-estimate](super::reweighted::m_estimate) is solved.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Metric {
    /// That of least squares, which is at hand, so that a step only reads the rows. It is slow
    /// where the outliers are most of what some column rests on.
    Unweighted,
    /// That of the reweighted rows, which each step reduces again.
    Reweighted,
}

/// The metrics to try. With few rows for each column the loss may have several minima, and the
/// reweighted steps lead to the one that R's `rlm` finds.
pub fn metrics(rows: usize, columns: usize) -> impl Iterator<Item = Metric> {
    let has_many_rows = rows >= 64.max(8 * columns);
    applicable([(Metric::Unweighted, has_many_rows), (Metric::Reweighted, true)])
}

/// What a triangle will be used for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Purpose {
    /// Any use, so that the triangle must be as accurate as that of Householder's QR.
    General,
    /// Singular values, and solutions that will be refined against the rows.
    Refining,
}

/// The reduction to try first for the triangle of a dense problem. Each of the others falls back
/// on Householder's.
#[inline]
pub fn reduction(shape: Shape, purpose: Purpose, method: Method) -> Reduction {
    let Shape { rows, columns, targets, .. } = shape;
    // From 128 targets on, a tile that holds all of them would not stay in the cache. If there are more
    // than 256 rows, projection reads them twice. It takes more targets to repay that, though not so
    // many where the products with the columns cost more than the reading.
    let many_targets = match (rows, columns) {
        (..=256, _) => 128,
        (_, 64..256) => 8 * columns,
        _ => 2048,
    };
    // With fewer entries, or fewer rows to a column, the trial of a Gram matrix costs what it saves.
    let repays_trial = rows.saturating_mul(columns) >= 8_000 && rows / 8 >= columns;
    if targets >= many_targets.max(4 * columns) && rows >= columns {
        Reduction::Projection
    } else if !repays_trial || method != Method::Auto {
        Reduction::Householder
    } else if purpose == Purpose::Refining && targets <= 2 {
        // Refining a third target would cost more than reflectors.
        Reduction::GramToRefine
    } else {
        Reduction::Gram
    }
}

/// How to invert a triangle for which substitution will not do; see [`super::inverse`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Inversion {
    /// A basis of the least noisy columns, whatever is left of the others.
    Basis,
    /// Moving the columns with the smallest pivots last, which declines unless that reveals the rank.
    SetAside,
    /// QR with column pivoting, which declines unless it reveals the rank.
    Pivoted,
    Svd,
}

/// The inversions that apply at a rank. `is_graded` says whether the rows are far apart in size.
pub fn inversions(
    verdict: &NumericalRank,
    by_svd: bool,
    is_graded: bool,
) -> impl Iterator<Item = Inversion> {
    let n = verdict.divisors.len();
    let rank = verdict.invertible();
    let rounding = rounding_level(n) * verdict.value(0);
    // Where only rounding noise is dropped, a pivoted QR drops the same as the SVD for far less work.
    let has_gap = !by_svd
        && verdict.value(rank) <= rounding
        && (rank == 0 || verdict.value(rank - 1) > rounding);
    applicable([
        // An SVD would mix exact columns with noisy ones, and large rows with small.
        (Inversion::Basis, is_graded || !verdict.noise.is_empty()),
        (Inversion::SetAside, has_gap && rank > 0 && 4 * (n - rank) <= n),
        (Inversion::Pivoted, has_gap),
        (Inversion::Svd, true),
    ])
}
