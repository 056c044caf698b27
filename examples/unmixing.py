"""Unmixing: the share of three materials in each pixel of a noisy spectral image.

The scene and the spectra are made up, so the truth is known.
"""

import matplotlib.pyplot as plt
import numpy as np

import orthofit as of

rng, side = np.random.default_rng(0), 200
bands = np.linspace(0, 1, 60)[:, None]
spectra = 0.3 + 0.5 * np.exp(-(((bands - [0.35, 0.5, 0.6]) / 0.25) ** 2))
u, v = np.mgrid[0 : 1 : side * 1j, 0 : 1 : side * 1j]
amounts = np.maximum([np.sin(7 * u + 3 * v), np.cos(9 * u * v), 0.2 + 0 * u], 0).reshape(3, -1)
shares = amounts / amounts.sum(axis=0)
pixels = spectra @ shares + rng.normal(0, 0.08, (len(bands), side * side))

found = {
    "truth": shares,
    "least squares": of.solve(spectra, pixels).x,
    "not negative, summing to one": of.solve(
        spectra, pixels, bounds=(0, None), equals=(np.ones(3), 1)
    ).x,
}

_, axes = plt.subplots(1, 3, figsize=(9, 3.4), layout="constrained")
for ax, (name, x) in zip(axes, found.items(), strict=True):
    error = np.sqrt(np.mean((x - shares) ** 2))
    print(f"{name}: error {error:.3f}, {np.mean(x < 0):.0%} of the shares negative")
    ax.imshow(x[2].reshape(side, side), vmin=-0.3, vmax=1.3)
    ax.set(title=name, xticks=[], yticks=[], xlabel=f"error {error:.3f}" if error else "")
ax.figure.colorbar(ax.images[0], label="share of the third material", shrink=0.8)
plt.savefig("unmixing.png", dpi=80)
