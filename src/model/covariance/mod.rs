//! The covariance of least-squares coefficients. A new kind adds an arm to [`Uncertainty::of`].

mod aliasing;
mod robust;

pub use aliasing::Aliasing;
use robust::{RESTS_ON, Sandwich};

use crate::design::{Design, Rows, System};
use crate::error::Result;
use crate::factor::dense::product;
use crate::interrupt;
use crate::matrix::{Columns, ColumnsMut, Matrix, adjoint_of, tabulate, zeros};
use crate::model::estimate::{Estimate, Fitter};
use crate::model::predict::spread;
use crate::model::{Covariance, Statistics};
use crate::scalar::norm;
use crate::solve::Penalty;

/// The covariance of a target's coefficients on the fit's domains is `G Gᵀ`, where `G` is its scale
/// times its root. Classical covariances share one root.
pub struct Uncertainty {
    pub roots: Vec<Matrix<f64>>,
    pub scales: Vec<f64>,
    /// Of the plain coefficients.
    pub stderr: Matrix<f64>,

    /// How the coefficients move with each row of leverage 1, whose variance HC2 and HC3 cannot
    /// estimate; beside the root of the classical covariance, which is the measure of it.
    pub unknown: Option<[Matrix<f64>; 2]>,
}

impl Uncertainty {
    /// The covariance of a least-squares estimate. A robust one replaces the F in `statistics`.
    /// A smooth model's `penalty` counts as a prior, so that intervals allow for the bias it causes.
    pub(super) fn of(
        Fitter { layout, summary, data }: &Fitter<'_>,
        estimate: &Estimate,
        kind: Covariance,
        penalty: &Penalty,
        statistics: &mut [Statistics],
    ) -> Result<Self> {
        let Estimate { domains, internal, coef, rank, .. } = estimate;
        let (triangle, inverse) =
            estimate.factors.as_ref().expect("least squares keeps its factors");
        let ((n, k), has_df) = (coef.shape(), statistics[0].df_resid > 0.0);
        let root = inverse.shortest_root(triangle)?;
        let change = layout.change(&[], domains);
        let lengths = |root: &Matrix<f64>| -> Result<Vec<f64>> {
            let rows = adjoint_of(change.apply(root.all(), None)?.all())?;
            Ok((0..n).map(|j| norm(rows.col(j))).collect())
        };
        let (mut roots, mut scales, mut unknown) = (Vec::new(), Vec::new(), None);
        let mut without_error = estimate.aliased.clone();
        match (kind, data.filter(|_| has_df && *rank > 0)) {
            (Covariance::Classical, _) | (_, None) => {
                (roots, scales) = (vec![root], statistics.iter().map(|each| each.sigma).collect())
            }
            (Covariance::Hc0 | Covariance::Hc1 | Covariance::Hc2 | Covariance::Hc3, Some(data)) => {
                let (design, weights) = (Design { layout, domains, x: &data.x }, data.weights()?);
                // With an intercept it is the first row, whichever triangle was inverted.
                let (constant, mut alone) = (summary.constant(), zeros(0, 0)?);
                for target in 0..k {
                    let (y, own) =
                        (data.y.with_columns(&[target]), triangle.with_targets(&[target])?);
                    let sandwich = Sandwich {
                        design,
                        system: &System::new(&design, &y, weights),
                        df_resid: statistics[target].df_resid,
                        triangle: &own,
                        inverse,
                        kind,
                    };
                    let mut middle;
                    (middle, alone) = sandwich.middle_root(internal.col(target))?;
                    if statistics[target].sigma == 0.0 {
                        middle.fill(0.0);
                    }
                    if penalty.is_some() {
                        let (sigma, first) =
                            (triangle.stored(n + target, statistics[target].sigma), middle.ncols());
                        middle = tabulate(*rank, first + n, |i, j| match j.checked_sub(first) {
                            Some(j) => sigma * penalty.of(j).sqrt() * root[(j, i)],
                            None => middle[(i, j)],
                        })?;
                    }
                    let is_testable =
                        alone.is_empty() && !penalty.is_some() && !statistics[target].r2.is_nan();
                    statistics[target].fvalue = if is_testable {
                        sandwich.wald(&middle, constant.as_deref())?
                    } else {
                        f64::NAN
                    };
                    roots.push(product(root.all(), middle.all())?);
                    scales.push(triangle.unstored(n + target, 1.0));
                    interrupt::poll()?;
                }
                if !alone.is_empty() {
                    let moved = product(root.all(), alone.all())?;
                    let (part, whole) = (lengths(&moved)?, lengths(&root)?);
                    without_error.extend((0..n).filter(|&j| part[j] > RESTS_ON * whole[j]));
                    unknown = Some([moved, root]);
                }
            }
        }

        let lengths = roots.iter().map(lengths).collect::<Result<Vec<_>>>()?;
        let mut stderr = zeros(n, k)?;
        for (target, lengths) in (0..k).zip(lengths.iter().cycle()) {
            let is_exact = has_df && estimate.exact.binary_search(&target).is_ok();
            for (j, stderr) in stderr.col_mut(target).iter_mut().enumerate() {
                *stderr = if is_exact && coef[(j, target)] == 0.0 {
                    0.0
                } else {
                    lengths[j] * scales[target]
                };
            }
            without_error.iter().for_each(|&j| stderr[(j, target)] = f64::NAN);
        }
        Ok(Self { roots, scales, stderr, unknown })
    }

    /// The root of one of the targets, which may share it.
    pub fn root(&self, target: usize) -> &Matrix<f64> {
        &self.roots[target % self.roots.len()]
    }

    /// The standard error of each target's fitted value at each row of `design`. It is infinite at a
    /// row that breaks a dependency, or rests on a row of leverage 1.
    pub(super) fn of_predictions(
        &self,
        design: &Design<'_>,
        aliasing: Option<&Aliasing>,
    ) -> Result<Matrix<f64>> {
        let rows = design.shape().0;
        let mut unbounded =
            aliasing.map_or_else(|| zeros(rows, 1), |found| found.breaches(design, |_| true))?;
        if let Some([moved, root]) = &self.unknown {
            let (part, whole) = (spread(design, moved.all())?, spread(design, root.all())?);
            unbounded.zip_zip_apply(&part, &whole, |flag, part, whole| {
                *flag += f64::from(part > RESTS_ON * whole)
            });
        }
        let spreads =
            self.roots.iter().map(|root| spread(design, root.all())).collect::<Result<Vec<_>>>()?;
        tabulate(rows, self.scales.len(), |i, target| {
            if unbounded[i] > 0.0 {
                f64::INFINITY
            } else {
                spreads[target % spreads.len()][i] * self.scales[target]
            }
        })
    }
}
