"""The n-grams as a drafter's language model, for one question.

They are over symbols: tokens of SQL, and classes of names and values, which the lexicon spells.
They draft where there is no draft head: on a GPU, and for a bundle with few training questions.
"""

from compress.decoding.speculative.lexicon import Lexicon
from compress.decoding.speculative.symbols import START, Context, Name
from compress.decoding.speculative.trie import Hypothesis

_MIN_NEW_HYPOTHESIS_PROB = 0.005


class NgramModel:
    start = START

    def __init__(self, lexicon: Lexicon, end: int) -> None:
        draft_model = lexicon.draft_model
        self._lexicon, self._end = lexicon, end
        self._ngrams, self._choices = draft_model.following, draft_model.choices
        self._clauses = frozenset(draft_model.clauses)

    def after(self, context: Context, symbol: int, name: int) -> Context:
        return context.after(symbol, self._clauses, name)

    def begin(self, weight: float, context: Context) -> list[Hypothesis]:
        """Splits `weight` among the symbols that may follow a context, one hypothesis for each."""
        symbols = context.next_symbols(self._ngrams) or ((self._end, 1.0),)
        choice_rows = self._choices.get(context.situation) if len(symbols) > 1 else None
        if choice_rows:
            # The linker has read the question, so its odds correct the n-grams' probabilities.
            odds = self._lexicon.choice_odds
            symbols = tuple(
                [(symbol, prob * odds[choice_rows.get(symbol, 0)]) for symbol, prob in symbols]
            )
            weight *= 0.97 / sum([prob for _, prob in symbols])
        return [
            (weight * prob, context, symbol, self._lexicon.trie(symbol, context))
            for symbol, prob in symbols
            if weight * prob > _MIN_NEW_HYPOTHESIS_PROB
        ]

    def recover(self, context: Context, token: int) -> list[Hypothesis]:
        """The token is a symbol itself, or begins a name."""
        priors = {token: 0.01, Name.TABLE: 1.0, Name.COLUMN: 1.0, Name.MEMBER: 1.0}
        recovered = []
        for symbol, prior in priors.items():
            trie = self._lexicon.trie(symbol, context)
            if token in trie.next_probs:
                recovered.append((prior, context, symbol, trie))
        return recovered
