"""Least squares, Huber's loss and three quantiles: how does spending on food grow with income?

Data: E. Engel (1857), the budgets of 235 Belgian households, as shipped with statsmodels.
"""

import matplotlib.pyplot as plt
import numpy as np
from statsmodels.datasets import engel

import orthofit as of

households = engel.load_pandas().data
formula, quantiles = "foodexp ~ income", [0.1, 0.5, 0.9]
plain = of.fit(formula, data=households)
huber = of.fit(formula, data=households, loss="huber")
spread = of.fit(formula, data=households, quantile=quantiles)
print(of.compare({"least squares": plain, "Huber": huber, "quantiles": spread}))

grid = {"income": np.array([300.0, 5000.0])}
figure, ax = plt.subplots(figsize=(7.5, 4.8), layout="constrained")
is_held_down = huber.robust_weights(households) < 0.5
for rows, face, label in (
    (households[~is_held_down], "0.55", "household"),
    (households[is_held_down], "white", "Huber weight below 0.5"),
):
    ax.plot(rows.income, rows.foodexp, "o", ms=4, mfc=face, mec="0.35", mew=0.6, label=label)
ax.plot(grid["income"], plain.predict(grid), color="C3", label="least squares")
ax.plot(grid["income"], huber.predict(grid), color="C1", label="Huber")
for quantile, line, style in zip(quantiles, spread.predict(grid).T, (":", "--", "-."), strict=True):
    ax.plot(grid["income"], line, style, color="C0", label=f"quantile {quantile}")
ax.set(xlabel="income (francs a year)", ylabel="spending on food", title="Engel's households")
ax.legend(frameon=False)
figure.savefig("engel.png", dpi=90)
