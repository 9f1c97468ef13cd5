"""The systems that users would choose otherwise, given the same data as ours.

    python scripts/peers.py TRAIN_FILE OUTPUT_DIR

fine-tunes all-MiniLM-L6-v2 as a bi-encoder with sentence-transformers: one epoch, batch 64, rate 1e-4, in-batch
negatives. It reads the last 10 turns, newest first, up to 128 tokens.
"""

import argparse
import json
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from datasets import Dataset
from sentence_transformers import SentenceTransformer, SentenceTransformerTrainer, SentenceTransformerTrainingArguments
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline, make_union
from sklearn.svm import LinearSVC
from transformers.trainer_utils import get_last_checkpoint

from arm_hf.data.conversations import load_conversations
from arm_hf.evaluation.examples import Example, examples_in
from arm_hf.training.arguments import has_bfloat16
from arm_hf.training.start import ENCODER

MAX_TOKENS = 128


def as_query(turns: Sequence[str]) -> str:
    return " [SEP] ".join(turns[::-1][:10])


def texts_in(example: Example) -> list[str]:
    return [message["content"] for message in example.messages]


def bi_encoder(source: str | Path = ENCODER, **options: Any) -> SentenceTransformer:
    model = SentenceTransformer(str(source), **options)
    model.max_seq_length = MAX_TOKENS
    return model


def bi_encoder_scores(model: SentenceTransformer, examples: Sequence[Example]) -> list[np.ndarray]:
    queries, shared = model.encode([as_query(texts_in(example)) for example in examples]), examples[0].candidates
    if all(example.candidates is shared for example in examples):
        return list(queries @ model.encode(list(shared)).T)
    rows = {text: row for row, text in enumerate(dict.fromkeys(text for e in examples for text in e.candidates))}
    replies = model.encode(list(rows))
    return [replies[[rows[text] for text in e.candidates]] @ query for e, query in zip(examples, queries, strict=True)]


def svm_scores(training: Sequence[Example], examples: Sequence[Example]) -> list[np.ndarray]:
    """A linear SVM over the canned replies, on word n-grams of the last turn, the one before, and all of them."""

    def words(part: slice) -> TfidfVectorizer:
        return TfidfVectorizer(
            preprocessor=lambda e: " ".join(texts_in(e)[part]).lower(), ngram_range=(1, 2), sublinear_tf=True
        )

    svm = make_pipeline(make_union(*map(words, [slice(-1, None), slice(-2, -1), slice(-10, None)])), LinearSVC(C=0.3))
    svm.fit(training, [example.right[0] for example in training])
    scores = np.full((len(examples), len(examples[0].candidates)), -100.0)
    scores[:, svm.classes_] = svm.decision_function(examples)
    return list(scores)


class InBatchLoss(torch.nn.Module):
    """`MultipleNegativesRankingLoss`, encoding in groups of like length so that little time goes into padding."""

    def __init__(self, model: SentenceTransformer) -> None:
        super().__init__()
        self.model = model

    def embed(self, features: dict[str, torch.Tensor]) -> torch.Tensor:
        lengths = features["attention_mask"].sum(1)
        order, parts = lengths.argsort(), []
        for rows in order.split(11):
            width = int(lengths[rows].max() + 7) // 8 * 8
            group = {name: features[name][rows, :width] for name in ("input_ids", "attention_mask")}
            parts.append(self.model(group)["sentence_embedding"])
        return torch.cat(parts)[order.argsort()].float()

    def forward(self, columns: list[dict[str, torch.Tensor]], labels: None) -> torch.Tensor:
        contexts, replies = map(self.embed, columns)
        with torch.autocast(contexts.device.type, enabled=False):
            return torch.nn.functional.cross_entropy(
                20 * contexts @ replies.T, torch.arange(len(contexts), device=contexts.device)
            )


def fine_tuner(conversations: Dataset, folder: Path, **flags: Any) -> SentenceTransformerTrainer:
    found = (example for record in conversations for example in examples_in(record, {}))
    pairs = [{"context": as_query([text for _, text in context]), "reply": answers[0]} for context, answers in found]
    # The same savings as arm-minilm has: plain attention, without its dropout.
    model = bi_encoder(
        model_kwargs={"attn_implementation": "eager"}, config_kwargs={"attention_probs_dropout_prob": 0.0}
    )
    use_cpu = not torch.cuda.is_available()
    settings = {"per_device_train_batch_size": 64, "learning_rate": 1e-4, "num_train_epochs": 1, "warmup_steps": 0.05}
    args = SentenceTransformerTrainingArguments(
        str(folder),
        use_cpu=use_cpu,
        bf16=has_bfloat16(use_cpu),
        save_steps=300,
        save_total_limit=1,
        report_to="none",
        **settings,
        **flags,
    )
    return SentenceTransformerTrainer(model, args, train_dataset=Dataset.from_list(pairs), loss=InBatchLoss(model))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train_file")
    parser.add_argument("output_dir", type=Path)
    given = parser.parse_args()
    given.output_dir.mkdir(parents=True, exist_ok=True)
    trainer, started = fine_tuner(load_conversations(given.train_file), given.output_dir), time.monotonic()
    trainer.train(resume_from_checkpoint=get_last_checkpoint(given.output_dir))
    trainer.model.save(str(given.output_dir))
    (given.output_dir / "training.json").write_text(json.dumps({"minutes": (time.monotonic() - started) / 60}))
