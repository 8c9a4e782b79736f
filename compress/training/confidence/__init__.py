"""Calibrating the confidence of answers."""
