"""Literals are copied from a cell or from the question, and never guessed."""
