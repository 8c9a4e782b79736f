"""Constrained decoding: the search for an answer that SQLite accepts."""
