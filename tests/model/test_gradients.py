import torch

from compress.model import forward
from compress.model.batches import teacher_forced_batch
from compress.training.finetuning.sft import _loss
from compress.training.trainable import LowRank
from tests import tiny


def test_the_sparse_product_gives_loras_gradients(monkeypatch):
    torch.manual_seed(0)
    weights = LowRank(tiny.model("1.0"))
    for parameter in weights.parameters:
        parameter.data += 0.1 * torch.randn(parameter.shape)
    batch = teacher_forced_batch([tiny.prompt(20, 5)], [[5, 9, 1]], 0)

    def gradients(sparse):
        monkeypatch.setattr(forward, "SPARSE", sparse)
        return torch.autograd.grad(_loss(weights.model(), batch), weights.parameters)

    torch.testing.assert_close(gradients(1), gradients(0), atol=1e-4, rtol=1e-3)
