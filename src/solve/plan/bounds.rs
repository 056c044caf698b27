//! The choices for problems with bounds.

use super::applicable;

/// A way to solve non-negative least squares, when nothing but the solution is wanted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NonNegativeRoute {
    /// An active set on the rows themselves: [`crate::solve::constrained::lawson_hanson`].
    LawsonHanson,
    /// The general solver for bounds, which first judges the rank of the triangle.
    AsBounds,
}

/// The routes for a matrix of this shape. Every step of an active set on the rows reads them all.
pub fn nonnegative_routes(rows: usize, columns: usize) -> impl Iterator<Item = NonNegativeRoute> {
    let entries = rows.saturating_mul(columns);
    let most_entries = if rows <= 4 * columns { 1 << 19 } else { 1 << 12 };
    let is_cheap = (1..=most_entries).contains(&entries);
    applicable([(NonNegativeRoute::LawsonHanson, is_cheap), (NonNegativeRoute::AsBounds, true)])
}

/// The most unknowns whose faces are [tabulated](crate::solve::constrained).
pub const TABULATED_UNKNOWNS: usize = 16;

/// Whether constrained targets are so many that they will meet the same faces of the box, and the
/// condition number so low that an explicit inverse for each face will do.
pub fn tabulates_faces(unknowns: usize, targets: usize, cond: f64) -> bool {
    unknowns <= TABULATED_UNKNOWNS && targets >= 16.max((1 << unknowns) / 16) && cond < 1e6
}

/// Whether the search for the active bounds should start from a guess by block pivoting.
pub fn guesses_face(unknowns: usize) -> bool {
    unknowns >= 32
}
