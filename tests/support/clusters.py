"""CR2 and CR3 by their definitions, with dense matrices of the rows squared."""

import numpy as np
from scipy.linalg import orth


class Textbook:
    """The fit of `y` on `x` beside `nuisance` columns, whose coefficients are not reported."""

    def __init__(self, x, nuisance, y, clusters, weights=None):
        roots = np.ones(len(y)) if weights is None else np.sqrt(weights)
        self.x, self.nuisance = (roots[:, None] * each for each in (x, nuisance))
        self.y = roots * y
        self.members = [np.flatnonzero(clusters == label) for label in np.unique(clusters)]
        self.solver = self.solver_on(np.arange(len(y)))
        self.coef = self.solver @ self.y

    def solver_on(self, rows):
        basis = orth(self.nuisance[rows], 1e-10)
        return np.linalg.pinv(self.x[rows] - basis @ (basis.T @ self.x[rows]))

    def jackknife(self):
        """The covariance from a refit without each cluster."""
        others = [np.setdiff1d(np.arange(len(self.y)), rows) for rows in self.members]
        changes = np.array([self.solver_on(rows) @ self.y[rows] - self.coef for rows in others])
        return changes.T @ changes * (1 - 1 / len(others))

    def score_maps(self):
        """For each cluster, the matrix that takes the errors to its CR2 score."""
        basis = orth(np.hstack([orth(self.nuisance, 1e-10), orth(self.solver.T)]))
        annihilator = np.eye(len(self.y)) - basis @ basis.T
        maps = []
        for rows in self.members:
            values, vectors = np.linalg.eigh(annihilator[np.ix_(rows, rows)])
            vectors = vectors[:, values > 1e-10] / values[values > 1e-10] ** 0.25
            maps.append(self.solver[:, rows] @ vectors @ vectors.T @ annihilator[rows])
        return np.array(maps)

    def cr2(self):
        scores = self.score_maps() @ self.y
        return scores.T @ scores

    def hotelling(self, r):
        """Pustejovsky and Tipton's F for `r @ coef = 0`, and its denominator's df."""
        q = len(r)
        maps = r @ self.score_maps()
        mean = np.einsum("gsi,gti->st", maps, maps)
        maps = np.linalg.solve(np.linalg.cholesky(mean), maps)
        pairs = np.einsum("gsi,hti->ghst", maps, maps, optimize=True)
        variance = np.einsum("ghst,ghts", pairs, pairs) + np.sum(np.einsum("ghss->gh", pairs) ** 2)
        eta = q * (q + 1) / variance
        wald = r @ self.coef @ np.linalg.solve(r @ self.cr2() @ r.T, r @ self.coef) / q
        return wald * (eta - q + 1) / eta, eta - q + 1

    def satterthwaite(self):
        return np.array([self.hotelling(row[None])[1] for row in np.eye(len(self.coef))])
