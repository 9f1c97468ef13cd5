"""Makes the models known to `AutoModel`, and makes saving copy their code."""

from transformers import AutoConfig, AutoModel

from .modeling_arm import ArmModel
from .ranker import Ranker

MODELS: list[type[Ranker]] = [ArmModel]

for model_class in MODELS:
    AutoConfig.register(model_class.config_class.model_type, model_class.config_class, exist_ok=True)
    AutoModel.register(model_class.config_class, model_class, exist_ok=True)
    model_class.config_class.register_for_auto_class()
    model_class.register_for_auto_class("AutoModel")
