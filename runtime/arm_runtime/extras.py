"""Imports that only an extra provides."""

from collections.abc import Iterator
from contextlib import contextmanager

FULL_PACKAGE = "the full package: run `pip install .` in a clone of arm_hf"


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Makes a failed import name the extra to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        if error.name == "arm_hf":
            raise
        raise ImportError(f"this needs the extra '{extra}': pip install 'arm-hf[{extra}]' ({error})") from None
