//! What a problem minimises. Every entry point describes its problem by one [`Objective`].

use std::sync::Arc;

use crate::design::Strided;
use crate::error::Result;
use crate::solve::constraints::Constraints;
use crate::solve::penalty::weights::Penalty;

/// The function `sum(weights * loss(residual)) + sum(l2 * x²) + sum(l1 * |x|)`, with any penalty
/// operator added, to be minimised within the constraints. The default is ordinary least squares.
#[derive(Clone, Debug, Default)]
pub struct Objective<'a> {
    pub loss: Loss,
    pub l2: Penalty,
    pub l1: Penalty,
    pub operator: Option<PenaltyOperator<'a>>,
    /// Bounds and equalities. Beside `l1` they may only ask that no penalised unknown be negative.
    pub constraints: Option<Arc<Constraints>>,
    /// Whether the penalties are set against the weighted mean of the loss, and not its sum.
    pub is_averaged: bool,
    /// Whether the penalties are on the coefficients that columns of unit variance would have.
    pub is_standardized: bool,
}

/// The penalty `sum(weights * (D x)²)` on a linear function of the unknowns.
#[derive(Clone, Copy, Debug)]
pub struct PenaltyOperator<'a> {
    /// The matrix `D`.
    pub rows: Strided<'a>,
    /// A weight for each row of `D`. With none, generalised cross-validation chooses one for all.
    pub weights: Option<&'a [f64]>,
}

impl Objective<'_> {
    /// Whether this is the squared loss, with any `l2` and no other penalty or constraint.
    #[inline]
    pub fn is_ridge(&self) -> bool {
        self.loss == Loss::Squared
            && !self.l1.is_some()
            && self.operator.is_none()
            && self.constraints.is_none()
    }

    /// Whether there is no penalty or constraint, so that the coefficients have a covariance.
    #[inline]
    pub fn has_covariance(&self) -> bool {
        !self.l2.is_some()
            && !self.l1.is_some()
            && self.operator.is_none()
            && self.constraints.is_none()
    }

    /// Whether this is least squares with no penalty or constraint.
    #[inline]
    pub fn is_plain(&self) -> bool {
        self.is_ridge() && !self.l2.is_some()
    }

    /// The weight of the ridge, if the objective is a sum of squares with the same ridge on every
    /// unknown but the `intercepts`. It is 0 for plain least squares.
    pub fn uniform_l2(&self, intercepts: usize) -> Option<f64> {
        if self.is_plain() {
            Some(0.0)
        } else if self.is_ridge() && !self.is_averaged && !self.is_standardized {
            self.l2.uniform(intercepts)
        } else {
            None
        }
    }

    /// Whether this is a lasso or an elastic net with the same `l1` on every unknown but the
    /// `intercepts`, and with no constraint except on their signs.
    pub fn is_uniform_lasso(&self, intercepts: usize) -> bool {
        self.loss == Loss::Squared
            && !self.is_standardized
            && self.l1.uniform(intercepts).is_some()
            && self.constraints.as_ref().is_none_or(|bounds| bounds.are_signs(intercepts))
    }

    /// The same objective as a sum, over rows whose weights add up to `total_weight`.
    pub fn summed(&self, total_weight: f64) -> Result<Self> {
        let factor = if self.is_averaged { total_weight } else { 1.0 };
        Ok(Self {
            l2: self.l2.times(factor)?,
            l1: self.l1.times(factor)?,
            is_averaged: false,
            constraints: self.constraints.clone(),
            ..*self
        })
    }
}

/// The cost of a residual.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Loss {
    #[default]
    Squared,
    /// Twice the pinball loss of this quantile, so that 0.5 gives the absolute value.
    Quantile(f64),
    /// A loss that is the square for residuals that are small beside their own scale.
    Robust(Robust),
    /// The squared distance from the plane, where the inputs have known errors too.
    Distance,
}

impl Loss {
    /// The cost of a residual on new rows. Each robust fit has a scale of its own, so their losses
    /// could not be compared, and the absolute value stands in for them.
    #[inline]
    pub fn of(self, residual: f64) -> f64 {
        match self {
            Self::Squared | Self::Distance => residual * residual,
            Self::Robust(_) => residual.abs(),
            Self::Quantile(q) => 2.0 * residual * if residual < 0.0 { q - 1.0 } else { q },
        }
    }
}

/// The loss of an M-estimate, with its tuning constant in units of the residuals' scale.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Robust {
    /// Huber's loss, which is linear beyond the constant.
    Huber(f64),
    /// Tukey's bisquare, which is flat beyond the constant.
    Bisquare(f64),
}

impl Robust {
    /// Huber's loss with 95% of the efficiency of least squares, under normal errors.
    pub const HUBER: Self = Self::Huber(1.345);

    #[inline(always)]
    pub fn tuning(self) -> f64 {
        let (Self::Huber(tuning) | Self::Bisquare(tuning)) = self;
        tuning
    }

    /// The weight `ψ(u) / u` of a residual that is `u` times the scale.
    #[inline]
    pub fn weight(self, u: f64) -> f64 {
        match self {
            Self::Huber(tuning) => (tuning / u.abs()).clamp(0.0, 1.0),
            Self::Bisquare(tuning) => (1.0 - (u / tuning).powi(2)).clamp(0.0, 1.0).powi(2),
        }
    }
}
