"""An event study: half of the shops adopt a new till in 2015, and their sales then rise.

The data are simulated. The true effect is zero before 2015, and then grows by 0.5 a year up to 1.5.
"""

import numpy as np

import orthofit as of

rng = np.random.default_rng(3)
shop, year = np.divmod(np.arange(300 * 12), 12)
year += 2009
treated = shop % 2
t = year - 2015
effect = treated * np.clip(0.5 * (t + 1), 0, 1.5)
sales = rng.normal(size=300)[shop] + 0.2 * t + effect + rng.normal(size=len(shop))
shops = {"shop": shop, "year": year, "t": t, "treated": treated, "sales": sales}

model = of.fit("sales ~ C(t, ref=-1):treated | shop + year", data=shops, cluster="shop")
print(model.summary())

ax = model.plot_coef()
ax.set_xlabel("years since the new till")
ax.figure.savefig("event_study.png", dpi=90)
