//! A stack of matrices of one layout, at any strides: a broadcast axis has stride zero.

use crate::design::{Dtype, Strided};

#[derive(Clone, Debug)]
pub struct Stack<'a> {
    first: Strided<'a>,
    /// The length and the byte stride of each leading axis.
    axes: Vec<(usize, isize)>,
}

impl<'a> Stack<'a> {
    /// # Safety
    /// `first`, moved by any multiples of the strides within the lengths, must be a valid array.
    pub unsafe fn new(first: Strided<'a>, axes: Vec<(usize, isize)>) -> Self {
        Self { first, axes }
    }

    /// The number of members, saturating where that overflows.
    pub fn count(&self) -> usize {
        self.axes.iter().fold(1, |count, axis| count.saturating_mul(axis.0))
    }

    /// The shape of every member.
    pub fn shape(&self) -> (usize, usize) {
        self.first.shape()
    }

    pub fn dtype(&self) -> Dtype {
        self.first.dtype()
    }

    /// The members from `first` on as the rows of a matrix, if each is adjacent entries in C order.
    #[inline]
    pub fn side_by_side(&self, first: usize, count: usize) -> Option<Strided<'a>> {
        let &(_, stride) = self.axes.last().filter(|axis| first % axis.0 + count <= axis.0)?;
        // SAFETY: those members are on one run of the last axis, which `new` vouches for.
        unsafe { self.member(first).flattened(count, stride) }
    }

    /// Member `index`, counted in C order.
    #[inline]
    pub fn member(&self, mut index: usize) -> Strided<'a> {
        assert!(index < self.count());
        let mut offset = 0;
        for &(length, stride) in self.axes.iter().skip(1).rev() {
            offset += (index % length) as isize * stride;
            index /= length;
        }
        offset += self.axes.first().map_or(0, |axis| index as isize * axis.1);
        // SAFETY: the index is within every axis, which `new` vouches for.
        unsafe { self.first.moved(offset) }
    }
}
