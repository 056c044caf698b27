"""A regression with categories, on a table just as pandas reads it: how do firms invest?

Data: Y. Grunfeld (1958), eleven American firms from 1935 to 1954, as corrected by C. Kleiber and
A. Zeileis and shipped with statsmodels.
"""

from importlib.resources import files

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import orthofit as of

table = pd.read_csv(str(files("statsmodels.datasets.grunfeld") / "grunfeld.csv"))

model = of.fit("np.log(invest) ~ np.log(value) + C(firm, ref='IBM')", data=table)
print(model.summary())

_, ax = plt.subplots(figsize=(8, 4.8), layout="constrained")
ax.set_prop_cycle(color=[plt.get_cmap("tab20")(i) for i in [*range(0, 20, 2), 1]])
for firm, rows in table.sort_values("value").groupby("firm"):
    (line,) = ax.loglog(rows["value"], np.exp(model.predict(rows)), label=firm)
    ax.loglog(rows["value"], rows["invest"], ".", color=line.get_color())
ax.set(title="One slope, and a level for each firm", xlabel="market value", ylabel="investment")
ax.figure.legend(loc="outside right upper", fontsize="small")
plt.savefig("categories.png", dpi=90)
