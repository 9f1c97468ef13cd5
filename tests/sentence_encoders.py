"""Tiny sentence encoders, laid out as the Hub's cache holds the real ones."""

import string

import numpy as np
import torch
from onnx import TensorProto, helper, numpy_helper
from tokenizers.implementations import BertWordPieceTokenizer
from transformers import BertConfig, BertModel

from arm_runtime.memory.features import WIDTH
from arm_runtime.memory.sentences import ENGLISH, MULTILINGUAL, SOURCES

# The English encoder gives the words of one line the same vector.
SYNONYMS = ["refund money cash", "parcel package delivery", "password login account", "hours open closing"]
_OTHERS = (
    "where is my i want back the when are you forgot a we will within five days on its way reset link from nine to"
)
_GROUPS = ["[UNK]", "[CLS] [SEP] ?", *SYNONYMS, *_OTHERS.split()]
_GROUPS += [
    start + letter for letter in string.ascii_lowercase for start in ("", "##") if start + letter not in _GROUPS
]
_TOKENS = {token: group for group, tokens in enumerate(_GROUPS) for token in tokens.split()}


def write_cache(cache):
    """Returns the multilingual model."""
    tokenizer = BertWordPieceTokenizer({token: number for number, token in enumerate(_TOKENS)})
    folders = {}
    for kind, (repository, weights) in SOURCES.items():
        root, revision = cache / f"models--{repository.replace('/', '--')}", "0" * 40
        folders[kind] = root / "snapshots" / revision
        (folders[kind] / weights).parent.mkdir(parents=True)
        (root / "refs").mkdir()
        (root / "refs/main").write_text(revision)
        tokenizer.save(str(folders[kind] / "tokenizer.json"))

    vectors = np.random.default_rng(0).standard_normal((len(_GROUPS), WIDTH), np.float32)
    vectors[1] = 0
    vectors[2 : 2 + len(SYNONYMS)] *= 3
    names = ["input_ids", "attention_mask", "token_type_ids"]
    graph = helper.make_graph(
        [helper.make_node("Gather", ["table", "input_ids"], ["last_hidden_state"])],
        "tiny",
        [helper.make_tensor_value_info(name, TensorProto.INT64, [1, None]) for name in names],
        [helper.make_tensor_value_info("last_hidden_state", TensorProto.FLOAT, [1, None, WIDTH])],
        [numpy_helper.from_array(vectors[list(_TOKENS.values())], "table")],
    )
    model = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 17)])
    (folders[ENGLISH] / SOURCES[ENGLISH][1]).write_bytes(model.SerializeToString())

    torch.manual_seed(0)
    sizes = {"hidden_size": WIDTH, "num_hidden_layers": 2, "intermediate_size": 16, "max_position_embeddings": 128}
    bert = BertModel(BertConfig(vocab_size=len(_TOKENS), initializer_range=0.06, **sizes), add_pooling_layer=False)
    bert.save_pretrained(folders[MULTILINGUAL])
    return bert.eval(), tokenizer
