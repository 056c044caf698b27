//! The noise of a design's columns: what the rounding of the inputs does to them.

use super::{Axis, Kind, Layout, Rows, Split, Table, Term};
use crate::error::Result;
use crate::matrix::{Columns, ColumnsMut, as_column_mut, zeros};

/// Each entry of a column is uncertain by `relative` times itself, and by `absolute`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Noise {
    pub relative: f64,
    pub absolute: f64,
}

impl Noise {
    /// Of a product of the polynomials of `axes`, given as pairs of an input and its degree.
    fn of_monomial(factors: &[(usize, usize)], axes: &[Axis], precisions: &[f64]) -> Self {
        let mut noise = Self::default();
        let is_flat = |&&(input, _): &&(usize, usize)| !Axis::of(axes, input).is_interval();
        let flat = factors.iter().filter(is_flat).count();
        for &(input, degree) in factors {
            let (axis, error) = (Axis::of(axes, input), degree as f64 * precisions[input]);
            if axis.is_interval() {
                // A Chebyshev polynomial's slope is about its degree, and its size about 1.
                noise.absolute += if flat == 0 { error * axis.stretch() } else { 0.0 };
            } else {
                noise.relative += error;
                let is_lone = flat == 1 && degree == 1;
                noise.absolute += if is_lone { error * axis.centre().abs() } else { 0.0 };
            }
        }
        noise
    }
}

impl Layout {
    /// The noise of the linear and polynomial columns on `axes`, for inputs of these precisions.
    ///
    /// Higher powers of a lone input are exact functions of it as it was rounded, and only ties can
    /// make them dependent. So its precision does not count against them.
    pub fn polynomial_noise(&self, axes: &[Axis], precisions: &[f64]) -> Vec<Noise> {
        let is_lone = self.inputs == 1 && self.degree() > 1;
        let precisions = if is_lone { &[Kind::F64.precision()] } else { precisions };
        let mut noise = vec![Noise::default(); self.columns()];
        self.each_monomial(|j, factors| noise[j] = Noise::of_monomial(factors, axes, precisions));
        noise
    }

    /// The noise of every column of the design of `x`, on `axes`.
    pub fn noise(&self, axes: &[Axis], x: &Table<'_>) -> Result<Vec<Noise>> {
        /// Rows that show what type a callback returns.
        const TRIAL_ROWS: usize = 16;
        let (rows, precisions) = (x.shape().0, x.precisions());
        let mut noise = self.polynomial_noise(axes, &precisions);
        for (term, span) in self.spans().filter(|_| rows > 0) {
            let noise = noise[span.clone()].iter_mut();
            match term {
                Term::Fourier(fourier) => {
                    let (peak, whole) = extent(x)?;
                    let errors = fourier.noise(peak, whole, precisions[0]);
                    noise.zip(errors).for_each(|(noise, error)| noise.absolute = error);
                }
                Term::Callback { fill, .. } => {
                    let height = rows.min(TRIAL_ROWS);
                    let (mut head, mut out) =
                        (zeros(height, self.inputs)?, zeros(height, span.len())?);
                    x.fill(0, head.all_mut())?;
                    // Several inputs may depend on each other, and pass that on.
                    let several = precisions.iter().copied().filter(|_| self.inputs > 1);
                    let inherited = several.fold(0.0, f64::max);
                    let own = fill(head.all(), out.all_mut())?;
                    noise.zip(own).for_each(|(noise, own)| noise.relative = own.max(inherited));
                }
                _ => {}
            }
        }
        Ok(noise)
    }

    /// Calls `visit` with each linear or polynomial column, and its pairs of an input and a power.
    fn each_monomial(&self, mut visit: impl FnMut(usize, &[(usize, usize)])) {
        for (term, span) in self.spans() {
            match term {
                Term::Linear => span.enumerate().for_each(|(input, j)| visit(j, &[(input, 1)])),
                Term::Polynomial(polynomial) => {
                    span.zip(polynomial.monomials()).for_each(|(j, factors)| visit(j, factors))
                }
                _ => {}
            }
        }
    }

    /// The plain columns that hold the user's own numbers, whose noise nobody knows.
    pub fn given_columns(&self) -> impl Iterator<Item = usize> {
        self.spans().flat_map(|(term, span)| match term {
            Term::Linear | Term::Callback { .. } => span,
            Term::Polynomial(_) => span.start..span.end.min(span.start + self.inputs),
            _ => 0..0,
        })
    }

    /// One of those, and the columns that its term makes from it.
    pub fn family(&self, given: usize) -> Vec<usize> {
        match self.spans().find(|(_, span)| span.contains(&given)) {
            Some((Term::Polynomial(polynomial), span)) => {
                let has_it =
                    |factors: &[(usize, usize)]| factors.iter().any(|f| f.0 == given - span.start);
                let columns = span.clone().zip(polynomial.monomials());
                columns.filter(|(_, factors)| has_it(factors)).map(|(j, _)| j).collect()
            }
            _ => vec![given],
        }
    }
}

/// The largest magnitude in a lone column, and whether it holds only whole numbers.
fn extent(x: &Table<'_>) -> Result<(f64, bool)> {
    let split = Split::of::<f64>(x.shape().0, 1, 1);
    let merge = |a: (f64, bool), b: (f64, bool)| (a.0.max(b.0), a.1 & b.1);
    let leaf = |rows| {
        let (mut found, mut buffer) = ((0.0, true), vec![0.0; split.tile_rows]);
        for (start, height) in split.tiles(rows) {
            x.fill(start, as_column_mut(&mut buffer[..height]))?;
            let each = buffer[..height].iter().map(|&x| (x.abs(), x == x as i64 as f64));
            found = each.fold(found, merge);
        }
        Ok(found)
    };
    split.reduce(split.reading_work(), leaf, |a, b| Ok(merge(a, b)))
}
