"""Make a T5 text-to-SQL model small and fast by first measuring what it does not need."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from compress.decoding.answer import Answer
from compress.errors import CompressError, CompressWarning, DatabaseUnavailable

if TYPE_CHECKING:
    from compress.runtime.translator import Translator

__all__ = ["Answer", "CompressError", "CompressWarning", "DatabaseUnavailable", "Translator"]

_DEMO = Path(__file__).parent / "demo"
DEMO_MODEL, DEMO_DATA = str(_DEMO / "t5-small-spider"), _DEMO / "large-data"


def __getattr__(name: str) -> Any:
    # Loaded on demand, so that scoring and the records work without onnxruntime.
    if name == "Translator":
        from compress.runtime.translator import Translator

        return Translator
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
