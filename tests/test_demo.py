import shutil
import sys
from contextlib import closing
from http.client import HTTPConnection
from itertools import product
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright
from tiny import REPLIES, TOPICS, tiny_model

from arm_hf.demo import SHOWN, build_page, launch
from arm_hf_cli import main

MARKUP = "<img src=x onerror=alert(1)> **bold** ${1+1} {{value}} $$x$$"
MESSAGE, CANDIDATES = f"my disk is slow {MARKUP}", [MARKUP, *(f"try {topic}" for topic in TOPICS)][:SHOWN]


@pytest.fixture(scope="module")
def address():
    with closing(build_page(tiny_model())) as page:
        yield launch(page)


@pytest.fixture
def tab(address):
    """A browser that can reach nothing but the page, which must ask for nothing else."""
    if not shutil.which("chromium"):
        pytest.skip("needs chromium on the PATH")
    with sync_playwright() as playwright:
        offline = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        tab, asked = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=offline).new_page(), []
        expect.set_options(timeout=60_000)
        tab.on("request", lambda request: asked.append(request.url))
        tab.goto(address)
        yield tab
    assert not [url for url in asked if not url.startswith((address, "data:", "blob:"))]


def listed(model, chat):
    return [f"{hit['score']:.3f} {hit['text']}" for hit in model.rank(chat, CANDIDATES)]


def entry_that_reorders(model):
    before = listed(model, MESSAGE)
    for keyword, description in product(TOPICS, REPLIES):
        model.add_knowledge({keyword: description})
        after = listed(model, MESSAGE)
        if [row[6:] for row in after] != [row[6:] for row in before]:
            return f"{keyword}: {description}", after
        model.add_knowledge({keyword: None})
    pytest.fail("no glossary entry changes the order")


def test_chat_edit_the_glossary_and_answer(tab, model):
    rows, picture, transcript = tab.locator("#ranked label"), tab.locator("#picture img"), tab.locator("#chat p")
    tab.get_by_label("Candidates").fill("\n".join(CANDIDATES))
    tab.get_by_label("Message").fill(MESSAGE)
    tab.get_by_label("Message").press("Enter")
    expect(rows).to_have_text(listed(model, MESSAGE))
    expect(transcript).to_have_text([MESSAGE])
    expect(picture).to_be_visible()

    entry, after = entry_that_reorders(model)
    tab.get_by_label("Glossary").fill(entry)
    tab.get_by_role("button", name="Rank again").click()
    expect(rows).to_have_text(after)

    drawn = picture.get_attribute("src")
    rows.last.click()
    expect(picture).not_to_have_attribute("src", drawn)
    tab.get_by_role("button", name="Answer with").click()
    expect(transcript).to_have_text([MESSAGE, after[-1][6:]])
    assert tab.locator("#chat img, #ranked img").count() == 0

    tab.get_by_label("Glossary").fill("no colon")
    tab.get_by_role("button", name="Rank again").click()
    expect(tab.get_by_text("Glossary, line 1")).to_be_visible()
    tab.get_by_role("button", name="New chat").click()
    expect(rows).to_have_count(0)
    expect(transcript).to_have_count(0)


@pytest.mark.parametrize(("host", "status"), [("localhost", 200), ("rebound.example", 400)])
def test_the_page_is_local_and_reports_nothing(address, host, status):
    with closing(HTTPConnection("127.0.0.1", urlsplit(address).port)) as connection:
        connection.request("GET", "/config", headers={"Host": host})
        response = connection.getresponse()
        assert response.status == status
        assert (b'"analytics_enabled":false' in response.read()) == (status == 200)


def test_a_missing_extra_is_named(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "gradio", None)
    for name in ("arm_hf_cli.demo", "arm_hf.demo"):
        monkeypatch.delitem(sys.modules, name, raising=False)
    assert main(["demo"]) == 1
    assert "arm-hf[demo]" in capsys.readouterr().err
