"""Tall problems are solved without a copy, and impossible ones raise `MemoryError`."""

import sys

import pytest

from support import run_python

LIMIT_MB = 32

# Arrays are filled in small blocks, so the peak before the call is the input and no more.
# The peak comes from /proc, because `ru_maxrss` starts at the parent's size.
MEASURE = """
    import numpy as np
    import orthofit as of

    def peak_mb():
        with open("/proc/self/status") as status:
            return next(int(line.split()[1]) for line in status if "VmHWM" in line) * 1024 / 1e6

    m, n, dtype = {rows}, {columns}, np.dtype("{dtype}")
    a, b, weights = {allocate}, np.empty(m, dtype), np.full(m, 3.0)
    rng = np.random.default_rng(0)
    block = rng.integers(-99, 99, (1000, n))
    if {ill_conditioned}:
        block[:, 1:] += 10**6 * block[:, :1]
    side = block.sum(axis=1) + rng.integers(-9, 9, 1000)
    for start in range(0, m, 1000):
        a[start : start + 1000], b[start : start + 1000] = block, side

    of.set_num_threads(2)
    before = peak_mb()
    {calls}
    print(peak_mb() - before)
"""
ALLOCATE = {
    "C": "np.empty((m, n), dtype)",
    "Fortran": "np.empty((m, n), dtype, order='F')",
    "strided": "np.empty((m, 2 * n), dtype)[::-1, ::2]",
    "byte-swapped": "np.empty((m, n), dtype.newbyteorder())",
    "packed record": "np.empty((m, n), [('tag', 'u1'), ('value', dtype)])['value']",
}
SOLVERS = "of.lstsq(a, b); of.solve(a, b); of.solve(a, b, weights=weights, l2=1.0)"

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads peak memory from /proc")


def extra_mb(rows, columns, dtype, layout, calls=SOLVERS, ill_conditioned=False):
    code = MEASURE.format(
        rows=rows,
        columns=columns,
        dtype=dtype,
        allocate=ALLOCATE[layout],
        calls=calls,
        ill_conditioned=ill_conditioned,
    )
    return float(run_python(code))


@linux_only
@pytest.mark.parametrize(
    ("rows", "columns", "dtype", "layout"),
    [
        *[(1_000_000, 10, "float64", layout) for layout in ALLOCATE],
        (1_000_000, 10, "int64", "C"),
        (1_000_000, 100, "float32", "C"),
        (10_000_000, 3, "float64", "C"),
        (10_000_000, 3, "float32", "strided"),
        (10_000_000, 3, "int64", "Fortran"),
    ],
)
def test_tall_problems_need_little_memory(rows, columns, dtype, layout):
    assert extra_mb(rows, columns, dtype, layout) <= LIMIT_MB


@linux_only
def test_refinement_does_not_store_the_residual():
    assert extra_mb(10_000_000, 3, "float64", "C", ill_conditioned=True) <= LIMIT_MB


@linux_only
def test_the_measurement_would_notice_a_copy():
    assert extra_mb(1_000_000, 10, "float64", "C", calls="a.copy()") > 2 * LIMIT_MB


@pytest.mark.parametrize(
    ("a_shape", "b_shape"),
    [
        pytest.param((2, 2**22), (2, 2**24), id="result beyond the address space"),
        pytest.param((2, 2**31), (2, 2**31), id="size of the result overflows"),
        pytest.param((2**24, 2**24), (2**24,), id="workspace beyond the address space"),
    ],
)
def test_an_impossible_allocation_raises_and_the_process_lives(a_shape, b_shape):
    code = f"""
        import numpy as np
        import orthofit as of

        for solver in (of.lstsq, of.solve):
            try:
                solver(np.broadcast_to(1.0, {a_shape}), np.broadcast_to(1.0, {b_shape}))
            except MemoryError:
                print("refused")
        print(of.solve([[2.0]], [6.0]).x[0].round(9))
    """
    assert run_python(code, timeout=30).split() == ["refused", "refused", "3.0"]
