"""From a question to SQL, for one loaded bundle."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from threading import Condition

from cachetools import LRUCache, cached

from compress.data.database import Version, version
from compress.data.schema import Schema, read_schema
from compress.data.serialise import Prompt, Serialiser
from compress.data.tokens import Vocabulary
from compress.records.base import read_text
from compress.records.manifest import HABITS, TOKENIZER, Habits
from compress.runtime.decoding import Decoder, decode, decode_shortlisted
from compress.runtime.drafts import Drafter
from compress.runtime.graphs import Graphs
from compress.runtime.lexicon import Lexicon, SchemaNames

DATABASES_KEPT = 32

Request = tuple[str, Path, Schema | None]


@dataclass(frozen=True)
class Answer:
    sql: str
    cut_off: bool


@dataclass(frozen=True)
class Levers:
    """Both are on in use. A benchmark turns them off to see what each gives."""

    shortlist: bool = True
    drafts: bool = True


class Engine:
    def __init__(self, bundle: Path, threads: int, levers: Levers | None = None) -> None:
        self.graphs = Graphs(bundle, threads)
        self.vocabulary = Vocabulary(read_text(bundle / TOKENIZER))
        self._habits = Habits.read(bundle / HABITS)
        self._levers = levers or Levers()
        self._databases = cached(LRUCache(DATABASES_KEPT), condition=Condition())(
            self._read_database
        )

    def answer(self, question: str, database: Path, schema: Schema | None = None) -> Answer:
        """`schema` stands in for the database's own, where a data set describes it."""
        serialiser, names = self.database(database, schema)
        ids = self.generate(serialiser.prompt(question), names)
        return Answer(self.vocabulary.decode(ids), ids[-1] != self.graphs.end)

    def answer_many(self, requests: Iterable[Request], streams: int) -> Iterator[Answer]:
        """One question to a core beats splitting each over all, so give the engine one thread."""
        with ThreadPoolExecutor(streams) as pool:
            yield from pool.map(lambda request: self.answer(*request), requests)

    def generate(self, prompt: Prompt, names: SchemaNames) -> list[int]:
        graphs, lexicon = self.graphs, Lexicon(names, prompt)
        drafter = Drafter(self._habits, lexicon, graphs.end) if self._levers.drafts else None
        tokens = lexicon.tokens().union(self._habits.tokens, prompt.ids)
        encoded = graphs.encode(prompt)
        if self._levers.shortlist:
            return decode_shortlisted(graphs, encoded, drafter, tokens, self._in_strings)
        return decode(graphs, Decoder(graphs, encoded, None), drafter)[0]

    def database(self, path: Path, schema: Schema | None) -> tuple[Serialiser, SchemaNames]:
        """Read once, and again whenever the file has changed."""
        return self._databases(path, version(path), schema)

    def _read_database(
        self, database: Path, _: Version, schema: Schema | None
    ) -> tuple[Serialiser, SchemaNames]:
        schema = schema or read_schema(database)
        return Serialiser(schema, database, self.vocabulary), SchemaNames(schema, self.vocabulary)

    def _in_strings(self, answer: list[int]) -> list[int]:
        """A string can hold any token: "French" in a question may be 'France' in the answer."""
        places, quote = [], ""
        for place, token in enumerate(answer):
            if quote:
                places.append(place)
            for letter in self.vocabulary.piece(token):
                if letter in "'\"" and quote in ("", letter):
                    quote = "" if quote else letter
        return places
