"""Fine-tunes all-MiniLM-L6-v2 as a bi-encoder with sentence-transformers. Run it again to resume.

python scripts/recipes/bi_encoder.py TRAIN_FILE OUTPUT_DIR
"""

import argparse
import json
import time
from pathlib import Path

from transformers.trainer_utils import get_last_checkpoint

from arm_hf.data.conversations import load_conversations
from arm_hf.evaluation.peers import fine_tuner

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
