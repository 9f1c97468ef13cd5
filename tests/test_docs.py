"""The manual's examples run as they stand, with the bundled model."""

import re
import shlex
from pathlib import Path

import pytest
from tiny import REPLIES, write_chats

from arm_hf.evaluation.figures import stale_pages
from arm_hf_cli import main

ROOT = Path(__file__).parents[1]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text("utf-8"), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize(
    "page", ["README.md", *(f"docs/{name}.md" for name in ("ranking", "glossary", "training", "serving"))]
)
def test_python_examples(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    examples = [code for code in blocks(page, "python") if "cohere" not in code]
    assert examples
    exec("\n".join(examples), {})


def test_training_commands(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_chats(tmp_path / "chats.jsonl")
    (tmp_path / "replies.txt").write_text("\n".join(REPLIES))
    commands = blocks("docs/training.md", "sh")[0].splitlines()
    assert [main(shlex.split(command)[1:]) for command in commands] == [0, 0]


def test_the_readme_shows_what_the_example_prints(capsys):
    assert main(["rank", str(ROOT / "examples/chat.json"), str(ROOT / "examples/replies.txt")]) == 0
    assert capsys.readouterr().out == blocks("README.md", "text")[0]


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            path = page.parent / target if target else page
            assert path.exists(), (page, target)
            if anchor:
                headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings], (page, anchor)


def test_tables_show_the_recorded_figures():
    assert [page for page, _ in stale_pages()] == []
