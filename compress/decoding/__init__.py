"""From a decoder's states to SQL: greedy, speculative and beam search, constraints and literals."""
