"""Data sets, schemas, serialisation with token spans, and the value index."""
