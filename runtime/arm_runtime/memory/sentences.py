"""The frozen sentence encoder that reads examples and new turns: which one, where it comes from, and how it runs."""

import logging
import re
import threading
import zlib
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path

import numpy as np

from arm_runtime.memory.bert import Bert, halved
from arm_runtime.text.backend import read_backend

ENGLISH, MULTILINGUAL = "english", "multilingual"
SOURCES = {
    ENGLISH: ("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"),
    MULTILINGUAL: ("sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", "model.safetensors"),
}
# In a model's folder.
WEIGHTS_FILES = {ENGLISH: "sentence_encoder.onnx", MULTILINGUAL: "sentence_encoder.safetensors"}
TOKENS_FILE = "sentence_encoder.json"
WITHOUT_ENCODER = "examples are matched by their spelling alone, which gets up to a quarter fewer right"

_TOKENS = 128  # a longer text keeps its beginning and its end
_SAMPLE, _FOREIGN_TEXT, _FOREIGN_DESK = 500, 0.55, 0.2
_LETTERS = re.compile(r"[^\W\d_]+")
_LOCK = threading.Lock()

logger = logging.getLogger("arm_hf")


class SentenceEncoder:
    def __init__(self, kind: str, tokens: bytes, weights: bytes) -> None:
        """Raises `ImportError` where it needs onnxruntime and finds none."""
        self.kind, self.name = kind, _name(tokens, weights)
        self.files = {TOKENS_FILE: tokens, WEIGHTS_FILES[kind]: weights}
        self._tokenizer, self._run = read_backend(tokens), _onnx(weights) if kind == ENGLISH else Bert(weights)

    def __reduce__(self) -> tuple:
        return SentenceEncoder, (self.kind, *self.files.values())

    def encode(self, text: str) -> np.ndarray:
        """One text at a time: in a batch, the 8-bit model's rounding would depend on the other texts."""
        ids = self._tokenizer.encode(text).ids
        if len(ids) > _TOKENS:
            ids = ids[: _TOKENS // 2] + ids[-_TOKENS // 2 :]
        return self._run(np.array(ids, np.int64)).mean(0)


def kind_for(texts: Sequence[str]) -> str:
    """Multilingual, if enough of the texts are mostly words that the English vocabulary lacks."""
    if (tokens := _download(ENGLISH, "tokenizer.json")) is None:
        return ENGLISH
    known, foreign, total = read_backend(tokens).token_to_id, 0, 0
    for text in texts[:: len(texts) // _SAMPLE + 1]:
        words = _LETTERS.findall(text[:300].lower())
        letters, unknown = sum(map(len, words)), sum(len(w) for w in words if not w.isascii() or known(w) is None)
        foreign, total = foreign + letters * (unknown > _FOREIGN_TEXT * letters), total + letters
    return MULTILINGUAL if foreign > _FOREIGN_DESK * total else ENGLISH


def fetch(kind: str) -> SentenceEncoder | None:
    """From the Hub or its cache, once for each process. None, with a warning, where that is ruled out."""
    with _LOCK:
        return _fetch(kind)


@cache
def _fetch(kind: str) -> SentenceEncoder | None:
    tokens, weights = (_download(kind, name) for name in ("tokenizer.json", SOURCES[kind][1]))
    if tokens is None or weights is None:
        logger.warning("HF_HUB_OFFLINE is set and %s is not cached; %s", SOURCES[kind][0], WITHOUT_ENCODER)
        return None
    return opened(kind, tokens, weights if kind == ENGLISH else halved(weights))


def opened(kind: str, tokens: bytes, weights: bytes, name: str | None = None) -> SentenceEncoder | None:
    """`name` is the one that it must have."""
    if name and name != _name(tokens, weights):
        raise ValueError(f"{WEIGHTS_FILES[kind]} or {TOKENS_FILE} is not the one that read its examples")
    try:
        return SentenceEncoder(kind, tokens, weights)
    except ImportError:
        logger.warning("onnxruntime is not installed; %s", WITHOUT_ENCODER)
        return None


def _name(tokens: bytes, weights: bytes) -> str:
    return f"{zlib.crc32(weights, zlib.crc32(tokens)):08x}"


def _download(kind: str, name: str) -> bytes | None:
    from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache  # slow to import

    repository = SOURCES[kind][0]
    if isinstance(path := try_to_load_from_cache(repository, name), str):
        return Path(path).read_bytes()
    if constants.HF_HUB_OFFLINE:
        return None
    try:
        return Path(hf_hub_download(repository, name)).read_bytes()
    except Exception as error:  # the Hub's errors and those of its HTTP client share no other base
        raise OSError(
            f"can't download {repository}, the sentence encoder for examples and titles ({type(error).__name__}); "
            f"set HF_HUB_OFFLINE=1 to go on without it: {WITHOUT_ENCODER}"
        ) from error


def _onnx(weights: bytes) -> Callable[[np.ndarray], np.ndarray]:
    try:  # transformers demands of a checkpoint's code every import outside `try`
        import onnxruntime
    except ImportError:
        raise
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(weights, options, ["CPUExecutionProvider"])

    def run(ids: np.ndarray) -> np.ndarray:
        ids = ids[None]
        return session.run(None, {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0})[0][0]

    return run
