"""What `Database` needs of SQLite."""
