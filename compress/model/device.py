"""The device that torch runs on, and its mixed precision."""

import torch

from compress.errors import CompressError
from compress.records.cuts import Device


def use(device: Device) -> None:
    """Makes it the default device for the tensors that this thread creates."""
    if device == "cpu":
        return
    if not torch.cuda.is_available():
        if torch.version.cuda:
            cause = (
                "torch finds no GPU. Check that `nvidia-smi` lists one, and that its driver "
                f"supports CUDA {torch.version.cuda}"
            )
        else:
            cause = f"torch {torch.__version__} was built without it. Install a CUDA build of torch"
        raise CompressError(f"CUDA cannot be used: {cause}.")
    torch.set_default_device(device)


def current() -> str:
    return torch.get_default_device().type


def batch_tokens(on_cpu: int) -> int:
    """Scales a batch for the device. A GPU takes hardly longer over a larger one."""
    return on_cpu if current() == "cpu" else 6 * on_cpu


def has_bf16() -> bool:
    if current() == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    features = torch.cpu.get_capabilities()
    return any(features.get(name) for name in ("avx512_bf16", "amx_bf16", "bf16"))


def mixed_precision() -> torch.autocast:
    """Autocasts matrix products to bf16, where the device has it."""
    return torch.autocast(current(), torch.bfloat16, enabled=has_bf16())
