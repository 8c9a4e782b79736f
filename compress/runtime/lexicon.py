"""The names and values that an answer may use, as tokens, weighted by how likely each is."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from compress.data.schema import Schema
from compress.data.serialise import Prompt
from compress.data.tokens import Vocabulary
from compress.data.values import words
from compress.runtime.symbols import Name

_LITERAL = re.compile(r"""(?<!\w)['"“‘](.+?)['"”’](?!\w)|(?<=\w )([A-Z]\w*(?: [A-Z]\w*)*)""")
_NUMBER = re.compile(r"\d+(?:\.\d+)?")
_SMALL_NUMBERS = {"two": "2", "three": "3", "four": "4", "five": "5", "ten": "10"}


class Spelling(NamedTuple):
    tokens: list[int]
    weight: float
    table: int = 0


class Trie:
    """The spellings that share their first `depth` tokens. Branches are built when taken."""

    __slots__ = ("_children", "_depth", "_groups", "end", "likely", "shares", "table")

    def __init__(self, group: list[Spelling], depth: int = 0) -> None:
        self._depth, self.end, self.table = depth, 0.0, 0
        self._groups: dict[int, list[Spelling]] = {}
        self._children: dict[int, Trie] = {}
        self.shares: dict[int, float] = {}
        total = sum([spelling.weight for spelling in group])
        for spelling in group:
            if len(spelling.tokens) == depth:
                self.end += spelling.weight / total
                self.table = spelling.table
            else:
                token = spelling.tokens[depth]
                self._groups.setdefault(token, []).append(spelling)
                self.shares[token] = self.shares.get(token, 0.0) + spelling.weight / total
        self.likely = [(token, share) for token, share in self.shares.items() if share > 0.1]

    def child(self, token: int) -> "Trie":
        if token not in self._children:
            self._children[token] = Trie(self._groups[token], self._depth + 1)
        return self._children[token]


class SchemaNames:
    """A schema's names, tokenised once."""

    def __init__(self, schema: Schema, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        self.tables = [table.name.lower() for table in schema.tables]
        self.columns = [
            (index, column.lower())
            for index, table in enumerate(schema.tables)
            for column in table.columns
        ]
        names = {*self.tables, *(column for _, column in self.columns)}
        self.spaced = {name: vocabulary.encode(name) for name in names}
        self.bare = {name: vocabulary.encode_bare(name) for name in names}
        self.tokens = {token for name in names for token in self.spaced[name] + self.bare[name]}
        self.tokens.update(
            spellings((name for name in names if not name[-1:].isalpha()), vocabulary)
        )
        place = {name: index for index, name in enumerate(self.tables)}
        self.links: dict[tuple[int, int], set[str]] = {}
        """For two tables, the columns by which they are joined."""
        for (table, column), (other, key) in schema.foreign_keys:
            first, second = place.get(table.lower(), -1), place.get(other.lower(), -1)
            for pair in ((first, second), (second, first)):
                self.links.setdefault(pair, set()).update((column.lower(), key.lower()))


class Lexicon:
    """For one question. The weights steer drafts only, and never change an answer."""

    def __init__(self, names: SchemaNames, prompt: Prompt) -> None:
        self._names = names
        asked = words(prompt.question)
        stems = {word.removesuffix("s") for word in asked if len(word) > 2 or word == "id"}
        mention = {name: _mention(name, stems) for name in names.spaced}
        self._tables = [mention[name] for name in names.tables]
        self._columns = [mention[name] for _, name in names.columns]
        for table, column in prompt.values:
            name = prompt.schema.tables[table].columns[column].lower()
            self._columns[names.columns.index((table, name))] += 1
            self._tables[table] += 0.5
        cells = [cell for shown in prompt.values.values() for cell in shown]
        quoted = [first or second for first, second in _LITERAL.findall(prompt.question)]
        numbers = _NUMBER.findall(prompt.question) + [
            _SMALL_NUMBERS[word] for word in asked if word in _SMALL_NUMBERS
        ]
        encode, bare = names.vocabulary.encode, names.vocabulary.encode_bare
        self._literals: dict[int, list[Spelling]] = {
            Name.STRING: [Spelling(bare(cell), 2) for cell in cells]
            + [Spelling(bare(text), 1) for text in quoted],
            Name.NUMBER: [Spelling(encode(number), 1) for number in numbers],
        }
        # Any word of the question may open a string.
        self._tokens = encode("".join(f' "{word}' for word in prompt.question.split()))
        self._tokens += spellings(numbers, names.vocabulary) if numbers else []
        self._tries: dict[tuple[int, tuple[int, ...]], Trie] = {}

    def tokens(self) -> set[int]:
        literals = (spelling for own in self._literals.values() for spelling in own)
        return self._names.tokens.union(self._tokens, *(spelling.tokens for spelling in literals))

    def trie(self, symbol: int, seen: tuple[int, ...]) -> Trie:
        """`seen` are the tables that the answer has named so far."""
        key = (Name.MEMBER if symbol == Name.ARGUMENT else symbol, seen if symbol < 0 else ())
        if key not in self._tries:
            self._tries[key] = Trie(list(self._spellings(*key)))
        return self._tries[key]

    def _spellings(self, symbol: int, seen: tuple[int, ...]) -> Iterable[Spelling]:
        names = self._names
        if symbol >= 0:
            return [Spelling([symbol], 1)]
        if symbol in self._literals:
            return self._literals[symbol]
        if symbol == Name.TABLE:
            return [
                Spelling(names.spaced[name], weight * self._nearness(table, seen), table)
                for table, (name, weight) in enumerate(zip(names.tables, self._tables, strict=True))
            ]
        keys = set().union(*(names.links.get((seen[-1], other), ()) for other in seen[:-1]))
        spelled = names.spaced if symbol == Name.COLUMN else names.bare
        found = []
        for (table, name), weight in zip(names.columns, self._columns, strict=True):
            if symbol == Name.KEY:
                weight = 1.0 if name in keys else 0.2 if name.endswith("id") else 0.01
            if seen:
                weight *= 1.0 if table in seen else 0.03
            else:
                weight *= 0.1 + self._tables[table]
            found.append(Spelling(spelled[name], weight))
        return found

    def _nearness(self, table: int, seen: tuple[int, ...]) -> float:
        if table in seen:
            return 0.3
        return 6.0 if seen and (seen[-1], table) in self._names.links else 1.0


def spellings(terms: Iterable[str], vocabulary: Vocabulary) -> list[int]:
    """A digit can share its token with the sign beside it, as in `line_1,` or `(3)`."""
    return vocabulary.encode(" ".join(f'{term} {term}, {term}) {term}. "{term}' for term in terms))


def _mention(name: str, stems: set[str]) -> float:
    """Near 1 for a name that the question spells out, and near 0 for one that it does not touch."""
    covered = sum([len(stem) + 1 for stem in stems if stem in name]) / (len(name) + 1)
    return 0.02 + min(covered, 1.0) ** 3
