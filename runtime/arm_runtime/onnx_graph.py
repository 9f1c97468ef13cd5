"""Runs one of the graphs in `graphs/`. They hold no weights and no sizes, so that they serve every `arm` model."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import onnxruntime

GRAPHS = Path(__file__).with_name("graphs")
GRU_SIZE = 9_999  # stands for the one size that ONNX wants as an attribute
_GRU_ATTRIBUTE = b"hidden_size\x18"


class Graph:
    """Uses the calling thread alone. It has no threads of its own to lose in a fork, or to spin against others."""

    def __init__(self, name: str, weights: Mapping[str, np.ndarray], gru_size: int) -> None:
        model = (GRAPHS / f"{name}.onnx").read_bytes()
        model = model.replace(_GRU_ATTRIBUTE + _two_bytes(GRU_SIZE), _GRU_ATTRIBUTE + _two_bytes(gru_size))
        # Protocol buffers that follow each other are merged. Weights within a graph are rearranged only once.
        model += b"".join(_initializer(key, weight) for key, weight in weights.items() if key.encode() in model)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        options.enable_mem_pattern = False  # it would keep a plan for every shape of the inputs
        try:
            session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"], enable_fallback=False)
        except Exception as error:  # onnxruntime's errors have no base of their own
            raise ValueError(f"a weight of the stage '{name}' is absent or has another size: {error}") from None
        self._inputs = [argument.name for argument in session.get_inputs()]
        self._outputs = [argument.name for argument in session.get_outputs()]
        self._run = session.run

    def __call__(self, *arrays: np.ndarray) -> list[np.ndarray]:
        return self._run(self._outputs, dict(zip(self._inputs, arrays, strict=True)))


def _initializer(name: str, weight: np.ndarray) -> bytes:
    """A `ModelProto` whose graph has only this float32 tensor. The `onnx` package would add 20 MB for as much."""
    shape = b"".join(b"\x08" + bytes(_varint(size)) for size in weight.shape)
    tensor = shape + b"\x10\x01" + _field(8, name.encode()) + _field(9, weight.astype("<f4", copy=False).tobytes())
    return _field(7, _field(5, tensor))


def _field(number: int, payload: bytes) -> bytes:
    return bytes([number << 3 | 2, *_varint(len(payload))]) + payload


def _varint(number: int) -> Iterator[int]:
    while number > 127:
        yield number & 127 | 128
        number >>= 7
    yield number


def _two_bytes(number: int) -> bytes:
    return bytes([number & 127 | 128, number >> 7])
