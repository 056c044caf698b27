"""Every kind of entry point under threads, fork, thread limits, a memory cap and Ctrl-C."""

import os
import sys
import textwrap

import pytest

from support import run_python

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and fork")
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc and RLIMIT_AS")

# Each job recovers the planted coefficients `w`, or something as well known, by another road.
JOBS = """
    import gc, os, signal, sys, threading, time, warnings
    import formulaic
    import numpy as np
    import scipy.sparse as sp
    import pyarrow as pa
    import xarray as xr
    import orthofit as of, orthofit.scipy, orthofit.xarray
    from orthofit.sklearn import ElasticNetCV, RidgeClassifier

    warnings.simplefilter("ignore")
    of.set_num_threads(2)

    def make_jobs(m, n):
        rng = np.random.default_rng(0)
        a, w = rng.standard_normal((m, n)), rng.standard_normal(n)
        b, twice, weights = a @ w, np.hstack([a, a]), rng.uniform(1, 2, m)
        t, stack = np.linspace(-1, 1, m), rng.standard_normal((m // 10, 8, 3))
        curve, sides, wave = 1 + 2 * t + 3 * t**2, stack.sum(axis=-1), np.cos(np.arange(m))
        moments, shared, basis = a.T @ b, of.factor(a), of.Polynomial(1) + np.square
        g, h, steps = np.arange(m) % 4, np.arange(m) % 3, np.diff(np.eye(n), axis=0)
        table, gappy = {"t": t, "u": wave, "g": g, "h": h, "y": 2 * t + g}, np.tile(b, (16, 1)).T
        gappy[np.arange(16), np.arange(16)] = np.nan
        chain = (sp.eye(m - 1, m, 1) - sp.eye(m - 1, m)).tocsr()
        easy, box = sp.vstack([chain, sp.eye(m)], "csc"), (w - 1, np.r_[w[0], w[1:] + 1])
        pushed = b + a @ np.linalg.solve(a.T @ a, np.eye(n)[0])
        table |= {"z": t + wave / 9, "unit": np.arange(m) // 10, "period": np.arange(m) % 10}
        table |= {"near": table["y"] + 1e-9 * np.sin(np.arange(m) ** 2), "level": 1.0 * g}
        panel, lagged = {"data": table, "panel": ("unit", "period")}, np.roll(wave, 1)
        table["lagged"], cube, arrow = 3 * lagged, gappy.reshape(m, 4, 4), pa.table(table)
        asked, own = of.fit("near ~ C(g) + t", data=table), np.tile(weights, (16, 1)).T
        net, labelled, two = {"alphas": [1e-10, 1], "cv": 3}, xr.DataArray(cube), np.c_[b, b]

        jobs = {
            "lstsq": (lambda: of.lstsq(a, b)[0], w),
            "wide": (lambda: of.lstsq(a.T, moments)[0], b),
            "deficient": (lambda: of.solve(twice, b, weights=weights).x, np.tile(w / 2, 2)),
            "svd": (lambda: of.solve(a, b, method="svd").x, w),
            "stack": (lambda: of.solve(stack, sides).x, 1.0),
            "pinv": (lambda: np.einsum("ij,j", of.pinv(a), b), w),
            "orth": (lambda: np.einsum("ij,ij", *[of.orth(twice)] * 2), n),
            "null_space": (lambda: of.null_space(twice).reshape(2, n, n).sum(axis=0), 0.0),
            "project": (lambda: of.project(a, b), b),
            "factor": (lambda: of.factor(a).leverage().sum(), n),
            "shared factor": (lambda: shared.solve(b).x, w),
            "fit": (lambda: of.fit(a, b, cov_type="HC3").predict_interval(a)[0], b),
            "callable": (lambda: of.fit(t, curve, basis=basis).coef, [1, 2, 3]),
            "polyfit": (lambda: of.polyfit(t, curve, 2), [3, 2, 1]),
            "lasso": (lambda: of.fit(a, b, l1=1e-9).coef[1:], w),
            "absolute": (lambda: of.fit(a, b, loss="absolute").coef[1:], w),
            "quantiles": (lambda: of.fit(a, b, quantile=[0.2, 0.9], l1=1e-9).coef[1:].T, w),
            "huber": (lambda: of.fit(a, b + 1e-9 * wave, loss="huber").coef[1:], w),
            "sigma_x": (lambda: of.fit(a, b + 1e-9 * wave, sigma=1, sigma_x=1).coef[1:], w),
            "autoregress": (lambda: of.autoregress(wave, 2).coef, [0, 2 * np.cos(1), -1]),
            "folds": (lambda: of.cross_validate(a, b, l2=[0, 9]).best.coef[1:], w),
            "loo": (lambda: of.cross_validate(a, b, l2=[0, 9], cv="loo").best.coef[1:], w),
            "Accumulator": (lambda: of.Accumulator().add(a, b).add(a, b).fit().coef[1:], w),
            "formula": (lambda: of.fit("y ~ C(g) * t", data=table).predict(table), table["y"]),
            "design_matrix": (lambda: of.design_matrix("0 + t", table)[0][:, 0], t),
            "smooth": (lambda: of.fit(t, 1 + t, basis=of.Smooth(6)).predict(t), 1 + t),
            "absorb": (lambda: of.fit("y ~ t | g + h", data=table, cluster="g").coef, 2),
            "HAC": (lambda: of.fit(a, b, cov_type="HAC").coef[1:], w),
            "rolling": (lambda: of.rolling(wave, 3 * wave, 10).coef[9:], [0, 3]),
            "fit_by": (lambda: of.fit_by(t, 1 + t, g).coef, 1),
            "pixels": (lambda: of.fit(a, gappy, missing="drop").coef[1:].T, w),
            "bounds": (lambda: of.solve(a, pushed, bounds=box).x, w),
            "equals": (lambda: of.solve(twice, b, equals=(np.eye(n, 2 * n), w)).x[n:], 0.0),
            "nnls": (lambda: of.scipy.nnls(a * np.sign(w), b)[0], abs(w)),
            "gcv": (lambda: of.solve(a, a.sum(axis=1), penalty=steps, l2="gcv").x, 1.0),
            "sparse factor": (lambda: of.solve(chain, np.diff(t)).x, t),
            "sparse gradients": (lambda: of.solve(easy, np.r_[np.diff(t), t]).x, t),
            "instruments": (
                lambda: of.fit("y ~ u | g | t ~ z", data=table, cluster="h").coef,
                [0, 2],
            ),
            "streamed instruments": (
                lambda: of.Accumulator("y ~ level | t ~ z").add(table).fit().coef,
                [0, 1, 2],
            ),
            "varying slopes": (lambda: of.fit("y ~ t | g[u] + h", data=table).coef, 2),
            "panel lags": (lambda: of.fit("lagged ~ lag(u)", cov_type="HAC", **panel).coef, [0, 3]),
            "DK": (lambda: of.fit("near ~ t | g", cov_type="DK", **panel).conf_int(), 2),
            "CR2": (
                lambda: of.fit("near ~ t | g", data=table, cluster="h", cov_type="CR2").conf_int(),
                2,
            ),
            "CR3": (lambda: of.fit(a, b, cluster=np.arange(m) % 20, cov_type="CR3").coef[1:], w),
            "lone levels": (lambda: of.fit("near ~ C(g) + t", data=table, cluster="g").coef[-1], 2),
            "bisquare": (lambda: of.fit(a, b + 1e-9 * wave, loss="bisquare").coef[1:], w),
            "anova": (lambda: asked.anova(3).pvalue, 0.0),
            "estimate": (lambda: asked.estimate("2 * t").conf_int(), 4),
            "pairs": (lambda: asked.means("g", table).pairs().conf_int()[:3].T, [-1, -2, -3]),
            "slopes": (lambda: asked.slopes("t", table, by="h").estimate, 2),
            "cube": (lambda: of.fit(a, cube, missing="drop", min_obs=3).coef[1:].T, w),
            "xarray": (lambda: of.xarray.fit(labelled, "dim_0", a).coef.values[1:].T, w),
            "lazy table": (
                lambda: of.fit("y ~ t + level", data=arrow.to_reader(m // 2)).coef,
                [0, 2, 1],
            ),
            "per_target": (
                lambda: of.cross_validate(a, two, l2=[0, 9], per_target=True).best.coef[1:].T,
                w,
            ),
            "own weights": (lambda: of.solve(a, np.tile(b, (16, 1)).T, weights=own).x.T, w),
            "ElasticNetCV": (lambda: ElasticNetCV(**net).fit(a, b).coef_, w),
            "RidgeClassifier": (
                lambda: RidgeClassifier().fit(g[:, None] // 2, g > 1).predict([[0], [1]]) * 1,
                [0, 1],
            ),
        }
        return jobs, (a, b, w)

    def is_right(job):
        return bool(np.abs(job[0]() - job[1]).max() < 1e-7)

    def wrong(jobs, start=0):
        names = list(jobs)
        return [name for name in names[start:] + names[:start] if not is_right(jobs[name])]
"""


def run(code, timeout=120):
    program = textwrap.dedent(JOBS) + textwrap.dedent(code)
    # NumPy's own BLAS threads are not under test, and do not survive a fork under load.
    return run_python(program, env={"OPENBLAS_NUM_THREADS": "1"}, timeout=timeout)


def test_many_threads_get_right_answers_while_the_limit_changes():
    pytest.importorskip("threadpoolctl")
    pytest.importorskip("sklearn")
    code = """
        from concurrent.futures import ThreadPoolExecutor, wait
        from threadpoolctl import ThreadpoolController
        from orthofit.sklearn import Ridge

        jobs, (a, b, w) = make_jobs(12_000, 8)
        jobs["Ridge"] = lambda: Ridge(1e-9).fit(a, b).coef_, w
        stream, controller = of.Accumulator(), ThreadpoolController().select(prefix="_orthofit")
        assert len(controller) == 1
        jobs["shared stream"] = lambda: stream.add(a, b).fit().coef[1:], w
        with ThreadPoolExecutor(12) as pool:
            tasks, limit = [pool.submit(wrong, jobs, start) for start in range(12)], 0
            while wait(tasks, 0.002).not_done:
                limit = limit % 4 + 1
                with controller.limit(limits=limit):
                    time.sleep(0.002)
        print(sum((task.result() for task in tasks), []), of.get_num_threads(), stream.fit().nobs)
    """
    assert run(code) == "[] 2 144000"


@posix_only
def test_children_forked_under_load_get_right_answers():
    code = """
        jobs, _ = make_jobs(12_000, 8)
        done, faults = threading.Event(), []

        def work(start):
            while not done.is_set():
                of.set_num_threads(2 + start % 2)
                faults.extend(wrong(jobs, start))

        workers = [threading.Thread(target=work, args=(start,)) for start in (0, 7, 14)]
        for worker in workers:
            worker.start()
        for name, job in jobs.items():
            child = os.fork()
            if child == 0:
                signal.alarm(10)
                os._exit(0 if is_right(job) else 1)
            if status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]):
                faults.append(f"{name} in the child: status {status}")
        done.set()
        for worker in workers:
            worker.join()
        print(faults)
    """
    assert run(code) == "[]"


@linux_only
@pytest.mark.parametrize("shape", [(60_000, 6), (500, 120)], ids=["tall", "broad"])
def test_a_memory_cap_gives_memory_error_or_the_right_answer(shape):
    code = f"""
        import ctypes, resource

        # Large blocks go back to the system, so that no freed memory softens the cap.
        M_MMAP_THRESHOLD = -3
        ctypes.CDLL(None).mallopt(M_MMAP_THRESHOLD, 65536)
        of.set_num_threads(1)
        jobs, _ = make_jobs(*{shape})
        of.set_num_threads(2)
        for name, job in jobs.items():
            for spare in (2**18, 2**20, 2**22, 2**23, 11_863_283, 2**25):
                child = os.fork()
                if child == 0:
                    signal.alarm(20)
                    with open("/proc/self/statm") as file:
                        cap = int(file.read().split()[0]) * resource.getpagesize() + spare
                    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
                    resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
                    status = 2
                    try:
                        status = 0 if is_right(job) else 1
                    except MemoryError:
                        status = 0
                    finally:
                        os._exit(status)
                if status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]):
                    print(f"{{name}} with {{spare}} bytes to spare: status {{status}}")
    """
    faults = run(code)
    assert not faults, faults


@linux_only
def test_a_hundred_thousand_calls_leak_nothing():
    code = """
        jobs, (a, b, w) = make_jobs(20, 2)
        spoilt, negative = a * [1, np.nan], -np.ones(20)

        def broken(block):
            raise ValueError("no columns")

        def refused(function, *arguments, **options):
            def call():
                try:
                    function(*arguments, **options)
                except (ValueError, np.linalg.LinAlgError):
                    return
                raise AssertionError(function)
            return call

        calls = [job[0] for job in jobs.values()]
        calls += [refused(f, spoilt, b) for f in (of.lstsq, of.solve, of.project, of.fit)]
        calls += [refused(of.lstsq, a, w), refused(of.solve, a, b, weights=negative)]
        calls += [refused(of.fit, a, b, basis=broken), refused(of.pinv, spoilt)]
        calls += [refused(of.Accumulator().add, spoilt, b), refused(of.factor, spoilt)]
        calls += ([lambda: of.lstsq(a, b), lambda: of.solve(a, b)] * 50)[len(calls):]
        watched = a, b, w, spoilt, negative, broken, np.linalg.LinAlgError, of.Solution

        def measure(rounds):
            for _ in range(rounds):
                for call in calls:
                    call()
            gc.collect()
            with open("/proc/self/statm") as file:
                resident = int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
            return resident, sys.getallocatedblocks(), [sys.getrefcount(x) for x in watched]

        # Python 3.10 gives a function a cache on its 1,024th call.
        before, after = measure(1100 if sys.version_info < (3, 11) else 100), measure(1000)
        assert len(calls) == 100
        assert after[0] - before[0] < 2**20 and after[1] - before[1] < 500, (before, after)
        assert after[2] == before[2], (before, after)

        # Some releases of NumPy keep a reference to float64 for each np.zeros, which these avoid.
        references = sys.getrefcount(a.dtype)
        for name in ("lstsq", "stack", "pinv", "fit", "rolling", "slopes"):
            jobs[name][0]()
        gc.collect()
        assert sys.getrefcount(a.dtype) == references
    """
    run(code, timeout=400)


ENDLESS_CALLS = {
    "fit": "of.fit(endless(a[0], 2**34), endless(1.0, 2**34))",
    "fit with a basis": "of.fit(endless(0.5, 2**34), endless(1.0, 2**34), basis=of.Fourier(7, 9))",
    "absolute loss": "of.fit(a, noisy, loss='absolute')",
    "quantiles": "of.fit(a, noisy, quantile=np.linspace(0.1, 0.9, 20))",
    "bisquare": "of.fit(a[:, :9], endless(noisy, 10**5).T, loss='bisquare')",
    "sigma_x": "of.fit(a, endless(noisy, 400).T, sigma=1, sigma_x=abs(a) / 9)",
    "cross_validate": "of.cross_validate(a, noisy, l1=[1, 2, 3], cv='loo')",
    "a large SVD": "of.orth(a.reshape(1600, 2000))",
    "stack of small members": "of.solve(endless(a[:900, :3], 2**21), noisy[:900])",
    "bounds": "of.solve(a, endless(noisy, 4000).T, bounds=(0, None))",
    "gcv": "of.solve(a, endless(noisy, 400).T, l2='gcv', bounds=(-9, 9))",
    "sparse": "of.solve(sp.diags([1.0, -2], [0, 1], (8000, 8001)), endless(noisy, 4000).T)",
    "rolling": "of.rolling(a[:, :250], noisy, 3000)",
    "fit_by": "of.fit_by(np.tile(a[:, :250], (9, 1)), np.tile(noisy, 9), np.arange(72_000) // 260)",
    "absorb": "of.fit(a, noisy, absorb=list(rng.integers(2000, size=(3, 8000))))",
    "instruments": "of.fit(endless(a[0], 2**30), endless(1.0, 2**30), endogenous=0, "
    "instruments=endless(2.0, 2**30))",
    "varying slopes": "of.fit('y ~ . | g[x0] + h[x1] + k', data=crossed)",
    "CR2": "of.fit(a, noisy, cluster=np.arange(8000) // 160, cov_type='CR2')",
    "DK": "of.fit(a, endless(noisy, 400).T, panel=np.divmod(np.arange(8000), 80), cov_type='DK')",
    "huber": "of.fit(a, endless(noisy, 400).T, loss='huber')",
    "cube": "of.fit(a[:, :9], endless(endless(gappy, 500), 1000).T, missing='drop')",
    "xarray": "of.xarray.fit(xr.DataArray(endless(gappy, 500_000)), 'dim_1', a[:, :9])",
    "lazy table": "of.fit('y ~ x0', data=pa.RecordBatchReader.from_batches(batch.schema, "
    "itertools.repeat(batch)))",
    "per_target": "of.cross_validate(a, endless(noisy, 400).T, l1=[1, 2, 3], per_target=True)",
    "own weights": "of.solve(a, endless(noisy, 400).T, weights=abs(a))",
    "ElasticNetCV": "ElasticNetCV(l1_ratio=[0.1] * 50).fit(a, noisy)",
    "RidgeClassifier": "RidgeClassifier().fit(broad, noisy > 0)",
    "anova": "model.anova(3)",
    "pairs": "model.means('g').pairs().pvalues",
    "slopes": "model.slopes(0, endless(0.5, 2**25))",
    "stack of large members": "of.lstsq(endless(a, 2**10), noisy)",
}
PREPARATIONS = {
    "RidgeClassifier": "broad = np.tile(a, 12)",
    "anova": "model = of.fit(a, endless(noisy, 10).T, cov_type='HC1')",
    "pairs": "model = of.fit('y ~ C(g)', data=crossed)",
    "slopes": "model = of.fit(a[:, 0], noisy, basis=of.Fourier(7, 200))",
}


@posix_only
@pytest.mark.parametrize(("name", "call"), ENDLESS_CALLS.items(), ids=ENDLESS_CALLS)
def test_ctrl_c_is_answered_within_a_second(name, call):
    code = f"""
        rng = np.random.default_rng(0)
        a, noisy = rng.standard_normal((8000, 400)), rng.standard_normal(8000)

        def endless(member, count):
            return np.broadcast_to(member, (count, *np.shape(member)))

        import itertools

        gappy = np.where(noisy > 2, np.nan, noisy)
        crossed = {{f"x{{j}}": column for j, column in enumerate(a.T)}} | {{"y": noisy}}
        crossed |= dict(zip("ghk", rng.integers(1200, size=(3, 8000))))
        batch = pa.record_batch(crossed).select(["y", "x0"])
        {PREPARATIONS.get(name, "")}
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        # A timer in the kernel fires even if the call holds the GIL.
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        due = time.monotonic() + 0.2
        try:
            # On a fast machine, some of the calls end before the timer fires.
            while True:
                {call}
        except KeyboardInterrupt:
            print(time.monotonic() - due < 1, wrong(make_jobs(200, 3)[0]))
    """
    assert run(code, timeout=20) == "True []"
