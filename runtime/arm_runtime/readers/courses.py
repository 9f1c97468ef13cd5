"""DSTC7's courses, as glossary entries."""

import re
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from arm_runtime.readers.files import quoted

_COURSE = re.compile(r"([A-Za-z]+) ?(\d+)")


def course_entries(offerings: Mapping[str, Any]) -> dict[str, str]:
    """Descriptions from `course-info.json`, under `EECS 281`, `EECS281` and, if no other course has it, `281`."""
    descriptions: dict[str, str] = {}
    for key, offering in offerings.items():
        if not isinstance(offering, dict):
            raise ValueError(f"offering {quoted(key)} is not an object")
        name = course_name(str(offering.get("Course") or key))
        # Offerings of one course repeat each other, with gaps, so the fullest speaks for all.
        descriptions[name] = max(descriptions.get(name, ""), _course_text(offering), key=len)
    by_number = defaultdict(list)
    for name in descriptions:
        by_number[name.rpartition(" ")[2]].append(name)
    entries = {spelling: text for name, text in descriptions.items() for spelling in (name, name.replace(" ", ""))}
    entries |= {number: descriptions[names[0]] for number, names in by_number.items() if len(names) == 1}
    return {keyword: text for keyword, text in entries.items() if text}


def course_name(offering: str) -> str:
    name = offering.partition("-")[0].strip()
    return f"{match[1].upper()} {match[2]}" if (match := _COURSE.fullmatch(name)) else name


def _course_text(offering: Mapping[str, Any]) -> str:
    known = {key: value for key, value in offering.items() if str(value) not in ("None", "nan", "", "NA")}
    parts = [str(known[key]).rstrip(". ") for key in ("CourseTitle", "Description") if key in known]
    parts += [f"{key}: {known[key]}" for key in ("Area", "Category", "Credits", "Workload") if key in known]
    parts += [f"Has a {kind.lower()}" for kind in ("Lab", "Discussion") if known.get(f"Has{kind}") == "Y"]
    return " ".join(f"{part}." for part in parts)
