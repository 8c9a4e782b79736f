"""What the product raises and warns with."""


class CompressError(Exception):
    """Bad input. The message names the cause and is fit to show without a traceback."""


class DatabaseUnavailable(CompressError):
    """A database cannot be reached at present."""


class CompressWarning(UserWarning):
    """An answer was given, but something about it needs the caller's attention."""
