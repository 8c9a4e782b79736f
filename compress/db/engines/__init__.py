"""The databases other than SQLite. Each module imports its libraries, so load it on demand."""
