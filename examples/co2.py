"""Trend and season in the carbon dioxide at Mauna Loa: dates, gaps and a sum of bases.

Data: C. D. Keeling and T. P. Whorf, Scripps Institution of Oceanography, weekly from 1958 to 2001,
as shipped with statsmodels.
"""

import numpy as np
from statsmodels.datasets import co2

import orthofit as of

record = co2.load_pandas().data["co2"]
basis = of.Polynomial(3) + of.Fourier(365.2425, 3)  # dates count as days

model = of.fit(record.index, record, basis=basis, missing="drop")
coef = dict(zip(model.names, model.coef, strict=True))
print(f"{model.nobs:,} of {len(record):,} weeks; residual standard deviation {model.sigma:.2f} ppm")
print(f"Amplitude of the yearly wave: {np.hypot(coef['sin 1'], coef['cos 1']):.2f} ppm")

ax = model.plot(record.index, record)
ax.set(title="Mauna Loa: a cubic trend and three harmonics of the year", ylabel="CO₂ (ppm)")
ax.figure.axes[-1].set_xlabel("year")
ax.figure.savefig("co2.png", dpi=90)
