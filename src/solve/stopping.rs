//! The one rule for when iterative refinement stops.
//!
//! Refinement goes on until it reaches its goal, for as long as each correction is at most half the
//! one before. A larger correction shows that rounding errors rule, or that the iteration diverges.

/// The most steps of any refinement. A step that works at all gains a digit, and usually five or more.
pub const MOST_REFINEMENTS: usize = 10;

/// The largest ratio of a correction to the one before at which refinement still gains.
pub const WORST_CONTRACTION: f64 = 0.5;

/// The history of one solution's corrections.
#[derive(Clone, Copy, Debug)]
pub struct Progress {
    last_size: f64,
    steps_left: usize,
}

impl Default for Progress {
    fn default() -> Self {
        Self { last_size: f64::INFINITY, steps_left: MOST_REFINEMENTS }
    }
}

impl Progress {
    /// Whether a correction of this `size`, in any fixed norm, should be applied. If so, it is recorded.
    #[inline]
    pub fn accepts(&mut self, size: f64) -> bool {
        let gains = size.is_finite() && size <= WORST_CONTRACTION * self.last_size;
        if !gains || self.steps_left == 0 {
            return false;
        }
        self.last_size = size;
        self.steps_left -= 1;
        true
    }

    /// The size of the last correction that was accepted, which is infinite before the first.
    pub fn last_size(&self) -> f64 {
        self.last_size
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn refinement_stops_when_a_correction_fails_to_halve() {
        let mut progress = Progress::default();
        assert!(progress.accepts(1.0) && progress.accepts(0.5));
        assert!(!progress.accepts(0.3) && !progress.accepts(f64::NAN));
    }

    #[test]
    fn refinement_stops_after_the_most_steps() {
        let mut progress = Progress::default();
        assert_eq!((0..100).take_while(|_| progress.accepts(0.0)).count(), MOST_REFINEMENTS);
    }
}
