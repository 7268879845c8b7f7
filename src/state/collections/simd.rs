//! Runs a loop with the widest vector instructions that this CPU has.

use std::sync::LazyLock;

use pulp::{Arch, Simd, WithSimd};

struct Work<F>(F);

// pulp's own support for closures goes through a shim that is not inlined, and so is not vectorised.
impl<T, F: FnMut() -> T> WithSimd for Work<F> {
    type Output = T;

    #[inline(always)]
    fn with_simd<S: Simd>(mut self, _: S) -> T {
        (self.0)()
    }
}

/// `work` is compiled once for each instruction set, but only as far as it is inlined: mark it,
/// and all that it calls, `#[inline(always)]`.
#[inline(always)]
pub fn vectorised<T>(work: impl FnMut() -> T) -> T {
    static ARCH: LazyLock<Arch> = LazyLock::new(Arch::new);
    ARCH.dispatch(Work(work))
}
