"""Under a cap on memory, a fit of many levels or many targets finishes or raises `MemoryError`."""

import sys

import pytest

from support import run_python

# Each cap is tried in a child, and they rise until the job has room.
SWEEP = """
    import ctypes, os, resource, warnings
    import numpy as np
    import orthofit as of

    warnings.simplefilter("ignore")
    # Large blocks go back to the system, so that no freed memory softens the cap.
    M_MMAP_THRESHOLD = -3
    ctypes.CDLL(None).mallopt(M_MMAP_THRESHOLD, 65536)
    of.set_num_threads(1)
    rng = np.random.default_rng(0)
    x, weights = rng.random((2, 300_000)) + 1
    worker, firm, year, g = (rng.integers(count, size=300_000) for count in (100_000, 5_000, 5, 60))
    y = 2 * x + year
    data = dict(x=x, y=y, worker=worker, year=year, g=g, w=weights, z=x)
    t = np.arange(20.0)
    cube = 2 * t[:, None] + rng.normal(0, 1e-9, (20, 30_000))
    cube[rng.random(cube.shape) < 0.2] = np.nan
    of.fit("y ~ x | year", data={{name: column[:50] for name, column in data.items()}})

    for spare in np.geomspace(2**19, 2**28, 36).astype(int):
        child = os.fork()
        if child == 0:
            with open("/proc/self/statm") as file:
                cap = int(file.read().split()[0]) * resource.getpagesize() + int(spare)
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
            status = 2
            try:
                status = 0 if np.allclose({job}, 2) else 3
            except MemoryError:
                status = 1
            finally:
                os._exit(status)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if status != 1:
            print(status)
            break
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc and RLIMIT_AS")
@pytest.mark.parametrize(
    "job",
    [
        "of.fit(x, y, absorb=[worker, year], weights=weights, cluster=[worker, firm]).coef",
        "of.fit('y ~ x + C(g) | worker + year', data=data, cluster=firm).coef[0]",
        "of.fit('y ~ x | worker[w] + year', data=data).coef",
        "of.fit(t, cube, missing='drop').coef[1]",
        "of.fit(t, cube[:, :4000], missing='drop', cov_type='HC1').coef[1]",
        "np.nanmedian(of.fit_by(x, 2 * x, worker).coef[:, 1])",
        "of.fit('y ~ 1 | worker + year | x ~ I(w + 9 * z)', data=data, cluster=firm).coef",
        "of.fit(x, y, absorb=year, cluster=firm, cov_type='CR2').coef",
        "of.fit(x, y, absorb=year, panel=np.divmod(np.arange(300_000), 30), cov_type='DK').coef",
        "of.fit('y ~ x + C(year) + C(g)', data=data, cluster='g').slopes('x', data).estimate",
        "of.fit(x, 2 * x + 1e-9 * year, loss='bisquare').coef[1]",
        "of.fit(x, 2 * x + 1e-9 * year, quantile=[0.3, 0.7]).coef[1]",
        "of.fit(x, 2 * x + 1e-9 * year, sigma=1, sigma_x=weights).coef[1]",
        "of.fit(t + 99, cube, basis=of.Polynomial(2), missing='drop').slopes(0, t + 99).estimate",
    ],
    ids=[
        *("effects", "elimination", "slopes", "gaps", "robust gaps", "groups", "instruments"),
        *("CR2", "DK", "lone levels", "bisquare", "quantiles", "sigma_x", "centred gaps"),
    ],
)
def test_no_cap_aborts_the_process(job):
    assert run_python(SWEEP.format(job=job), timeout=300) == "0"
