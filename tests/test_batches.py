"""What a training batch holds."""

import os
import pickle
import subprocess
import sys

from tiny import write_chats

from arm_hf.data.conversations import load_conversations
from arm_hf.training.batches import Rows


def test_a_spawned_worker_knows_which_replies_are_canned(tmp_path):
    rows = Rows(load_conversations(write_chats(tmp_path / "chats.jsonl")), {})
    worker = "import pickle, sys; print(pickle.load(sys.stdin.buffer).times_sent('you are welcome'))"
    environment = {**os.environ, "PYTHONHASHSEED": "1"}
    found = subprocess.check_output([sys.executable, "-c", worker], input=pickle.dumps(rows), env=environment)
    assert int(found) == 60
