"""What each `--preset` builds, and how it is trained unless flags say otherwise."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal

from arm_hf.baselines.modeling_arc_ii import ArcIIModel
from arm_hf.baselines.modeling_dam import DamModel
from arm_hf.baselines.modeling_dmn import DmnModel
from arm_hf.baselines.modeling_dmn_prf import DmnPrfModel
from arm_hf.baselines.modeling_drmm import DrmmModel
from arm_hf.baselines.modeling_dual_encoder import DualEncoderModel
from arm_hf.baselines.modeling_mrfn import MrfnModel
from arm_hf.baselines.modeling_smn import SmnModel
from arm_hf.model.modeling_arm import ArmModel
from arm_hf.model.modeling_arm_paper import ArmPaperModel
from arm_hf.model.modeling_ranker import RankerModel


@dataclass(frozen=True)
class Preset:
    """
    Args:
        inputs: What represents a token: a table of word "pieces", word2vec "words", or a "backbone".
        batch_size: In rows; a row is up to six successive examples of one conversation.
        rates: Learning rates, as multiples of `learning_rate`, for parameters whose names hold the key.
        steps: Small data is repeated until about this many steps are made, within `epochs`.
        epochs: The fewest and the most.
        max_turns: Replaces that of the starting model.
        canned: The fields that differ for logs in which a few replies recur.
    """

    model_class: type[RankerModel]
    inputs: Literal["pieces", "words", "backbone"]
    config: dict[str, Any] = field(default_factory=dict)
    learning_rate: float = 2e-3
    batch_size: int = 32
    rates: dict[str, float] = field(default_factory=dict)
    steps: int = 1500
    epochs: tuple[int, int] = (2, 10)
    max_turns: int | None = None
    canned: dict[str, Any] = field(default_factory=dict)


_PAPER = Preset(ArmPaperModel, "words", learning_rate=5e-4, batch_size=6)

PRESETS = {
    "arm": Preset(
        ArmModel,
        "pieces",
        rates={".table.": 8, "log_idf": 0.5},
        learning_rate=3e-3,
        batch_size=8,
        steps=900,
        epochs=(2, 20),
        # A service desk's next step depends on what was settled many turns ago.
        canned={"max_turns": 24, "batch_size": 16, "learning_rate": 4e-3, "steps": 2400, "epochs": (1, 8)},
    ),
    "arm-minilm": Preset(
        ArmModel,
        "backbone",
        {"encoder": "backbone", "num_heads": 4, "dropout": 0.1},
        learning_rate=1.5e-3,
        rates={"backbone.model.": 0.08, "word_embeddings": 0.4, "log_idf": 0.5},
        steps=500,
        epochs=(2, 5),
    ),
    "arm-paper": _PAPER,
    "arm-s": replace(_PAPER, config={"separate_encoders": False}),
    "arm-k": replace(_PAPER, config={"use_knowledge": False}),
    # A step's cost grows with the square of the batch, so the dearer a pair is, the smaller the batch.
    "dual-encoder": Preset(DualEncoderModel, "words", learning_rate=1e-3, batch_size=16),
    "drmm": Preset(DrmmModel, "words", learning_rate=1e-2, batch_size=16),
    "arc-ii": Preset(ArcIIModel, "words", learning_rate=1e-3, batch_size=6),
    "smn": Preset(SmnModel, "words", learning_rate=1e-3, batch_size=6),
    "dmn": Preset(DmnModel, "words", learning_rate=1e-3, batch_size=6),
    "dmn-prf": Preset(DmnPrfModel, "words", learning_rate=1e-3, batch_size=6),
    "dam": Preset(
        DamModel, "words", learning_rate=1e-3, batch_size=3, rates={"layers.": 0.3, "blocks.": 0.3, "first.weight": 0.1}
    ),
    "mrfn": Preset(MrfnModel, "words", learning_rate=3e-4, batch_size=3),
}
