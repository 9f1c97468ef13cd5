"""Builds the data that the recipes and benchmarks read, and checks it against the files that our figures come from.

scripts/data/README.md credits the sources and gives their licences. Needs git.
"""

import argparse
import gzip
import hashlib
import json
import logging
import sys
from collections.abc import Sequence
from pathlib import Path

from arm_hf.corpora import desks
from arm_hf.corpora.general import pretraining
from arm_hf.corpora.ubuntu import ubuntu_irc

CHECKSUMS = Path(__file__).parents[1] / "data" / "checksums.json"  # SHA-256 of each file's text, before compression
SETS = {
    "star": desks.star,
    **{f"desks/{build.__name__}": build for build in (desks.banking77, desks.curekart, desks.abcd, desks.crosswoz)},
    "pretraining": pretraining,
    "ubuntu-irc": ubuntu_irc,
}

logger = logging.getLogger("arm_hf")


def build(folder: Path, clones: Path, sets: Sequence[str]) -> list[str]:
    """Returns the files that differ from ours."""
    expected, different = json.loads(CHECKSUMS.read_bytes()), []
    for name, text in ((f"{part}/{name}", text) for part in sets for name, text in SETS[part](clones)):
        path, content = folder / name, text.encode()
        path.parent.mkdir(parents=True, exist_ok=True)
        unfinished = path.with_name(f".{path.name}")
        unfinished.write_bytes(gzip.compress(content, 6, mtime=0) if path.suffix == ".gz" else content)
        unfinished.replace(path)
        if not (same := hashlib.sha256(content).hexdigest() == expected[name]):
            different.append(name)
        logger.info("%s: %s", name, "the same as ours" if same else "differs from ours")
    return different


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_dir", type=Path)
    parser.add_argument("--clones", type=Path, help="a folder of clones by name; missing ones are fetched into it")
    parser.add_argument("--sets", nargs="+", choices=SETS, default=list(SETS), help="default: all")
    args = parser.parse_args(argv)
    try:
        different = build(args.output_dir, args.clones or args.output_dir / "clones", args.sets)
    except OSError as error:
        sys.exit(f"data.py: error: {error}")
    if different:
        sys.exit(
            f"data.py: all is built, but figures may not compare with ours, as these differ: {', '.join(different)}"
        )


if __name__ == "__main__":
    logger.setLevel(logging.INFO)
    logger.addHandler(logging.StreamHandler())
    main()
