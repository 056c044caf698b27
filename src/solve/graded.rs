//! What a [graded](crate::factor::Graded) triangle gives an inverse: a pivoted factor, and dependencies
//! whose entries are accurate one by one. An entry of 1e-30 may be all that holds a huge row.

use crate::error::Result;
use crate::factor::Graded;
use crate::factor::dense::{product, solve_upper};
use crate::factor::triangle::Triangle;
use crate::matrix::{Columns, ColumnsMut, Matrix, copy_of, identity, tabulate};
use crate::scalar::Scalar;
use crate::solve::shortest::Dependence;

/// A graded triangle on some independent columns, each multiplied by a factor.
pub struct OnBasis<T> {
    /// Upper triangular, with the columns in the order of `basis`.
    pub r: Matrix<T>,
    pub basis: Vec<usize>,
    pub z: Matrix<T>,
    pub rest: Vec<f64>,
}

impl<T: Scalar> OnBasis<T> {
    /// The first `rank` columns in `order` are the basis, and the others depend on it.
    pub fn new(
        triangle: &Triangle<T>,
        (order, rank): (&[usize], usize),
        factor: impl Fn(usize) -> f64,
    ) -> Result<(Self, Dependence<T>)> {
        let (n, (given, others)) = (order.len(), order.split_at(rank));
        let split = triangle.solved_for(given, others)?;
        let Graded { rows, terms, order: pivots, .. } =
            split.graded.as_deref().expect("it is graded");
        let block = |from: &Matrix<T>, places: &[usize]| {
            tabulate(rank, places.len(), |i, j| {
                from[(i, places[j])].scale(factor(order[places[j]]))
            })
        };
        let (r, beyond) = (block(rows, pivots)?, Vec::from_iter(rank..n));
        let (mut e, mut terms_of_e) = (block(rows, &beyond)?, None);
        solve_upper(r.all(), e.all_mut())?;
        if rank < n {
            let mut inverse = identity(rank, rank)?;
            solve_upper(r.all(), inverse.all_mut())?;
            let sizes = |of: &Matrix<T>| of.map(|entry| T::from_real(entry.norm1()));
            let in_rows =
                product(block(terms, pivots)?.all(), sizes(&e).all())? + block(terms, &beyond)?;
            terms_of_e = Some(product(sizes(&inverse).all(), in_rows.all())?);
        }

        let mut places = Vec::from_iter(0..rank);
        places.sort_unstable_by_key(|&i| pivots[i]);
        let (e, terms) = (e.select_rows(&places), terms_of_e.map(|own| own.select_rows(&places)));
        let on_basis = Self {
            r,
            basis: pivots.iter().map(|&place| given[place]).collect(),
            z: copy_of(rows.view_range(..rank, n..))?,
            rest: split.rest[others.len()..].to_vec(),
        };
        Ok((on_basis, Dependence { basis: given.to_vec(), others: others.to_vec(), e, terms }))
    }
}
