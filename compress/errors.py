"""What the product raises and warns with."""


class CompressError(Exception):
    """Bad input. The message names the cause and is fit to show without a traceback."""


class CompressWarning(UserWarning):
    """An answer was given, but it was cut off at the length limit."""


def check_device(device: str) -> str:
    if device != "cpu":
        raise CompressError(f"This release runs on the CPU only, so it cannot use {device!r}.")
    return device
