//! Converts a summary to other columns that are linear combinations of its present ones, without
//! reading the rows again.

use crate::design::{Change, Layout};
use crate::double::Double;
use crate::error::Result;
use crate::model::summary::{Absorbed, Summary};

impl Summary {
    /// Returns the summary for the columns of `new`, which `change` makes from the plain columns of
    /// `old`, as when a factor gets more levels or other contrasts. A column that depends on the
    /// domains may be made only from columns that depend on them in the same way.
    pub fn recoded(&self, old: &Layout, new: &Layout, change: &Change) -> Result<Self> {
        let to_plain = old.change(&self.domains, &[]);
        let from_plain = new.change(&[], &self.domains);
        let on_domains = |(j, sum): (usize, &Vec<_>)| {
            if from_plain.keeps(j) { to_plain.substitute(sum) } else { sum.clone() }
        };
        // A new column is recorded as tiny only if it is a copy of a tiny one.
        let copied_digits = |(j, sum): (usize, &Vec<_>)| match sum[..] {
            [(source, Double::ONE)] => Some((j, *self.tiny.get(&source)?)),
            _ => None,
        };
        Ok(Self {
            targets: self.targets.clone(),
            domains: self.domains.clone(),
            triangle: self
                .triangle
                .times(&Change(change.0.iter().enumerate().map(on_domains).collect()))?,
            powers: self.powers.as_ref().map(|powers| powers.times(change)).transpose()?,
            condensed: None,
            tiny: change.0.iter().enumerate().filter_map(copied_digits).collect(),
            lopsided: self.lopsided.clone(),
            absorbed: Absorbed::default(),
            ..*self
        })
    }

    /// Returns the summary for the layout `new`, which has the same plain columns as `old`, but in
    /// which more of them depend on the domains.
    pub fn with_centred_products(&self, old: &Layout, new: &Layout) -> Result<Self> {
        let to_plain = old.change(&self.domains, &[]);
        let [before, after] = [old, new].map(|layout| layout.change(&[], &self.domains));
        let column = |j: usize| {
            if before.0[j] == after.0[j] {
                vec![(j, Double::ONE)]
            } else {
                to_plain.substitute(&after.0[j])
            }
        };
        let mut summary = self.of_targets(&self.targets)?;
        summary.triangle =
            self.triangle.times(&Change((0..new.columns()).map(column).collect()))?;
        if summary.has_polynomial_domains(new) {
            summary.powers = Some(self.on_domains(old, &[])?);
        }
        Ok(summary)
    }
}
