"""Schema filtering: the part of a schema that the model reads for one question."""

from collections.abc import Sequence
from functools import cache

from compress.data.prompt import Prompt
from compress.data.serialise import TRAINED_INPUT_TOKENS, Serialiser
from compress.data.tokens import Vocabulary
from compress.db.schema import Schema
from compress.db.words import cell_key
from compress.linking.features import Embeddings, name_parts, word_embedder
from compress.linking.linker import Linker, LinkScores
from compress.records.cuts import Focus
from compress.records.manifest import DraftModel


def filter_schema(
    serialiser: Serialiser, prompt: Prompt, links: LinkScores, focus: Focus | None
) -> Prompt:
    """Applies the focus, and then drops the least likely tables until the input has the length
    that the model was trained on.

    An input that is too long first loses the views that the question does not name.
    """
    too_long = len(prompt.ids) > TRAINED_INPUT_TOKENS
    if not focus and not too_long:
        return prompt
    views = _unnamed_views(prompt.schema, prompt.question) if too_long else set()
    if views:
        links = links.without_tables(views)
    shown = links.shown(focus or Focus(tables=0, columns=0))
    without_views = {
        table: columns
        for table, columns in shown.items()
        if prompt.schema.tables[table].name not in views
    }
    return serialiser.fit(prompt, without_views or shown, links.ranking(), TRAINED_INPUT_TOKENS)


def fit_by_spelling(
    prompts: Sequence[Prompt], vocabulary: Vocabulary, embeddings: Embeddings
) -> list[Prompt]:
    """Filters the prompts that are too long for a checkpoint, which has no trained linker."""
    linker = Linker(DraftModel(), word_embedder(vocabulary, embeddings))
    features_of = cache(linker.prepare)
    serialiser_of = cache(lambda schema: Serialiser(schema, None, vocabulary))

    def fitted(prompt: Prompt) -> Prompt:
        if len(prompt.ids) <= TRAINED_INPUT_TOKENS:
            return prompt
        links = linker.links(features_of(prompt.schema), prompt)
        return filter_schema(serialiser_of(prompt.schema), prompt, links, None)

    return [fitted(prompt) for prompt in prompts]


def _unnamed_views(schema: Schema, question: str) -> set[str]:
    """Finds the views that the question does not name. A name of one word never counts."""
    padded_question = f" {cell_key(question)} "
    unnamed = set()
    for view in schema.views:
        parts = name_parts(view)
        if len(parts) < 2 or f" {' '.join(parts)} " not in padded_question:
            unnamed.add(view)
    return unnamed
