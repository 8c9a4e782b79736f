"""A pruned model in transformers' own T5 class."""
