"""Checkpoint loading, the T5 forward pass and interventions."""
