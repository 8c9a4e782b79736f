"""Checkpoint files, read into our layout and written back."""
