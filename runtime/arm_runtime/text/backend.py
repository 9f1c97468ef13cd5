"""The light install gets tokenizers 1, while transformers holds the full one at 0.23. Both give the same ids."""

from typing import Any

from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers

from arm_runtime.text.tokens import LETTER, START


def read_backend(data: bytes) -> Any:
    """A `tokenizer.json`, ready to encode without padding or truncation."""
    if not hasattr(Tokenizer, "compile"):
        tokenizer: Any = Tokenizer.from_buffer(data)
        tokenizer.no_padding()
        tokenizer.no_truncation()
        return tokenizer
    tokenizer = Tokenizer.from_str(data.decode())
    tokenizer.padding = tokenizer.truncation = None
    if isinstance(tokenizer.model, models.Unigram) and tokenizer.piece_normalizer is None:
        # Our own pieces. Version 1 can't mark the starts of words after splitting, so it must do that before.
        starts = Regex(rf"(?=[^\s{START}])(?:(?<!{LETTER})|(?!{LETTER}))")
        tokenizer.normalizer = normalizers.Sequence([tokenizer.normalizer, normalizers.Replace(starts, START)])
        words = Regex(rf"{START}(?:{LETTER}+|[^\s{START}])?")
        tokenizer.pre_tokenizer = pre_tokenizers.Split(words, "removed", invert=True)
    return tokenizer.compile()
