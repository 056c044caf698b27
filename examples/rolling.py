"""A rolling regression: how much has unemployment risen when output has fallen (Okun's law)?

Data: quarterly United States figures for 1959 to 2009, from the Federal Reserve Bank of St. Louis
and the Bureau of Labor Statistics, as shipped with statsmodels.
"""

import numpy as np
import pandas as pd
from statsmodels.datasets import macrodata

import orthofit as of

economy = macrodata.load_pandas().data
economy.index = pd.date_range("1959", periods=len(economy), freq="QS", name="end of the window")
economy["growth"] = 100 * np.log(economy["realgdp"]).diff()

fits = of.rolling("unemp.diff() ~ growth", data=economy, window=40, missing="drop")
print(fits.to_frame().dropna().iloc[::32].round(2))

axes = fits.plot()
axes[0].set_title("Change in unemployment against growth, over ten years")
axes[0].figure.savefig("rolling.png", dpi=90)
