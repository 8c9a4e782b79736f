"""Spider's exact set match, and its levels of hardness."""
