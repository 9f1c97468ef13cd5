"""One module for each `arm-hf` command. Each has `run(args)`; `arm_hf_cli` defines the arguments."""
