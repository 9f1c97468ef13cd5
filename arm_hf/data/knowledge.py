"""Knowledge bases as datasets."""

from pathlib import Path

from datasets import Dataset

from arm_hf.data.sources import dataset_records, resolve
from arm_runtime.readers.glossaries import glossary_of, read_glossary


def load_knowledge(source: str | Path) -> Dataset:
    """The `keyword` and `description` of what `read_glossary` reads, or of the Hub dataset `owner/name[:split]`."""
    origin = resolve(source)
    is_dataset = isinstance(origin, Dataset)
    entries = glossary_of(source, dataset_records(source, origin)) if is_dataset else read_glossary(origin)
    return Dataset.from_dict({"keyword": list(entries), "description": list(entries.values())})
