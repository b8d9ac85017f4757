"""Device selection. torch is imported only when a GPU may be present."""

import functools
import re
import shutil
import sys

from yoloface.errors import YolofaceError


def resolve_device(name: str = "auto") -> str:
    """Return the torch device string for `auto`, `cpu`, `cuda`, `cuda:1` or `1`."""
    name = name.strip().lower() or "auto"
    if name == "auto":
        may_have_gpu = "torch" in sys.modules or any(map(shutil.which, ("nvidia-smi", "rocm-smi")))
        return "cuda" if may_have_gpu and _get_gpu_count() else "cpu"
    if name == "cpu":
        return name
    if "," in name:
        raise YolofaceError(
            f"device must name one device, got '{name}'; only `yoloface train` uses several GPUs"
        )
    match = re.fullmatch(r"cuda|(?:cuda:)?(\d+)", name)
    if not match:
        raise YolofaceError(f"device must be auto, cpu, cuda or a GPU index, got '{name}'")
    if int(match[1] or 0) >= _get_gpu_count():
        raise YolofaceError(
            f"device '{name}' is not available: torch reports {_get_gpu_count()} GPUs"
        )
    return f"cuda:{match[1]}" if match[1] else name


@functools.cache
def supports_bfloat16(device_type: str) -> bool:
    """Return whether the device has bfloat16 instructions. Emulation is slower than float32."""
    import torch

    if device_type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return bool(torch.cpu._is_avx512_bf16_supported())


def _get_gpu_count() -> int:
    import torch

    return torch.cuda.device_count() if torch.cuda.is_available() else 0
