"""Makes the models known to `AutoModel`, makes saving copy their code, and gives `arm` its faster engine."""

from transformers import AutoConfig, AutoModel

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
from arm_runtime.onnx_engine import OnnxEngine

MODELS: list[type[RankerModel]] = [
    ArmModel,
    ArmPaperModel,
    DualEncoderModel,
    DrmmModel,
    ArcIIModel,
    SmnModel,
    DmnModel,
    DmnPrfModel,
    DamModel,
    MrfnModel,
]

RankerModel.graph_engine = OnnxEngine
for model_class in MODELS:
    AutoConfig.register(model_class.config_class.model_type, model_class.config_class, exist_ok=True)
    AutoModel.register(model_class.config_class, model_class, exist_ok=True)
    model_class.config_class.register_for_auto_class()
    model_class.register_for_auto_class("AutoModel")
