"""Errors in units of max(m, n) * eps, judged against one threshold as LAPACK's tests do."""

import numpy as np
from numpy.linalg import norm

# The pass mark of LAPACK's own least-squares tests.
THRESHOLD = 30


def relative_error(value, expected):
    return norm(np.asarray(value) - expected) / norm(expected)


class Reference:
    """A problem of known rank, solved in double precision from LAPACK's SVD."""

    def __init__(self, a, b, rank):
        self.unit = max(a.shape) * np.finfo(np.result_type(a, b)).eps
        self.a = a.astype(np.result_type(a, float))
        self.b = b.astype(np.result_type(b, float)).reshape(len(a), -1)
        u, self.s, vh = np.linalg.svd(self.a, full_matrices=False)
        self.condition = self.s[0] / self.s[rank - 1]
        self.x = (vh[:rank].conj().T / self.s[:rank]) @ (u[:, :rank].conj().T @ self.b)
        self.residual = norm(self.b - self.a @ self.x, axis=0)
        self.size = self.s[0] * norm(self.x, axis=0) + norm(self.b, axis=0)

    def ratios(self, x, *, s=None, rss=None):
        """Each kind of error, for the worst right-hand side."""
        x = x.reshape(self.x.shape)
        gradient = self.a.conj().T @ (self.b - self.a @ x)
        # First-order perturbation theory: how far a relative change of 1 in the data moves x.
        sensitivity = self.condition * (self.size + self.condition * self.residual) / self.s[0]
        errors = {
            "optimality": norm(gradient, axis=0) / (self.s[0] * self.size),
            "distance from the shortest solution": norm(x - self.x, axis=0) / sensitivity,
        }
        if s is not None:
            errors["singular values"] = np.abs(s - self.s) / self.s[0]
        if rss is not None:
            errors["residual norm"] = np.abs(np.sqrt(rss) - self.residual) / self.size
        return {name: float(np.max(error) / self.unit) for name, error in errors.items()}

    def check(self, x, *, s=None, rss=None, label=""):
        ratios = self.ratios(x, s=s, rss=rss)
        assert all(ratio < THRESHOLD for ratio in ratios.values()), f"{label} {ratios}"
