"""What the studies add up to."""
