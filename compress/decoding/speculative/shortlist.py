"""The part of the output shortlist, the tokens that the output layer scores, that is the same for
every question."""

from collections.abc import Iterable
from string import ascii_uppercase, digits

from compress.data.tokens import Vocabulary

_SQL = (
    "select distinct from as join on where and or not in like between is null group by having "
    "order asc desc limit union all intersect except exists left inner count(*) count(distinct "
    "sum( avg( min( max( (select t1. t2. t3. t4. t5. t6. = != > >= < <= + - * / , ) ( ' \" % ;"
)
_ROUND_NUMBERS = [digit * 10**power for digit in (1, 2, 5) for power in range(2, 7)]
_NUMBERS = (*range(101), *_ROUND_NUMBERS)


def common_tokens(vocabulary: Vocabulary) -> set[int]:
    """The tokens of SQL, of round numbers, and of the capitals that a code can begin with."""
    tokens = {vocabulary.end, *vocabulary.encode(f"{_SQL} {_SQL.upper()}")}
    tokens.update(vocabulary.encode(" ".join(map(str, _NUMBERS))))
    tokens.update(tokens_with_punctuation(digits, vocabulary))
    for capital in ascii_uppercase:
        tokens.update(vocabulary.encode_bare(capital))
    return tokens


def tokens_with_punctuation(terms: Iterable[str], vocabulary: Vocabulary) -> list[int]:
    """Tokenises each term alone and beside punctuation.

    A digit can share its token with the sign beside it, as in `line_1,` or `(3)`.
    """
    return vocabulary.encode(" ".join(f'{term} {term}, {term}) {term}. "{term}' for term in terms))
