"""All that the trial's runs read, as arrays: tokenised once, with the word2vec vectors that they start from."""

from collections.abc import Iterable, Sequence

import numpy as np

from arm_hf.data.conversations import load_conversations
from arm_hf.data.knowledge import load_knowledge
from arm_hf.evaluation.examples import Example, load_examples
from arm_hf.model.modeling_ranker import RankerModel
from arm_hf.training.batches import Rows
from arm_hf.training.presets import PRESETS
from arm_hf.training.start import starting_model
from arm_hf.trial.layout import Corpus
from arm_runtime.text.conversation import Turn, to_turns
from arm_runtime.text.layout import owners
from arm_runtime.text.tokens import ID_MASK


def read_corpus(
    train_file: str, validation_file: str, test_file: str, answers_file: str | None, knowledge_file: str
) -> Corpus:
    splits = {"dev": load_examples(validation_file), "test": load_examples(test_file, answers_file)}
    conversations, knowledge = load_conversations(train_file), load_knowledge(knowledge_file)
    model = starting_model(PRESETS["arm-paper"], None, conversations, {})
    model.add_knowledge(knowledge)
    return corpus_of(model, Rows(conversations, {}), splits)


def corpus_of(model: RankerModel, rows: Rows, splits: dict[str, list[Example]]) -> Corpus:
    """With the vocabulary, word vectors and glossary of `model`."""
    numbers: dict[str, int] = {}

    def numbered(texts: Iterable[str]) -> list[int]:
        return [numbers.setdefault(text, len(numbers)) for text in texts]

    def windows(contexts: Iterable[Sequence[Turn]]) -> np.ndarray:
        turns = [[2 * numbered([text])[0] + role for role, text in model.window(context)] for context in contexts]
        return np.array([window + [-1] * (model.config.max_turns - len(window)) for window in turns])

    row_numbers, train = zip(*((row, example) for row in range(len(rows)) for example in rows[row]), strict=True)
    corpus = {
        "vectors": model.get_input_embeddings().weight.detach().half().numpy(),
        "train_windows": windows(example.context for example in train),
        "train_replies": np.array(numbered(example.reply for example in train)),
        "train_threads": np.unique([example.group for example in train], return_inverse=True)[1],
        "train_rows": np.array(row_numbers),
    }
    for split, examples in splits.items():
        examples = [example for example in examples if example.right]
        if len({len(example.candidates) for example in examples}) > 1:
            raise ValueError(f"every {split} example must have the same number of candidates")
        corpus[f"{split}_windows"] = windows(to_turns(example.messages) for example in examples)
        corpus[f"{split}_candidates"] = np.array([numbered(example.candidates) for example in examples])
        corpus[f"{split}_right"] = np.array([np.isin(range(len(e.candidates)), e.right) for e in examples])

    descriptions = np.array(numbered(model.glossary.descriptions))
    tokens = model.tokenize(list(numbers))
    found, owner = model.glossary.find(tokens), owners(tokens.lengths)
    places = np.arange(len(owner)) - tokens.starts()[owner]
    ids, mentions = (np.full((len(numbers), model.config.max_tokens), blank, np.int32) for blank in (0, -1))
    ids[owner, places] = tokens.codes & ID_MASK
    mentions[owner[found.positions], places[found.positions]] = descriptions[found.entries]
    return corpus | {"ids": ids, "mentions": mentions, "lengths": tokens.lengths}
