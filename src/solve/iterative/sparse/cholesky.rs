//! The sparse Cholesky factor of the normal equations, from faer. It only preconditions, so an error in it
//! costs iterations and no digits.

use faer::dyn_stack::{MemBuffer, MemStack, StackReq};
use faer::linalg::cholesky::ldlt::factor::LdltRegularization;
use faer::sparse::linalg::cholesky::supernodal::SupernodalLdltRef;
use faer::sparse::linalg::cholesky::{
    LdltRef, SymbolicCholesky, SymbolicCholeskyRaw, SymmetricOrdering, factorize_symbolic_cholesky,
};
use faer::sparse::{SparseColMatRef, SymbolicSparseColMatRef};
use faer::{Conj, MatMut, Par, Side};

use super::normal::Normal;
use super::pair::{Pair, Sums};
use crate::error::{Error, Result};
use crate::interrupt;
use crate::kernel::vectorized;
use crate::matrix::{require_room, zeroed};
use crate::scalar::EPS;

/// More pairs of entries that share a row would take too long to multiply, and more entries too much memory.
const MOST_PRODUCTS: f64 = 4e8;
const MOST_ENTRIES: usize = 1 << 28;
/// An exact dependency leaves a pivot of eps times the squared length of its vector, which may be long.
const LEAST_PIVOT: f64 = 1e-8;
/// In place of such a pivot, this holds its unknown at zero.
const GROUND: f64 = 1e120;
/// Added to the diagonal if none is held, to outweigh the factor's rounding errors.
pub const SHIFT: f64 = 16.0 * EPS;

/// The upper triangle of the normal matrix, by columns, each with its diagonal entry first.
pub struct Pattern {
    offsets: Vec<u32>,
    rows: Vec<u32>,
    values: Vec<f64>,
}

impl Pattern {
    pub fn of(normal: &Normal<'_>) -> Result<Option<Self>> {
        let (n, scales) = (normal.blocks[0].matrix.shape.1, &normal.scales);
        let products: f64 = normal.blocks.iter().map(|block| block.matrix.products()).sum();
        if products > MOST_PRODUCTS {
            return Ok(None);
        }
        require_room::<f64>((products as usize).min(n.saturating_mul(n)) + 4 * n, 2)?;
        let forms = normal
            .blocks
            .iter()
            .map(|own| Ok([own.matrix.arranged(true)?, own.matrix.arranged(false)?]));
        let forms = forms.collect::<Result<Vec<_>>>()?;
        let mut own = Self { offsets: vec![0], rows: Vec::new(), values: Vec::new() };
        let mut places = vec![0; n];
        for j in 0..n {
            let start = own.rows.len();
            places[j] = start;
            own.rows.push(j as u32);
            own.values.push(normal.ridge.get(j).copied().unwrap_or(0.0));
            for (block, [by_rows, by_columns]) in normal.blocks.iter().zip(&forms) {
                by_columns.each_of(j, |i, value| {
                    let factor = value * scales[j] * block.weight(i);
                    by_rows.each_of(i, |l, value| {
                        if l < j && places[l] <= start {
                            places[l] = own.rows.len();
                            own.rows.push(l as u32);
                            own.values.push(0.0);
                        }
                        if l <= j {
                            own.values[places[l]] += factor * (value * scales[l]);
                        }
                    });
                });
            }
            own.offsets.push(own.rows.len() as u32);
            if j % 1024 == 0 {
                interrupt::poll()?;
            }
        }
        if scales.len() > n {
            own.rows.extend((0..=n as u32).rev());
            own.values.extend(normal.last_column()?.iter().rev());
            own.offsets.push(own.rows.len() as u32);
        }
        Ok(Some(own))
    }

    fn symbolic(&self) -> SymbolicSparseColMatRef<'_, u32> {
        let n = self.offsets.len() - 1;
        SymbolicSparseColMatRef::new_unsorted_checked(n, n, &self.offsets, None, &self.rows)
    }
}

pub struct Cholesky {
    pattern: Pattern,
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
    /// Orders the unknowns, unless the factor would be too large.
    pub fn analyse(pattern: Pattern) -> Option<Self> {
        let (order, settings) = (SymmetricOrdering::Amd, Default::default());
        let symbolic =
            factorize_symbolic_cholesky(pattern.symbolic(), Side::Upper, order, settings).ok()?;
        let is_small = symbolic.len_val() <= MOST_ENTRIES;
        is_small.then_some(Self { pattern, symbolic, values: Vec::new(), grounded: Vec::new() })
    }

    /// The operations that a factor of this size takes if its entries are one dense block, which is the most.
    pub fn work(&self) -> f64 {
        let filled = self.symbolic.len_val() as f64;
        (filled * filled.sqrt() / 3.0).min(16.0 * filled * filled / self.symbolic.nrows() as f64)
    }

    /// Returns whether the factor exists. It adds `shifts` to the diagonal, or with none, grounds the unknowns whose
    /// pivots are tiny.
    pub fn factor(&mut self, shifts: &[f64]) -> Result<bool> {
        self.values = Vec::new();
        let (n, Self { pattern, symbolic, .. }) = (self.symbolic.nrows(), &mut *self);
        let (grounds, mut entries) = (shifts.is_empty(), pattern.values.clone());
        pattern
            .offsets
            .iter()
            .zip(shifts)
            .for_each(|(&first, shift)| entries[first as usize] += shift);
        let (least, stand_in) = if grounds { (LEAST_PIVOT, GROUND) } else { (SHIFT / 4.0, SHIFT) };
        let rule = LdltRegularization {
            dynamic_regularization_signs: Some(&vec![1; n]),
            dynamic_regularization_delta: stand_in,
            dynamic_regularization_epsilon: least,
        };
        let mut values = zeroed(symbolic.len_val(), 1)?;
        let mut memory =
            scratch(symbolic.factorize_numeric_ldlt_scratch::<f64>(Par::Seq, Default::default()))?;
        let (matrix, stack) =
            (SparseColMatRef::new(pattern.symbolic(), &entries), MemStack::new(&mut memory));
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
            SymbolicCholeskyRaw::Simplicial(own) => {
                own.col_ptr()[..n].iter().map(|&first| values[first as usize]).collect()
            }
            SymbolicCholeskyRaw::Supernodal(own) => {
                let nodes = (0..own.n_supernodes())
                    .map(|s| SupernodalLdltRef::new(own, &values).supernode(s).val());
                nodes.flat_map(|node| (0..node.ncols()).map(move |j| node[(j, j)])).collect()
            }
        };
        let unknown =
            |place: usize| symbolic.perm().map_or(place, |order| order.arrays().0[place] as usize);
        self.grounded = (0..n).filter(|&place| pivots[place] == GROUND).map(unknown).collect();
        self.values = values;
        interrupt::poll().map(|()| exists)
    }

    pub fn solve(&self, right: &[Pair]) -> Result<Vec<Pair>> {
        let mut found = match (self.symbolic.raw(), self.symbolic.perm()) {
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
        self.grounded.iter().for_each(|&j| found[j] = [0.0; 2]);
        Ok(found)
    }
}

/// Solves `L D Lᵀ x = x`. Most supernodes are tiny, and faer's dense products take three times as long on them.
#[inline(always)]
fn substitute(factor: SupernodalLdltRef<'_, u32, f64>, x: &mut [Pair]) {
    let (count, mut local) = (factor.symbolic().n_supernodes(), Vec::new());
    let sweeps = (0..count).map(|s| (s, true)).chain((0..count).rev().map(|s| (s, false)));
    for (index, is_forward) in sweeps {
        let node = factor.supernode(index);
        let (own, below) = (node.start()..node.start() + node.val().ncols(), node.pattern());
        let column =
            |j: usize| node.val().col(j).try_as_col_major().expect("by columns").as_slice();
        local.clear();
        local.extend_from_slice(&x[own.clone()]);
        local.extend(below.iter().map(|&i| x[i as usize]));
        if is_forward {
            for j in 0..own.len() {
                let (known, column) = (local[j], column(j));
                for (rest, &entry) in local[j + 1..].iter_mut().zip(&column[j + 1..]) {
                    *rest = rest.plus(-entry, known);
                }
                local[j] = known.map(|own| own / column[j]);
            }
            below.iter().zip(&local[own.len()..]).for_each(|(&i, &value)| x[i as usize] = value);
        } else {
            for j in (0..own.len()).rev() {
                let (known, odd) = local[j + 1..].as_chunks::<4>();
                let (entries, last) = column(j)[j + 1..].as_chunks::<4>();
                let mut sums = [Pair::ZERO; 4];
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
        x[own.clone()].copy_from_slice(&local[..own.len()]);
    }
}
