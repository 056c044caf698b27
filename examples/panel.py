"""A panel regression three ways, side by side: does investment follow market value?

Data: Y. Grunfeld (1958), eleven American firms from 1935 to 1954, as corrected by C. Kleiber and
A. Zeileis and shipped with statsmodels.
"""

from statsmodels.datasets import grunfeld

import orthofit as of

firms = grunfeld.load_pandas().data
slopes = "invest ~ value + capital"

fits = {
    "pooled": of.fit(slopes, data=firms),
    "within": of.fit(f"{slopes} | firm", data=firms, cluster="firm", cov_type="CR2"),
    "two-way": of.fit(f"{slopes} | firm + year", data=firms, cluster="firm", cov_type="CR2"),
}
print(of.anova(fits["pooled"], of.fit(f"{slopes} | firm", data=firms)), end="\n\n")

axes = fits["pooled"].plot_diagnostics(firms)
axes[0].figure.savefig("panel.png", dpi=90)

print(of.compare(fits))
