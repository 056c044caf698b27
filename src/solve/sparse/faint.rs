//! The [faint](crate::solve::faint) columns of a sparse matrix. They are judged on a small triangle: what
//! the other columns leave of them and of the targets, below one row that stands for all the rest.

use super::normal::Block;
use super::problem::Problem;
use crate::design::{Grain, largest_noise};
use crate::error::Result;
use crate::factor::triangle::Triangle;
use crate::kernel::scale_rows;
use crate::matrix::{Columns, ColumnsMut, Matrix, copy_into, copy_of, tabulate, zeros};
use crate::scalar::{EPS32, norm};
use crate::solve::Penalty;
use crate::solve::faint::{Suspect, noise_among};
use crate::solve::plan::SparseRoute;
use crate::solve::rank::noise::set_precisions;

/// Each costs a solve. More than this are taken for data in a unit of their own.
const MOST_SUSPECTS: usize = 32;

/// The columns of a tall matrix that are rounding noise, in order. `noise` is that of its type.
pub fn noise_columns(
    data: &Block<'_>,
    b: &Matrix<f64>,
    noise: f64,
    routes: &[SparseRoute],
) -> Result<Vec<usize>> {
    let ((m, n), bound) = (data.matrix.shape, largest_noise(noise > EPS32));
    if !data.matrix.has_entries_below(bound) {
        return Ok(Vec::new());
    }
    let roots = Vec::from_iter((0..m).map(|i| data.weight(i).sqrt()));
    let mut lengths = vec![0.0_f64; n + 1];
    data.each(|i, j, value| lengths[j] = lengths[j].hypot(roots[i] * value));
    let (ones, whole) = (norm(&roots), norm(&lengths));
    let is_small = |&j: &usize| lengths[j] > 0.0 && lengths[j] < bound * ones.min(whole);
    let (small, k) = (Vec::from_iter((0..n).filter(is_small)), b.ncols());
    if !(1..=MOST_SUSPECTS).contains(&small.len()) {
        return Ok(Vec::new());
    }

    let (count, mut given) = (small.len(), zeros(m, small.len() + k)?);
    data.matrix.each(|i, j, value| {
        small.binary_search(&j).into_iter().for_each(|place| given[(i, place)] += value)
    });
    copy_into(given.columns_range_mut(count..), b.all());
    let others = || Block { matrix: data.matrix.without(&small), ..*data };
    let problem = Problem::primal(vec![others()], copy_of(given.all())?, &Penalty::None, noise)?;
    let Some(found) = problem.follow(routes)? else { return Ok(Vec::new()) };
    let (mut left, x) = (copy_of(given.all())?, &found.solution.x);
    others().each(|i, j, value| (0..count + k).for_each(|l| left[(i, l)] -= value * x[(j, l)]));

    let counted = Vec::from_iter((0..m).filter(|&i| roots[i] > 0.0));
    // The rows that the other columns use up are left out of the count, and so of the zeros.
    let used = found.solution.rank.min(counted.len()).saturating_sub(1);
    let suspect = |place: usize| {
        let grain = Grain::of(&Vec::from_iter(counted.iter().map(|&i| given[(i, place)])));
        Suspect {
            grain: Grain { zeros: grain.zeros.saturating_sub(used), ..grain },
            family: vec![1 + place],
        }
    };
    let suspects = (0..count).map(suspect).collect();
    given -= &left;
    [&mut given, &mut left].into_iter().for_each(|own| scale_rows(own.all_mut(), &roots));
    let mut rows = tabulate(1 + m, 1 + count + k, |i, j| match (i, j) {
        (0, 0) => whole,
        (0, _) => norm(given.col(j - 1)),
        (_, 0) => 0.0,
        _ => left[(i - 1, j - 1)],
    })?;
    let mut triangle = Triangle::of_block(rows.all_mut(), 1 + count)?;
    set_precisions(&mut triangle, (0..=count).map(|_| noise));
    let mut places = noise_among(&triangle, (counted.len() - used, ones), suspects)?;
    places.sort_unstable();
    Ok(places.into_iter().map(|place| small[place - 1]).collect())
}
