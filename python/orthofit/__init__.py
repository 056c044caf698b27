"""Fast, accurate linear least squares."""

from orthofit._design.request import design_matrix
from orthofit._linalg.drop_ins import lstsq, matrix_rank, pinv
from orthofit._linalg.geometry import Factorization, factor, project
from orthofit._linalg.polyfit import polyfit
from orthofit._linalg.solution import Solution
from orthofit._linalg.solve import solve
from orthofit._model.accumulator import Accumulator
from orthofit._model.autoregression import autoregress, lag_matrix
from orthofit._model.comparison import anova, compare
from orthofit._model.fit import Fit
from orthofit._model.fits import Fits
from orthofit._model.many import fit_by, rolling
from orthofit._model.questions.estimates import Estimates
from orthofit._model.regression import fit
from orthofit._model.selection import Selection, cross_validate
from orthofit._orthofit import __version__ as __version__
from orthofit._terms.basis import Fourier, Gaussian, Polynomial
from orthofit._terms.splines import Smooth, Spline
from orthofit._threads import get_num_threads, set_num_threads
from orthofit.scipy import null_space, orth

__all__ = [
    "Accumulator",
    "Estimates",
    "Factorization",
    "Fit",
    "Fits",
    "Fourier",
    "Gaussian",
    "Polynomial",
    "Selection",
    "Smooth",
    "Solution",
    "Spline",
    "anova",
    "autoregress",
    "compare",
    "cross_validate",
    "design_matrix",
    "factor",
    "fit",
    "fit_by",
    "get_num_threads",
    "lag_matrix",
    "lstsq",
    "matrix_rank",
    "null_space",
    "orth",
    "pinv",
    "polyfit",
    "project",
    "rolling",
    "set_num_threads",
    "solve",
]
