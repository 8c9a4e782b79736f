"""From a question to SQL, for one loaded bundle."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from threading import Condition
from typing import NamedTuple

from cachetools import LRUCache, cached

from compress.data.annotations import beside
from compress.data.database import Version, version
from compress.data.finishing import finish
from compress.data.schema import Schema, read_schema
from compress.data.serialise import USUAL_TOKENS, Serialiser
from compress.data.tokens import MOST_NEW_TOKENS, Vocabulary
from compress.errors import CompressError
from compress.records.base import read_text
from compress.records.cuts import GREEDY, Device, Focus, Matching
from compress.records.manifest import HABITS, TOKENIZER, Habits
from compress.runtime.contents import Contents
from compress.runtime.decoding import Question, decode
from compress.runtime.drafts import Drafter
from compress.runtime.graphs import Graphs
from compress.runtime.lexicon import Lexicon, SchemaNames
from compress.runtime.likeness import Likeness, meaning_of
from compress.runtime.linker import Linker
from compress.runtime.sessions import check_cuda
from compress.runtime.static import StaticGraphs
from compress.runtime.writer import Greedy

DATABASES_KEPT = 32
_MOST_TOKENS_TO_FOCUS = 16_384

Request = tuple[str, Path, Schema | None]


@dataclass(frozen=True)
class Answer:
    sql: str
    cut_off: bool
    left_out: tuple[str, ...] = ()
    """The tables that the model did not see, where the whole schema is more than it was trained
    on."""


@dataclass(frozen=True)
class Levers:
    """All are on in use. A benchmark turns them off to see what each gives."""

    shortlist: bool = True
    drafts: bool = True
    focus: bool = True
    limit: int = MOST_NEW_TOKENS
    matching: Matching | None = None
    beams: int | None = None
    constrained: bool | None = None
    """These three are by default as the bundle was made."""


@dataclass(frozen=True)
class Database:
    """What is worked out once for a database."""

    serialiser: Serialiser
    names: SchemaNames
    likeness: Likeness


class _Job(NamedTuple):
    writer: Greedy
    question: Question
    left_out: tuple[str, ...]


def load_graphs(contents: Contents, threads: int, device: Device) -> Graphs | StaticGraphs:
    if contents.manifest.target == "cuda":
        return StaticGraphs(contents, threads, device)
    if device == "cuda":
        check_cuda()
        raise CompressError(
            f"{contents.folder} was made for the CPU, and its graphs do not run on a GPU. Make one "
            "with `compress prune RUN --target cuda`."
        )
    return Graphs(contents, threads)


class Engine:
    def __init__(
        self, bundle: Path, threads: int, levers: Levers | None = None, device: Device = "cpu"
    ) -> None:
        self.contents = contents = Contents(bundle)
        self.graphs = load_graphs(contents, threads, device)
        manifest = contents.manifest
        self.vocabulary = Vocabulary(
            read_text(bundle / TOKENIZER), manifest.input_format, manifest.names_database
        )
        self._habits = Habits.read(bundle / HABITS)
        self._linker = Linker(self._habits, meaning_of(self.vocabulary, contents.embedding.rows))
        self._levers = levers or Levers()
        self._focus = manifest.focus if self._levers.focus else None
        self._decoding = manifest.decoding.overridden(self._levers.beams, self._levers.constrained)
        self._databases = cached(LRUCache(DATABASES_KEPT), condition=Condition())(
            self._read_database
        )

    def answer(self, question: str, database: Path, schema: Schema | None = None) -> Answer:
        """`schema` stands in for the database's own, where a data set describes it."""
        return self._answer_together([(question, database, schema)])[0]

    def answer_many(self, requests: Sequence[Request], streams: int) -> Iterator[Answer]:
        """One question to a core beats splitting each over all, so give the engine one thread."""
        size = self.graphs.batch
        groups = [requests[start : start + size] for start in range(0, len(requests), size)]
        pool = ThreadPoolExecutor(streams)
        try:
            yield from chain.from_iterable(pool.map(self._answer_together, groups))
        finally:
            pool.shutdown(cancel_futures=True)

    def _job(self, question: str, path: Path, schema: Schema | None) -> _Job:
        database, levers, ends = self.database(path, schema), self._levers, self.contents
        prompt = database.serialiser.prompt(question)
        links = self._linker.links(database.likeness, prompt)
        whole = prompt
        if self._focus or len(prompt.ids) > USUAL_TOKENS:
            shown = links.shown(self._focus or Focus(tables=0, columns=0))
            prompt = database.serialiser.fit(whole, shown, links.ranking(), USUAL_TOKENS)
        seen = {table.name for table in prompt.schema.tables}
        left_out = (
            [t.name for t in whole.schema.tables if t.name not in seen]
            if len(whole.ids) > USUAL_TOKENS
            else []
        )
        lexicon = Lexicon(self._habits, database.names, prompt, links)
        drafter = Drafter(lexicon, ends.end, self.graphs.least_chance) if levers.drafts else None
        listed = lexicon if levers.shortlist else None
        writer = Greedy(prompt, (ends.start, ends.end), levers.limit, drafter, listed)
        return _Job(writer, Question(prompt, path, whole.schema), tuple(left_out))

    def _answer_together(self, requests: Sequence[Request]) -> list[Answer]:
        jobs, decoding, answers = [self._job(*own) for own in requests], self._decoding, []
        writers = [job.writer for job in jobs]
        ways = (
            map(self.graphs.branching, writers)
            if decoding.beams > 1
            else self.graphs.write(writers)
        )
        for (writer, question, left_out), branching in zip(jobs, ways, strict=True):
            ids = writer.answer
            if decoding != GREEDY:
                ids = decode(
                    decoding,
                    question,
                    self.vocabulary,
                    ids,
                    branching,
                    self._levers.limit,
                    writer.drafter,
                )
            sql = finish(ids, writer.prompt, self.vocabulary)
            answers.append(Answer(sql, ids[-1] != self.contents.end, left_out))
        return answers

    def database(self, path: Path, schema: Schema | None) -> Database:
        """Read once, and again whenever the file or its annotations have changed."""
        notes = beside(path)
        return self._databases(path, (version(path), notes.exists() and notes.read_bytes()), schema)

    def _read_database(self, path: Path, _: Version, schema: Schema | None) -> Database:
        schema = schema or read_schema(path)
        matching = self._levers.matching or self.contents.manifest.matching
        return Database(
            Serialiser(schema, path, self.vocabulary, matching, _MOST_TOKENS_TO_FOCUS),
            SchemaNames(schema, self.vocabulary),
            self._linker.prepare(schema),
        )
