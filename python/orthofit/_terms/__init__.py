"""The terms of a model: bases, levels and their products. The core makes their columns."""
