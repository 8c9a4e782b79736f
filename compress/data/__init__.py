"""Data sets, the model's input and target with their token spans, and the value index."""
