"""An unbalanced two-way experiment, from its table of terms to its plot of means.

The data are simulated: three fertilisers on two soils, with the rain that each plot had. Fewer
plots of clay got compost, so the raw means of the fertilisers would mislead.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import orthofit as of

cells = [
    # The soil, the fertiliser, the number of plots and their true mean.
    ("clay", "none", 12, 4.0),
    ("clay", "compost", 4, 4.6),
    ("clay", "nitrate", 9, 5.6),
    ("sand", "none", 5, 2.6),
    ("sand", "compost", 13, 4.3),
    ("sand", "nitrate", 7, 3.5),
]
rng = np.random.default_rng(1)
plots = pd.DataFrame(cells, columns=["soil", "fertiliser", "count", "mean"])
plots = plots.loc[plots.index.repeat(plots["count"])].reset_index(drop=True)
plots["fertiliser"] = pd.Categorical(plots["fertiliser"], ["none", "compost", "nitrate"])
plots["rain"] = rng.normal(600, 60, len(plots)).round()
plots["crop"] = plots["mean"] + (plots["rain"] - 600) / 200 + rng.normal(0, 0.4, len(plots))

model = of.fit("crop ~ fertiliser * soil + rain", data=plots)
means = model.means("fertiliser", plots, by="soil")
print(model.anova(), means, means.pairs(), sep="\n\n")

_, (left, right) = plt.subplots(1, 2, figsize=(10.5, 4.2), layout="constrained")
means.plot(left)
means.pairs().plot(right)
plt.savefig("experiment.png", dpi=90)
