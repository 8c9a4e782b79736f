"""Schema linking: which tables and columns a question needs, and filtering the schema to them."""
