"""The HTTP app over a `Translator`. It needs no torch."""
