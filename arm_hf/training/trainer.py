"""The stock `Trainer`, with this project's loss, learning rates and validation."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from accelerate.utils import gather_object
from transformers import Trainer

from arm_hf.evaluation.examples import Example
from arm_hf.evaluation.measure import model_logits, ranks_of
from arm_hf.evaluation.metrics import ranking_metrics
from arm_hf.training.losses import ranking_loss


class RankingTrainer(Trainer):
    """`eval_dataset` is a list of examples, and `rates` is a preset's."""

    def __init__(self, *args: Any, rates: dict[str, float], **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.rates = rates

    def create_optimizer(self, model: Any = None) -> torch.optim.Optimizer:
        if self.optimizer is None:  # type: ignore[has-type]
            groups: dict[tuple[float, bool], list[torch.Tensor]] = {}
            for name, parameter in self.model.named_parameters():
                rate = next((rate for key, rate in reversed(self.rates.items()) if key in name), 1)
                groups.setdefault((rate, rate <= 1 and parameter.ndim > 1), []).append(parameter)
            optimizer_class, options = self.get_optimizer_cls_and_kwargs(self.args, self.model)
            settings = [
                {
                    "params": parameters,
                    "lr": self.args.learning_rate * rate,
                    "weight_decay": self.args.weight_decay * decays,
                }
                for (rate, decays), parameters in sorted(groups.items(), key=lambda group: group[0][0] != 1)
            ]
            self.optimizer = optimizer_class(settings, **options)
        return self.optimizer

    def compute_loss(self, model: Any, inputs: dict[str, Any], return_outputs: bool = False, **_: Any) -> Any:
        targets = inputs.pop("labels"), inputs.pop("logit_offsets"), inputs.pop("teacher_logits", None)
        output = model(**inputs)
        loss = ranking_loss(output, *targets)
        return (loss, output) if return_outputs else loss

    def _save_checkpoint(self, *args: Any, **kwargs: Any) -> None:
        try:
            super()._save_checkpoint(*args, **kwargs)
        except RuntimeError as error:  # how `torch.save` reports a failed write
            raise OSError(
                f"{self.args.output_dir}: could not write a checkpoint. If the disk is full, make room and run the "
                f"same command again to resume. {error}"
            ) from error

    def logits(self, examples: Sequence[Example]) -> list[np.ndarray]:
        """Each process ranks its share, by the code that users call, and every example comes back once."""
        with self.accelerator.split_between_processes(list(range(len(examples)))) as share:
            return gather_object(model_logits(self.model, [examples[number] for number in share]))

    def evaluate(
        self, eval_dataset: Any = None, ignore_keys: Any = None, metric_key_prefix: str = "eval"
    ) -> dict[str, float]:
        examples = eval_dataset or self.eval_dataset
        ranks = ranks_of(self.logits(examples), examples)
        measured = {**ranking_metrics(ranks[np.isfinite(ranks)]), "examples": len(ranks)}
        metrics = {f"{metric_key_prefix}_{name}": value for name, value in measured.items()}
        self.log(metrics)
        if metrics.get(f"eval_{self.args.metric_for_best_model}") == self.state.best_metric:
            self.state.best_metric = None  # few examples often tie, and then the longer-trained checkpoint should win
        self.control = self.callback_handler.on_evaluate(self.args, self.state, self.control, metrics)  # type: ignore[has-type]
        return metrics
