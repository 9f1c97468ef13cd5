"""Real models and chat logs, small enough to build in milliseconds."""

import importlib.util
import json
import random
import string
from pathlib import Path

import torch
from transformers import BertConfig, BertModel, BertTokenizer

from arm_hf import ArmConfig, ArmModel
from arm_hf.model.modeling_arm_paper import ArmPaperConfig, ArmPaperModel
from arm_hf.training import vocabulary

KINDS = ["convolution", "gru", "backbone"]
TOPICS = {
    "disk": "run fsck on the disk",
    "wifi": "restart the wifi router",
    "sound": "unmute the sound in alsamixer",
    "screen": "lower the screen resolution",
    "password": "reset the password with passwd",
    "printer": "add the printer in cups",
}
REPLIES = [*TOPICS.values(), "try htop", "you are welcome"]
CHAT = [
    {"role": "user", "content": "my disk is slow"},
    {"role": "assistant", "content": "Which disk?"},
    {"role": "user", "content": "the old one, HTOP says so"},
]
WORDS = sorted(
    {word for text in [*REPLIES, "my is slow broken help thanks old one which says so"] for word in text.split()}
)
BACKBONE = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}


def tiny_tokenizer():
    letters = [start + letter for letter in string.ascii_lowercase for start in ("", vocabulary.START)]
    special = [vocabulary.PAD, vocabulary.UNKNOWN, vocabulary.START, *vocabulary.BYTES]
    return vocabulary.piece_tokenizer([*special, *letters, *(vocabulary.START + word for word in WORDS)])


def tiny_model(encoder="convolution", seed=0, **settings):
    """Every weight is random, so that no test passes because two of them start equal."""
    torch.manual_seed(seed)
    tokenizer = vocabulary.word_tokenizer(WORDS) if encoder == "gru" else tiny_tokenizer()
    sizes = {"hidden_size": 16, "num_heads": 2, "head_size": 4, "match_size": 6}
    if encoder == "gru":
        sizes.update(max_tokens=14)
    else:
        sizes.update(convolution_size=8, scope_size=3, match_words=True)
    if encoder == "backbone":
        backbone = BertConfig(vocab_size=len(tokenizer), **BACKBONE)
        sizes.update(backbone_config=backbone, prefix_ids=[1], suffix_ids=[2], max_tokens=500)
    settings = {"vocab_size": len(tokenizer), **sizes, **settings}
    paper = encoder == "gru"
    model = (
        ArmPaperModel(ArmPaperConfig(**settings)) if paper else ArmModel(ArmConfig(encoder=encoder, **settings))
    ).eval()
    model.tokenizer = tokenizer
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
    return model


def chats(count=60, seed=0):
    """The right reply is the one for the topic that the user names."""
    draw = random.Random(seed)
    for number in range(count):
        topic = list(TOPICS)[number % len(TOPICS)]
        question = f"{draw.choice(['help', 'so', 'old'])} my {topic} is {draw.choice(['slow', 'broken'])}"
        texts = [question, TOPICS[topic], "thanks", "you are welcome"]
        yield {"messages": [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(texts)]}


def write_chats(path, records=None):
    path.write_text("".join(json.dumps(record) + "\n" for record in records or chats()))
    return path


def write_encoder(folder, words=WORDS):
    """A Hugging Face encoder that knows `words` and the Latin letters."""
    letters = [start + letter for letter in string.ascii_lowercase for start in ("", "##")]
    tokens = dict.fromkeys(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *words])
    BertTokenizer(vocab={token: number for number, token in enumerate(tokens)}).save_pretrained(folder)
    torch.manual_seed(0)
    BertModel(BertConfig(vocab_size=len(tokens), **BACKBONE)).save_pretrained(folder)
    return folder


def scores(model, conversation, replies, **options):
    """In the order of the replies."""
    return [hit["score"] for hit in sorted(model.rank(conversation, replies, **options), key=lambda h: h["corpus_id"])]


def script(name):
    """A file of `scripts/`, as a module."""
    spec = importlib.util.spec_from_file_location(Path(name).name, Path(__file__).parents[1] / "scripts" / f"{name}.py")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module
