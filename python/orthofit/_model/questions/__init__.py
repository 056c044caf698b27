"""Questions to a fit. Each becomes linear functions of the coefficients, which the core answers."""
