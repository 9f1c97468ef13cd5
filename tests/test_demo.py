import shutil
import sys
import threading
from contextlib import closing
from http.client import HTTPConnection
from itertools import product
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright
from tiny import REPLIES, TOPICS, tiny_model

from arm_hf.demo import build_page, launch
from arm_hf.demo.view import MAX_CHARACTERS, MAX_TAUGHT, SHOWN, View
from arm_hf_cli import main

MARKUP = "<img src=x onerror=alert(1)> **bold** ${1+1} {{value}} $$x$$"
MESSAGE, CANDIDATES = f"my disk is slow {MARKUP}", [MARKUP, *(f"try {topic}" for topic in TOPICS)][:SHOWN]
SERVED, PHONE = tiny_model(), {"width": 360, "height": 740}
CONTRAST = """([selector, part]) => {
    const light = (colour) => colour.match(/[\\d.]+/g).slice(0, 3)
        .map((value) => ((value / 255 + 0.055) / 1.055) ** 2.4)
        .reduce((sum, value, channel) => sum + value * [0.2126, 0.7152, 0.0722][channel], 0.05);
    const text = light(getComputedStyle(document.querySelector(selector), part).color);
    const ground = light(getComputedStyle(document.querySelector("#glossary")).backgroundColor);
    return Math.max(text / ground, ground / text);
}"""


@pytest.fixture(scope="module")
def page():
    with closing(build_page(SERVED)) as page:
        yield page


@pytest.fixture(scope="module")
def address(page):
    return launch(page)


@pytest.fixture(scope="module")
def browser(address):
    """One tab, as narrow as a phone. It can reach nothing but the page, which must ask for nothing else."""
    if not shutil.which("chromium"):
        pytest.skip("needs chromium on the PATH")
    with sync_playwright() as playwright:
        offline, asked, errors = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"], [], []
        tab = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=offline).new_page(
            viewport=PHONE
        )
        expect.set_options(timeout=30_000)
        tab.on("request", lambda request: asked.append(request.url))
        tab.on("pageerror", lambda error: errors.append(error))
        tab.goto(address)
        yield tab
    assert not errors and not [url for url in asked if not url.startswith((address, "data:", "blob:"))]


@pytest.fixture
def tab(browser):
    browser.get_by_label("Glossary").fill("")
    browser.get_by_label("Candidates").fill("\n".join(CANDIDATES))
    press(browser, "New chat")
    expect(browser.get_by_text("The best replies appear here")).to_be_visible()
    return browser


def press(tab, name):
    tab.get_by_role("button", name=name).click()


def say(tab, text):
    tab.get_by_label("Message").fill(text)
    tab.get_by_label("Message").press("Enter")


def rows(tab):
    return tab.locator("#ranked:enabled label")


def listed(model, chat):
    return [f"{hit['score']:.3f} {hit['text']}" for hit in model.rank(chat, model.index(CANDIDATES), diverse=True)]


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
    tab.get_by_label("Message").fill(MESSAGE)
    tab.locator("#message button").click()
    expect(rows(tab)).to_have_text(listed(model, MESSAGE))

    entry, after = entry_that_reorders(model)
    tab.get_by_label("Glossary").fill(entry)
    press(tab, "Rank again")
    expect(rows(tab)).to_have_text(after)

    rows(tab).last.click()
    press(tab, "Answer with")
    expect(tab.locator("#chat p")).to_have_text([MESSAGE, after[-1][6:]])
    expect(rows(tab)).to_have_count(SHOWN)
    assert tab.locator("#chat img, #ranked img, #picture img").count() == 0

    tab.get_by_label("Glossary").fill("no colon")
    press(tab, "Rank again")
    expect(tab.get_by_text("Glossary, line 1")).to_be_visible()


def test_while_it_ranks_it_says_so_and_loses_nothing_that_is_typed(tab, model, monkeypatch):
    gate, rank = threading.Event(), SERVED.rank
    monkeypatch.setattr(SERVED, "rank", lambda *given, **options: gate.wait(60) and rank(*given, **options))
    tab.get_by_label("Message").press_sequentially("disk\nwifi\nhalf")
    expect(tab.locator("#status")).to_have_text("Ranking…")
    expect(tab.locator("#chat p")).to_have_text(["disk", "wifi"])
    expect(tab.get_by_role("button", name="Answer with")).to_be_disabled()
    gate.set()
    expect(rows(tab)).to_have_text(listed(model, "disk wifi"))
    expect(tab.get_by_label("Message")).to_have_value("half")
    expect(tab.locator("#status")).to_have_text("Ranked replies")


def test_the_transcript_follows_the_newest_turn(tab):
    for text in ("slow " * 200, "broken " * 200, "the newest"):
        say(tab, text)
    chat, newest = tab.locator("#chat"), tab.locator("#chat p").last
    expect(newest).to_have_text("the newest")
    assert chat.evaluate("chat => chat.scrollTop > 0 && chat.scrollHeight - chat.scrollTop - chat.clientHeight < 2")


def test_a_long_link_and_the_heat_map_fit_a_phone_and_emoji_stay_text(tab):
    tab.get_by_label("Candidates").fill(f"see https://shop.example/{'a1' * 200} 🎉 {' '.join(REPLIES)}\nok")
    say(tab, "my disk 😀 坏")
    rows(tab).filter(has_text="https").click()
    assert rows(tab).evaluate_all(
        "all => all.every(row => row.getBoundingClientRect().right <= innerWidth && row.scrollWidth <= row.clientWidth)"
    )
    assert tab.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
    words = tab.locator("#picture figure:visible th[scope=row]")
    expect(words).to_have_text(["my", "disk", "😀", "坏"])
    assert words.first.evaluate("word => parseFloat(getComputedStyle(word).fontSize)") >= 12


def test_one_of_equal_replies_is_selected_and_the_heat_map_is_the_selected_ones(tab):
    tab.get_by_label("Candidates").fill("try htop\ntry htop\nrestart the router")
    say(tab, "slow")
    expect(rows(tab)).to_have_count(3)
    for row in reversed(rows(tab).all()):
        row.click()
        expect(tab.locator("#ranked label:has(:checked)")).to_have_text([row.text_content()])
        expect(tab.locator("#picture figcaption:visible")).to_have_text([row.text_content()])
    assert rows(tab).nth(0).text_content() != rows(tab).nth(1).text_content()  # the copy has moved down


def test_a_reply_that_is_found_and_taught_comes_first_until_it_is_forgotten(tab, model):
    before = listed(model, "where is my parcel")
    say(tab, "where is my parcel")
    tab.get_by_label("Find another reply").fill(before[-1][6:].upper())
    expect(rows(tab)).to_have_text(before[-1:])
    press(tab, "Teach this reply")
    expect(rows(tab)).to_have_count(SHOWN)
    expect(rows(tab).first).to_contain_text(before[-1][6:])
    press(tab, "Forget")
    expect(rows(tab)).to_have_text(before)


def test_empty_states_speak_and_hints_can_be_read(tab):
    assert "No messages" in tab.locator("#chat").evaluate("chat => getComputedStyle(chat, '::before').content")
    expect(tab.locator("#picture")).to_contain_text("A heat map shows here")
    for _ in ("light", "dark"):
        for hint in ([".hint", None], ["#glossary textarea", "::placeholder"], ["#glossary .info-text", None]):
            assert tab.evaluate(CONTRAST, hint) >= 4.5, hint
        tab.evaluate("document.body.classList.toggle('dark')")
    tab.get_by_label("Candidates").fill(" ")
    say(tab, "hello")
    expect(tab.get_by_text("There is nothing to rank")).to_be_visible()


def test_the_chat_goes_on_after_a_restart(tab, page, address, model):
    say(tab, "disk")
    expect(rows(tab)).to_have_count(SHOWN)
    page.close()
    say(tab, "wifi")
    expect(tab.locator("#status")).to_contain_text("The server does not answer")
    launch(page, urlsplit(address).port)
    expect(rows(tab)).to_have_text(listed(model, "disk wifi"))
    assert tab.locator(".toast-body, .error").count() == 0


def test_a_port_in_use_is_named(address, model_folder, capsys):
    assert main(["demo", "--model", str(model_folder), "--port", str(port := urlsplit(address).port)]) == 1
    assert f"port {port} is in use" in capsys.readouterr().err


def test_what_one_tab_teaches_stays_there_and_has_limits(model):
    view, chat = View(model, model.index(["same", "same", "other"])), [{"role": "user", "content": "hello"}]
    tab = {"chat": chat, "taught": [], "replies": "", "glossary": "", "search": ""}
    before = view.show(tab)
    lesson = [chat, before["hits"][-1]["name"]]
    assert view.show(tab | {"taught": [lesson]})["hits"][0] == before["hits"][-1] and view.show(tab) == before
    assert str(MAX_TAUGHT) in view.show(tab | {"taught": [lesson] * (MAX_TAUGHT + 1)})["error"]
    assert "100,000" in view.show(tab | {"search": "a" * (MAX_CHARACTERS + 1)})["error"]


@pytest.mark.parametrize(("host", "status"), [("localhost", 200), ("rebound.example", 400)])
def test_the_page_is_local_and_reports_nothing(address, host, status):
    with closing(HTTPConnection("127.0.0.1", urlsplit(address).port)) as connection:
        connection.request("GET", "/config", headers={"Host": host})
        response = connection.getresponse()
        assert response.status == status
        assert (b'"analytics_enabled":false' in response.read()) == (status == 200)


def test_a_missing_extra_is_named(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "gradio", None)
    for name in ("arm_hf_cli.demo", "arm_hf.demo", "arm_hf.demo.page"):
        monkeypatch.delitem(sys.modules, name, raising=False)
    assert main(["demo"]) == 1
    assert "arm-hf[demo]" in capsys.readouterr().err
