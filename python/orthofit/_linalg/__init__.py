"""The functions of a matrix."""
