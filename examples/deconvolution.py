"""Deconvolution: two peaks that an instrument has blurred into one.

The signal is made up, so the truth is known.
"""

import matplotlib.pyplot as plt
import numpy as np

import orthofit as of

t = np.linspace(0, 1, 200)
truth = np.exp(-(((t - 0.42) / 0.04) ** 2)) + 0.6 * np.exp(-(((t - 0.56) / 0.05) ** 2))
blur = np.exp(-(((t[:, None] - t) / 0.08) ** 2))
blur /= blur.sum(axis=1).max()
seen = blur @ truth + np.random.default_rng(0).normal(0, 0.005, len(t))

curvature = np.diff(np.eye(len(t)), 2, axis=0)
smooth = of.solve(blur, seen, penalty=curvature, l2="gcv")
positive = of.solve(blur, seen, penalty=curvature, l2="gcv", bounds=(0, None))
print(f"generalised cross-validation chose l2 = {smooth.l2:.3g}")

_, ax = plt.subplots(figsize=(8, 4), layout="constrained")
ax.fill_between(t, truth, color="0.85", label="truth")
ax.plot(t, seen, ".", color="0.4", markersize=3, label="measured")
ax.plot(t, smooth.x, label="penalty on curvature")
ax.plot(t, positive.x, label="and not negative")
ax.set(title="Two peaks, recovered from one", xlabel="t")
ax.legend()
plt.savefig("deconvolution.png", dpi=90)
