"""A pruned model in, a bundle out."""
