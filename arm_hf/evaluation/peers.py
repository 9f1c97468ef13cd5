"""The systems that users would choose otherwise, given the same data as ours."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch
from datasets import Dataset
from sentence_transformers import SentenceTransformer, SentenceTransformerTrainer, SentenceTransformerTrainingArguments
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_union
from sklearn.svm import LinearSVC

from arm_hf.evaluation.examples import Example, examples_in
from arm_hf.training.arguments import has_bfloat16
from arm_hf.training.start import ENCODER

MAX_TOKENS = 128

Scorer = Callable[[Sequence[Example]], list[np.ndarray]]


def as_query(turns: Sequence[str]) -> str:
    """The last 10 turns, newest first, so that truncation cuts the oldest."""
    return " [SEP] ".join(turns[::-1][:10])


def texts_in(example: Example) -> list[str]:
    return [message["content"] for message in example.messages]


def bi_encoder(source: str | Path = ENCODER, **options: Any) -> SentenceTransformer:
    model = SentenceTransformer(str(source), **options)
    model.max_seq_length = MAX_TOKENS
    return model


def _vectors(model: SentenceTransformer, texts: Sequence[str]) -> np.ndarray:
    rows = {text: row for row, text in enumerate(dict.fromkeys(texts))}
    return model.encode(list(rows), normalize_embeddings=True)[[rows[text] for text in texts]]


def bi_encoder_scores(model: SentenceTransformer, examples: Sequence[Example], turns: int = 10) -> list[np.ndarray]:
    queries, shared = _vectors(model, [as_query(texts_in(e)[-turns:]) for e in examples]), examples[0].candidates
    if all(example.candidates is shared for example in examples):
        return list(queries @ _vectors(model, shared).T)
    rows = {text: row for row, text in enumerate(dict.fromkeys(text for e in examples for text in e.candidates))}
    replies = _vectors(model, list(rows))
    return [replies[[rows[text] for text in e.candidates]] @ query for e, query in zip(examples, queries, strict=True)]


def _has_chats(examples: Sequence[Example]) -> bool:
    return any(len(example.messages) > 1 for example in examples)


def svm(training: Sequence[Example], dev: Sequence[Example]) -> Scorer:
    """A linear SVM on TF-IDF: character n-grams of the last turn and the one before, and word n-grams of ten turns."""

    def tfidf(part: slice, **options: Any) -> TfidfVectorizer:
        return TfidfVectorizer(preprocessor=lambda e: " ".join(texts_in(e)[part]).lower(), sublinear_tf=True, **options)

    characters = partial(tfidf, analyzer="char_wb", ngram_range=(2, 5))
    parts = [characters(slice(-1, None))]
    if _has_chats(training):
        parts += [characters(slice(-2, -1)), tfidf(slice(-10, None), ngram_range=(1, 2))]
    union = make_union(*parts).fit(training)
    return _classifier(union.transform, [LinearSVC(C=c, random_state=0) for c in (0.3, 1)], training, dev)


def logistic_regression(model: SentenceTransformer, training: Sequence[Example], dev: Sequence[Example]) -> Scorer:
    """On the encoder's vector of the last ten turns and, in chats, on those of each of the last four."""
    ages = range(1, 5) if _has_chats(training) else ()

    def features(examples: Sequence[Example]) -> np.ndarray:
        chats = [texts_in(example) for example in examples]
        texts = [[as_query(chat), *(chat[-age] if age <= len(chat) else "" for age in ages)] for chat in chats]
        return _vectors(model, list(chain(*texts))).reshape(len(examples), -1)

    return _classifier(features, [LogisticRegression(C=c, max_iter=1000) for c in (3, 10, 100)], training, dev)


def _classifier(
    features: Callable[[Sequence[Example]], Any],
    choices: list[Any],
    training: Sequence[Example],
    dev: Sequence[Example],
) -> Scorer:
    """The best of `choices` on `dev`. A reply that `training` lacks comes last."""
    dev = [example for example in dev if example.right]
    known, held = ((features(examples), [e.right[0] for e in examples]) for examples in (training, dev))
    best = max((choice.fit(*known) for choice in choices), key=lambda fitted: fitted.score(*held))

    def scorer(examples: Sequence[Example]) -> list[np.ndarray]:
        scores = np.full((len(examples), len(examples[0].candidates)), -100.0)
        scores[:, best.classes_] = getattr(best, "predict_proba", best.decision_function)(features(examples))
        return list(scores)

    return scorer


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
        contexts, replies = (torch.nn.functional.normalize(self.embed(column)) for column in columns)
        with torch.autocast(contexts.device.type, enabled=False):
            return torch.nn.functional.cross_entropy(
                20 * contexts @ replies.T, torch.arange(len(contexts), device=contexts.device)
            )


def fine_tuner(conversations: Dataset, folder: Path, source: str = ENCODER, **flags: Any) -> SentenceTransformerTrainer:
    """Trains a bi-encoder with in-batch negatives. Without `flags`: one epoch, batch 64, rate 1e-4."""
    found = (example for record in conversations for example in examples_in(record, {}))
    pairs = [{"context": as_query([text for _, text in context]), "reply": answers[0]} for context, answers in found]
    # The same savings as arm-minilm has: plain attention, without its dropout.
    model = bi_encoder(
        source, model_kwargs={"attn_implementation": "eager"}, config_kwargs={"attention_probs_dropout_prob": 0.0}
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
        **settings | flags,
    )
    return SentenceTransformerTrainer(model, args, train_dataset=Dataset.from_list(pairs), loss=InBatchLoss(model))
