//! The terms of a model, a file for each kind. A new kind implements [`Kind`].

mod callback;
mod coding;
mod domain;
mod fourier;
mod gaussian;
mod levels;
mod linear;
mod polynomial;
mod power;
mod product;
mod spline;
mod term;

pub use callback::{Callback, varied_rows};
pub use coding::Coding;
pub use domain::Domain;
pub use fourier::Fourier;
pub use gaussian::Gaussian;
pub use levels::Levels;
pub use linear::Linear;
pub use polynomial::Polynomial;
pub use power::Power;
pub use product::{LowerTerms, Product};
pub use spline::Spline;
pub use term::{ColumnRef, Combination, InputSample, Kind, Motion, Noise, Term};
