"""The output shortlist, the tokens that the output layer scores first: the part of it that is the
same for every question, and when it is enough."""

from collections.abc import Iterable
from string import ascii_uppercase, digits

from compress.data.tokens import Vocabulary

SURE_RANK, SURE_GAP = 5, 8.5
"""The shortlist is enough where its best logit is this far above its fifth best. A model that is
about to write another token has no clear favourite on the list. About one token in twelve fails
this test, and is chosen from the whole vocabulary."""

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
    tokens.update(vocabulary.begin, *map(vocabulary.encode_as_is, ("select", "SELECT")))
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
