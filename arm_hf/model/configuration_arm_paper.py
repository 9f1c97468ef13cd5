"""The settings of ARM as the paper has it."""

from arm_hf.model.configuration_ranker import RankerConfig


class ArmPaperConfig(RankerConfig):
    """
    Args:
        hidden_size: The width of a word vector, and of the GRU over the words.
        num_heads: Matching heads.
        head_size: The width of each: the paper's m.
        match_size: The width of a matching vector, and of the accumulator.
        dropout: On the CNN's output.
        separate_encoders: Whether user and assistant turns are matched by encoders of their own. False gives ARM-S.
    """

    model_type = "arm-paper"

    hidden_size: int = 200
    num_heads: int = 4
    head_size: int = 50
    match_size: int = 50
    max_tokens: int = 50
    dropout: float = 0.5
    separate_encoders: bool = True
