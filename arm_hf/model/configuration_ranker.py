"""The settings that every model shares."""

from transformers import PreTrainedConfig

from arm_runtime.checkpoint_format import FORMAT_VERSION


class RankerConfig(PreTrainedConfig):
    """
    Args:
        vocab_size: The number of tokens in the tokenizer.
        max_turns: How many of a conversation's latest turns are read.
        max_tokens: A longer text keeps this many tokens: half from its beginning, half from its end.
        match_words: Whether tokens count as identical if their whole words are, and not if their ids are.
        use_knowledge: Whether the glossary is read. False gives the paper's ablation ARM-K.
        shortlist: How many replies of a large bank are matched in full. 0 matches them all.
        score_scale: `a` in score = sigmoid(a * logit + b).
        score_bias: `b`.
        calibration_candidates: The number of candidates that `a` and `b` were fitted for; 0 if they were not fitted.
    """

    format_version: int = FORMAT_VERSION
    vocab_size: int = 32_000
    max_turns: int = 10
    max_tokens: int = 1024
    match_words: bool = False
    use_knowledge: bool = True
    shortlist: int = 0
    score_scale: float = 1.0
    score_bias: float = 0.0
    calibration_candidates: int = 0
