"""Retakes docs/demo.png with the bundled model. Needs the extra `test`, and `chromium` on the PATH."""

import shutil
import sys
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

import arm_hf
from arm_hf.demo import build_page, launch

MESSAGE = "something is slowing my laptop down, how do I find out what?"
GLOSSARY = "zorb: shows which processes use the most CPU and memory"


def main(output: Path) -> None:
    address = launch(build_page(arm_hf.load()))
    with sync_playwright() as playwright:
        offline = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=offline)
        tab = browser.new_page(viewport={"width": 1280, "height": 760})
        tab.goto(address)
        tab.get_by_label("Glossary").fill(GLOSSARY)
        tab.get_by_label("Message").fill(MESSAGE)
        tab.get_by_label("Message").press("Enter")
        expect(tab.locator("#picture figure").first).to_be_visible(timeout=60_000)
        tab.screenshot(path=output, full_page=True, animations="disabled")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parents[1] / "docs" / "demo.png")
