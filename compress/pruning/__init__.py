"""Findings, candidate cuts, plans, trials and a choice; then the verdict."""
