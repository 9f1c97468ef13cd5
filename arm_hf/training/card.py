"""The model card that a training run writes from its own measurements. It names no file and quotes no data."""

from importlib.metadata import version
from typing import Any, NamedTuple

from huggingface_hub import EvalResult, ModelCardData

from arm_hf.evaluation.report import as_markdown, table
from arm_hf.hub.checkpoint import CARD_MODEL_ID
from arm_hf.model.modeling_ranker import RankerModel

_METRICS = {"r@1": "recall_at_1", "r@5": "recall_at_5", "r@10": "recall_at_10", "mrr": "mrr", "map": "map"}
_LIBRARIES = ("arm-hf", "transformers", "torch", "tokenizers", "datasets")
_RARE_WORDS = {
    True: "What it keeps for a token changed only if ten conversations used that token.",
    False: "The weights show which tokens the training data used, rare ones too.",
}
_MEMORY = """\
- The figures are with `memory.safetensors`, which holds the training conversations as vectors. Much of their wording
  can be recovered from it, so it is uploaded only on request. Without that file the model ranks less well.
"""


class Facts(NamedTuple):
    preset: str
    examples: int
    epochs: float
    seconds: float
    resumed: bool
    private: bool = True


def model_card(model: RankerModel, facts: Facts, measured: dict[str, Any]) -> str:
    config = model.config
    return f"""\
---
{_metadata(facts, measured).to_yaml()}
---

# Response ranker ({facts.preset})

Given a conversation and candidate replies, this model says which reply should come next. It was trained with `arm-hf`.

## Usage

```python
from transformers import AutoModel

{CARD_MODEL_ID.format(".")}
model = AutoModel.from_pretrained(model_id, trust_remote_code=True)

chat = [{{"role": "user", "content": "I can't log in any more"}}]
replies = ["Have you tried resetting your password?", "Your parcel is on its way."]
for hit in model.rank(chat, replies):
    print(f"{{hit['score']:.3f}}  {{hit['text']}}")
```

After `import arm_hf`, the installed code runs and `trust_remote_code` is not needed.

## Results

These figures are from the run's validation data. The run also watched that data and fitted the scores on it, so expect
somewhat less on new conversations. R@k is the share of examples whose right reply is among the best k; ties count
against the model. The second table shows what answering only from a given top score would do: coverage is the share of
conversations answered, and precision the share of those answers that are right.

{as_markdown(measured)}

## What a score means

A score lies between 0 and 1, and depends on the conversation and that reply alone, so scores don't add up to 1. The top
score estimates the chance that the top reply is right among {config.calibration_candidates} candidates
like those of the validation data. With other candidates, or another number of them, choose a threshold on your
own data.

## Training

{table(["Run", "Value"], _training(model, facts).items())}

## Limits

- It chooses among the replies that you give it, and one comes first even when none fits. It can't tell whether a reply
  is true or safe.
- It reads the last {config.max_turns} turns, and up to {config.max_tokens:,} tokens of each text.
- It was measured on one kind of conversation. Other subjects and languages are untested, and it takes on the habits and
  biases of its training data.
- The files hold no conversations, but the vocabulary holds words that many of them used, and the glossary is included
  in full. {_RARE_WORDS[facts.private]}
  Someone who has the model can still test a guess at what was said: replies that it was trained on score higher.
{_MEMORY if model.memory else ""}\
"""


def _metadata(facts: Facts, measured: dict[str, Any]) -> ModelCardData:
    results = [
        EvalResult(
            task_type="text-ranking",
            task_name="Response ranking",
            dataset_type="custom",
            dataset_name=f"Validation data, {measured['candidates']} candidates",
            dataset_split="validation",
            metric_type=metric,
            metric_name=key.upper(),
            metric_value=round(float(measured[key]), 4),
        )
        for key, metric in _METRICS.items()
        if key in measured
    ]
    return ModelCardData(
        model_name=facts.preset,
        library_name="transformers",
        pipeline_tag="text-ranking",
        tags=["arm-hf", "response-ranking", "conversational"],
        eval_results=results,
    )


def _training(model: RankerModel, facts: Facts) -> dict[str, Any]:
    duration = f"{facts.seconds:.0f} s" if facts.seconds < 120 else f"{facts.seconds / 60:,.0f} min"
    return {
        "Preset": facts.preset,
        "Parameters": model.num_parameters(),
        "Glossary entries": len(model.glossary.entries),
        "Training examples": int(facts.examples),
        "Epochs": f"{facts.epochs:.3g}",
        "Time since it was last resumed" if facts.resumed else "Time": duration,
        "Device": model.device.type.upper(),
        "Versions": ", ".join(f"{name} {version(name)}" for name in _LIBRARIES),
    }
