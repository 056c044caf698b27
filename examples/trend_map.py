"""A map of trends: a line and an annual cycle for each cell of a grid. Needs xarray and matplotlib.

The data are simulated: forty years of monthly temperatures that warm fastest in the north.
"""

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr

import orthofit as of
import orthofit.xarray


def simulate() -> xr.DataArray:
    """Return the temperatures of a sea, with a third of them missing and none over land."""
    time = xr.DataArray(xr.date_range("1985", periods=480, freq="MS"), dims="time")
    axes = {"time": time, "lat": np.arange(-59, 60, 2.0), "lon": np.arange(1, 240, 2.0)}
    grid = xr.Dataset(coords=axes)
    rng, lat, lon = np.random.default_rng(0), grid.lat, grid.lon
    years = (grid.time - grid.time[0]) / np.timedelta64(1, "D") / 365.25
    cold_patch = np.exp(-(((lat + 25) / 16) ** 2) - ((lon - 190) / 35) ** 2)
    per_decade = 0.16 + lat / 400 - 0.35 * cold_patch
    climate = 28 * np.cos(np.radians(lat)) - lat / 12 * np.cos(2 * np.pi * years)
    sea = climate + per_decade * years / 10
    sea += rng.normal(0, 0.5, sea.shape)
    is_land = np.hypot((lat - 8) / 34, (lon - 70 - lat / 3) / 24) < 1
    return sea.where((rng.random(sea.shape) > 1 / 3) & ~is_land.broadcast_like(sea))


basis = of.Polynomial(1) + of.Fourier(365.25, 1)
fits = orthofit.xarray.fit(simulate(), "time", basis=basis, min_obs=120).sel(term="time", drop=True)
trend = (3652.5 * fits.coef).rename("trend (°C a decade)")
print(f"{int(trend.count()):,} cells, from {trend.min():.2f} to {trend.max():.2f} °C a decade")

figure, ax = plt.subplots(figsize=(9, 4.2), layout="constrained", subplot_kw={"facecolor": "0.75"})
trend.plot.pcolormesh(ax=ax, x="lon", y="lat")
doubtful = (fits.pvalue > 0.05).to_series().loc[lambda cells: cells].reset_index()
ax.plot(doubtful["lon"], doubtful["lat"], "k.", markersize=1.5)
ax.set(title="Simulated warming of a sea, 1985 to 2024 (dots: not significant at 5%)")
figure.savefig("trend_map.png", dpi=90)
