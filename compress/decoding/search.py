"""Choosing an answer: the greedy one, a beam, or a repair that is likely right."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from compress.data.prompt import Prompt
from compress.decoding.beam_scores import BeamScores
from compress.decoding.beam_search import beam_search, best_beam
from compress.decoding.confidence.coverage import coverage
from compress.decoding.confidence.features import Features, literal_doubt, model_doubt, structure
from compress.decoding.confidence.model import DEFAULT_WEIGHTS, confidence
from compress.decoding.constraints.guard import Guard
from compress.decoding.constraints.repair import Repair
from compress.decoding.greedy import GreedyDecoder
from compress.decoding.kv_tree import KVTree, OpenKVTree, TokenPath
from compress.decoding.literals.mentions import Mentions
from compress.decoding.literals.resolver import LiteralSources
from compress.decoding.postprocess import postprocess
from compress.decoding.prepared import PreparedDatabase
from compress.linking.features import QuestionFeatures
from compress.records.cuts import Decoding


@dataclass(frozen=True)
class Job:
    """One question, ready to be decoded."""

    greedy: GreedyDecoder
    whole: Prompt
    """Before the schema was filtered."""
    database: PreparedDatabase
    mentions: Mentions
    sources: LiteralSources | None
    evidence: QuestionFeatures
    shortlist: list[int]
    shortlist_logits: Callable[[np.ndarray, Sequence[int]], np.ndarray]


class Candidate:
    """A whole answer, as tokens and as SQL."""

    def __init__(
        self, job: Job, ids: Sequence[int], finals: Callable[[], np.ndarray], repaired: bool = False
    ) -> None:
        self._job, self.ids, self._finals, self.repaired = job, tuple(ids), finals, repaired
        vocabulary, database = job.greedy.vocabulary, job.database
        text = vocabulary.decode(list(ids))
        self._processed = postprocess(text, database.schema, vocabulary, job.sources)
        self.sql = self._processed.sql
        self.cut_off = ids[-1] != job.greedy.end
        self.error = "it is incomplete" if self.cut_off else database.compiler.error(self.sql)

    @cached_property
    def missing_cells(self) -> list[str]:
        """Those that the question names and the answer lacks."""
        return self._job.mentions.cells_missing_from(self.sql) if self._job.sources else []

    @cached_property
    def features(self) -> Features | None:
        if self.error:
            return None
        job, tokens = self._job, self._processed.tokens
        rivals = sorted({*job.shortlist, *self.ids})
        logits = job.shortlist_logits(self._finals(), rivals)
        features = {
            **model_doubt(logits, rivals, self.ids, job.greedy.vocabulary),
            **literal_doubt(self._processed, job.mentions),
            **structure(tokens, job.database.schema, job.database.profiles),
            **coverage(tokens, job.whole, job.mentions, job.evidence),
            "repaired": self.repaired,
        }
        return {name: float(value) for name, value in features.items()}

    @property
    def default_confidence(self) -> float:
        """Repairs are judged by it, so that calibrating a bundle never changes its SQL."""
        return confidence(self.features, DEFAULT_WEIGHTS)

    @property
    def warnings(self) -> Iterator[str]:
        if self.error and not self.cut_off:
            yield f"The SQL is not valid: {self.error}."
        if self._processed.literals:
            yield from self._processed.literals.warnings
        for cell in self.missing_cells:
            yield f"The SQL does not use {cell!r}, which is a value in the database."


def best_candidate(
    job: Job, decoding: Decoding, open_kv_tree: OpenKVTree, min_repair_confidence: float
) -> Candidate:
    """Goes on from the greedy answer. The decoder is opened again only if it is needed."""
    with ExitStack() as stack:
        kv_tree = cache(lambda: stack.enter_context(open_kv_tree()))

        def candidate(ids: TokenPath, repaired: bool) -> Candidate:
            paths = [ids[:length] for length in range(len(ids))]
            return Candidate(job, ids, lambda: kv_tree().finals(paths), repaired)

        greedy, width = job.greedy, decoding.beams
        if width > 1:
            search = (BeamScores(greedy, kv_tree(), width), width, greedy.end, greedy.limit)
            chosen = candidate(best_beam(*search, tuple(greedy.answer)), repaired=False)
        else:
            chosen = Candidate(job, greedy.answer, lambda: np.array(greedy.finals))
        if decoding.constrained and (chosen.error or chosen.missing_cells):
            other_beams = beam_search(*search)[1:] if width > 1 else []
            bar = max(min_repair_confidence, chosen.default_confidence)
            for ids in _alternatives(job, kv_tree(), chosen, other_beams):
                repair = candidate(ids, repaired=True)
                if not repair.error:
                    chosen = repair if repair.default_confidence >= bar else chosen
                    break
        _ = chosen.features  # It may need the decoder, which is about to close.
        return chosen


def _alternatives(
    job: Job, kv_tree: KVTree, failed: Candidate, beams: Sequence[TokenPath]
) -> Iterator[TokenPath]:
    yield from beams
    greedy, database = job.greedy, job.database

    def fault(sql: str) -> str | None:
        """A valid answer is only searched on from for the cells that it lacks."""
        lacks_cells = not failed.error and job.mentions.cells_missing_from(sql)
        return database.compiler.error(sql) or ("a named cell is missing" if lacks_cells else None)

    guard = Guard(fault, database.schema, greedy.vocabulary, failed.ids)
    repair = Repair(
        kv_tree, guard, greedy.vocabulary, failed.ids, greedy.limit, greedy.drafter, greedy.hold
    )
    if found := repair.search():
        yield found
