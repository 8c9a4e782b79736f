"""Syntax trees of queries: what may run, and how each dialect says what SQLite means."""
