"""Pick a polynomial degree and a ridge penalty for 30 noisy samples of a known curve."""

import matplotlib.pyplot as plt
import numpy as np

import orthofit as of

rng = np.random.default_rng(1)
x = rng.uniform(-1, 1, 30)
y = np.sin(4 * x) + 0.25 * rng.standard_normal(30)

degrees = [of.Polynomial(degree) for degree in range(1, 15)]
selection = of.cross_validate(x, y, basis=degrees, l2=[0, 1e-4, 1e-2, 1], cv="loo")
print(selection.best_params)

figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4.4), layout="constrained")
selection.plot(left).set_title("Too simple on the left, overfitted on the right")
selection.best.plot(x, y, right).set(title="The best candidate", xticks=[-1, 0, 1])
figure.savefig("selection.png", dpi=90)
