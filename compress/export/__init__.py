"""A pruned model in, files out. Each format has a subpackage."""
