//! Tests of whole terms, as in a table of the analysis of variance, with no refit.
//!
//! Let `C` be the restrictions that take some terms out of a model, and `T` those that take out one
//! more. The test of that term within the smaller model is Wald's test of `T`, once its functions
//! have been made uncorrelated with those of `C`. Under the classical covariance, its sum of squares
//! is the difference between the residual sums of squares of the two nested fits.

use std::ops::Range;

use super::functions::LinearFunctions;
use super::identification::NullSpace;
use super::restrictions::{Restrictions, by_covariance};
use crate::error::Result;
use crate::factor::dense::{cholesky, inner, product, solve_normal, subtract};
use crate::factor::svd::{SingularVectors, svd};
use crate::interrupt;
use crate::matrix::{Columns, ColumnsMut, Matrix, View, copy_into, copy_of, tabulate};
use crate::model::{Fitted, Group, Uncertainty};
use crate::scalar::{norm, sum_of_squares};

/// The number of results for each test: its sum of squares, its F, and F's two degrees of freedom.
pub const TERM_FIELDS: usize = 4;

/// A function has no variance of its own if the earlier ones leave it less than this share of its
/// standard error. Cholesky's method cannot resolve much less.
const LEAST_OWN_ERROR: f64 = 1e-6;

/// A smooth's degrees of freedom are rounded up for its test, unless they exceed a whole number by
/// less than this.
const ROUNDED_DOWN_DF: f64 = 0.05;

/// Terms that are taken out of the model one after another. Each is a list of functions, by position,
/// which are all zero when the term is absent. The functions must be independent.
pub struct Removals {
    /// The functions that are taken to be zero from the start.
    pub assumed: Vec<usize>,
    /// The terms, each of which is tested in the model that the earlier ones leave.
    pub tested: Vec<Vec<usize>>,
}

/// Returns a column for each target, with the [fields](TERM_FIELDS) of one tested term after another.
///
/// Only what the data identify of a term is tested, so it may have fewer degrees of freedom than
/// functions. With none, its F is NaN.
pub fn test_terms(
    fitted: &Fitted,
    functions: &LinearFunctions<'_>,
    sequences: &[Removals],
) -> Result<Matrix<f64>> {
    let height = TERM_FIELDS * sequences.iter().map(|terms| terms.tested.len()).sum::<usize>();
    fitted.gather(|group| {
        let mut results = tabulate(height, group.targets.len(), |_, _| f64::NAN)?;
        if group.is_blank() {
            return Ok(results);
        }
        let null_space = NullSpace::of(group)?;
        let coef = group.coef_on_domains()?;
        let mut first = 0;
        for removals in sequences {
            let height = TERM_FIELDS * removals.tested.len();
            let null_space = null_space.as_ref();
            if let Some(terms) = TermsOfGroup::new(fitted, group, null_space, functions, removals)?
            {
                let part = by_covariance(group, height, |targets| terms.test(coef.all(), targets))?;
                copy_into(results.rows_mut(first, height), part.all());
            }
            first += height;
            interrupt::poll()?;
        }
        Ok(results)
    })
}

/// One of the terms that are tested.
struct TestedTerm {
    /// The positions of its restrictions among all.
    span: Range<usize>,
    /// Its columns of the design that have a smooth's penalty.
    penalised: Vec<usize>,
}

/// A sequence of [`Removals`], as restrictions that one group's data identify.
struct TermsOfGroup<'a> {
    group: &'a Group,
    restrictions: Restrictions,
    terms: Vec<TestedTerm>,
}

impl<'a> TermsOfGroup<'a> {
    /// Returns `None` if the fit did not keep the dependencies that the terms are involved in.
    fn new(
        fitted: &Fitted,
        group: &'a Group,
        null_space: Option<&NullSpace>,
        functions: &LinearFunctions<'_>,
        Removals { assumed, tested }: &Removals,
    ) -> Result<Option<Self>> {
        let n = fitted.layout.columns();
        let classical = group.uncertainty()?.classical_root(0);
        let chosen = Vec::from_iter(assumed.iter().chain(tested.iter().flatten()).copied());
        let mut restrictions = Restrictions(functions.select(&chosen)?.equations_on(
            &vec![0.0; chosen.len()],
            &fitted.layout,
            &group.domains,
            classical,
        )?);
        let mut kept = Vec::from_iter(0..chosen.len());
        if let Some(null_space) = null_space {
            let estimable;
            (estimable, kept) = null_space.estimable_part(restrictions.functions(), classical)?;
            if kept.len() < chosen.len() && !null_space.is_basis {
                return Ok(None);
            }
            restrictions = Restrictions(estimable.insert_row(n, 0.0));
        }

        let kept_before = |position: usize| kept.partition_point(|&kept| kept < position);
        let mut terms = Vec::new();
        let mut start = assumed.len();
        for term in tested {
            let is_penalised = |&j: &usize| {
                group.column_edf[j] < 1.0
                    && term.iter().any(|&function| functions.weights[(j, function)] != 0.0)
            };
            terms.push(TestedTerm {
                span: kept_before(start)..kept_before(start + term.len()),
                penalised: (0..group.column_edf.len()).filter(is_penalised).collect(),
            });
            start += term.len();
        }
        Ok(Some(Self { group, restrictions, terms }))
    }

    /// Tests each term for `targets` that share a covariance.
    fn test(&self, coef: View<'_, f64>, targets: Range<usize>) -> Result<Matrix<f64>> {
        let group = self.group;
        let uncertainty = group.uncertainty()?;
        let classical = uncertainty.classical_root(targets.start);
        let mut results = tabulate(TERM_FIELDS * self.terms.len(), targets.len(), |_, _| f64::NAN)?;
        let Some(orthonormal) = self.restrictions.orthonormalized(classical)? else {
            return Ok(results);
        };
        let robust = match uncertainty.classical {
            Some(_) => Some(self.uncorrelated(&orthonormal, uncertainty, targets.start)?),
            None => None,
        };
        for (first, term) in (0..).step_by(TERM_FIELDS).zip(&self.terms) {
            if term.span.is_empty() {
                results.fill_row(first, 0.0);
                results.fill_row(first + 2, 0.0);
                continue;
            }
            let directions = self.smooth_directions(term, &orthonormal, classical)?;
            let part_of = |all: &Restrictions| -> Result<Restrictions> {
                let of_term = all.0.columns_range(term.span.clone());
                Ok(Restrictions(match &directions {
                    Some(directions) => product(of_term, directions.all())?,
                    None => copy_of(of_term)?,
                }))
            };
            let mut restrictions = part_of(&orthonormal)?;
            let mut discrepancies = restrictions.discrepancies(group, coef, targets.clone())?;
            for i in 0..targets.len() {
                results[(first, i)] = sum_of_squares(discrepancies.col(i));
                results[(first + 2, i)] = restrictions.count() as f64;
            }
            if let Some(robust) = &robust {
                if robust.count() < term.span.end {
                    continue;
                }
                restrictions = part_of(robust)?;
                discrepancies = restrictions.discrepancies(group, coef, targets.clone())?;
            }
            for (i, test) in
                restrictions.test(group, discrepancies, targets.clone())?.iter().enumerate()
            {
                results[(first + 1, i)] = test.statistic;
                results[(first + 3, i)] = test.denominator_df;
            }
        }
        Ok(results)
    }

    /// Makes each term's `orthonormal` restrictions uncorrelated with all the earlier ones, under
    /// the robust covariance of one target. That is block Cholesky. The result ends after the first
    /// block whose covariance is not positive definite.
    fn uncorrelated(
        &self,
        orthonormal: &Restrictions,
        uncertainty: &Uncertainty,
        target: usize,
    ) -> Result<Restrictions> {
        let mut equations = copy_of(orthonormal.0.all())?;
        if self.terms.iter().all(|term| term.span.start == 0) {
            return Ok(Restrictions(equations));
        }
        let root =
            uncertainty.root(target).map(|part| inner(orthonormal.functions(), part.all()))?;
        let stderr = root.stderr()?;
        let floor = uncertainty.unscaled_floor(target);
        let mut covariance = root.covariance(1.0)?;
        let mut start = 0;
        for end in self.terms.iter().map(|term| term.span.start) {
            if end == start {
                continue;
            }
            let mut r = copy_of(covariance.view_range(start..end, start..end))?;
            let is_definite = cholesky(r.all_mut())?
                && (0..end - start)
                    .all(|j| r[(j, j)] > floor.max(LEAST_OWN_ERROR * stderr[start + j]));
            if !is_definite {
                return Ok(Restrictions(copy_of(equations.columns(0, end))?));
            }
            let mut multipliers = copy_of(covariance.view_range(start..end, end..))?;
            solve_normal(r.all(), multipliers.all_mut())?;
            let block = copy_of(equations.columns_range(start..end))?;
            subtract(equations.columns_range_mut(end..), block.all(), multipliers.all())?;
            let across = copy_of(covariance.view_range(end.., start..end))?;
            subtract(covariance.view_range_mut(end.., end..), across.all(), multipliers.all())?;
            start = end;
        }
        Ok(Restrictions(equations))
    }

    /// For a smooth term, returns the combinations of its `orthonormal` restrictions that are tested.
    ///
    /// The penalty shrinks each direction of the term by a factor `λ` between 0 and 1, and the
    /// factors add up to its degrees of freedom. A direction that is shrunk to nothing would dilute
    /// the test. So, after Wood (Biometrika 100, 2013), only the least shrunk are tested, and their
    /// number is `Σ (2λ - λ²)`, rounded.
    ///
    /// With the penalty `S` and the covariance `V`, the numbers `1 - λ` are the eigenvalues of
    /// `Lᵀ V S V L`, for the functions `L`. Column `j` uses `1 - S_jj V_jj` degrees of freedom, which
    /// gives `S`.
    fn smooth_directions(
        &self,
        term: &TestedTerm,
        orthonormal: &Restrictions,
        classical: &Matrix<f64>,
    ) -> Result<Option<Matrix<f64>>> {
        if term.penalised.is_empty() {
            return Ok(None);
        }
        let mut scaled_rows = tabulate(classical.ncols(), term.penalised.len(), |i, j| {
            classical[(term.penalised[j], i)]
        })?;
        for (place, &j) in term.penalised.iter().enumerate() {
            let row = scaled_rows.col_mut(place);
            let factor = (1.0 - self.group.column_edf[j]).sqrt() / norm(row).max(f64::MIN_POSITIVE);
            row.iter_mut().for_each(|entry| *entry *= factor);
        }
        let functions = orthonormal.functions();
        let images = inner(classical.all(), functions.columns_range(term.span.clone()))?;
        let half = inner(scaled_rows.all(), images.all())?;
        let shrinkage = svd(inner(half.all(), half.all())?.all(), SingularVectors::Left)?;
        let df: f64 = shrinkage.values.iter().map(|lost| 1.0 - lost * lost).sum();
        let count = ((df - ROUNDED_DOWN_DF).ceil() as usize).clamp(1, term.span.len());
        Ok(Some(copy_of(shrinkage.u.columns_range(term.span.len() - count..))?))
    }
}
