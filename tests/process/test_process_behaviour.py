"""Living in a Python process: imports, the GIL, Ctrl-C and fork."""

import os
import signal
import subprocess
import threading
import time

import pytest

from support import python_command, run_python

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and fork")

# Broadcasting makes a problem that takes no memory and would take hours.
ENDLESS = """
        import numpy as np
        import orthofit as of

        a = np.broadcast_to(np.arange(1.0, 21.0), (2**38, 20))
        b = np.broadcast_to(1.0, 2**38)
"""


def test_import_loads_no_large_package_but_numpy():
    code = "import sys, orthofit; print(*{name.split('.')[0] for name in sys.modules})"
    large = {"scipy", "sklearn", "statsmodels", "pandas", "polars", "pyarrow", "narwhals"}
    large |= {"matplotlib", "dask", "distributed", "torch", "tqdm"}
    assert not large & set(run_python(code).split())


def test_no_arithmetic_is_left_to_numpy_linalg_or_scipy():
    code = """
        import sys
        import numpy as np

        for name in set(np.linalg.__all__) - {"LinAlgError"}:
            setattr(np.linalg, name, None)
        import orthofit as of

        for a in (np.tri(5, 3), np.tri(3, 5), np.ones((4, 4))):
            print(of.lstsq(a, a[:, 0])[2], of.solve(a, a[:, 0]).rank)
        print("scipy" in sys.modules)
    """
    assert run_python(code).split() == ["3", "3", "3", "3", "1", "1", "False"]


@pytest.mark.parametrize("solver", ["lstsq", "solve"])
def test_other_python_threads_run_during_a_solve(solver):
    # If the solver held the GIL, the main thread would never wake from its sleep.
    code = f"""{ENDLESS}
        import os, threading, time

        worker = threading.Thread(target=of.{solver}, args=(a, b), daemon=True)
        worker.start()
        for _ in range(30):
            time.sleep(0.01)
        print(worker.is_alive(), flush=True)
        os._exit(0)
    """
    assert run_python(code, timeout=20) == "True"


@posix_only
@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("solver", ["lstsq", "solve"])
def test_ctrl_c_is_answered_within_a_second(solver, threads):
    code = f"""{ENDLESS}
        import signal

        signal.signal(signal.SIGINT, signal.default_int_handler)
        of.set_num_threads({threads})
        try:
            print("started", flush=True)
            of.{solver}(a, b)
        except KeyboardInterrupt:
            print("interrupted", flush=True)
        print(of.solve(np.ones((500_000, 1)), np.full(500_000, 3.0)).x[0].round(9))
    """
    with subprocess.Popen(python_command(code), stdout=subprocess.PIPE, text=True) as child:
        watchdog = threading.Timer(20, child.kill)
        watchdog.start()
        try:
            assert child.stdout.readline() == "started\n"
            time.sleep(0.3)
            child.send_signal(signal.SIGINT)
            sent = time.monotonic()
            assert child.stdout.readline() == "interrupted\n"
            assert time.monotonic() - sent < 1
            assert child.stdout.readline() == "3.0\n"
        finally:
            watchdog.cancel()
            child.kill()


@posix_only
@pytest.mark.parametrize("busy", [False, True], ids=["idle parent", "parent still solving"])
def test_a_forked_child_can_solve(busy):
    code = f"""
        import os, signal, threading
        import numpy as np
        import orthofit as of

        of.set_num_threads(2)
        rng = np.random.default_rng(0)
        a, b = rng.standard_normal((200_000, 10)), rng.standard_normal(200_000)
        expected = of.lstsq(a, b)[0]
        done = threading.Event()

        def keep_solving():
            while {busy} and not done.is_set():
                of.lstsq(a, b)

        worker = threading.Thread(target=keep_solving)
        worker.start()
        for _ in range(3):
            child = os.fork()
            if child == 0:
                signal.alarm(10)
                os._exit(0 if np.array_equal(of.lstsq(a, b)[0], expected) else 1)
            print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
        done.set()
        worker.join()
        print(np.array_equal(of.lstsq(a, b)[0], expected))
    """
    assert run_python(code).split() == ["0", "0", "0", "True"]
