"""Learning how SQL is written, for the drafts and the shortlist."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence, Set
from itertools import count

from compress.data.example import Example
from compress.data.terms import Target, target
from compress.data.tokens import Vocabulary
from compress.decoding.speculative.shortlist import common_tokens
from compress.decoding.speculative.symbols import START, Context, Name
from compress.records.manifest import DraftModel

_CLAUSES = "select from join on where group having order limit"
_MIN_SIGHTINGS = 6
_MIN_CHANCE = 0.02
_MIN_CHOICES = 12
MAX_RIVALS = 6


def learn(examples: Sequence[Example], vocabulary: Vocabulary) -> DraftModel:
    clauses = frozenset(vocabulary.encode(_CLAUSES))
    counts: dict[str, Counter[int]] = defaultdict(Counter)
    situations: dict[str, Counter[int]] = defaultdict(Counter)
    tokens = common_tokens(vocabulary)
    for example in {example.query: example for example in examples}.values():
        query = target(example.query, example.schema, vocabulary)
        for context, symbol in readings(query, vocabulary, clauses):
            for key in context.backoff():
                counts[key][symbol] += 1
            situations[context.situation][symbol] += 1
            if symbol >= 0:
                tokens.add(symbol)
    following = {
        key: tuple(
            (symbol, round(chance, 2))
            for symbol, times in seen.most_common(MAX_RIVALS)
            # One more sighting is counted for what was never seen.
            if (chance := times / (seen.total() + 1)) >= _MIN_CHANCE
        )
        for key, seen in counts.items()
        if seen.total() >= _MIN_SIGHTINGS
    }
    rows = count(1)  # Row 0 stands for all the rare ones.
    choices = {
        situation: {symbol: next(rows) for symbol in rivals}
        for situation, seen in situations.items()
        if len(rivals := [own for own, times in seen.items() if times >= _MIN_CHOICES]) > 1
    }
    return DraftModel(
        tokens=sorted(tokens), clauses=sorted(clauses), following=following, choices=choices
    )


def readings(
    query: Target, vocabulary: Vocabulary, clauses: Set[int]
) -> Iterator[tuple[Context, int]]:
    """Each of the query's symbols, with what the drafter knows before it."""
    context = START
    for symbol in _symbols(query, vocabulary):
        yield context, symbol
        context = context.after(symbol, clauses, name=0)


def _symbols(query: Target, vocabulary: Vocabulary) -> Iterator[int]:
    """Names and values become their class, so none is stored in the bundle."""
    joining, previous = False, "syntax"
    for term in query.terms:
        ids = [query.ids[place] for place in term.span]
        if term.kind == "syntax" and term.text in _CLAUSES.split():
            joining = term.text == "on"
        if term.kind == "lead":
            continue
        if term.kind == "table":
            yield Name.TABLE
        elif term.kind == "string":
            yield Name.STRING
        elif term.kind == "number" and term.text != "1":
            yield Name.NUMBER
        elif term.kind != "column":
            yield from ids if term.is_generic else [Name.OTHER]
        elif previous in ("alias", "table"):
            yield Name.KEY if joining else Name.MEMBER
        else:
            yield Name.COLUMN if vocabulary.piece(ids[0]).startswith("▁") else Name.ARGUMENT
        previous = term.kind
    yield vocabulary.end
