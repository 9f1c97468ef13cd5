"""Which arithmetic runs in which precision."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn


def full_precision(values: Tensor) -> AbstractContextManager[Any]:
    """Switches autocast off. Costs nothing where it is off already."""
    device = values.device.type
    return torch.autocast(device, enabled=False) if torch.is_autocast_enabled(device) else nullcontext()


def round_rows(values: Tensor) -> Tensor:
    """Adds zero rows under bfloat16 autocast on a CPU, which compiles a kernel for every new shape."""
    if not torch.is_autocast_enabled("cpu"):
        return values
    return nn.functional.pad(values, (0, 0, 0, -values.shape[-2] % 128))


class _Ieee:
    """torch may round float32 products to TF32 or bfloat16, by settings that all threads share."""

    def __init__(self) -> None:
        self._lock, self._users = threading.Lock(), 0
        self._changed: list[tuple[Any, str]] = []

    @contextmanager
    def __call__(self, device: torch.device) -> Iterator[None]:
        backends: Any = torch.backends
        library, matmul = (backends.cudnn, backends.cuda) if device.type == "cuda" else (backends.mkldnn,) * 2
        with self._lock:
            self._users += 1
            for setting in (matmul.matmul, library.conv, library.rnn):
                if setting.fp32_precision in ("tf32", "bf16"):
                    self._changed.append((setting, setting.fp32_precision))
                    setting.fp32_precision = "ieee"
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                while self._changed and not self._users:
                    setting, value = self._changed.pop()
                    setting.fp32_precision = value


true_float32 = _Ieee()
