"""Counting n-grams of SQL, for speculative decoding's draft model and the vocabulary shortlist."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence, Set
from itertools import count

from compress.data.example import Example
from compress.data.terms import Target, target
from compress.data.tokens import Vocabulary
from compress.db.dialect import CLAUSES
from compress.decoding.speculative.shortlist import common_tokens
from compress.decoding.speculative.symbols import START, Context, Name
from compress.records.manifest import DraftModel

_MIN_CONTEXT_COUNT = 6
_MIN_PROB = 0.02
_MIN_CHOICE_COUNT = 12
MAX_CANDIDATES = 6
"""For the symbol that follows a context."""


def learn(examples: Sequence[Example], vocabulary: Vocabulary) -> DraftModel:
    """Counts the n-grams of the examples' distinct queries. The result has no linker yet."""
    clauses = frozenset(map(vocabulary.keyword, CLAUSES))
    by_context: dict[str, Counter[int]] = defaultdict(Counter)
    by_situation: dict[str, Counter[int]] = defaultdict(Counter)
    tokens = common_tokens(vocabulary)
    for example in {example.query: example for example in examples}.values():
        query = target(example.query, example.schema, vocabulary)
        for context, symbol in symbols_in_context(query, vocabulary, clauses):
            for key in context.backoff():
                by_context[key][symbol] += 1
            by_situation[context.situation][symbol] += 1
            if symbol >= 0:  # A token, and not a class of names.
                tokens.add(symbol)
    following = {
        key: _likeliest(counts)
        for key, counts in by_context.items()
        if counts.total() >= _MIN_CONTEXT_COUNT
    }
    return DraftModel(
        tokens=sorted(tokens),
        clauses=sorted(clauses),
        following=following,
        choices=_choice_rows(by_situation),
    )


def symbols_in_context(
    query: Target, vocabulary: Vocabulary, clauses: Set[int]
) -> Iterator[tuple[Context, int]]:
    """Each of the query's symbols, with what the draft model knows before it."""
    context = START
    for symbol in _symbols(query, vocabulary):
        yield context, symbol
        context = context.after(symbol, clauses, name=0)


def _likeliest(counts: Counter[int]) -> tuple[tuple[int, float], ...]:
    """The most frequent symbols, with their probabilities."""
    total = counts.total() + 1  # One more is counted for what was never seen.
    return tuple(
        (symbol, round(times / total, 2))
        for symbol, times in counts.most_common(MAX_CANDIDATES)
        if times / total >= _MIN_PROB
    )


def _choice_rows(by_situation: Mapping[str, Counter[int]]) -> dict[str, dict[int, int]]:
    """Gives a row of the linker's output to each frequent symbol, wherever there are several."""
    rows = count(1)  # Row 0 stands for all the rare ones.
    choices = {}
    for situation, counts in by_situation.items():
        frequent = [symbol for symbol, times in counts.items() if times >= _MIN_CHOICE_COUNT]
        if len(frequent) > 1:
            choices[situation] = {symbol: next(rows) for symbol in frequent}
    return choices


def _symbols(query: Target, vocabulary: Vocabulary) -> Iterator[int]:
    """The query's tokens, with a class for each name and value, so that no bundle stores one."""
    in_join_condition, previous_kind = False, "syntax"
    for term in query.terms:
        ids = [query.ids[position] for position in term.span]
        if term.kind == "syntax" and term.text in CLAUSES:
            in_join_condition = term.text == "on"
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
        elif previous_kind in ("alias", "table"):
            yield Name.KEY if in_join_condition else Name.MEMBER
        else:
            yield Name.COLUMN if vocabulary.piece(ids[0]).startswith("▁") else Name.ARGUMENT
        previous_kind = term.kind
    yield vocabulary.end
