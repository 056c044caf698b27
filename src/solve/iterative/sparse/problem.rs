//! The routes of one sparse problem.
//!
//! A small residual proves nothing of directions that the matrix nearly loses, so a *probe* goes with the
//! targets: a random start with the right-hand side 0. If it shrinks to nothing, the rank is full. What is left of
//! it must otherwise be a null vector, or the route declines.

use super::cholesky::{self, Cholesky, Pattern};
use super::normal::{Block, Normal};
use super::pair::{Pair, Sums};
use super::shortest::{self, Filter};
use super::solver::{Iterates, Preconditioner, Solver, Stretches};
use crate::double::Double;
use crate::error::Result;
use crate::matrix::{Columns, ColumnsMut, Matrix, copy_of, require_room, zeros};
use crate::parallel;
use crate::random::Generator;
use crate::scalar::{EPS, NOISE_FLOOR, Scalar, largest_part, norm, scaling_exponent};
use crate::solve::dispatch;
use crate::solve::plan::SparseRoute;
use crate::solve::refine::relative_error;
use crate::solve::uneven::depth_of_sizes;
use crate::solve::{Penalty, Residual, Solution};

/// A probe that shrinks to this share of its length has no part in any null space.
const VANISHED: f64 = 1e-11;

/// What rounding may leave of a solution in the null space, for each unit of the condition number.
const LEAK: f64 = 1e-14;

pub struct Sparse {
    /// An intercept comes last.
    pub solution: Solution<f64>,
    pub is_rank_known: bool,
}

/// What a lane of the solver holds.
#[derive(Clone, Copy)]
enum Lane<'a> {
    Target(usize),
    Probe(&'a [f64]),
}

pub struct Problem<'a> {
    normal: Normal<'a>,
    /// Each column is divided by a power of two.
    b: Matrix<f64>,
    exponents: Vec<i32>,
    probe: Vec<f64>,
    /// The share of a row that a null vector may leave.
    noise: f64,
    /// A uniform one, however small, has the shortest solution as its limit.
    has_uneven_ridge: bool,
    stretches: Stretches,
    /// Of the dual: the norm of each target in the rows that are zero, which nothing can fit.
    rests: Vec<f64>,
}

/// A solution in the scaled unknowns, the length of its error, and its residual sum of squares.
type Found = (Vec<f64>, f64, f64);

/// What is left of a probe, unless it has vanished, and the targets' solutions.
type Probed = (Option<Vec<f64>>, Vec<Found>);

impl<'m> Problem<'m> {
    /// `size` is what an entry of `b` counts for, by its row.
    fn new(
        normal: Normal<'m>,
        mut b: Matrix<f64>,
        size: impl Fn(&Normal<'_>, usize) -> f64,
    ) -> Self {
        let count = b.ncols();
        let mut scale = |column: usize| {
            let own = b.col_mut(column);
            let exponent = scaling_exponent(norm(&Vec::from_iter(
                (0..own.len()).map(|i| own[i] * size(&normal, i)),
            )));
            own.iter_mut().for_each(|entry| *entry = entry.ldexp(-exponent));
            exponent
        };
        let (exponents, mut generator) = ((0..count).map(&mut scale).collect(), Generator::new(1));
        let probe = normal
            .diagonal
            .iter()
            .map(|&own| if own > 0.0 { generator.signed() } else { 0.0 })
            .collect();
        let (stretches, rests) = (Stretches::default(), Vec::new());
        Self {
            normal,
            b,
            exponents,
            probe,
            noise: NOISE_FLOOR,
            has_uneven_ridge: false,
            stretches,
            rests,
        }
    }

    pub fn primal(
        blocks: Vec<Block<'m>>,
        b: Matrix<f64>,
        l2: &Penalty,
        noise: f64,
    ) -> Result<Self> {
        let own = Self::new(Normal::new(blocks, l2.diagonal())?, b, |normal, row| {
            normal.blocks[0].weight(row).sqrt()
        });
        Ok(Self { noise, has_uneven_ridge: l2.is_some() && l2.uniform(0).is_none(), ..own })
    }

    /// It declines unless the rows that count are independent, and then their weights do not matter.
    pub fn dual(data: &'m Block<'_>, b: &Matrix<f64>) -> Result<Self> {
        let transposed = Block { matrix: data.matrix.transposed(), weights: &[], has_ones: false };
        let (mut normal, mut b) =
            (Normal { is_dual: true, ..Normal::new(vec![transposed], &[])? }, copy_of(b.all())?);
        let mut rests = vec![0.0_f64; b.ncols()];
        for row in 0..b.nrows() {
            if data.weight(row) == 0.0 || normal.diagonal[row] == 0.0 {
                (normal.scales[row], normal.diagonal[row]) = (0.0, 0.0);
                rests
                    .iter_mut()
                    .zip(b.row(row))
                    .for_each(|(rest, own)| *rest = rest.hypot(own * data.weight(row).sqrt()));
            }
            b.row_mut(row).scale_mut(normal.scales[row]);
        }
        Ok(Self { rests, ..Self::new(normal, b, |_, _| 1.0) })
    }

    /// The answer of the first route that does not decline.
    pub fn follow(&self, routes: &[SparseRoute]) -> Result<Option<Sparse>> {
        let mut analysis = None;
        dispatch::try_each(routes.iter().copied(), |route| {
            self.stretches.forget();
            match route {
                SparseRoute::Triangle => Ok(None),
                SparseRoute::ConjugateGradients { most_iterations, null_share } => {
                    self.iterate(most_iterations, null_share)
                }
                SparseRoute::Cholesky(most_work) => {
                    if analysis.is_none() {
                        analysis = Some(Pattern::of(&self.normal)?.and_then(Cholesky::analyse));
                    }
                    let is_affordable = |factor: &mut Cholesky| factor.work() <= most_work;
                    match analysis.as_mut().and_then(|factor| factor.take_if(is_affordable)) {
                        Some(factor) => self.factor(factor),
                        None => Ok(None),
                    }
                }
            }
        })
    }

    /// But for columns of zeros.
    pub fn has_full_rank(&self, found: &Sparse) -> bool {
        let present = self.normal.diagonal.iter().filter(|own| **own > 0.0).count();
        found.is_rank_known && found.solution.rank == present
    }

    /// The [depth](crate::solve::uneven) of the weighted rows of the data.
    pub fn depth(&self) -> i32 {
        let data = &self.normal.blocks[0];
        let mut sizes = vec![0.0_f64; data.matrix.shape.0];
        data.each(|i, _, value| sizes[i] = sizes[i].max(value.abs() * data.weight(i).sqrt()));
        depth_of_sizes(sizes)
    }

    fn solver<'a>(&'a self, preconditioner: Preconditioner<'a>, most: usize) -> Solver<'a> {
        Solver {
            normal: &self.normal,
            preconditioner,
            filter: None,
            most,
            stretches: &self.stretches,
        }
    }

    fn targets<'a>(&self) -> impl Iterator<Item = Lane<'a>> + use<'a> {
        (0..self.b.ncols()).map(Lane::Target)
    }

    /// Solves for the lanes, two at a time.
    fn run(&self, solver: &Solver<'_>, lanes: &[Lane<'_>]) -> Result<Option<Vec<Found>>> {
        let leaf = |index: usize| {
            let pair = &lanes[2 * index..lanes.len().min(2 * index + 2)];
            // A helper may have less room than the calling thread.
            require_room::<f64>(self.normal.blocks[0].matrix.shape.0 + self.probe.len(), 16)?;
            let mut b = vec![Pair::ZERO; self.b.nrows()];
            let mut y: Iterates = vec![Sums::ZERO; self.probe.len()];
            for (lane, own) in pair.iter().enumerate() {
                match *own {
                    Lane::Target(target) => {
                        b.iter_mut().zip(self.b.col(target)).for_each(|(b, &own)| b[lane] = own)
                    }
                    Lane::Probe(start) => {
                        y.iter_mut().zip(start).for_each(|(y, &own)| y[lane] = Double::from(own))
                    }
                }
            }
            let Some(errors) = solver.refine(&mut y, &b)? else { return Ok(None) };
            if self.normal.is_dual {
                let found = |(lane, own): (usize, &Lane<'_>)| match own {
                    Lane::Target(_) => (self.normal.image(&y, lane), errors[lane], 0.0),
                    Lane::Probe(_) => (y.iter().map(|y| y[lane].hi).collect(), errors[lane], 0.0),
                };
                return Ok(Some(pair.iter().enumerate().map(found).collect()));
            }
            let (_, [rss, _]) =
                self.normal.slopes(&Vec::from_iter(y.iter().map(|y| y.rounded())), &b)?;
            let found =
                |lane: usize| (y.iter().map(|y| y[lane].hi).collect(), errors[lane], rss[lane]);
            Ok(Some((0..pair.len()).map(found).collect()))
        };
        let merge = |a: Option<Vec<Found>>, b: Option<Vec<Found>>| {
            Ok(a.zip(b).map(|(mut a, b)| {
                a.extend(b);
                a
            }))
        };
        // Products use the threads themselves, and a factor's solves do not.
        let is_serial = matches!(solver.preconditioner, Preconditioner::Diagonal(_));
        let work = if is_serial { 0.0 } else { 1e4 * self.probe.len() as f64 };
        if lanes.is_empty() {
            Ok(Some(Vec::new()))
        } else {
            parallel::reduce(lanes.len().div_ceil(2), work, leaf, merge)
        }
    }

    /// Runs a probe and all the targets.
    fn run_all(&self, solver: &Solver<'_>, probe: &[f64]) -> Result<Option<Probed>> {
        let lanes = Vec::from_iter(self.targets().chain([Lane::Probe(probe)]));
        Ok(self.run(solver, &lanes)?.map(|mut found| {
            let left =
                found.pop().map(|own| own.0).filter(|left| norm(left) > VANISHED * norm(probe));
            (left, found)
        }))
    }

    fn is_null(&self, y: &[f64]) -> bool {
        let reach = self.noise * largest_part(y);
        let is_spared = |(l2, y): (&f64, &f64)| *l2 == 0.0 || y.abs() <= reach;
        self.normal.is_null(y, self.noise)
            && (!self.has_uneven_ridge || self.normal.ridge.iter().zip(y).all(is_spared))
    }

    /// The weight of each unknown in the length of a solution, the largest being 1.
    fn metric(&self) -> Vec<f64> {
        let Normal { scales, diagonal, blocks, .. } = &self.normal;
        let counted = |j: usize| {
            if diagonal[j] > 0.0 && j < blocks[0].matrix.shape.1 { scales[j] } else { 0.0 }
        };
        let largest = (0..scales.len()).map(counted).fold(f64::MIN_POSITIVE, f64::max);
        (0..scales.len()).map(|j| (counted(j) / largest).powi(2)).collect()
    }

    fn iterate(&self, most: usize, most_leak: f64) -> Result<Option<Sparse>> {
        let Normal { diagonal, means, .. } = &self.normal;
        let of_ones = diagonal.last().copied().unwrap_or(0.0);
        let mut factors = Vec::from_iter(diagonal.iter().enumerate().map(|(j, &square)| {
            let centred = square - means.get(j).map_or(0.0, |mean| mean * mean * of_ones);
            if centred > NOISE_FLOOR * square { centred.recip() } else { 0.0 }
        }));
        let solver = self.solver(Preconditioner::Diagonal(factors.clone()), most);
        let Some((left, best)) = self.run_all(&solver, &self.probe)? else {
            return Ok(None);
        };
        let Some(left) = left else { return self.finish(best, Some(0)).map(Some) };
        if self.normal.is_dual {
            return Ok(None);
        }

        // Under steps that are shortest in the user's units, what is left of a solution as a probe is its surplus.
        let metric = shortest::involved(self.metric(), &left);
        let least = shortest::least_weight(&metric);
        // The rounding of the long columns' slopes is multiplied by the steps that the short ones need.
        let worst = EPS * largest_part(&metric) / least;
        for (factor, weight) in
            factors.iter_mut().zip(metric).filter(|own| *own.0 > 0.0 && own.1 > 0.0)
        {
            *factor = least / weight;
        }
        let solver = self.solver(Preconditioner::Diagonal(factors), most);
        let starts = best.iter().map(|own| &own.0).chain([&left]);
        let Some(mut found) =
            self.run(&solver, &Vec::from_iter(starts.map(|own| Lane::Probe(own))))?
        else {
            return Ok(None);
        };
        let left = found.remove(best.len()).0;
        for ((y, error, rss), best) in found.iter_mut().zip(&best) {
            y.iter_mut().zip(&best.0).for_each(|(surplus, best)| *surplus = best - *surplus);
            (*error, *rss) = (*error + best.1, best.2);
        }
        if !self.is_null(&left) || !self.fit_alike(&best, &found)? {
            return Ok(None);
        }
        let leaks = match worst > most_leak {
            true => self.leaks(&solver, &found)?,
            false => Some(vec![worst; found.len()]),
        };
        let Some(leaks) = leaks.filter(|all| all.iter().all(|&own| own <= most_leak)) else {
            return Ok(None);
        };
        found.iter_mut().zip(leaks).for_each(|((y, error, _), leak)| *error += leak * norm(y));
        self.finish(found, None).map(Some)
    }

    /// Whether two sets of solutions have the same fitted values. Steps that are weighted very unevenly may
    /// miss a short column.
    fn fit_alike(&self, first: &[Found], second: &[Found]) -> Result<bool> {
        for ((a, ..), (b, ..)) in first.iter().zip(second) {
            let gap = Vec::from_iter(a.iter().zip(b).map(|(a, b)| [a - b, 0.0]));
            if self.normal.times(&gap)?.1[0].sqrt() > 4.0 * self.noise * (norm(a) + norm(b)) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Estimates the share of each solution that is in the null space: it is what is left of it as a probe.
    fn leaks(&self, solver: &Solver<'_>, found: &[Found]) -> Result<Option<Vec<f64>>> {
        /// A probe leaks too, and may cancel much of what it should show.
        const MARGIN: f64 = 64.0;
        /// A solution as it stands would repeat its own roundings, and cancel them all.
        const FACTORS: [f64; 2] = [0.7, 0.9];
        let scaled = |own: &Found| FACTORS.map(|by| Vec::from_iter(own.0.iter().map(|y| y * by)));
        let starts = Vec::from_iter(found.iter().flat_map(scaled));
        let left = self.run(solver, &Vec::from_iter(starts.iter().map(|own| Lane::Probe(own))))?;
        let share = |(left, own): (&[Found], &Found)| {
            MARGIN * norm(&left[0].0).max(norm(&left[1].0)) / norm(&own.0).max(f64::MIN_POSITIVE)
        };
        Ok(left.map(|left| left.chunks(FACTORS.len()).zip(found).map(share).collect()))
    }

    fn by_factor<'a>(&'a self, factor: &'a Cholesky) -> Solver<'a> {
        /// A factor needs one or two, and one more for each direction that its rounding has spoilt.
        const MOST: usize = 400;
        self.solver(Preconditioner::Factor(factor), MOST)
    }

    fn factor(&self, mut factor: Cholesky) -> Result<Option<Sparse>> {
        let mut nullity = None;
        if factor.factor(&[])? {
            // The probe's grounded part grows into a null vector. The rest vanishes if there are no others.
            let (mut probe, mut start) = (self.probe.clone(), vec![0.0; self.probe.len()]);
            factor.grounded.iter().for_each(|&j| start[j] = std::mem::take(&mut probe[j]));
            let count = start.iter().filter(|own| **own != 0.0).count();
            let probes =
                [Lane::Probe(&probe), Lane::Probe(&start)].into_iter().take(1 + count.min(1));
            let (k, lanes) = (self.b.ncols(), self.targets().chain(probes));
            if let Some(mut found) = self.run(&self.by_factor(&factor), &Vec::from_iter(lanes))?
                && let left = found.split_off(k)
                && norm(&left[0].0) <= VANISHED * norm(&probe)
                && left.get(1).is_none_or(|sample| self.is_null(&sample.0))
            {
                if self.normal.is_dual && count > 0 {
                    return Ok(None);
                }
                nullity = Some(count);
                if let (1, Some((line, ..))) = (count, left.get(1)) {
                    let metric = shortest::involved(self.metric(), line);
                    found
                        .iter_mut()
                        .for_each(|own| shortest::along_line(&mut own.0, line, &metric));
                }
                if count <= 1 {
                    return self.finish(found, nullity).map(Some);
                }
            }
        }
        for shift in [shortest::SHIFT, cholesky::SHIFT] {
            if factor.factor(&vec![shift; self.probe.len()])?
                && let Some((left, found)) = self.run_all(&self.by_factor(&factor), &self.probe)?
            {
                let Some(sample) = left else { return self.finish(found, Some(0)).map(Some) };
                if self.is_null(&sample) && !self.normal.is_dual {
                    let found = self.shortest(factor, &sample)?;
                    return found.map(|found| self.finish(found, nullity)).transpose();
                }
            }
        }
        Ok(None)
    }

    /// The targets' shortest solutions, given a random null vector.
    fn shortest(&self, mut factor: Cholesky, sample: &[f64]) -> Result<Option<Vec<Found>>> {
        let mut shifts = shortest::involved(self.metric(), sample);
        let least = shortest::least_weight(&shifts);
        shifts.iter_mut().for_each(|own| *own *= shortest::SHIFT / least);
        if !factor.factor(&shifts)? {
            return Ok(None);
        }
        self.stretches.forget();
        let filter = Some(Filter { normal: &self.normal, factor: &factor, shifts: &shifts });
        let lanes = Vec::from_iter(self.targets());
        self.run(&Solver { filter, ..self.by_factor(&factor) }, &lanes)
    }

    /// `nullity` is the dimension of the null space, if it is known, without the columns of zeros.
    fn finish(&self, found: Vec<Found>, nullity: Option<usize>) -> Result<Sparse> {
        let (Normal { scales, diagonal, is_dual, blocks, .. }, cond) =
            (&self.normal, self.stretches.ratio());
        let mut lengths = vec![0.0_f64; if *is_dual { blocks[0].matrix.shape.0 } else { 0 }];
        if *is_dual {
            blocks[0].each(|j, _, value| lengths[j] = lengths[j].hypot(value));
        }
        let longest = lengths.iter().copied().fold(f64::MIN_POSITIVE, f64::max);
        let mut x = zeros(if *is_dual { lengths.len() } else { scales.len() }, found.len())?;
        // Refinement finds a best fit, but cannot tell where the null space lies.
        let unsure = if nullity == Some(0) { EPS } else { LEAK * cond };
        let (mut residuals, mut errors) = (Vec::new(), Vec::new());
        for (target, (mut y, error, square)) in found.into_iter().enumerate() {
            let exponent = self.exponents[target];
            for (j, x) in x.col_mut(target).iter_mut().enumerate() {
                *x = (y[j] * if *is_dual { 1.0 } else { scales[j] }).ldexp(exponent);
            }
            residuals.push(
                self.rests
                    .get(target)
                    .map_or(Residual { square, exponent }, |&rest| Residual::of_norm(rest)),
            );
            y.iter_mut().zip(&lengths).for_each(|(y, length)| *y *= length / longest);
            // The scaled columns' lengths are within a factor of two of 1.
            let (length, is_held) = (norm(&y), x.col(target).iter().all(|x| x.is_finite()));
            errors.push(if is_held {
                relative_error(2.0 * (error + unsure * length), length)
            } else {
                f64::INFINITY
            });
        }
        let rank = diagonal.iter().filter(|own| **own > 0.0).count() - nullity.unwrap_or(0);
        let solution = Solution { cond, ..Solution::new(x, residuals, errors, rank) };
        Ok(Sparse { solution, is_rank_known: nullity.is_some() })
    }
}
