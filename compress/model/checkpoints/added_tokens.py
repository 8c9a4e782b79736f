"""The two tokens that SQL needs and T5's vocabulary lacks."""

import copy
from dataclasses import replace

import torch
from torch import Tensor

from compress.data.tokens import Vocabulary
from compress.errors import CompressError
from compress.model.checkpoints.loading import Checkpoint

_LIKE = {" <=": "> most", " <": "> less"}
"""Each starts as the mean of these words."""


def with_comparison_tokens(checkpoint: Checkpoint) -> tuple[Checkpoint, list[int]]:
    """With the tokens that were added, which take spare rows of the embedding."""
    old, model = checkpoint.vocabulary, checkpoint.model
    if "<" in old.decode(old.encode("a < b")):
        return checkpoint, []
    tokenizer = copy.deepcopy(checkpoint.tokenizer)
    tokenizer.add_tokens([*_LIKE])
    tokens = tokenizer.convert_tokens_to_ids([*_LIKE])
    if max(tokens) >= len(model.embedding):
        raise CompressError(f"{checkpoint.name} has no token for '<', and no room to add one.")

    def filled(table: Tensor) -> Tensor:
        rows = torch.stack([table[old.encode(words)].mean(0) for words in _LIKE.values()])
        return table.index_copy(0, torch.tensor(tokens), rows)

    embedding = filled(model.embedding)
    unembedding = embedding if model.unembedding is model.embedding else filled(model.unembedding)
    return replace(
        checkpoint,
        model=replace(model, embedding=embedding, unembedding=unembedding),
        vocabulary=Vocabulary(
            tokenizer.backend_tokenizer.to_str(), old.input_format, old.names_database
        ),
        tokenizer=tokenizer,
    ), tokens
