"""Speculative decoding: drafts of how an answer goes on, and the output shortlist."""
