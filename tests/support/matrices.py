"""Matrices whose rank or spectrum is known by construction."""

import zlib

import numpy as np

DTYPES = ["float64", "float32", "complex128", "complex64"]


def seeded(*key):
    """A generator that depends on `key` alone, so each test case has its own fixed stream."""
    return np.random.default_rng(zlib.crc32(repr(key).encode()))


def one(*columns):
    """A column of ones followed by `columns`."""
    return np.column_stack([np.ones(len(columns[0])), *columns])


def noise(n, k=7):
    """Irregular integers from -5 to 5 that need no random generator."""
    i = np.arange(n, dtype=np.int64)
    return ((i * i * k + 3 * i) % 11 - 5).astype(float)


def gaussian(rng, shape, dtype="float64"):
    values = rng.standard_normal(shape)
    if np.dtype(dtype).kind == "c":
        values = values + 1j * rng.standard_normal(shape)
    return values.astype(dtype)


def orthonormal(rng, rows, columns, dtype="float64"):
    """Random orthonormal columns in double precision, complex if `dtype` is."""
    return np.linalg.qr(gaussian(rng, (rows, columns), np.result_type(dtype, float)))[0]


def with_spectrum(rng, shape, spectrum, dtype="float64"):
    """A matrix whose non-zero singular values are `spectrum`, up to rounding."""
    left, right = (orthonormal(rng, size, len(spectrum), dtype) for size in shape)
    return ((left * spectrum) @ right.conj().T).astype(dtype)


def with_condition(rng, shape, condition, dtype="float64"):
    """Full rank, with singular values falling geometrically from 1 to 1 / condition."""
    return with_spectrum(rng, shape, np.geomspace(1, 1 / condition, min(shape)), dtype)


def low_rank_integers(rng, shape, rank, dtype="float64"):
    """A product of small integer factors: its rank is exact, in single precision too."""

    def factor(rows):
        while True:
            entries = np.round(2 * gaussian(rng, (rows, rank), np.result_type(dtype, float)))
            if rank == 0 or np.linalg.matrix_rank(entries) == rank:
                return entries

    return (factor(shape[0]) @ factor(shape[1]).T).astype(dtype)
