"""Carbon dioxide at Mauna Loa as a smooth trend with a season, from its dates and with its gaps.

Data: C. D. Keeling and T. P. Whorf, Scripps Institution of Oceanography, weekly from 1958 to 2001,
as shipped with statsmodels.
"""

from statsmodels.datasets import co2

import orthofit as of

record = co2.load_pandas().data.reset_index(names="date")

# Dates count as days. The residuals run in streaks, so errors may be related for up to a year.
formula = "co2 ~ smooth(date) + fourier(date, 365.2425, 3)"
model = of.fit(formula, data=record, missing="drop", cov_type="HAC", lags=52, time="date")
print(model.summary())

ax = model.plot(record)
ax.set(title="Mauna Loa: a smooth trend and three harmonics of the year", ylabel="CO₂ (ppm)")
ax.figure.savefig("co2.png", dpi=90)
