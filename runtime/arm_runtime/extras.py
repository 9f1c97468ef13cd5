"""Imports that only an extra provides."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Makes a failed import name the extra to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ImportError(f"this needs the extra '{extra}': pip install 'arm-hf[{extra}]' ({error})") from None
