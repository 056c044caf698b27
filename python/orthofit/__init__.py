"""Fast, accurate linear least squares."""

from orthofit._accumulator import Accumulator
from orthofit._basis import Fourier, Gaussian, Polynomial
from orthofit._drop_ins import lstsq, matrix_rank, null_space, orth, pinv
from orthofit._fit import Fit
from orthofit._geometry import Factorization, factor, project
from orthofit._models import autoregress, fit, lag_matrix
from orthofit._orthofit import __version__ as __version__
from orthofit._polyfit import polyfit
from orthofit._selection import Selection, cross_validate
from orthofit._solve import Solution, solve
from orthofit._threads import get_num_threads, set_num_threads

__all__ = [
    "Accumulator",
    "Factorization",
    "Fit",
    "Fourier",
    "Gaussian",
    "Polynomial",
    "Selection",
    "Solution",
    "autoregress",
    "cross_validate",
    "factor",
    "fit",
    "get_num_threads",
    "lag_matrix",
    "lstsq",
    "matrix_rank",
    "null_space",
    "orth",
    "pinv",
    "polyfit",
    "project",
    "set_num_threads",
    "solve",
]
