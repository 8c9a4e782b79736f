"""A database: its schema, its cells and guarded queries. No other package connects to one."""
