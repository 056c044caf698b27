"""M-estimates, quantiles' errors and York's fit, as their definitions state them, in NumPy."""

import numpy as np
from numpy.linalg import inv, lstsq, norm
from scipy.optimize import linprog
from scipy.stats import norm as normal

TUNING = {"huber": 1.345, "bisquare": 4.685}


def robust_weight(u, loss, tuning=None):
    size = np.abs(u) / (tuning or TUNING[loss])
    return 1 / np.maximum(size, 1) if loss == "huber" else (1 - np.minimum(size, 1) ** 2) ** 2


def scale_of(residuals):
    return np.median(np.abs(residuals)) / 0.6745


def m_estimate(a, y, loss, tuning=None, l2=0.0):
    """Plain reweighting of rows that hold the roots of their weights. `l2` is for each column."""
    ridge = np.diag(np.sqrt(np.broadcast_to(l2, a.shape[1])))

    def weighted_fit(roots):
        rows = np.vstack([roots[:, None] * a, ridge])
        return lstsq(rows, np.append(roots * y, np.zeros(len(ridge))))[0]

    coef = weighted_fit(np.ones(len(y))) if loss == "huber" else m_estimate(a, y, "huber", l2=l2)
    for step in range(2000):
        residuals, last = y - a @ coef, coef
        coef = weighted_fit(robust_weight(residuals / scale_of(residuals), loss, tuning) ** 0.5)
        if step > 200:
            # Whole steps can swing between two points for ever.
            coef = last + (coef - last) / 4
        if norm(a @ (coef - last)) < 1e-11 * scale_of(residuals):
            return coef
    raise AssertionError("the reference did not settle")


def m_covariance(a, y, coef, loss, tuning=None):
    (n, p), residuals, limit = a.shape, y - a @ coef, tuning or TUNING[loss]
    u = residuals / scale_of(residuals)
    square = np.minimum(np.abs(u) / limit, 1) ** 2
    slope = 1.0 * (square < 1) if loss == "huber" else (1 - square) * (1 - 5 * square)
    kappa = 1 + p * slope.var(ddof=1) / (n * slope.mean() ** 2)
    variance = np.sum((residuals * robust_weight(u, loss, tuning)) ** 2) / (n - p)
    return variance * (kappa / slope.mean()) ** 2 * inv(a.T @ a)


def quantile_fit(a, y, quantile):
    """From the dual program, on rows that have been multiplied by their weights."""
    bounds = (quantile - 1, quantile)
    return -linprog(-y, A_eq=a.T, b_eq=np.zeros(a.shape[1]), bounds=bounds).eqlin.marginals


def quantile_covariance(a, y, quantile):
    x = normal.ppf(quantile)
    h = (normal.ppf(0.975) ** 2 * 1.5 * normal.pdf(x) ** 2 / (2 * x * x + 1) / len(y)) ** (1 / 3)
    while not h < quantile < 1 - h:
        h /= 2
    gaps = a @ (quantile_fit(a, y, quantile + h) - quantile_fit(a, y, quantile - h))
    densities = np.where(gaps > 1e-9, 2 * h / np.maximum(gaps, 1e-9), 0)
    bread = inv((a.T * densities) @ a)
    return quantile * (1 - quantile) * bread @ a.T @ a @ bread


def nearest_points(a, y, coef, sigma, sigma_a):
    """The weight of each row, its residual, and the design at the plane's nearest point."""
    weights, residuals = 1 / (sigma**2 + (sigma_a**2 * coef**2).sum(axis=-1)), y - a @ coef
    return weights, residuals, a + (weights * residuals)[:, None] * coef * sigma_a**2


def nearest_plane(a, y, sigma, sigma_a):
    """Gauss-Newton from least squares. Returns the coefficients and their covariance."""
    coef = lstsq(a, y)[0]
    for _ in range(2000):
        weights, residuals, points = nearest_points(a, y, coef, sigma, sigma_a)
        covariance = inv((points.T * weights) @ points)
        step = covariance @ points.T @ (weights * residuals)
        coef = coef + step
        if norm(step) < 1e-13 * norm(coef):
            return coef, covariance
    raise AssertionError("the reference did not settle")
