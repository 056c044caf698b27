"""A model's columns: its bases, and what it remembers of its inputs."""
