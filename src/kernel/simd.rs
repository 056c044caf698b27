//! The choice of instruction set, and the vector operations that the kernels are written in.
//!
//! A vector always holds `f64` lanes. Complex numbers lie in it as pairs, so one kernel source
//! serves both scalar types: the operations on imaginary parts compile away for real data.
//! Everything that runs under [`dispatch!`] must be `#[inline(always)]`, or it is compiled for the
//! baseline instruction set.

use std::sync::OnceLock;

#[cfg(target_arch = "aarch64")]
use pulp::aarch64::Neon;
#[cfg(target_arch = "x86_64")]
use pulp::x86::{V3, V4};
use pulp::{Scalar128b, Simd, cast_lossy};

use crate::scalar::{Complex64, Scalar};

/// An instruction set that this processor has.
#[derive(Clone, Copy, Debug)]
pub(super) enum SimdLevel {
    Portable(Scalar128b),
    /// Eight lanes in plain code, which tests the widest layout on any processor.
    #[cfg(test)]
    PortableWide(pulp::Scalar512b),
    #[cfg(target_arch = "x86_64")]
    Avx2(V3),
    #[cfg(target_arch = "x86_64")]
    Avx512(V4),
    #[cfg(target_arch = "aarch64")]
    Neon(Neon),
}

/// Lists the instruction sets of this processor with their names, fastest first.
fn available() -> impl Iterator<Item = (&'static str, SimdLevel)> {
    [
        #[cfg(target_arch = "x86_64")]
        V4::try_new().map(|simd| ("avx512", SimdLevel::Avx512(simd))),
        #[cfg(target_arch = "x86_64")]
        V3::try_new().map(|simd| ("avx2", SimdLevel::Avx2(simd))),
        #[cfg(target_arch = "aarch64")]
        Neon::try_new().map(|simd| ("neon", SimdLevel::Neon(simd))),
        Some(("none", SimdLevel::Portable(Scalar128b))),
        #[cfg(test)]
        Some(("wide", SimdLevel::PortableWide(pulp::Scalar512b))),
    ]
    .into_iter()
    .flatten()
}

#[cfg(test)]
thread_local! {
    static FORCED: std::cell::Cell<Option<(&'static str, SimdLevel)>> = const { std::cell::Cell::new(None) };
}

/// Runs a test once on every instruction set of this processor.
#[cfg(test)]
pub fn on_every_level(test: impl Fn()) {
    for level in available() {
        FORCED.set(Some(level));
        crate::parallel::serially(&test);
    }
    FORCED.set(None);
}

/// Returns the instruction set in use, with its name. It is the one that `ORTHOFIT_SIMD` names if
/// this processor has that, and otherwise the fastest.
#[inline]
pub(super) fn chosen() -> (&'static str, SimdLevel) {
    static CHOSEN: OnceLock<(&str, SimdLevel)> = OnceLock::new();
    #[cfg(test)]
    if let Some(forced) = FORCED.get() {
        return forced;
    }
    *CHOSEN.get_or_init(|| {
        let wanted = std::env::var("ORTHOFIT_SIMD").unwrap_or_default();
        let named = available().find(|(name, _)| *name == wanted);
        named.or(available().next()).expect("the portable level is always there")
    })
}

/// The name of the instruction set in use.
pub fn simd_level() -> &'static str {
    let (name, _) = chosen();
    name
}

/// Evaluates `$body` with `$simd` bound to the chosen [`Isa`], compiled for that instruction set.
macro_rules! dispatch {
    (|$simd:ident| $body:expr) => {{
        use $crate::kernel::simd::SimdLevel;
        let (_, level) = $crate::kernel::simd::chosen();
        match level {
            SimdLevel::Portable($simd) => $crate::kernel::simd::out_of_line(|| $body),
            #[cfg(test)]
            SimdLevel::PortableWide($simd) => $crate::kernel::simd::out_of_line(|| $body),
            #[cfg(target_arch = "x86_64")]
            SimdLevel::Avx2($simd) => $simd.vectorize($crate::kernel::simd::once(
                #[inline(always)]
                || $body,
            )),
            #[cfg(target_arch = "x86_64")]
            SimdLevel::Avx512($simd) => $simd.vectorize($crate::kernel::simd::once(
                #[inline(always)]
                || $body,
            )),
            #[cfg(target_arch = "aarch64")]
            SimdLevel::Neon($simd) => $crate::kernel::simd::out_of_line(|| $body),
        }
    }};
}
pub(super) use dispatch;

/// Makes a closure `FnOnce` and no more. Any other kind is called through a shim that does not
/// inherit `#[inline(always)]`, so a large body would be compiled for the baseline.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
pub(super) fn once<R, F: FnOnce() -> R>(body: F) -> F {
    body
}

/// Keeps the baseline version of a kernel from swelling the function that dispatches.
#[inline(never)]
pub(super) fn out_of_line<R>(body: impl FnOnce() -> R) -> R {
    body()
}

/// Runs plain loops where the compiler may vectorise them and `mul_add` is one instruction.
/// Mark the closure, and all that it calls, `#[inline(always)]`.
#[inline]
pub fn vectorized<R>(body: impl FnOnce() -> R) -> R {
    dispatch!(|_simd| body())
}

/// A partial dot product: for complex data, the lanes of `re` and of `im` each add up to one part.
#[derive(Clone, Copy)]
pub(super) struct PartialDot<S: Isa> {
    pub re: S::f64s,
    pub im: S::f64s,
}

/// A scalar spread over a vector: `re` in every lane, and `im` as pairs `(-im, im)`.
#[derive(Clone, Copy)]
pub(super) struct SplatScalar<S: Isa> {
    pub re: S::f64s,
    pub im: S::f64s,
}

/// An instruction set, with the operations that the kernels need beyond those of [`Simd`].
pub(super) trait Isa: Simd {
    /// Whether a fused multiply-add is an instruction rather than a library call.
    const FUSED: bool = true;

    /// The transpose of a 4 x 4 block.
    #[inline(always)]
    fn transpose(self, rows: [[f64; 4]; 4]) -> [[f64; 4]; 4] {
        let [a, b, c, d] = rows;
        [
            [a[0], b[0], c[0], d[0]],
            [a[1], b[1], c[1], d[1]],
            [a[2], b[2], c[2], d[2]],
            [a[3], b[3], c[3], d[3]],
        ]
    }

    /// Converts four `f32` to `f64`.
    #[inline(always)]
    fn widen(self, values: [f32; 4]) -> [f64; 4] {
        values.map(f64::from)
    }

    #[inline(always)]
    fn zero(self) -> Self::f64s {
        self.splat_f64s(0.0)
    }

    /// `c + a * b`, fused where that is fast.
    #[inline(always)]
    fn add_product(self, c: Self::f64s, a: Self::f64s, b: Self::f64s) -> Self::f64s {
        if Self::FUSED { self.mul_add_f64s(a, b, c) } else { self.add_f64s(c, self.mul_f64s(a, b)) }
    }

    /// `c - a * b`, fused where that is fast.
    #[inline(always)]
    fn sub_product(self, c: Self::f64s, a: Self::f64s, b: Self::f64s) -> Self::f64s {
        if Self::FUSED {
            self.negate_mul_add_f64s(a, b, c)
        } else {
            self.sub_f64s(c, self.mul_f64s(a, b))
        }
    }

    /// Exchanges the two lanes of every pair.
    #[inline(always)]
    fn swap_pairs(self, a: Self::f64s) -> Self::f64s {
        cast_lossy(self.swap_re_im_c64s(cast_lossy(a)))
    }

    /// A vector that holds `(even, odd)` in every pair of lanes.
    #[inline(always)]
    fn pairs(self, even: f64, odd: f64) -> Self::f64s {
        cast_lossy(self.splat_c64s(Complex64::new(even, odd)))
    }

    /// Spreads a scalar over a vector, in the form that [`Isa::sub_scaled`] multiplies by.
    #[inline(always)]
    fn factor<T: Scalar>(self, value: T) -> SplatScalar<Self> {
        let im = self.mul_f64s(self.splat_f64s(value.imaginary()), self.pairs(-1.0, 1.0));
        SplatScalar { re: self.splat_f64s(value.real()), im }
    }

    /// `c - a * w`, in the arithmetic of `T`.
    #[inline(always)]
    fn sub_scaled<T: Scalar>(
        self,
        c: Self::f64s,
        a: Self::f64s,
        w: SplatScalar<Self>,
    ) -> Self::f64s {
        let c = self.sub_product(c, a, w.re);
        if T::COMPLEX { self.sub_product(c, self.swap_pairs(a), w.im) } else { c }
    }

    #[inline(always)]
    fn empty_dot(self) -> PartialDot<Self> {
        PartialDot { re: self.zero(), im: self.zero() }
    }

    /// Adds `conj(a) * b` to `dot`.
    #[inline(always)]
    fn extend_dot<T: Scalar>(self, dot: &mut PartialDot<Self>, a: Self::f64s, b: Self::f64s) {
        dot.re = self.add_product(dot.re, a, b);
        if T::COMPLEX {
            dot.im = self.add_product(dot.im, a, self.swap_pairs(b));
        }
    }

    /// Adds up the lanes of a partial dot product.
    #[inline(always)]
    fn finish_dot<T: Scalar>(self, dot: PartialDot<Self>) -> T {
        let im = self.reduce_sum_f64s(self.mul_f64s(dot.im, self.pairs(1.0, -1.0)));
        T::from_parts(self.reduce_sum_f64s(dot.re), im)
    }

    /// Reads a whole vector, or with `TAIL` only `count` lanes and zeros after them.
    ///
    /// # Safety
    /// That many `f64` must be readable at `from`.
    #[inline(always)]
    unsafe fn load<const TAIL: bool>(self, from: *const f64, count: usize) -> Self::f64s {
        // SAFETY: the caller vouches for the range.
        unsafe {
            if TAIL {
                self.partial_load_f64s(std::slice::from_raw_parts(from, count))
            } else {
                from.cast::<Self::f64s>().read_unaligned()
            }
        }
    }

    /// Writes a whole vector, or with `TAIL` only `count` lanes.
    ///
    /// # Safety
    /// That many `f64` must be writable at `to`.
    #[inline(always)]
    unsafe fn store<const TAIL: bool>(self, to: *mut f64, count: usize, value: Self::f64s) {
        // SAFETY: the caller vouches for the range.
        unsafe {
            if TAIL {
                self.partial_store_f64s(std::slice::from_raw_parts_mut(to, count), value);
            } else {
                to.cast::<Self::f64s>().write_unaligned(value);
            }
        }
    }
}

/// Loads the whole vector that starts at lane `at` of `column`.
///
/// # Safety
/// A whole vector must be readable from lane `at` of `column`.
#[inline(always)]
pub(super) unsafe fn get<S: Isa>(simd: S, column: *const f64, at: usize) -> S::f64s {
    // SAFETY: the caller vouches for the range.
    unsafe { simd.load::<false>(column.add(at), S::F64_LANES) }
}

/// Stores a whole vector from lane `at` of `column`.
///
/// # Safety
/// A whole vector must be writable from lane `at` of `column`.
#[inline(always)]
pub(super) unsafe fn put<S: Isa>(simd: S, column: *mut f64, at: usize, value: S::f64s) {
    // SAFETY: the caller vouches for the range.
    unsafe { simd.store::<false>(column.add(at), S::F64_LANES, value) }
}

/// Runs `$body` for each vector in a run of `$length` lanes. `$at` is the vector's first lane, and
/// `$count` its number of lanes. The constant `$tail` is true only for a last vector that is short.
macro_rules! for_each_vector {
    ($isa:ty, $length:expr, |$at:ident, $count:ident, $tail:ident| $body:block) => {{
        let length = $length;
        let lanes = <$isa as pulp::Simd>::F64_LANES;
        let mut $at = 0;
        while $at + lanes <= length {
            const $tail: bool = false;
            let $count = lanes;
            $body
            $at += lanes;
        }
        if $at < length {
            const $tail: bool = true;
            let $count = length - $at;
            $body
        }
    }};
}
pub(super) use for_each_vector;

impl Isa for Scalar128b {
    const FUSED: bool = false;
}

#[cfg(test)]
impl Isa for pulp::Scalar512b {
    const FUSED: bool = false;
}

#[cfg(target_arch = "aarch64")]
impl Isa for Neon {}

#[cfg(target_arch = "x86_64")]
impl Isa for V3 {
    #[inline(always)]
    fn widen(self, values: [f32; 4]) -> [f64; 4] {
        pulp::cast(self.avx._mm256_cvtps_pd(pulp::cast(values)))
    }

    #[inline(always)]
    fn transpose(self, rows: [[f64; 4]; 4]) -> [[f64; 4]; 4] {
        let [a, b, c, d] = pulp::cast::<_, [std::arch::x86_64::__m256d; 4]>(rows);
        let avx = self.avx;
        let (ab_even, ab_odd) = (avx._mm256_unpacklo_pd(a, b), avx._mm256_unpackhi_pd(a, b));
        let (cd_even, cd_odd) = (avx._mm256_unpacklo_pd(c, d), avx._mm256_unpackhi_pd(c, d));
        pulp::cast([
            avx._mm256_permute2f128_pd::<0x20>(ab_even, cd_even),
            avx._mm256_permute2f128_pd::<0x20>(ab_odd, cd_odd),
            avx._mm256_permute2f128_pd::<0x31>(ab_even, cd_even),
            avx._mm256_permute2f128_pd::<0x31>(ab_odd, cd_odd),
        ])
    }
}

#[cfg(target_arch = "x86_64")]
impl Isa for V4 {
    #[inline(always)]
    fn widen(self, values: [f32; 4]) -> [f64; 4] {
        Isa::widen(*self, values)
    }

    #[inline(always)]
    fn transpose(self, rows: [[f64; 4]; 4]) -> [[f64; 4]; 4] {
        Isa::transpose(*self, rows)
    }
}

/// A column-major matrix as bare `f64` lanes, for loops whose bounds were checked on entry.
#[derive(Clone, Copy)]
pub(super) struct Raw {
    start: *mut f64,
    stride: usize,
}

impl Raw {
    /// Points into a shared view, so the result may only be read.
    #[inline(always)]
    pub fn of<T: Scalar>(view: &crate::matrix::View<'_, T>) -> Self {
        let (_, stride) = view.strides();
        Self { start: view.as_ptr().cast_mut().cast(), stride: stride * T::PARTS }
    }

    #[inline(always)]
    pub fn of_mut<T: Scalar>(view: &mut crate::matrix::ViewMut<'_, T>) -> Self {
        let (_, stride) = view.strides();
        Self { start: view.as_mut_ptr().cast(), stride: stride * T::PARTS }
    }

    /// The address of one lane of one column.
    #[inline(always)]
    pub fn at(self, lane: usize, column: usize) -> *mut f64 {
        self.start.wrapping_add(lane + column * self.stride)
    }

    /// The submatrix that starts at the given lane of the given column.
    #[inline(always)]
    pub fn from(self, lane: usize, column: usize) -> Self {
        Self { start: self.at(lane, column), ..self }
    }

    /// The address of the entry at `row` and `column`, in a matrix of `T`. No bound is checked.
    #[inline(always)]
    pub fn entry<T: Scalar>(self, row: usize, column: usize) -> *mut T {
        self.at(row * T::PARTS, column).cast()
    }
}

/// Evaluates `$body` with the constant `$name` equal to `$value`, which must be one of the list.
macro_rules! with_const {
    ($name:ident = $value:expr, in [$($option:literal),+], $body:expr) => {
        match $value {
            $($option => {
                const $name: usize = $option;
                $body
            })+
            _ => unreachable!("a block size outside the list"),
        }
    };
}
pub(super) use with_const;
