//! The dispatcher, which carries out the choices of the [planner](super::plan), and the trace that
//! records them for the tests.

use std::cell::RefCell;
use std::fmt::Debug;
use std::mem::ManuallyDrop;

use crate::error::Result;

thread_local! {
    /// The names of the choices that this thread has carried out, while it is being traced. The
    /// value has no destructor, since registering one could abort a thread that is out of memory.
    static TRACE: RefCell<ManuallyDrop<Option<Vec<String>>>> =
        const { RefCell::new(ManuallyDrop::new(None)) };
}

/// Gives `attempt` each of the `choices` in turn, and returns its first result. An attempt declines
/// a choice by returning `None`, and so does this function if every choice is declined.
#[inline]
pub fn try_each<Choice: Copy + Debug, R>(
    choices: impl IntoIterator<Item = Choice>,
    mut attempt: impl FnMut(Choice) -> Result<Option<R>>,
) -> Result<Option<R>> {
    for choice in choices {
        if let Some(result) = attempt(choice)? {
            record(&choice);
            return Ok(Some(result));
        }
    }
    Ok(None)
}

/// Runs [`try_each`] on a list of choices whose last one is never declined.
#[inline]
pub fn follow<Choice: Copy + Debug, R>(
    choices: impl IntoIterator<Item = Choice>,
    attempt: impl FnMut(Choice) -> Result<Option<R>>,
) -> Result<R> {
    Ok(try_each(choices, attempt)?.expect("the last choice is never declined"))
}

/// A step that has no alternative, but is taken only when the numbers call for it.
#[derive(Clone, Copy, Debug)]
pub enum ExtraStep {
    /// A pass of iterative refinement over the rows.
    Refinement,
    /// The factorisation of the Laplacians that precondition fixed effects.
    Laplacians,
    /// The incomplete factorisation that preconditions three weighted factors or more.
    Peeling,
}

/// Adds the name of a choice or of an [`ExtraStep`] to the trace, if this thread is being traced.
#[inline]
pub(super) fn record(choice: &dyn Debug) {
    TRACE.with_borrow_mut(|trace| {
        if let Some(names) = trace.as_mut() {
            let description = format!("{choice:?}");
            names.push(description.chars().take_while(char::is_ascii_alphabetic).collect());
        }
    });
}

/// Runs `work`, and returns the names of the choices that this thread carried out meanwhile.
pub fn trace<R>(work: impl FnOnce() -> R) -> (R, Vec<String>) {
    TRACE.with_borrow_mut(|trace| **trace = Some(Vec::new()));
    let result = work();
    (result, TRACE.with_borrow_mut(|trace| trace.take()).unwrap_or_default())
}
