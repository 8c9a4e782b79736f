"""Supervised fine-tuning on a user's questions."""
