"""The held-out answers that the bundle broke or fixed."""

import re
from collections import Counter
from difflib import SequenceMatcher

from compress.records.prune_result import Changed, PruneResult
from compress.records.scores import ERROR_CLASSES, ErrorClass
from compress.report.table import Column, Table

MAX_LISTED = 150
"""Of the broken answers, and of the fixed ones. It keeps the page under 3 MB."""
_TOKEN = re.compile(r"\w+|\s+|\S")

Marked = list[tuple[str, bool]]
"""Stretches of a query, each with whether the other query lacks it."""


def listed(proof: PruneResult) -> list[Changed]:
    """The answers that the page lists, with the broken ones first."""
    broken = [answer for answer in proof.changed if not answer.fixed]
    fixed = [answer for answer in proof.changed if answer.fixed]
    return broken[:MAX_LISTED] + fixed[:MAX_LISTED]


def error_counts(proof: PruneResult) -> list[tuple[ErrorClass, int]]:
    """How many broken answers have each class of error, the commonest first."""
    return Counter(error for answer in proof.changed for error in answer.errors).most_common()


def differences(before: str, after: str) -> tuple[Marked, Marked]:
    """Marks the words in which two queries differ."""
    old, new = _TOKEN.findall(before), _TOKEN.findall(after)
    # Spaces are junk: one that matched would cut a changed phrase in two.
    matcher = SequenceMatcher(str.isspace, old, new, autojunk=False)
    marked_old, marked_new = [], []
    for operation, old_start, old_end, new_start, new_end in matcher.get_opcodes():
        marked_old.append(("".join(old[old_start:old_end]), operation != "equal"))
        marked_new.append(("".join(new[new_start:new_end]), operation != "equal"))
    return marked_old, marked_new


def table(proof: PruneResult) -> Table:
    names = ("outcome", "database", "question", "gold", "baseline", "bundle", "errors")
    rows = [
        [
            "fixed" if answer.fixed else "broken",
            answer.database,
            answer.question,
            answer.gold,
            answer.clean,
            answer.pruned,
            "; ".join(ERROR_CLASSES[error] for error in answer.errors),
        ]
        for answer in listed(proof)
    ]
    return Table("changed-answers", [Column(name) for name in names], rows)
