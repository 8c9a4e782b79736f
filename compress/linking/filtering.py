"""Schema filtering: the part of a schema that the model reads for one question."""

from collections.abc import Sequence
from functools import cache

from compress.data.serialise import TRAINED_INPUT_TOKENS, Prompt, Serialiser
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
    that the model was trained on. In a longer input, views give way to tables."""
    too_long = len(prompt.ids) > TRAINED_INPUT_TOKENS
    if not focus and not too_long:
        return prompt
    views = _unnamed_views(prompt.schema, prompt.question) if too_long else set()
    links = links.without_tables(views) if views else links
    shown = links.shown(focus or Focus(tables=0, columns=0))
    tables = {n: columns for n, columns in shown.items() if prompt.schema.name(n, -1) not in views}
    return serialiser.fit(prompt, tables or shown, links.ranking(), TRAINED_INPUT_TOKENS)


def fit_by_spelling(
    prompts: Sequence[Prompt], vocabulary: Vocabulary, embeddings: Embeddings
) -> list[Prompt]:
    """Filters the long ones for a checkpoint, which has no trained linker."""
    linker = Linker(DraftModel(), word_embedder(vocabulary, embeddings))
    likeness_of = cache(linker.prepare)
    serialiser_of = cache(lambda schema: Serialiser(schema, None, vocabulary))

    def fitted(prompt: Prompt) -> Prompt:
        links = linker.links(likeness_of(prompt.schema), prompt)
        return filter_schema(serialiser_of(prompt.schema), prompt, links, None)

    return [
        fitted(prompt) if len(prompt.ids) > TRAINED_INPUT_TOKENS else prompt for prompt in prompts
    ]


def _unnamed_views(schema: Schema, question: str) -> set[str]:
    """A view counts as a table where the question spells out its name of several words."""
    asked = f" {cell_key(question)} "
    unnamed = set()
    for view in schema.views:
        parts = name_parts(view)
        if len(parts) < 2 or f" {' '.join(parts)} " not in asked:
            unnamed.add(view)
    return unnamed
