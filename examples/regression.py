"""A multiple regression with its summary: what predicts employment in the United States?

Data: J. W. Longley (1967), annual figures for 1947 to 1962, as shipped with statsmodels.
"""

from statsmodels.datasets import longley

import orthofit as of

data = longley.load_pandas().data
x, y = data.drop(columns="TOTEMP"), data["TOTEMP"]

model = of.fit(x, y)
print(model.summary())

ax = model.plot(x, y)
ax.set(title="Longley's employment data", ylabel="total employment")
ax.figure.savefig("regression.png", dpi=90)
