"""Plan search, surgery and healing."""
