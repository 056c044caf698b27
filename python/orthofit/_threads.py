"""The thread limit, and its registration with threadpoolctl."""

import threadpoolctl

from orthofit import _orthofit


def get_num_threads() -> int:
    """Return the most threads that one call uses.

    The default is ``ORTHOFIT_NUM_THREADS``, else ``OMP_NUM_THREADS``, else the number of cores
    that the process may use.
    """
    return _orthofit.get_num_threads()


def set_num_threads(n: int) -> None:
    """Set the most threads that one call uses, for the whole process.

    Results are the same, bit for bit, for any number of threads.
    ``threadpoolctl.threadpool_limits`` sets this limit too.
    """
    _orthofit.set_num_threads(n)


class _Controller(threadpoolctl.LibController):  # type: ignore[misc]
    """Lets threadpoolctl read and set the core's thread limit."""

    # orthofit stands in for LAPACK, so a limit that is meant for BLAS applies to orthofit too.
    user_api = "blas"
    internal_api = "orthofit"
    filename_prefixes = ("_orthofit",)
    check_symbols = ("orthofit_get_num_threads", "orthofit_set_num_threads")

    def set_additional_attributes(self) -> None:
        self.threading_layer = "rayon"
        self.architecture = _orthofit.simd_level()

    def get_num_threads(self) -> int:
        return int(self.dynlib.orthofit_get_num_threads())

    def set_num_threads(self, num_threads: int) -> None:
        self.dynlib.orthofit_set_num_threads(num_threads)

    def get_version(self) -> str:
        return _orthofit.__version__


threadpoolctl.register(_Controller)
