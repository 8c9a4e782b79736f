"""Records in, HTML and terminal tables out."""
