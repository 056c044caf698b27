//! The description of a model with instruments.

use std::ops::Range;
use std::sync::Arc;

use crate::design::{Domain, Layout};
use crate::error::{Error, Result};
use crate::model::{CovarianceKind, Spec};

/// The columns of one stage. On the same domains, each is equal to a column of the joint design.
#[derive(Clone)]
pub struct Stage {
    pub layout: Arc<Layout>,
    /// The position of each of the stage's inputs among those of the joint design.
    pub inputs: Vec<usize>,
}

impl Stage {
    /// Selects the domains of the stage's inputs from those of the joint design.
    pub(super) fn domains(&self, joint: &[Domain]) -> Vec<Domain> {
        if joint.is_empty() { Vec::new() } else { self.inputs.iter().map(|&j| joint[j]).collect() }
    }
}

/// A model with instruments.
#[derive(Clone)]
pub struct TwoStageModel {
    /// The joint design, with the covariance of the second stage.
    pub joint: Spec,
    /// The controls and then the instruments.
    pub first: Stage,
    /// The controls and then the endogenous columns.
    pub second: Stage,
}

impl TwoStageModel {
    /// Checks that the parts agree, and that the objective is plain least squares.
    pub fn new(joint: Spec, first: Stage, second: Stage) -> Result<Self> {
        let layout = &*joint.layout;
        let is_part = |stage: &Stage| {
            stage.layout.intercepts == layout.intercepts
                && stage.layout.columns() < layout.columns()
                && stage.layout.inputs == stage.inputs.len()
                && stage.inputs.iter().all(|&j| j < layout.inputs)
        };
        let columns = first.layout.columns() + second.layout.columns();
        if !(is_part(&first) && is_part(&second) && columns >= layout.columns() + layout.intercepts)
        {
            return Err(Error::Invalid("the stages do not match the model".into()));
        }
        if !joint.objective.is_plain() || layout.is_smooth() {
            return Err(Error::Invalid("instruments need plain least squares".into()));
        }
        Ok(Self { joint, first, second })
    }

    /// The number of controls, including any intercept.
    pub(super) fn controls(&self) -> usize {
        self.second.layout.columns() - self.endogenous().len()
    }

    /// The positions of the endogenous columns in the joint design.
    pub(super) fn endogenous(&self) -> Range<usize> {
        self.first.layout.columns()..self.joint.layout.columns()
    }

    /// The position in the joint design of each column of the first stage.
    pub(super) fn first_columns(&self) -> Vec<usize> {
        (0..self.first.layout.columns()).collect()
    }

    /// The position in the joint design of each column of the second stage.
    pub(super) fn second_columns(&self) -> Vec<usize> {
        (0..self.controls()).chain(self.endogenous()).collect()
    }

    pub(super) fn first_spec(&self) -> Spec {
        // Known variances are those of the target's errors, and not of the endogenous columns'.
        let covariance = match self.joint.covariance {
            Some(CovarianceKind::Known) => Some(CovarianceKind::Classical),
            other => other,
        };
        Spec { layout: self.first.layout.clone(), covariance, ..self.joint.clone() }
    }

    pub(super) fn second_spec(&self) -> Spec {
        Spec { layout: self.second.layout.clone(), ..self.joint.clone() }
    }
}
