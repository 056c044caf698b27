//! The sparse Cholesky factor of the normal equations, from faer. It only preconditions, so an
//! error in it costs iterations and no digits. An unknown that seems to depend on others may be
//! *grounded*, which is to be held at zero, as a vertex of a singular Laplacian is.

use faer::dyn_stack::{MemBuffer, MemStack, StackReq};
use faer::linalg::cholesky::ldlt::factor::LdltRegularization;
use faer::sparse::linalg::cholesky::supernodal::SupernodalLdltRef;
use faer::sparse::linalg::cholesky::{
    LdltRef, SymbolicCholesky, SymbolicCholeskyRaw, SymmetricOrdering, factorize_symbolic_cholesky,
};
use faer::sparse::{SparseColMatRef, SymbolicSparseColMatRef};
use faer::{Conj, MatMut, Par, Side};

use super::normal::NormalEquations;
use super::pair::{LanePair, PairSum};
use crate::error::{Error, Result};
use crate::interrupt;
use crate::kernel::vectorized;
use crate::matrix::{require_room, zeroed};
use crate::scalar::EPS;

/// An unknown with a smaller pivot is grounded. An exact dependency leaves a pivot of eps times the
/// squared length of its null vector, which may be long.
const LEAST_UNGROUNDED_PIVOT: f64 = 1e-8;
/// The pivot that stands in for a tiny one, and is so large that it holds its unknown at zero.
const GROUNDING_PIVOT: f64 = 1e120;
/// The shift of the diagonal that outweighs the factor's rounding errors, for use if no unknown is
/// grounded.
pub const FACTOR_ROUNDING_SHIFT: f64 = 16.0 * EPS;

/// The upper triangle of the normal matrix, by columns, each with its diagonal entry first.
pub struct NormalMatrix {
    offsets: Vec<u32>,
    rows: Vec<u32>,
    values: Vec<f64>,
}

impl NormalMatrix {
    /// Forms the normal matrix by Gustavson's method.
    pub fn of(normal: &NormalEquations<'_>) -> Result<Self> {
        let n = normal.blocks[0].matrix.columns();
        let scales = &normal.scales;
        let mut products = 0.0;
        for block in &normal.blocks {
            products += block.matrix.row_pattern()?.products;
        }
        require_room::<f64>((products as usize).min(n.saturating_mul(n)) + 4 * n, 2)?;
        let forms = normal
            .blocks
            .iter()
            .map(|block| Ok([block.matrix.arranged(true)?, block.matrix.arranged(false)?]));
        let forms = forms.collect::<Result<Vec<_>>>()?;
        let mut upper = Self { offsets: vec![0], rows: Vec::new(), values: Vec::new() };
        // For each row, the position of its latest entry in `upper`.
        let mut places = vec![0; n];
        for j in 0..n {
            let start = upper.rows.len();
            places[j] = start;
            upper.rows.push(j as u32);
            upper.values.push(normal.ridge.get(j).copied().unwrap_or(0.0));
            for (block, [by_rows, by_columns]) in normal.blocks.iter().zip(&forms) {
                by_columns.for_each_in_line(j, |i, value| {
                    let factor = value * scales[j] * block.weight(i);
                    by_rows.for_each_in_line(i, |l, value| {
                        if l < j && places[l] <= start {
                            places[l] = upper.rows.len();
                            upper.rows.push(l as u32);
                            upper.values.push(0.0);
                        }
                        if l <= j {
                            upper.values[places[l]] += factor * (value * scales[l]);
                        }
                    });
                });
            }
            upper.offsets.push(upper.rows.len() as u32);
            if j % 1024 == 0 {
                interrupt::poll()?;
            }
        }
        // An intercept adds a dense last column.
        if scales.len() > n {
            upper.rows.extend((0..=n as u32).rev());
            upper.values.extend(normal.last_column()?.iter().rev());
            upper.offsets.push(upper.rows.len() as u32);
        }
        Ok(upper)
    }

    fn symbolic(&self) -> SymbolicSparseColMatRef<'_, u32> {
        let n = self.offsets.len() - 1;
        SymbolicSparseColMatRef::new_unsorted_checked(n, n, &self.offsets, None, &self.rows)
    }
}

/// The factorisation `L D Lᵀ` of the normal matrix, with a fill-reducing order of the unknowns.
pub struct Cholesky {
    upper: NormalMatrix,
    symbolic: SymbolicCholesky<u32>,
    values: Vec<f64>,
    /// The unknowns that are held at zero, since they seem to depend on others.
    pub grounded: Vec<usize>,
}

fn scratch(request: StackReq) -> Result<MemBuffer> {
    MemBuffer::try_new(request)
        .map_err(|_| Error::OutOfMemory { rows: request.size_bytes() / 8, columns: 1 })
}

impl Cholesky {
    /// Orders the unknowns by approximate minimum degree. Returns `None` if the factor has more
    /// entries than can be indexed.
    pub fn analyse(upper: NormalMatrix) -> Option<Self> {
        let order = SymmetricOrdering::Amd;
        let settings = Default::default();
        let symbolic =
            factorize_symbolic_cholesky(upper.symbolic(), Side::Upper, order, settings).ok()?;
        Some(Self { upper, symbolic, values: Vec::new(), grounded: Vec::new() })
    }

    pub fn entries(&self) -> usize {
        self.symbolic.len_val()
    }

    /// Returns the operations of the factorisation, which are the sum of the squared lengths of its
    /// columns.
    pub fn operations(&self) -> f64 {
        match self.symbolic.raw() {
            SymbolicCholeskyRaw::Simplicial(structure) => structure
                .col_ptr()
                .windows(2)
                .map(|ends| f64::from(ends[1] - ends[0]).powi(2))
                .sum(),
            SymbolicCholeskyRaw::Supernodal(structure) => {
                let of_supernode = |index: usize| {
                    let columns =
                        structure.supernode_end()[index] - structure.supernode_begin()[index];
                    let below = structure.supernode(index).pattern().len() as f64;
                    ((below + f64::from(columns)).powi(3) - below.powi(3)) / 3.0
                };
                (0..structure.n_supernodes()).map(of_supernode).sum()
            }
        }
    }

    /// Computes the factor in which the unknowns of tiny pivots are grounded, and returns whether it
    /// exists.
    pub fn factor_grounded(&mut self) -> Result<bool> {
        self.factor(&[], LEAST_UNGROUNDED_PIVOT, GROUNDING_PIVOT)
    }

    /// Computes the factor of the matrix with `shifts` added to its diagonal, and returns whether it
    /// exists.
    pub fn factor_shifted(&mut self, shifts: &[f64]) -> Result<bool> {
        self.factor(shifts, FACTOR_ROUNDING_SHIFT / 4.0, FACTOR_ROUNDING_SHIFT)
    }

    /// Adds any `shifts` to the diagonal, and factors with `stand_in` in the place of each pivot that
    /// is below `least_pivot`.
    fn factor(&mut self, shifts: &[f64], least_pivot: f64, stand_in: f64) -> Result<bool> {
        self.values = Vec::new();
        let n = self.symbolic.nrows();
        let Self { upper, symbolic, .. } = &mut *self;
        let mut entries = upper.values.clone();
        for (&first, shift) in upper.offsets.iter().zip(shifts) {
            entries[first as usize] += shift;
        }
        let rule = LdltRegularization {
            dynamic_regularization_signs: Some(&vec![1; n]),
            dynamic_regularization_delta: stand_in,
            dynamic_regularization_epsilon: least_pivot,
        };
        let mut values = zeroed(symbolic.len_val(), 1)?;
        let mut memory =
            scratch(symbolic.factorize_numeric_ldlt_scratch::<f64>(Par::Seq, Default::default()))?;
        let matrix = SparseColMatRef::new(upper.symbolic(), &entries);
        let stack = MemStack::new(&mut memory);
        let exists = symbolic
            .factorize_numeric_ldlt(
                &mut values,
                matrix,
                Side::Upper,
                rule,
                Par::Seq,
                stack,
                Default::default(),
            )
            .is_ok();
        let pivots: Vec<f64> = match symbolic.raw() {
            SymbolicCholeskyRaw::Simplicial(structure) => {
                structure.col_ptr()[..n].iter().map(|&first| values[first as usize]).collect()
            }
            SymbolicCholeskyRaw::Supernodal(structure) => {
                let nodes = (0..structure.n_supernodes())
                    .map(|s| SupernodalLdltRef::new(structure, &values).supernode(s).val());
                nodes.flat_map(|node| (0..node.ncols()).map(move |j| node[(j, j)])).collect()
            }
        };
        let unknown = |place: usize| {
            symbolic.perm().map_or(place, |order| {
                let (forward, _) = order.arrays();
                forward[place] as usize
            })
        };
        self.grounded =
            (0..n).filter(|&place| pivots[place] == GROUNDING_PIVOT).map(unknown).collect();
        self.values = values;
        interrupt::poll().map(|()| exists)
    }

    /// Solves with the factor for two right-hand sides. The grounded unknowns get zero.
    pub fn solve(&self, right: &[LanePair]) -> Result<Vec<LanePair>> {
        let mut solution = match (self.symbolic.raw(), self.symbolic.perm()) {
            (SymbolicCholeskyRaw::Supernodal(symbolic), Some(order)) => {
                let (forward, backward) = order.arrays();
                let mut x = Vec::from_iter(forward.iter().map(|&j| right[j as usize]));
                let factor = SupernodalLdltRef::new(symbolic, &self.values);
                vectorized(
                    #[inline(always)]
                    || substitute(factor, &mut x),
                );
                backward.iter().map(|&j| x[j as usize]).collect()
            }
            _ => {
                let mut x = right.to_vec();
                let mut memory = scratch(self.symbolic.solve_in_place_scratch::<f64>(2, Par::Seq))?;
                LdltRef::new(&self.symbolic, &self.values).solve_in_place_with_conj(
                    Conj::No,
                    MatMut::from_row_major_slice_mut(x.as_flattened_mut(), right.len(), 2),
                    Par::Seq,
                    MemStack::new(&mut memory),
                );
                x
            }
        };
        self.grounded.iter().for_each(|&j| solution[j] = [0.0; 2]);
        Ok(solution)
    }
}

/// Overwrites `x` with the solution of `L D Lᵀ y = x`. Most supernodes are tiny, and faer's dense
/// products take three times as long on them.
#[inline(always)]
fn substitute(factor: SupernodalLdltRef<'_, u32, f64>, x: &mut [LanePair]) {
    let count = factor.symbolic().n_supernodes();
    // The entries of `x` that one supernode touches: those of its columns, and then those below
    // them.
    let mut local = Vec::new();
    let sweeps = (0..count).map(|s| (s, true)).chain((0..count).rev().map(|s| (s, false)));
    for (index, is_forward) in sweeps {
        let node = factor.supernode(index);
        let columns = node.start()..node.start() + node.val().ncols();
        let below = node.pattern();
        let column =
            |j: usize| node.val().col(j).try_as_col_major().expect("by columns").as_slice();
        local.clear();
        local.extend_from_slice(&x[columns.clone()]);
        local.extend(below.iter().map(|&i| x[i as usize]));
        if is_forward {
            for j in 0..columns.len() {
                let known = local[j];
                let column = column(j);
                for (rest, &entry) in local[j + 1..].iter_mut().zip(&column[j + 1..]) {
                    *rest = rest.plus(-entry, known);
                }
                local[j] = known.map(|value| value / column[j]);
            }
            below
                .iter()
                .zip(&local[columns.len()..])
                .for_each(|(&i, &value)| x[i as usize] = value);
        } else {
            for j in (0..columns.len()).rev() {
                let (known, odd) = local[j + 1..].as_chunks::<4>();
                let (entries, last) = column(j)[j + 1..].as_chunks::<4>();
                let mut sums = [LanePair::ZERO; 4];
                for (known, entries) in known.iter().zip(entries) {
                    sums = std::array::from_fn(|i| sums[i].plus(entries[i], known[i]));
                }
                let rest = odd
                    .iter()
                    .zip(last)
                    .fold(local[j], |sum, (&known, &entry)| sum.plus(-entry, known));
                local[j] = rest
                    .plus(-1.0, sums[0].plus(1.0, sums[1]).plus(1.0, sums[2].plus(1.0, sums[3])));
            }
        }
        x[columns.clone()].copy_from_slice(&local[..columns.len()]);
    }
}
