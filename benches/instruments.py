"""The contest of two-stage least squares with fixed effects."""

from typing import Any

import numpy as np

from benches.contest import Contest

FORMULA = "y ~ w0 + w1 + w2 + w3 | worker + firm | x ~ z0 + z1"


def confounded_panel(rows: int) -> Any:
    """Ten rows to a worker and a thousand to a firm, at random. `x` shares a cause with `y`."""
    import pandas as pd

    rng = np.random.default_rng(0)
    worker, firm = rng.integers(rows // 10, size=rows), rng.integers(rows // 1000, size=rows)
    effects = rng.standard_normal(rows // 10)[worker] + rng.standard_normal(rows // 1000)[firm]
    w, z = rng.standard_normal((4, rows)), rng.standard_normal((2, rows))
    cause = rng.standard_normal(rows)
    x = z[0] + 0.5 * z[1] + w[0] + effects + cause
    y = 2 * x + w.sum(axis=0) + effects + cause + rng.standard_normal(rows)
    columns = {f"w{j}": column for j, column in enumerate(w)}
    columns |= {"z0": z[0], "z1": z[1], "x": x, "y": y, "worker": worker, "firm": firm}
    return pd.DataFrame(columns)


def two_stage(rows: int = 1_000_000) -> Contest:
    import pyfixest

    from orthofit import fit

    table = confounded_panel(rows)
    names = ["w0", "w1", "w2", "w3", "x"]

    def ours() -> Any:
        model = fit(FORMULA, data=table, cluster="firm")
        return model.coef, model.stderr

    def peer() -> Any:
        model = pyfixest.feols(FORMULA, table, vcov={"CRV1": "firm"})
        return model.coef()[names].to_numpy(), model.se()[names].to_numpy()

    return Contest(ours, peer, 1e-6)
