"""Copies a model's code into its folder. transformers can load only flat files that import each other relatively."""

import re
from importlib import import_module
from pathlib import Path

_OWN_IMPORT = re.compile(r"^( *from )((?:arm_hf|arm_runtime)[\w.]*|)\.(\w+)(?= import )", re.MULTILINE)


def copy_code(module_name: str, folder: Path) -> None:
    """Writes that module, and all of this project that it imports. Works from such a copy too."""
    waiting, written = [module_name], {}
    while waiting:
        module = import_module(waiting.pop())
        path = Path(module.__file__ or "")
        if path.name not in written:
            written[path.name], source = path, path.read_text("utf-8")
            waiting += [f"{package or module.__package__}.{name}" for _, package, name in _OWN_IMPORT.findall(source)]
            (folder / path.name).write_text(_OWN_IMPORT.sub(r"\1.\3", source), "utf-8")
        assert written[path.name] == path, f"two modules are named {path.name}"
