//! The triangle of the joint design, and the triangles of both stages that follow from it.

use super::model::TwoStageModel;
use crate::design::Change;
use crate::double::Double;
use crate::error::Result;
use crate::factor::dense::{product, subtract};
use crate::factor::triangle::Triangle;
use crate::matrix::{Columns, Matrix, copy_into, copy_of};
use crate::model::data::Data;
use crate::model::estimate::{Fitter, estimate};
use crate::model::summary::Summary;
use crate::model::uneven;
use crate::rank::cutoff::Threshold;
use crate::rank::noise;
use crate::solve::Options;
use crate::solve::dense::triangle::{Start, invert_on_unit_columns};
use crate::solve::uneven::Task;

/// Inverts a triangle at the rank of the noise rule.
pub fn invert(triangle: &Triangle<f64>) -> Result<Start<'_, f64>> {
    invert_on_unit_columns(triangle, &Options::new(Threshold::for_unit_columns(None, 0.0), false))
}

/// Returns the change of columns that copies the listed ones.
pub fn copies_of(columns: impl IntoIterator<Item = usize>) -> Change {
    Change(columns.into_iter().map(|j| vec![(j, Double::ONE)]).collect())
}

/// The reduced rows of `[W Z E | y]`, with the first stage solved.
pub struct Joint<'a> {
    pub model: &'a TwoStageModel,
    /// The summary of the rows. Its triangle is not graded.
    pub summary: Summary,
    /// The coefficients `Π` of `Ê = [W Z] Π`, for the columns on the summary's domains.
    first_coef: Matrix<f64>,
}

impl<'a> Joint<'a> {
    /// `data` is the rows behind `summary`, if they are at hand.
    pub fn new(
        model: &'a TwoStageModel,
        summary: &Summary,
        data: Option<&Data<'_>>,
    ) -> Result<Self> {
        uneven::check_task(Task::Instruments, summary)?;
        uneven::check(&model.joint.objective, model.joint.covariance, summary)?;
        let fitter = Fitter::new(&model.joint.layout, summary, data)?;
        let mut triangle = fitter.summary.triangle.with_data(copy_of(summary.triangle.data.all())?);
        if data.is_some() {
            refine_targets(&fitter, &mut triangle)?;
        }
        let first = with_last_as_targets(triangle.with_targets(&[])?, model.endogenous().len())?;
        let first_coef = first.coefficients(invert(&first)?.1.all())?;
        let summary = Summary { triangle, ..fitter.summary.into_owned() };
        Ok(Self { model, summary, first_coef })
    }

    /// The plain endogenous columns, as combinations of the joint columns on their domains.
    pub fn plain_endogenous(&self) -> Change {
        let mut to_plain = self.model.joint.layout.change(&self.summary.domains, &[]);
        Change(to_plain.0.split_off(self.model.endogenous().start))
    }

    /// The triangle of `[W Z | E]`, in which `E` is plain. It keeps the summary's column of ones.
    pub fn first_triangle(&self) -> Result<Triangle<f64>> {
        let Summary { triangle, targets, .. } = &self.summary;
        let ones = Vec::from_iter(targets.len()..triangle.targets());
        let mut columns = copies_of(self.model.first_columns());
        columns.0.extend(self.plain_endogenous().0);
        let with_plain = triangle.with_targets(&ones)?.times(&columns)?;
        with_last_as_targets(with_plain, self.model.endogenous().len())
    }

    /// The joint columns listed in `copied` and then `Ê`, as combinations of the joint columns.
    pub fn with_fitted(&self, copied: impl IntoIterator<Item = usize>) -> Change {
        let mut columns = copies_of(copied);
        for j in 0..self.first_coef.ncols() {
            let terms = self.first_coef.col(j).iter().enumerate().filter(|&(_, &coef)| coef != 0.0);
            columns.0.push(terms.map(|(i, &coef)| (i, coef.into())).collect());
        }
        columns
    }

    /// Returns the triangle of some `columns` that end in `Ê`, with the targets of `whole`, which is
    /// a triangle of the joint design.
    pub fn fitted_triangle(
        &self,
        whole: &Triangle<f64>,
        columns: &Change,
    ) -> Result<Triangle<f64>> {
        let mut triangle = whole.times(columns)?;
        // A fitted column has all the noise of the observed one, however little of that it explains.
        for (j, observed) in (0..columns.0.len()).rev().zip(self.model.endogenous().rev()) {
            let noise = noise::share(whole, observed) * whole.length(observed);
            triangle.raise_noise(j, triangle.stored(j, noise));
        }
        Ok(triangle)
    }

    /// Solves the second stage, whose design is `fitted`, and returns `-V βₑ` for each target as
    /// coefficients of the joint columns.
    fn corrections(&self, fitted: &Change) -> Result<Matrix<f64>> {
        let second = self.fitted_triangle(&self.summary.triangle, fitted)?;
        let coef = second.coefficients(invert(&second)?.1.all())?;
        let of_endogenous = coef.view_range(self.model.controls().., ..self.summary.targets.len());
        let endogenous = self.model.endogenous();
        let mut corrections =
            product(self.first_coef.all(), of_endogenous)?.resize_vertically(endogenous.end, 0.0);
        corrections.rows_range_mut(endogenous).copy_from(&-of_endogenous);
        Ok(corrections)
    }

    /// Returns the triangle of the joint design with the corrected targets. `fitted` is the design of
    /// the second stage.
    pub fn corrected_triangle(&self, fitted: &Change) -> Result<Triangle<f64>> {
        let corrections = self.corrections(fitted)?;
        let whole = &self.summary.triangle;
        let negated = -whole.stored_coefficients(corrections.all())?;
        let mut corrected = whole.copy()?;
        let targets = corrected.data.columns_mut(whole.unknowns(), corrections.ncols());
        subtract(targets, whole.r(), negated.all())?;
        Ok(corrected)
    }
}

/// Replaces the targets of `triangle` by `R x`, where `x` is their refined fit on the joint design.
/// That gives back the digits that the reduction loses in a target which is far from zero, or is
/// nearly fitted. Neither stage can be refined itself, since its rows are never formed.
fn refine_targets(fitter: &Fitter<'_>, triangle: &mut Triangle<f64>) -> Result<()> {
    let refined = estimate(fitter, &Default::default())?;
    if refined.domains != fitter.summary.domains {
        return Ok(());
    }
    let (n, k) = refined.coef_on_domains.shape();
    let coef = triangle.stored_coefficients(refined.coef_on_domains.all())?;
    let fits = product(triangle.r(), coef.all())?;
    copy_into(triangle.data.columns_mut(n, k), fits.all());
    for (target, &norm) in refined.residual_norm.iter().enumerate() {
        triangle.rss[target] = triangle.stored(n + target, norm).powi(2);
    }
    Ok(())
}

/// Returns the triangle in which the last `count` unknowns have become the first targets.
fn with_last_as_targets(mut triangle: Triangle<f64>, count: usize) -> Result<Triangle<f64>> {
    // The unknowns lie wholly within the rows of the triangle, so they have no residual beyond it.
    triangle.rss.splice(0..0, vec![0.0; count]);
    triangle.select(&Vec::from_iter(0..triangle.unknowns()), &Vec::from_iter(0..triangle.targets()))
}
