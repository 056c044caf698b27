"""Forecast two solar cycles from nine lags, and compare with what happened.

Data: yearly sunspot numbers for 1700 to 2008, from the US National Geophysical Data Center, as
shipped with statsmodels.
"""

import matplotlib.pyplot as plt
import numpy as np
from statsmodels.datasets import sunspots

import orthofit as of

series = sunspots.load_pandas().data.set_index("YEAR")["SUNACTIVITY"]
past, future = series.loc[:1986], series.loc[1987:]

forecast = of.autoregress(past, 9).forecast(len(future))
print(f"Mean absolute error over {len(future)} years: {np.abs(forecast - future).mean():.1f}")
print(f"Forecasting the mean instead: {np.abs(past.mean() - future).mean():.1f}")

figure, ax = plt.subplots(figsize=(6.4, 3.6), layout="constrained")
ax.plot(series.loc[1920:], ".-", color="0.4", linewidth=0.8, label="observed")
ax.plot(future.index, forecast, linewidth=2, label="forecast from 1986")
ax.set(title="Sunspots: an autoregression on nine lags", xlabel="year", ylabel="sunspot number")
ax.legend(loc="upper left")
figure.savefig("sunspots.png", dpi=90)
