"""What the report sets beside a plan: the paper's cuts, and simpler ways to prune."""
