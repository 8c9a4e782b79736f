"""From a question to an answer, on any backend: values, schema filter, decoding, confidence."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import chain
from typing import Protocol

import numpy as np

from compress.data.serialise import TRAINED_INPUT_TOKENS, checked_question
from compress.data.tokens import MAX_NEW_TOKENS, Vocabulary
from compress.db.schema import Schema
from compress.db.source import Location
from compress.decoding.answer import Answer, Outcome
from compress.decoding.confidence.model import DEFAULT_WEIGHTS, confidence
from compress.decoding.greedy import DecodeState, GreedyDecoder
from compress.decoding.kv_tree import OpenKVTree
from compress.decoding.literals.hold import StringHold
from compress.decoding.literals.mentions import Mentions
from compress.decoding.literals.resolver import LiteralSources
from compress.decoding.literals.respelling import respell
from compress.decoding.prepared import DatabaseCache, PreparedDatabase
from compress.decoding.search import Candidate, Job, best_candidate
from compress.decoding.speculative.drafter import Drafter, LanguageModel
from compress.decoding.speculative.head_model import Encoded, HeadModel
from compress.decoding.speculative.lexicon import Lexicon
from compress.decoding.speculative.ngram_model import NgramModel
from compress.linking.features import word_embedder
from compress.linking.filtering import filter_schema
from compress.linking.linker import Linker
from compress.records.cuts import GREEDY, Decoding, Focus, Matching
from compress.records.draft_head import DraftHead
from compress.records.manifest import ConfidenceWeights, DraftModel

MIN_REPAIR_CONFIDENCE = 0.4
"""Below it, a visible error is worth more than a repair. Of those above it, 3 in 5 are right."""

Request = tuple[str, Location, Schema | None]
"""A question and its database. The schema stands in for the database's own."""


class DecoderBackend(Protocol):
    """A model that decodes: a bundle's graphs, or a checkpoint in torch."""

    batch: int
    """How many questions it takes at once."""
    min_draft_prob: float
    """Of a drafted token being right, below which it does not pay."""
    start: int
    end: int

    def decode(self, states: Sequence[DecodeState]) -> list[OpenKVTree]:
        """Runs each to its end, and gives a way to go on from its answer."""

    def shortlist_logits(self, finals: np.ndarray, tokens: Sequence[int]) -> np.ndarray: ...

    def embeddings(self, tokens: Sequence[int]) -> np.ndarray: ...


@dataclass(frozen=True)
class Settings:
    decoding: Decoding = GREEDY
    matching: Matching = "exact"
    focus: Focus | None = None
    literals: bool = True
    shortlist: bool = True
    drafts: bool = True
    draft_head: bool = True
    limit: int = MAX_NEW_TOKENS
    weights: ConfidenceWeights = DEFAULT_WEIGHTS
    min_repair_confidence: float = MIN_REPAIR_CONFIDENCE


@dataclass(frozen=True)
class EngineOptions:
    """What a caller changes in a model's settings. None leaves a setting as it is."""

    matching: Matching | None = None
    beams: int | None = None
    constrained: bool | None = None
    literals: bool | None = None
    limit: int = MAX_NEW_TOKENS
    min_repair_confidence: float = MIN_REPAIR_CONFIDENCE
    shortlist: bool = True
    drafts: bool = True
    draft_head: bool = True
    focus: bool = True
    """A benchmark turns these four off to see what each gives."""

    def applied_to(self, settings: Settings) -> Settings:
        return replace(
            settings,
            decoding=settings.decoding.overridden(self.beams, self.constrained),
            matching=self.matching or settings.matching,
            focus=settings.focus if self.focus else None,
            literals=settings.literals if self.literals is None else self.literals,
            shortlist=settings.shortlist and self.shortlist,
            drafts=settings.drafts and self.drafts,
            draft_head=settings.draft_head and self.draft_head,
            limit=self.limit,
            min_repair_confidence=self.min_repair_confidence,
        )


class Pipeline:
    def __init__(
        self,
        backend: DecoderBackend,
        vocabulary: Vocabulary,
        draft_model: DraftModel,
        settings: Settings,
        draft_head: DraftHead | None = None,
    ) -> None:
        self.backend, self.vocabulary = backend, vocabulary
        self._draft_model, self._draft_head, self._settings = draft_model, draft_head, settings
        self._linker = linker = Linker(draft_model, word_embedder(vocabulary, backend.embeddings))
        self.databases = DatabaseCache(
            lambda path, schema: PreparedDatabase(
                path, schema, vocabulary, linker, settings.matching
            )
        )

    def answer(self, question: str, database: Location, schema: Schema | None = None) -> Outcome:
        return self._answer_together([(question, database, schema)])[0]

    def answer_many(self, requests: Sequence[Request], streams: int) -> Iterator[Outcome]:
        """One question to a core beats splitting each over all, so give the backend one thread."""
        size = self.backend.batch
        groups = [requests[start : start + size] for start in range(0, len(requests), size)]
        if streams == 1:
            yield from chain.from_iterable(map(self._answer_together, groups))
            return
        pool = ThreadPoolExecutor(streams)
        try:
            yield from chain.from_iterable(pool.map(self._answer_together, groups))
        finally:
            pool.shutdown(cancel_futures=True)

    def _answer_together(self, requests: Sequence[Request]) -> list[Outcome]:
        jobs, decoding = [self._job(*request) for request in requests], self._settings.decoding
        tree_openers = self.backend.decode([job.greedy for job in jobs])
        return [
            self._outcome(
                job,
                best_candidate(job, decoding, open_kv_tree, self._settings.min_repair_confidence),
            )
            for job, open_kv_tree in zip(jobs, tree_openers, strict=True)
        ]

    def _job(self, question: str, path: Location, schema: Schema | None) -> Job:
        settings, vocabulary, backend = self._settings, self.vocabulary, self.backend
        question = checked_question(question)
        database = self.databases.get(path, schema)
        index = database.index
        question = database.aliases.replaced_in(question, index)
        matches = index.find(question)
        mentions = Mentions(question, matches, database.name_words, vocabulary)
        values = index.shown(question, matches)
        sources = hold = None
        if settings.literals:
            sources = LiteralSources(mentions, index, database.profiles)
            hold = StringHold(mentions, index, database.schema, vocabulary)
            question = respell(mentions, database.name_words, vocabulary)
            values = {c: tuple(map(vocabulary.spellable, shown)) for c, shown in values.items()}
        whole = database.serialiser.prompt(question, values)
        links = self._linker.links(database.linker_features, whole)
        prompt = filter_schema(database.serialiser, whole, links, settings.focus)
        strings = hold.spellings if hold else mentions.strings
        shortlist = database.names.shortlist(prompt, mentions.numbers, self._draft_model.tokens)

        def make_drafter(encoded: Encoded | None) -> Drafter:
            model: LanguageModel
            if self._draft_head and encoded and settings.draft_head:
                model = HeadModel(
                    self._draft_head, prompt, encoded, strings, mentions.numbers, vocabulary
                )
            else:
                lexicon = Lexicon(
                    self._draft_model, database.names, links, strings, mentions.numbers
                )
                model = NgramModel(lexicon, backend.end)
            lead = vocabulary.lead(prompt.schema.db_id)
            return Drafter(model, lead, backend.end, backend.min_draft_prob)

        greedy = GreedyDecoder(
            prompt,
            vocabulary,
            (backend.start, backend.end),
            settings.limit,
            make_drafter if settings.drafts else None,
            shortlist if settings.shortlist else None,
            hold,
            stops_loops=True,
        )
        return Job(
            greedy,
            whole,
            database,
            mentions,
            sources,
            links.evidence,
            shortlist,
            backend.shortlist_logits,
        )

    def _outcome(self, job: Job, candidate: Candidate) -> Outcome:
        warnings = [*_size_warnings(job, candidate), *candidate.warnings]
        answer = Answer(
            sql=candidate.sql,
            confidence=confidence(candidate.features, self._settings.weights),
            valid=candidate.error is None,
            repaired=candidate.repaired,
            warnings=tuple(warnings),
        )
        return Outcome(answer, candidate.cut_off, candidate.features)


def _size_warnings(job: Job, candidate: Candidate) -> Iterator[str]:
    if candidate.cut_off:
        yield f"The answer was cut off at {len(candidate.ids)} tokens, so the SQL is incomplete."
    if len(job.whole.ids) > TRAINED_INPUT_TOKENS:
        seen = {table.name for table in job.greedy.prompt.schema.tables}
        if dropped := [table.name for table in job.whole.schema.tables if table.name not in seen]:
            names = ", ".join(dropped[:5]) + (", …" if len(dropped) > 5 else "")
            yield (
                f"The input is over {TRAINED_INPUT_TOKENS} tokens, so {len(dropped):,} tables "
                f"and views that the question seems not to need were dropped: {names}"
            )
