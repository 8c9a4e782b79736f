"""Work on several threads, or on several processes under accelerate."""
