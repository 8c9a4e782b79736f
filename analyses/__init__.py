"""One module for each study: a model and its questions in, a typed record out."""

from collections.abc import Callable

from analyses import attention, end_to_end, fusion, heads
from compress.model.lab import Lab
from compress.records.analysis import Study

STUDIES: dict[str, Callable[[Lab], Study]] = {
    "attention": attention.study,
    "heads": heads.study,
    "fusion": fusion.study,
    "end-to-end": end_to_end.study,
}
