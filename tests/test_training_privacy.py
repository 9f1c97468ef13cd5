"""One conversation's words must not show in what a model keeps per token."""

from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from tiny import chats, write_chats
from transformers import TrainerCallback

from arm_hf.data.conversations import load_conversations
from arm_hf.training import vocabulary
from arm_hf.training.arguments import Options
from arm_hf.training.corpus import common_tokens
from arm_hf.training.presets import PRESETS
from arm_hf.training.run import train
from arm_hf.training.start import starting_model
from arm_runtime.text.tokens import ID_MASK

SECRET = "htop says Qvjx Жук"  # words that the tiny vocabularies hold, pieces, and bytes
FLAGS = [
    "--max_steps=2",
    "--save_steps=2",
    "--per_device_train_batch_size=64",
    "--warmup_steps=0",
    "--weight_decay=0.5",
]


def logs(path, planted="", count=1, **fields):
    records = list(chats(24))
    for record in records[:count]:
        record["messages"][0]["content"] += f" {planted}"
        record.update(fields)
    return str(write_chats(path, records))


def ids_of(model, text):
    return set((model.tokenize([text]).codes & ID_MASK).tolist())


def per_token(weights, model):
    return {name: w.clone() for name, w in weights.items() if w.ndim and len(w) == model.config.vocab_size}


class Moves(TrainerCallback):
    """The rows that differ from the start in the saved checkpoint, and the optimizer's state there."""

    def on_train_begin(self, args, state, control, model, **_):
        self.start = per_token(model.state_dict(), model)
        self.letters = getattr(model, "letters", torch.nn.Embedding(1, 1)).weight.detach().clone()

    def on_save(self, args, state, control, model, **_):
        folder = Path(args.output_dir, f"checkpoint-{state.global_step}")
        self.saved = self.moved(load_file(folder / "model.safetensors"))
        self.optimizer = torch.load(folder / "optimizer.pt")["state"].values()

    def moved(self, weights):
        changes = [(weights[name] != start).reshape(len(start), -1).any(1) for name, start in self.start.items()]
        return set(torch.stack(changes).any(0).nonzero()[:, 0].tolist())


@pytest.mark.parametrize(
    ("preset", "start", "flags"),
    [
        ("arm", "model_folder", ""),
        ("arm", "model_folder", "--optim=adafactor"),
        ("arm", "model_folder", "--optim=sgd --learning_rate=0.1 --max_grad_norm=1 --gradient_accumulation_steps=2"),
        ("arm", "encoder_folder", ""),
        ("arm-minilm", "encoder_folder", ""),
    ],
)
def test_only_rows_that_ten_conversations_use_change(preset, start, flags, request, tmp_path):
    file, source = logs(tmp_path / "logs.jsonl", SECRET, 9), str(request.getfixturevalue(start))
    options = Options(file, str(tmp_path / "out"), file, preset=preset, model_name_or_path=source)
    model, _ = train(options, FLAGS + flags.split(), callbacks=[moves := Moves()])
    used = [ids_of(model, " ".join(m["content"] for m in record["messages"])) for record in load_conversations(file)]
    common = {token for token in set().union(*used) if sum(token in ids for ids in used) >= 10}
    assert len(ids_of(model, SECRET) - common) > 3
    for moved in (moves.saved, moves.moved(load_file(tmp_path / "out/model.safetensors"))):
        assert ids_of(model, "thanks") <= moved <= common
    assert not any(per_token({k: v for k, v in s.items() if torch.is_tensor(v)}, model) for s in moves.optimizer)


def test_the_exemption_lets_rare_rows_learn_and_has_no_flag(model_folder, tmp_path, capsys):
    file = logs(tmp_path / "logs.jsonl", SECRET)
    options = Options(file, str(tmp_path / "out"), file, model_name_or_path=str(model_folder), private=False)
    with pytest.raises(SystemExit):
        train(options, ["--private=false"])
    model, _ = train(options, FLAGS, callbacks=[moves := Moves()])
    assert ids_of(model, SECRET) <= moves.saved
    assert "rare ones too" in model.card


@pytest.mark.parametrize("preset", ["arm", "arm-minilm", "drmm"])
def test_a_new_models_rarities_do_not_show_one_conversation(preset, encoder_folder, tmp_path):
    def rarities(planted):
        conversations = load_conversations(logs(tmp_path / "logs.jsonl", planted))
        model = starting_model(PRESETS[preset], None if preset == "drmm" else str(encoder_folder), conversations, {})
        (found,) = (weight for name, weight in model.state_dict().items() if name.endswith("log_idf"))
        return np.delete(found.numpy(), common_tokens(model, conversations))

    assert np.array_equal(rarities(SECRET), rarities(""))


def test_mrfn_learns_only_the_letters_of_common_words(tmp_path):
    file = logs(tmp_path / "logs.jsonl", SECRET)
    options = Options(file, str(tmp_path / "out"), file, preset="mrfn", config={"hidden_size": 16, "max_tokens": 14})
    model, _ = train(options, FLAGS, callbacks=[moves := Moves()])
    moved = bytes((model.letters.weight != moves.letters).any(1).nonzero()[:, 0].tolist())
    assert set(b"thanks") <= set(moved) <= set("".join(model.tokenizer.get_vocab()).encode())


@pytest.mark.parametrize(
    ("planted", "fields"), [("htop", {"thread": "one"}), ("htop@mail.example", {}), ("shop.example/htop", {})]
)
def test_one_thread_or_an_address_makes_no_token_common(planted, fields, model, tmp_path):
    def common(*planted, **fields):
        return set(common_tokens(model, load_conversations(logs(tmp_path / "logs.jsonl", *planted, 12, **fields))))

    assert ids_of(model, "htop") <= common("htop") - common(planted, **fields)


@pytest.mark.parametrize(
    "address",
    [
        "shop.example/orders/ab12",
        "(WWW.Shop.example/ab12)",
        "ab12.example",
        "shop.example?order=ab12",
        "intranet:8080/ab12",
        "10.0.0.7/ab12",
        "магазин.рф/ab12",
        "ab12＠shop",
    ],
)
def test_an_address_joins_no_vocabulary(address):
    assert vocabulary.common_words((str(n), [f"see {address} now"]) for n in range(10)) == ["now", "see"]
