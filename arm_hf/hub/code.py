"""Copies a model's code into its folder. transformers can load only flat files that import each other relatively."""

import re
from importlib import import_module
from pathlib import Path

_OWN_IMPORT = re.compile(r"^( *from )((?:arm_hf|arm_runtime)[\w.]*|)\.(\w+)(?= import )", re.MULTILINE)


def flat_code(module_name: str) -> dict[str, str]:
    """The file of that module, and those of this project that it imports. Works from such a copy too."""
    waiting, paths, files = [module_name], {}, {}
    while waiting:
        module = import_module(waiting.pop())
        path = Path(module.__file__ or "")
        if path.name not in files:
            source = path.read_text("utf-8")
            waiting += [f"{package or module.__package__}.{name}" for _, package, name in _OWN_IMPORT.findall(source)]
            paths[path.name], files[path.name] = path, _OWN_IMPORT.sub(r"\1.\3", source)
        assert paths[path.name] == path, f"two modules are named {path.name}"
    return files


def copied_code(folder: Path, entries: list[str]) -> set[str]:
    """The files of an earlier copy: the modules that its config names, and all that they import."""
    waiting, names = list(entries), set()
    while waiting:
        if (path := folder / f"{waiting.pop()}.py").name not in names and path.is_file():
            names.add(path.name)
            waiting += [name for _, _, name in _OWN_IMPORT.findall(path.read_text("utf-8", "replace"))]
    return names
