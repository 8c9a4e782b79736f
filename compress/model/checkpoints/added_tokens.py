"""The two tokens that SQL needs and T5's vocabulary lacks."""

import copy
from dataclasses import replace

import torch
from torch import Tensor

from compress.data.tokens import Vocabulary
from compress.errors import CompressError
from compress.model.checkpoints.loading import Checkpoint

_SIMILAR_WORDS = {" <=": "> most", " <": "> less"}
"""Each added token's embedding starts as the mean of these words' embeddings."""


def with_comparison_tokens(checkpoint: Checkpoint) -> tuple[Checkpoint, list[int]]:
    """Adds `<=` and `<` if the vocabulary lacks them. Returns the checkpoint and the added ids.

    They take spare rows of the embedding, so no table grows.
    """
    vocabulary, model = checkpoint.vocabulary, checkpoint.model
    if "<" in vocabulary.decode(vocabulary.encode("a < b")):
        return checkpoint, []
    tokenizer = copy.deepcopy(checkpoint.tokenizer)
    tokenizer.add_tokens(list(_SIMILAR_WORDS))
    tokens = tokenizer.convert_tokens_to_ids(list(_SIMILAR_WORDS))
    if max(tokens) >= len(model.embedding):
        raise CompressError(f"{checkpoint.name} has no token for '<', and no room to add one.")

    def with_new_rows(table: Tensor) -> Tensor:
        rows = [table[vocabulary.encode(words)].mean(0) for words in _SIMILAR_WORDS.values()]
        return table.index_copy(0, torch.tensor(tokens), torch.stack(rows))

    tied = model.unembedding is model.embedding
    embedding = with_new_rows(model.embedding)
    unembedding = embedding if tied else with_new_rows(model.unembedding)
    definition = tokenizer.backend_tokenizer.to_str()
    extended = replace(
        checkpoint,
        model=replace(model, embedding=embedding, unembedding=unembedding),
        vocabulary=Vocabulary(definition, vocabulary.input_format, vocabulary.names_database),
        tokenizer=tokenizer,
    )
    return extended, tokens
