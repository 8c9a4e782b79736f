"""Exact match, execution accuracy, error classes and confidence intervals."""
