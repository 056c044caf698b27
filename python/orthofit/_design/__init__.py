"""What a model is before it has numbers, and how it reads its rows."""
