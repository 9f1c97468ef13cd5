"""A run's flags: its own, and those of `TrainingArguments`. Each is honoured or refused."""

import logging
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import Any

import torch
from accelerate.utils import patch_environment
from transformers import HfArgumentParser, TrainingArguments

from arm_hf.evaluation.metrics import CUTOFFS
from arm_hf.training.batches import TRAINING_TOKENS
from arm_hf.training.schedule import UNSET, UNSET_STEPS

# Flags that decide what is learned, so that a run can't be resumed with others.
LEARNING_FLAGS = """
    learning_rate max_steps num_train_epochs gradient_accumulation_steps seed data_seed lr_scheduler_type
    lr_scheduler_kwargs warmup_steps optim optim_args weight_decay adam_beta1 adam_beta2
    adam_epsilon max_grad_norm dataloader_drop_last train_sampling_strategy metric_for_best_model greater_is_better
""".split()  # noqa: SIM905
_OTHER_FLAGS = """
    per_device_train_batch_size auto_find_batch_size use_cpu bf16 fp16 tf32 full_determinism torch_empty_cache_steps
    logging_strategy logging_steps logging_first_step logging_nan_inf_filter log_on_each_node log_level
    log_level_replica disable_tqdm skip_memory_metrics report_to run_name project trackio_space_id trackio_bucket_id
    trackio_static_space_id eval_strategy eval_steps eval_delay eval_on_start load_best_model_at_end save_strategy
    save_steps save_total_limit save_only_model enable_jit_checkpoint resume_from_checkpoint ignore_data_skip
    restore_callback_states_from_checkpoint hub_token hub_private_repo hub_revision dataloader_num_workers
    dataloader_pin_memory dataloader_persistent_workers dataloader_prefetch_factor dataloader_multiprocessing_context
    dataloader_in_order ddp_bucket_cap_mb ddp_broadcast_buffers ddp_backend ddp_timeout local_rank
""".split()  # noqa: SIM905
# Every other flag, also one that a later transformers adds, must keep its default or the value here.
_FIXED = {
    "do_train": True,
    "do_eval": True,
    "hub_strategy": "end",
    "remove_unused_columns": False,
    "ddp_find_unused_parameters": True,  # a batch may mention no keyword
}
_DEFAULTS = {
    "learning_rate": None,  # this and all that is `UNSET` depends on the data
    "per_device_train_batch_size": UNSET,
    "num_train_epochs": UNSET,
    "warmup_steps": 0.04,
    "weight_decay": 0.01,
    "max_grad_norm": 0,
    "eval_strategy": "steps",
    "eval_steps": UNSET_STEPS,
    "save_steps": UNSET_STEPS,
    "save_total_limit": 2,
    "metric_for_best_model": "mrr",
    "logging_steps": 100,
    "dataloader_pin_memory": False,
}
_POSITIVE = (
    "per_device_train_batch_size",
    "num_train_epochs",
    "gradient_accumulation_steps",
    "eval_steps",
    "save_steps",
)
_METRICS = ("mrr", "loss", *(f"r@{k}" for k in CUTOFFS))

logger = logging.getLogger("arm_hf")


@dataclass
class Options:
    """The flags of `arm-hf train` that are not `TrainingArguments`.

    Args:
        preset: By default that of the model to go on from, or else "arm".
        retain: The starting weights' share in the result. By default `Retention` decides.
        private: False lets rare tokens' rows learn too. It is for recipes on public data, and has no flag.
    """

    train_file: str
    output_dir: str
    validation_file: str | None = None
    answers_file: str | None = None
    replies_file: str | None = None
    knowledge_file: str | None = None
    preset: str | None = None
    model_name_or_path: str | None = None
    config: dict[str, Any] = field(default_factory=dict)
    mapping: dict[str, str] = field(default_factory=dict)
    training_tokens: int = TRAINING_TOKENS
    overwrite_output_dir: bool = False
    device: str | None = None
    retain: float | None = None
    private: bool = True


def training_arguments(options: Options, flags: Sequence[str]) -> TrainingArguments:
    if not 2 <= options.training_tokens <= 1024:
        raise ValueError("--training_tokens must be between 2 and 1024")
    if not 0 <= (options.retain or 0) < 1:
        raise ValueError("--retain must be at least 0 and below 1")
    if options.answers_file and not options.validation_file:
        raise ValueError("--answers_file holds the answers of --validation_file, which is not given")
    given, device = _given(flags), _device(options.device) if options.device else None
    if device and given.setdefault("use_cpu", device.type == "cpu") != (device.type == "cpu"):
        raise ValueError("--device contradicts --use_cpu; give one of them")
    values = {
        **_DEFAULTS,
        **_FIXED,
        "use_cpu": not torch.cuda.is_available(),
        "output_dir": options.output_dir,
        **given,
    }
    values.setdefault("bf16", not given.get("fp16") and has_bfloat16(values["use_cpu"]))
    _align_intervals(values, given)
    _check_combination(values, given)
    with patch_environment(**{"accelerate_torch_device": str(device)} if device else {}):
        args = TrainingArguments(**values)
    if device and device.index is not None and args.world_size > 1:
        raise ValueError(f"--device {device}: each process takes a device of its own; give {device.type}")
    if args.n_gpu > 1:
        logger.info("Training on one of %d GPUs; `accelerate launch` uses them all", args.n_gpu)
        args._n_gpu = 1  # `DataParallel` would cut the packed tokens in the middle of a text
    return args


def _device(name: str) -> torch.device:
    try:
        torch.empty(0, device=name)
    except (AssertionError, ImportError, RuntimeError) as error:  # how torch reports a device that it lacks
        raise ValueError(f"--device {name}: {str(error).splitlines()[0]}") from None
    return torch.device(name)


def _given(flags: Sequence[str]) -> dict[str, Any]:
    """The flags that were typed. Refuses those that this trainer would ignore or fail on."""
    parser, absent = HfArgumentParser(TrainingArguments, prog="arm-hf train", usage="arm-hf train --help"), object()
    parsed = parser.parse_args(flags, Namespace(**{known.name: absent for known in fields(TrainingArguments)}))
    given = {name: value for name, value in vars(parsed).items() if value is not absent}
    for name, value in given.items():
        if name not in LEARNING_FLAGS + _OTHER_FLAGS and value != _FIXED.get(name, parser.get_default(name) or False):
            raise ValueError(f"--{name} does not apply to these models; leave it out")
        if (name in _POSITIVE and value <= 0) or (name == "max_steps" and value == 0):
            raise ValueError(f"--{name} must be above 0")
    return given


def _align_intervals(values: dict[str, Any], given: dict[str, Any]) -> None:
    """Unless flags say otherwise, each validation is saved, and the best is kept."""
    values.setdefault("save_strategy", "steps")
    for one, other in (("eval", "save"), ("save", "eval")):
        if f"{one}_steps" not in given:
            values[f"{one}_steps"] = values[f"{other}_steps"]
            if f"{one}_strategy" not in given and given.get(f"{other}_strategy") == "epoch":
                values[f"{one}_strategy"] = "epoch"
    validated = values["eval_strategy"] != "no" and values["save_strategy"] in (values["eval_strategy"], "best")
    values.setdefault("load_best_model_at_end", validated)


def _check_combination(values: dict[str, Any], given: dict[str, Any]) -> None:
    """Refuses a flag that the others leave without effect."""
    optimizer, validates, saves = given.get("optim", "adam"), values["eval_strategy"] != "no", values["save_strategy"]
    needs = {
        "eval_steps": (values["eval_strategy"] == "steps", "--eval_strategy steps"),
        "save_steps": (saves == "steps", "--save_strategy steps"),
        "logging_steps": (given.get("logging_strategy", "steps") == "steps", "--logging_strategy steps"),
        "save_total_limit": (saves != "no", "checkpoints"),
        "save_strategy": (validates or saves != "best", "validation"),
        "load_best_model_at_end": (not values["load_best_model_at_end"] or (validates and saves != "no"), "validation"),
        **dict.fromkeys(("eval_delay", "greater_is_better"), (validates, "validation")),
        **dict.fromkeys(
            ("adam_beta1", "adam_beta2", "adam_epsilon"),
            (optimizer not in ("sgd", "adagrad", "adafactor", "rmsprop"), "an Adam optimizer"),
        ),
        "optim": (
            not any(kind in optimizer for kind in ("galore", "apollo", "lomo", "schedule_free")),
            "an optimizer that steps once a batch on the parameters it is given, such as adamw_torch or adafactor",
        ),
        "warmup_steps": (given.get("lr_scheduler_type") != "constant", "a scheduler that warms up"),
        "fp16": (not (given.get("fp16") and values["use_cpu"]), "a GPU"),
        "train_sampling_strategy": (
            given.get("train_sampling_strategy") in ("random", "sequential"),
            "the value random or sequential",
        ),
        "metric_for_best_model": (
            validates and values["metric_for_best_model"].removeprefix("eval_") in _METRICS,
            f"validation, and one of {', '.join(_METRICS)}",
        ),
    }
    for name, (met, need) in needs.items():
        if name in given and not met:
            raise ValueError(f"--{name} needs {need}")


def has_bfloat16(use_cpu: bool) -> bool:
    if not use_cpu:
        return torch.cuda.is_available() and torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.backends.cpu.get_cpu_capability() == "AVX512" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))
