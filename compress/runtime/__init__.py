"""A bundle in, SQL out. Nothing here imports torch."""
