"""Which heads and channels go next: those that do the least for the time that they take."""
