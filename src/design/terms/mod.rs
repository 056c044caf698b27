//! The terms of a model, a file for each kind. A new kind implements [`Kind`].

mod callback;
mod domain;
mod fourier;
mod gaussian;
mod linear;
mod polynomial;
mod term;

pub use callback::{Callback, varied_rows};
pub use domain::Domain;
pub use fourier::Fourier;
pub use gaussian::Gaussian;
pub use linear::Linear;
pub use polynomial::Polynomial;
pub use term::{Combination, Kind, Noise, Sample, Term};
