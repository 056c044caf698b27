"""Fast, accurate linear least squares."""

from orthofit._drop_ins import lstsq, matrix_rank, null_space, orth, pinv
from orthofit._geometry import Factorization, factor, project
from orthofit._solve import Solution, solve
from orthofit._threads import get_num_threads, set_num_threads

__all__ = [
    "Factorization",
    "Solution",
    "factor",
    "get_num_threads",
    "lstsq",
    "matrix_rank",
    "null_space",
    "orth",
    "pinv",
    "project",
    "set_num_threads",
    "solve",
]
