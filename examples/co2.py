"""Carbon dioxide at Mauna Loa as a smooth trend with a season, from its dates and with its gaps.

Data: C. D. Keeling and T. P. Whorf, Scripps Institution of Oceanography, weekly from 1958 to 2001,
as shipped with statsmodels.
"""

from statsmodels.datasets import co2

import orthofit as of

record = co2.load_pandas().data.reset_index(names="date")

# Dates count as days.
model = of.fit("co2 ~ smooth(date) + fourier(date, 365.2425, 3)", data=record, missing="drop")
print(model.summary())

ax = model.plot(record)
ax.set(title="Mauna Loa: a smooth trend and three harmonics of the year", ylabel="CO₂ (ppm)")
ax.figure.savefig("co2.png", dpi=90)
