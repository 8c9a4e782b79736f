"""Exact match, execution and paired intervals."""
