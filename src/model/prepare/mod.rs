//! The steps between the rows as they were given and the rows that are fitted.

pub(super) mod absorb;
pub(super) mod domains;
pub mod observed;
pub(super) mod whitening;
