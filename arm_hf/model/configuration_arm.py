"""ARM's settings."""

from typing import Any, ClassVar

from transformers import AutoConfig, PreTrainedConfig

from arm_hf.model.configuration_arm_paper import ArmPaperConfig
from arm_hf.model.configuration_ranker import RankerConfig


class ArmConfig(RankerConfig):
    """The defaults are those of the preset `arm`. `RankerConfig` has the settings that all models share.

    Args:
        encoder: A "convolution" over a table of word pieces, or over a Hugging Face "backbone".
        hidden_size: The width of a token's state.
        convolution_size: The width inside the convolution.
        num_heads: Matching heads.
        head_size: The width of each.
        match_size: The width of a matching vector, and of the accumulator.
        dropout: On the embeddings.
        scope_size: The channels of a running state that a turn's tokens read; 0 for none.
        separate_encoders: Whether user and assistant turns are matched by encoders of their own. False gives ARM-S.
        backbone_config: The config of the Hugging Face encoder.
        prefix_ids: The special tokens that the backbone expects before a text.
        suffix_ids: And after it.
    """

    model_type = "arm"
    sub_configs: ClassVar[dict[str, Any]] = {"backbone_config": AutoConfig}

    encoder: str = "convolution"
    hidden_size: int = 256
    convolution_size: int = 128
    num_heads: int = 2
    head_size: int = 64
    match_size: int = 32
    dropout: float = 0.15
    scope_size: int = 0
    separate_encoders: bool = True
    shortlist: int = 48
    backbone_config: dict | PreTrainedConfig | None = None
    prefix_ids: list[int] | None = None
    suffix_ids: list[int] | None = None

    def __post_init__(self, **kwargs: Any) -> None:
        if isinstance(self.backbone_config, dict):
            self.backbone_config = AutoConfig.for_model(**self.backbone_config)
        if self.encoder not in ("convolution", "backbone"):
            raise ValueError(f"encoder must be 'convolution' or 'backbone', not {self.encoder!r}")
        if (self.encoder == "backbone") != (self.backbone_config is not None):
            raise ValueError("backbone_config goes with encoder='backbone', and only with it")
        if self.num_heads * self.head_size > self.hidden_size:
            raise ValueError("num_heads * head_size must not exceed hidden_size")
        super().__post_init__(**kwargs)

    @classmethod
    def from_dict(cls, config_dict: dict[str, Any], **kwargs: Any) -> Any:
        """Format 1 stored the paper's model under this type, with the encoder "gru"."""
        if config_dict.get("encoder") != "gru":
            return super().from_dict(config_dict, **kwargs)
        kept = ArmPaperConfig().to_dict().keys() - {"model_type", "architectures"}
        return ArmPaperConfig.from_dict({name: config_dict[name] for name in kept & config_dict.keys()}, **kwargs)
