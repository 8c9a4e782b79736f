"""Pruning for files that other libraries open, with none of our code."""
