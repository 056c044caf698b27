"""The sparse matrices that people have. Each of the `PATTERNS` takes a generator, and a size near
the number of unknowns."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from scipy.interpolate import BSpline

Generator = np.random.Generator


def from_columns(columns: Any, values: Any, width: int) -> Any:
    """The matrix whose row ``i`` has ``values[i]`` in ``columns[i]``. Repeated entries add up."""
    rows = np.repeat(np.arange(len(columns)), columns.shape[1])
    values = np.broadcast_to(values, columns.shape).ravel().astype(float)
    places = rows.astype(np.int32), columns.ravel().astype(np.int32)
    return sparse.csr_array((values, places), (len(columns), width))


def zipf(rng: Generator, count: int, shape: Any) -> Any:
    """Draws below ``count``, of which number ``j`` has a chance in proportion to 1 / (j + 1)."""
    chances = 1 / np.arange(1, count + 1)
    return rng.choice(count, shape, p=chances / chances.sum())


def one_hot(
    rng: Generator, rows: int, factors: Sequence[int], is_skewed: bool = False, numbers: int = 0
) -> Any:
    """Dummies for ``factors`` of so many levels, and some columns of ``numbers``."""
    blocks = []
    for levels in factors:
        codes = zipf(rng, levels, rows) if is_skewed else rng.integers(levels, size=rows)
        codes = np.unique(codes, return_inverse=True)[1]
        blocks.append(from_columns(codes[:, None], 1, codes.max() + 1))
    measured = rng.lognormal(size=(rows, numbers)) * 10.0 ** np.arange(numbers)
    return sparse.hstack([*blocks, sparse.csr_array(measured)], "csr")


def network(rng: Generator, nodes: int, edges_per_node: float = 3, has_hubs: bool = False) -> Any:
    """The incidence matrix of a random network, with a row for each edge."""
    edges = int(edges_per_node * nodes)
    tails = zipf(rng, nodes, edges) if has_hubs else rng.integers(nodes, size=edges)
    heads = (tails + rng.integers(1, nodes, size=edges)) % nodes
    return from_columns(np.column_stack([tails, heads]), [1, -1], nodes)


def flow(rng: Generator, nodes: int, edges_per_node: float) -> Any:
    """The incidence matrix of a random network, with a row for each node."""
    return sparse.csr_array(network(rng, nodes, edges_per_node).T)


def differences(length: int, order: int = 1) -> Any:
    matrix = sparse.eye(length, format="csr")
    for _ in range(order):
        matrix = matrix[1:] - matrix[:-1]
    return sparse.csr_array(matrix)


def mesh(size: int, dimensions: int = 2) -> Any:
    """The differences along each axis of a regular grid."""
    side = round(size ** (1 / dimensions))
    along_axis = (
        sparse.kron(
            sparse.kron(sparse.eye(side**axis), differences(side)),
            sparse.eye(side ** (dimensions - 1 - axis)),
        )
        for axis in range(dimensions)
    )
    return sparse.csr_array(sparse.vstack(list(along_axis), "csr"))


def inpainting(rng: Generator, size: int) -> Any:
    """A twentieth of the pixels of an image, above the image's Laplacian."""
    gradient = mesh(size)
    pixels = gradient.shape[1]
    seen = from_columns(rng.choice(pixels, (pixels // 20, 1), replace=False), 1, pixels)
    return sparse.csr_array(sparse.vstack([seen, gradient.T @ gradient], "csr"))


def bag_of_words(rng: Generator, documents: int, words: int, length: int = 30) -> Any:
    return from_columns(zipf(rng, words, (documents, length)), 1, words)


def tf_idf(rng: Generator, documents: int, words: int) -> Any:
    counts = bag_of_words(rng, documents, words)
    counts = counts[:, np.flatnonzero(counts.sum(axis=0))]
    weighted = counts * np.log(documents / (counts > 0).sum(axis=0) + 1)
    return sparse.csr_array(weighted / np.sqrt((weighted**2).sum(axis=1))[:, None])


def spline_basis(points: Any, count: int) -> Any:
    """``count`` cubic B-splines on even knots, at ``points`` from 0 to 1."""
    knots = np.concatenate([[0] * 3, np.linspace(0, 1, count - 2), [1] * 3])
    return BSpline.design_matrix(points, knots, 3)


def spline_surface(rng: Generator, size: int, count: int) -> Any:
    """About ``size`` bicubic splines, at ``count`` scattered points."""
    side = round(size**0.5)
    first, second = (spline_basis(rng.random(count), side) for _ in range(2))
    columns = side * first.indices.reshape(-1, 4, 1) + second.indices.reshape(-1, 1, 4)
    values = first.data.reshape(-1, 4, 1) * second.data.reshape(-1, 1, 4)
    return from_columns(columns.reshape(count, 16), values.reshape(count, 16), side**2)


def tomography(size: int, angles_per_side: float = 1.5) -> Any:
    """Parallel projections of a square image. Each pixel is shared between two detectors."""
    side = round(size**0.5)
    detectors = int(1.5 * side) + 2
    angles = np.linspace(0, np.pi, int(angles_per_side * side), endpoint=False)
    x, y = (axis.reshape(-1, 1) - (side - 1) / 2 for axis in np.indices((side, side)))
    position = x * np.cos(angles) + y * np.sin(angles) + (detectors - 1) / 2
    below = np.floor(position).astype(int) + detectors * np.arange(len(angles))
    shares = np.hstack([1 - position % 1, position % 1])
    rays = from_columns(np.hstack([below, below + 1]), shares, detectors * len(angles))
    return sparse.csr_array(rays.T)


def _table(rng: Generator, size: int, **options: Any) -> Any:
    return one_hot(rng, 4 * size, (3 * size // 4, size // 4, 12), **options)


PATTERNS: dict[str, Callable[[Generator, int], Any]] = {
    "one-hot table": _table,
    "one-hot table, with an intercept": _table,
    "skewed one-hot table, with an intercept": partial(_table, is_skewed=True),
    "one-hot table and numbers, with an intercept": partial(_table, numbers=4),
    "network": network,
    "network with hubs": lambda rng, size: network(rng, size, has_hubs=True),
    "network in many pieces": lambda rng, size: network(rng, size, 1),
    "flow on a network": lambda rng, size: flow(rng, size, 3),
    "flow on a network in many pieces": lambda rng, size: flow(rng, size, 1.2),
    "plane mesh": lambda rng, size: mesh(size),
    "flow on a plane mesh": lambda rng, size: sparse.csr_array(mesh(size).T),
    "solid mesh": lambda rng, size: mesh(size, 3),
    "inpainting": inpainting,
    "tall bag of words": lambda rng, size: bag_of_words(rng, 2 * size, size // 3),
    "wide bag of words": lambda rng, size: bag_of_words(rng, size // 3, size),
    "wide tf-idf, with an intercept": lambda rng, size: tf_idf(rng, size // 3, size),
    "spline curve": lambda rng, size: spline_basis(rng.random(20 * size), size),
    "spline surface": lambda rng, size: spline_surface(rng, size // 5, 4 * size),
    "tomography": lambda rng, size: tomography(size // 20),
    "tomography from few angles": lambda rng, size: tomography(size // 20, 0.25),
}
"""A pattern that is named "with an intercept" is fitted by `LinearRegression`."""
