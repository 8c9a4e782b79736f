"""The decoder's cache against teacher forcing, which has none."""

import pytest
import torch

from compress.model import forward
from compress.model.batches import teacher_forced_batch
from compress.model.inference.generation import Row, decode_one_token, prefill
from tests import tiny


@pytest.mark.parametrize("kind", ["1.0", *tiny.PREFIXED])
@torch.no_grad()
def test_a_cache_that_grew_and_dropped_rows_and_tokens_equals_a_whole_pass(kind):
    model = tiny.model(kind)
    prompts = [tiny.prompt(length, 4, length) for length in (9, 20, 14)]
    fed = [model.start, *range(10, 30)]  # More than the first allocation holds.
    kv_cache = prefill([Row(model, prompt) for prompt in prompts])
    for token in fed:
        decode_one_token(model, kv_cache, [token] * 3, [0, 1, 2])
    kv_cache.keep_rows([0, 2])
    kv_cache.keep_tokens(list(range(18)))
    _, finals = decode_one_token(model, kv_cache, [7, 7], [1])

    batch = teacher_forced_batch([prompts[2]], [[*fed[1:18], 7, model.end]], model.start)
    torch.testing.assert_close(finals, forward.force(model, *batch)[-1:], atol=1e-4, rtol=1e-4)
