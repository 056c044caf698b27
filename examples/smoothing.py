"""A Whittaker smoother on a long signal with gaps. Generalised cross-validation chooses its weight.

The signal is made up, so the truth is known.
"""

import matplotlib.pyplot as plt
import numpy as np
from scipy import sparse

import orthofit as of

n = 200_000
rng = np.random.default_rng(0)
t = np.linspace(0, 10, n)
truth = np.sin(t**2 / 4) + np.exp(-(((t - 2) / 0.2) ** 2))
seen = truth + rng.normal(0, 0.5, n)
for start in (1.0, 4.4, 6.9, 8.6):
    seen[(t > start) & (t < start + 0.3)] = np.nan

# A row of weight 0 may hold NaN, and the penalty on curvature bridges the gaps.
curvature = sparse.diags([1.0, -2.0, 1.0], [0, 1, 2], (n - 2, n))
smooth = of.solve(sparse.eye(n), seen, weights=~np.isnan(seen), penalty=curvature, l2="gcv")
print(f"generalised cross-validation chose l2 = {smooth.l2:.2g}")
print(f"the smooth curve is off by {np.std(smooth.x - truth):.3f}, and the data by 0.5")

_, ax = plt.subplots(figsize=(8, 4), layout="constrained")
ax.plot(t[::20], seen[::20], ".", color="0.75", markersize=2, label="every twentieth measurement")
ax.plot(t, smooth.x, linewidth=2, label=f"smoothed, with l2 = {smooth.l2:.1e}")
ax.plot(t, truth, "--", color="black", linewidth=0.8, label="truth")
ax.set(title=f"{n:,} noisy points with four gaps", xlabel="t", ylim=(-3.4, 3))
ax.legend(loc="lower center", ncols=3, markerscale=4)
plt.savefig("smoothing.png", dpi=90)
