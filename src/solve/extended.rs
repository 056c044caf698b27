//! Ridge in double-double, for a penalty on columns that `f64` cannot hold apart.
//!
//! The triangle is of well-conditioned columns `Φ`, and the penalty is on the coefficients of `Φ M`.
//! Forming `R M` and factoring it with the penalty in double-double reaches condition numbers of
//! 1e20 and more. The errors of `R` itself do no harm, since they are small relative to `Φ`.

use crate::design::Change;
use crate::double::Double;
use crate::error::Result;
use crate::factor::triangle::Triangle;
use crate::interrupt;
use crate::matrix::{Columns, Matrix, tabulate};
use crate::scalar::{Scalar, exponent_of};

/// The squared share of a column that must be left once the earlier ones are taken out. It leaves
/// eight of the 32 digits.
const LEAST_SQUARE: f64 = 1e-48;

pub struct Ridge {
    /// The coefficients of `Φ` and of `Φ M`, in the user's units.
    pub before: Matrix<f64>,
    pub after: Matrix<f64>,
    /// `F` of [`super::inverse`], for `Φ` in the triangle's stored scale.
    pub root: Matrix<f64>,
}

fn dot(a: &[Double], b: &[Double]) -> Double {
    a.iter().zip(b).map(|(&a, &b)| a * b).sum()
}

/// The solutions, unless the problem is singular even in double-double. `R` must be square.
pub fn ridge_after_change(
    triangle: &Triangle<f64>,
    change: &Change,
    l2: &[f64],
) -> Result<Option<Ridge>> {
    let (n, k, exponents) = (triangle.unknowns(), triangle.targets(), &triangle.exponents);
    // Each column of `[R M; √l2]` is divided by a power of two that brings it near 1.
    let size = |j: usize| {
        let of_terms = change.0[j]
            .iter()
            .filter_map(|&(i, entry)| Some(triangle.size_exponent(i)? + exponent_of(entry.hi)));
        of_terms.chain((l2[j] > 0.0).then(|| exponent_of(l2[j].sqrt()))).max().unwrap_or(0)
    };
    let sizes: Vec<i32> = (0..n).map(size).collect();
    let scaled = |j: usize| {
        let size = sizes[j];
        change.0[j].iter().map(move |&(i, entry)| (i, entry.ldexp(exponents[i] - size)))
    };
    let mut columns = vec![vec![Double::ZERO; 2 * n]; n + k];
    for j in 0..n {
        for (i, entry) in scaled(j) {
            columns[j]
                .iter_mut()
                .zip(triangle.data.col(i))
                .for_each(|(sum, &r)| *sum = *sum + entry.times(r));
        }
        columns[j][n + j] = l2[j].sqrt().ldexp(-sizes[j]).into();
    }
    for j in n..n + k {
        columns[j].iter_mut().zip(triangle.data.col(j)).for_each(|(slot, &z)| *slot = z.into());
    }

    // Modified Gram-Schmidt, with the unit triangle left in the first entries of `u`.
    let (mut u, mut lengths) = (vec![vec![Double::ZERO; n]; n + k], Vec::new());
    for j in 0..n {
        let (done, later) = columns.split_at_mut(j + 1);
        let (q, square) = (&done[j][..=n + j], dot(&done[j], &done[j]));
        if !(LEAST_SQUARE..f64::INFINITY).contains(&square.hi) {
            return Ok(None);
        }
        for (column, u) in later.iter_mut().zip(&mut u[j + 1..]) {
            u[j] = dot(q, column) / square;
            column.iter_mut().zip(q).for_each(|(entry, &q)| *entry = *entry - q * u[j]);
        }
        lengths.push(square.hi.sqrt());
        interrupt::poll()?;
    }
    // The solution for the scaled columns of `Φ M`, and what that is for the stored ones of `Φ`.
    let solve = |mut x: Vec<Double>| {
        let mut y = vec![Double::ZERO; n];
        for j in (0..n).rev() {
            let known = x[j];
            x.iter_mut().zip(&u[j][..j]).for_each(|(x, &u)| *x = *x - u * known);
            scaled(j).for_each(|(i, entry)| y[i] = y[i] + entry * known);
        }
        (x, y)
    };
    let solutions: Vec<_> = u[n..].iter().cloned().map(solve).collect();
    let unit = |j: usize| (0..n).map(|i| Double::from(f64::from(i == j) / lengths[j])).collect();
    let roots: Vec<_> = (0..n).map(|j| solve(unit(j)).1).collect();
    Ok(Some(Ridge {
        before: tabulate(n, k, |j, target| {
            solutions[target].1[j].hi.ldexp(exponents[n + target] - exponents[j])
        })?,
        after: tabulate(n, k, |j, target| {
            solutions[target].0[j].hi.ldexp(exponents[n + target] - sizes[j])
        })?,
        root: tabulate(n, n, |i, j| roots[j][i].hi)?,
    }))
}
