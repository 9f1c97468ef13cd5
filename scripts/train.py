"""`arm-hf train` as a script, for `accelerate launch`."""

import sys

from arm_hf_cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
