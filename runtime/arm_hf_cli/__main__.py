import sys

from arm_hf_cli import main

sys.exit(main())
