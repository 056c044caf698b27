"""The public functions that take a matrix, as opposed to a model and its data."""
