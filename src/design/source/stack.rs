//! A stack of matrices of one layout, at any strides: a broadcast axis has stride zero.

use crate::design::{Dtype, Strided};

#[derive(Clone, Debug)]
pub struct Stack<'a> {
    first: Strided<'a>,
    /// The length and the byte stride of each leading axis.
    axes: Vec<(usize, isize)>,
}

impl<'a> Stack<'a> {
    /// Describes a stack by its first member and its leading axes.
    ///
    /// # Safety
    /// `first`, moved by any multiples of the strides within the lengths, must be a valid array.
    pub unsafe fn new(first: Strided<'a>, axes: Vec<(usize, isize)>) -> Self {
        Self { first, axes }
    }

    /// The number of members, saturating where that overflows.
    pub fn count(&self) -> usize {
        self.axes.iter().fold(1, |count, &(length, _)| count.saturating_mul(length))
    }

    /// The shape of every member.
    pub fn shape(&self) -> (usize, usize) {
        self.first.shape()
    }

    pub fn dtype(&self) -> Dtype {
        self.first.dtype()
    }

    /// Views `count` members from `first` on as a matrix, with one member flattened in C order to
    /// each row. Returns `None` unless the members lie along one run of the last axis and the
    /// entries of each are evenly spaced in that order.
    #[inline]
    pub fn side_by_side(&self, first: usize, count: usize) -> Option<Strided<'a>> {
        let &(length, stride) = self.axes.last()?;
        if first % length + count > length {
            return None;
        }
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
        offset += self.axes.first().map_or(0, |&(_, stride)| index as isize * stride);
        // SAFETY: the index is within every axis, which `new` vouches for.
        unsafe { self.first.moved(offset) }
    }
}
