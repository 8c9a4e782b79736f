"""Decoding with a checkpoint in torch."""
