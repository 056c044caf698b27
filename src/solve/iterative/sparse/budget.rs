//! The choice between iterating on and factoring, which is made anew at every iteration.
//!
//! Conjugate gradients always start. They [yield](SparseCosts::yields_to) to a factorisation when their
//! pace predicts that they would cost more. Even the ordering that tells a factor's cost can be
//! slow, so it waits for the same test.

use std::sync::{Mutex, MutexGuard};

use super::cholesky::{Cholesky, NormalMatrix};
use super::normal::NormalEquations;
use crate::error::Result;
use crate::solve::plan::sparse::{self as plan, SparseCosts};

/// What is known of the Cholesky factor.
enum Analysis {
    NotMade,
    /// The analysed factor, and the cost of solving with it.
    Made {
        factor: Box<Cholesky>,
        cost: f64,
    },
    /// The factor is too large, or has been used.
    Unavailable,
}

struct Account {
    iterations: usize,
    analysis: Analysis,
    has_yielded: bool,
    is_hopeless: bool,
}

/// The iterations that one problem has had, and the alternatives to more.
pub struct Budget {
    costs: SparseCosts,
    account: Mutex<Account>,
}

impl Budget {
    pub fn new(costs: SparseCosts) -> Self {
        let analysis =
            if costs.analysis.is_finite() { Analysis::NotMade } else { Analysis::Unavailable };
        let account = Account { iterations: 0, analysis, has_yielded: false, is_hopeless: false };
        Self { costs, account: Mutex::new(account) }
    }

    fn account(&self) -> MutexGuard<'_, Account> {
        self.account.lock().expect("nothing panics under this lock")
    }

    /// Counts an iteration on `normal`, and decides whether to take it if `left` more are predicted.
    /// Unless it `may_yield`, only an iteration that is hopeless is stopped.
    pub fn allows(&self, normal: &NormalEquations<'_>, left: f64, may_yield: bool) -> Result<bool> {
        let mut account = self.account();
        account.iterations += 1;
        account.is_hopeless |= plan::is_hopeless(&self.costs, account.iterations, left);
        if account.is_hopeless {
            return Ok(false);
        }
        let spent = account.iterations as f64 * self.costs.iteration;
        let predicted = left * self.costs.iteration;
        if may_yield && self.costs.repays_analysis(spent, predicted) {
            account.analyse(normal, &self.costs)?;
        }
        let of_factor = match account.analysis {
            Analysis::Made { cost, .. } => cost,
            _ => f64::INFINITY,
        };
        let cheaper = of_factor.min(self.costs.triangle);
        account.has_yielded = may_yield && self.costs.yields_to(cheaper, spent, predicted);
        Ok(!account.has_yielded)
    }

    /// Whether a round that `factor` preconditions should go on after these `steps`, if `left` more are
    /// predicted.
    pub fn allows_with_factor(&self, factor: &Cholesky, steps: usize, left: f64) -> bool {
        self.costs.allows_with_factor(factor.entries(), steps, left)
    }

    /// Whether the iteration was stopped in favour of a factorisation.
    pub fn has_yielded(&self) -> bool {
        self.account().has_yielded
    }

    /// Returns the analysed factor of `normal`, unless it is too large, costs more than the triangle, or has
    /// been taken before.
    pub fn take_factor(&self, normal: &NormalEquations<'_>) -> Result<Option<Cholesky>> {
        let mut account = self.account();
        account.analyse(normal, &self.costs)?;
        Ok(match std::mem::replace(&mut account.analysis, Analysis::Unavailable) {
            Analysis::Made { factor, cost } if cost <= self.costs.triangle => Some(*factor),
            _ => None,
        })
    }
}

impl Account {
    /// Orders the unknowns, unless that has been done.
    fn analyse(&mut self, normal: &NormalEquations<'_>, costs: &SparseCosts) -> Result<()> {
        if matches!(self.analysis, Analysis::NotMade) {
            self.analysis = match Cholesky::analyse(NormalMatrix::of(normal)?) {
                Some(factor) if plan::can_factor(factor.operations(), factor.entries()) => {
                    let cost = costs.of_factor(factor.operations(), factor.entries());
                    Analysis::Made { factor: Box::new(factor), cost }
                }
                _ => Analysis::Unavailable,
            };
        }
        Ok(())
    }
}
