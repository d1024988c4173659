"""Which device to use, and whether bf16 pays on it."""

import os

import torch

from gpatch.errors import InputError


def pick_device(name: str | torch.device | None = None) -> torch.device:
    """The named device, or the best one here. Under torchrun, each worker gets its own GPU."""
    present = {"cuda": torch.cuda.device_count(), "mps": int(torch.backends.mps.is_available()), "cpu": 1}
    kinds = [kind for kind, count in present.items() if count]
    try:
        device = torch.device(kinds[0] if name in (None, "auto") else str(name).lower())
    except RuntimeError:
        device = None
    if device is None or (device.index or 0) >= present.get(device.type, 0):
        raise InputError(f"There is no device {name!r} here. Use {' or '.join(kinds)}.")
    if device.type == "cuda" and device.index is None:
        return torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)) % present["cuda"])
    return device


def bf16_is_faster(device: torch.device) -> bool:
    """True where the hardware multiplies bf16 itself. Emulated, it is slower than fp32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    features = torch.cpu.get_capabilities()
    return device.type == "cpu" and any(features.get(name) for name in ("avx512_bf16", "amx_bf16"))
