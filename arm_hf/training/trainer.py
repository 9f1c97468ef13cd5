"""The stock `Trainer`, with this project's loss, learning rates and validation."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from accelerate.utils import gather_object
from scipy.special import logsumexp
from transformers import Trainer

from arm_hf.evaluation.examples import Example
from arm_hf.evaluation.measure import model_logits, ranks_of
from arm_hf.evaluation.metrics import ranking_metrics
from arm_hf.training.losses import ranking_loss
from arm_hf.training.output_dir import Checkpoints
from arm_hf.training.privacy import CommonRows


class RankingTrainer(Trainer):
    """`eval_dataset` is a list of examples, and `rates` is a preset's. Without `common_rows`, all rows learn."""

    def __init__(
        self,
        *args: Any,
        rates: dict[str, float],
        checkpoints: Checkpoints,
        common_rows: CommonRows | None,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        self.rates, self.checkpoints, self.common_rows = rates, checkpoints, common_rows
        self.add_callback(checkpoints)

    def create_optimizer(self, model: Any = None) -> torch.optim.Optimizer:
        if self.optimizer is None:  # type: ignore[has-type]
            groups: dict[tuple[float, bool], list[torch.Tensor]] = {}
            for name, parameter in self.model.named_parameters():
                rate = next((rate for key, rate in reversed(self.rates.items()) if key in name), 1)
                learner = self.common_rows.stand_in(parameter) if self.common_rows else parameter
                if learner.numel():
                    groups.setdefault((rate, rate <= 1 and parameter.ndim > 1), []).append(learner)
            optimizer_class, options = self.get_optimizer_cls_and_kwargs(self.args, self.model)
            settings = [
                {
                    "params": parameters,
                    "lr": self.args.learning_rate * rate,
                    "weight_decay": self.args.weight_decay * decays,
                }
                for (rate, decays), parameters in sorted(groups.items(), key=lambda group: group[0][0] != 1)
            ]
            self.optimizer = optimizer = optimizer_class(settings, **options)
            if rows := self.common_rows:
                optimizer.register_step_post_hook(lambda *_: rows.write_back())
        return self.optimizer

    def training_step(self, *args: Any, **kwargs: Any) -> torch.Tensor:
        loss = super().training_step(*args, **kwargs)
        if self.common_rows and self.accelerator.sync_gradients:
            self.common_rows.take_gradients()
        return loss

    def _clip_grad_norm(self, model: Any) -> Any:
        learners = [parameter for group in self.optimizer.param_groups for parameter in group["params"]]
        return self.accelerator.clip_grad_norm_(learners, self.args.max_grad_norm)

    def compute_loss(self, model: Any, inputs: dict[str, Any], return_outputs: bool = False, **_: Any) -> Any:
        targets = inputs.pop("labels"), inputs.pop("logit_offsets"), inputs.pop("teacher_logits", None)
        output = model(**inputs)
        loss = ranking_loss(output, *targets)
        return (loss, output) if return_outputs else loss

    def _save_checkpoint(self, *args: Any, **kwargs: Any) -> None:
        if self.args.should_save:
            self.checkpoints.mark(self.state.global_step)
        self.accelerator.wait_for_everyone()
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
        logits = self.logits(examples)
        ranks = ranks_of(logits, examples)
        losses = [logsumexp(row) - logsumexp(row[e.right]) for row, e in zip(logits, examples, strict=True) if e.right]
        measured = {
            **ranking_metrics(ranks[np.isfinite(ranks)]),
            "loss": float(np.mean(losses)),
            "examples": len(ranks),
        }
        metrics = {f"{metric_key_prefix}_{name}": value for name, value in measured.items()}
        self.log(metrics)
        if metrics.get(f"eval_{self.args.metric_for_best_model.removeprefix('eval_')}") == self.state.best_metric:
            self.state.best_metric = None  # few examples often tie, and then the longer-trained checkpoint should win
        self.control = self.callback_handler.on_evaluate(self.args, self.state, self.control, metrics)  # type: ignore[has-type]
        return metrics
