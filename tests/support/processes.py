"""Fresh interpreters, for behaviour that belongs to a whole process."""

import os
import subprocess
import sys
import textwrap

THREAD_VARIABLES = ("ORTHOFIT_NUM_THREADS", "OMP_NUM_THREADS")


def python_command(code):
    return [sys.executable, "-c", textwrap.dedent(code)]


def run_python(code, *, env=None, cwd=None, timeout=60):
    """Run `code` with no inherited thread setting, require success, and return its output."""
    inherited = {name: value for name, value in os.environ.items() if name not in THREAD_VARIABLES}
    done = subprocess.run(
        python_command(code),
        env=inherited | (env or {}),
        cwd=cwd,
        timeout=timeout,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, f"exit status {done.returncode}\n{done.stdout}\n{done.stderr}"
    return done.stdout.strip()
