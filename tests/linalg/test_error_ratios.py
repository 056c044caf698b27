"""Shape x rank x scale x layout x dtype, all held to LAPACK's test threshold."""

import numpy as np
import pytest

import orthofit as of
from support import (
    DTYPES,
    LAYOUTS,
    Reference,
    gaussian,
    low_rank_integers,
    seeded,
    with_condition,
)

# Rows, columns and right-hand sides; None is a vector.
SHAPES = [
    (1, 1, None),
    (5, 1, None),
    (1, 5, 2),
    (2, 2, None),
    (3, 2, 1),
    (20, 3, None),
    (7, 7, 3),
    (13, 11, None),
    (4, 9, None),
    (100, 5, None),
    (129, 17, 2),
    (65, 65, None),
    (33, 67, 5),
    (513, 9, 70),
    (12, 4, 301),
    (4099, 3, None),
    (6007, 13, 2),
    (40_001, 6, None),
    (1201, 70, None),
    (300, 200, None),
    (131, 140, 3),
    (11, 3001, 2),
]
RANKS = ["full", "ill-conditioned", "deficient"]
SCALES = {"unit": 0, "huge": 1, "tiny": -1}

# Above this many entries a cell tries two layouts, drawn at random, and not every one.
ALL_LAYOUTS_UP_TO = 5000

pytestmark = [
    pytest.mark.parametrize("dtype", DTYPES),
    pytest.mark.parametrize("scale", SCALES),
    pytest.mark.parametrize(
        ("shape", "kind"),
        [
            (shape, kind)
            for shape in SHAPES
            for kind in RANKS
            if kind == "full" or min(shape[:2]) > 1
        ],
        ids=str,
    ),
    # At the huge scale the residual's square is out of range.
    pytest.mark.filterwarnings("ignore:overflow:RuntimeWarning"),
]


class Cell:
    """One problem of the grid. Both sides are scaled by a power of two, so x is unchanged."""

    def __init__(self, shape, kind, scale, dtype):
        rng = seeded(shape, kind, scale, dtype)
        m, n, k = shape
        single = np.finfo(dtype).bits == 32
        self.rank, spread = min(m, n), 1.0
        if kind == "deficient":
            self.rank = 2 * min(m, n) // 3
            a = low_rank_integers(rng, (m, n), self.rank, dtype)
        elif kind == "ill-conditioned":
            # A large residual would square the condition number and make the check lax.
            spread = 1e-3 if single else 1e-9
            a = with_condition(rng, (m, n), 1 / spread, dtype)
        else:
            a = with_condition(rng, (m, n), 5, dtype)
        tail = () if k is None else (k,)
        b = a @ gaussian(rng, (n, *tail), dtype) + spread * gaussian(rng, (m, *tail), dtype)

        self.factor = 2.0 ** (SCALES[scale] * (80 if single else 960))
        self.a, self.b = a * self.factor, b * self.factor
        self.x_shape = (n, *tail)
        self.reference = Reference(a, b, self.rank)
        self.layouts = list(rng.permutation(list(LAYOUTS)))
        if a.size + b.size > ALL_LAYOUTS_UP_TO:
            del self.layouts[2:]

    def laid_out(self, layout):
        return LAYOUTS[layout](self.a), LAYOUTS[layout](self.b)


def test_lstsq(shape, kind, scale, dtype):
    cell = Cell(shape, kind, scale, dtype)
    has_residuals = cell.rank == shape[1] < shape[0]
    for layout in cell.layouts:
        x, residuals, rank, s = of.lstsq(*cell.laid_out(layout))
        assert (rank, x.shape, x.dtype) == (cell.rank, cell.x_shape, dtype), layout
        assert residuals.shape == ((shape[2] or 1) if has_residuals else 0,), layout
        assert np.all(np.diff(s) <= 0), layout
        rss = residuals if has_residuals and scale == "unit" else None
        cell.reference.check(x, s=s.astype(float) / cell.factor, rss=rss, label=layout)


def test_solve(shape, kind, scale, dtype):
    cell = Cell(shape, kind, scale, dtype)
    options = [{}, {"method": "svd"}, {"refine": False}]
    if kind != "deficient":
        options.append({"method": "qr"})
    for turn in range(max(len(options), len(cell.layouts))):
        layout, option = cell.layouts[turn % len(cell.layouts)], options[turn % len(options)]
        label = f"{layout} {option}"
        found = of.solve(*cell.laid_out(layout), **option)
        assert (found.rank, found.x.shape, found.x.dtype) == (cell.rank, cell.x_shape, dtype), label
        cell.reference.check(found.x, rss=found.rss if scale == "unit" else None, label=label)
