"""Models: fitting them, streaming them and choosing between them."""
