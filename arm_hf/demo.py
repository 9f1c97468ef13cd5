"""A page for trying a model: chat, see the ranked replies and the heat map, and edit the glossary."""

from functools import lru_cache
from html import escape
from typing import Any

import gradio as gr
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware

from arm_hf.evaluation.plots import draw_explanations
from arm_runtime.bank.bank import ReplyBank
from arm_runtime.ranker import Ranker
from arm_runtime.text.glossary import Glossary

Chat = list[dict[str, str]]
SHOWN, MAX_CHARACTERS = 6, 100_000
EXAMPLE_REPLIES = """\
run zorb and tell me what it says
check the free space with df -h
boot from a live usb and reinstall grub
open alsamixer and unmute the speakers
which wireless card does lspci show?
sudo apt update, then sudo apt upgrade
you can reset your password with passwd
you're welcome"""
_CSS = """
#chat p { padding: .4em .8em; margin: .3em 0; border-radius: .6em; width: fit-content; max-width: 85%;
  white-space: pre-wrap; overflow-wrap: anywhere; background: var(--background-fill-secondary); }
#chat p.user { margin-left: auto; background: var(--color-accent-soft); }
#ranked .wrap { flex-direction: column; align-items: stretch; }
"""


class _View:
    """Works out what the page shows. Each visitor has a glossary of their own, so calls must come one at a time."""

    def __init__(self, model: Ranker, bank: ReplyBank | None) -> None:
        self.model, self.bank, self.base = model, bank, model.glossary
        self.glossary = lru_cache(8)(self._glossary)  # the same object keeps the model's caches

    def _glossary(self, lines: str) -> Glossary:
        entries = {}
        for number, line in enumerate(lines.splitlines(), 1):
            keyword, colon, description = line.partition(": " if ": " in line else ":")
            if colon and keyword.strip():
                entries[keyword] = description.strip() or None
            elif line.strip():
                raise gr.Error(f"Glossary, line {number}: write it as keyword: description", print_exception=False)
        return self.base.merged(entries) if entries else self.base

    def ranked(self, chat: Chat, replies: str, glossary: str) -> tuple[Chat, str, Any, Any]:
        self.model.glossary = self.glossary(glossary)
        candidates = self.bank or [line.strip() for line in replies.splitlines() if line.strip()]
        hits = self.model.rank(chat, candidates, SHOWN) if chat else []
        best = hits[0]["text"] if hits else None
        choices = gr.Radio([(f"{hit['score']:.3f}  {hit['text']}", hit["text"]) for hit in hits], value=best)
        transcript = "".join(f'<p class="{message["role"]}">{escape(message["content"])}</p>' for message in chat)
        return chat, transcript, choices, self.picture(chat, best, glossary)

    def picture(self, chat: Chat, reply: str | None, glossary: str) -> Any:
        self.model.glossary = self.glossary(glossary)
        return draw_explanations([("Selected reply", self.model.explain(chat, reply))]) if reply else None

    def ask(self, text: str, chat: Chat, replies: str, glossary: str) -> tuple[Any, ...]:
        return "", *self.ranked(_with(chat, "user", text), replies, glossary)

    def answer(self, reply: str | None, chat: Chat, replies: str, glossary: str) -> tuple[Any, ...]:
        return self.ranked(_with(chat, "assistant", reply or ""), replies, glossary)

    def restart(self) -> tuple[Any, ...]:
        return self.ranked([], "", "")


def _with(chat: Chat, role: str, text: str) -> Chat:
    return [*chat, {"role": role, "content": text}] if text.strip() else chat


def build_page(model: Ranker, bank: ReplyBank | None = None) -> gr.Blocks:
    """Without a bank, the visitor edits the replies too. The page takes over `model.glossary`."""
    view, has_glossary = _View(model, bank), model.config.use_knowledge
    box: dict[str, Any] = {"max_lines": 4, "max_length": MAX_CHARACTERS}
    with gr.Blocks(title="arm-hf", analytics_enabled=False) as page:
        chat = gr.State([])
        gr.Markdown("## Which reply should come next?")
        with gr.Row():
            with gr.Column():
                transcript = gr.HTML(elem_id="chat", max_height=300, autoscroll=True)
                message = gr.Textbox(label="Message", placeholder="something is slowing me down bad", submit_btn=True)
                ranked = gr.Radio([], label="Ranked replies", elem_id="ranked")
                with gr.Row():
                    answer = gr.Button("Answer with this reply", variant="primary")
                    restart = gr.Button("New chat")
                glossary = gr.Textbox(
                    label="Glossary",
                    info=f"One 'keyword: description' a line, added to the model's {len(view.base.entries):,} entries.",
                    placeholder="zorb: shows which processes use the most CPU and memory",
                    lines=2,
                    visible=has_glossary,
                    **box,
                )
                replies = gr.Textbox(EXAMPLE_REPLIES, label="Candidates", lines=3, visible=bank is None, **box)
                again = gr.Button("Rank again", visible=has_glossary or bank is None)
            picture = gr.Plot(label="Heat map", show_label=False, format="png", elem_id="picture")
        given, shown = [chat, replies, glossary], [chat, transcript, ranked, picture]
        in_turn: dict[str, Any] = {"concurrency_id": "model", "concurrency_limit": 1, "show_progress": "hidden"}
        message.submit(view.ask, [message, *given], [message, *shown], **in_turn)
        answer.click(view.answer, [ranked, *given], shown, **in_turn)
        again.click(view.ranked, given, shown, **in_turn)
        restart.click(view.restart, None, shown, **in_turn)
        ranked.input(view.picture, [chat, ranked, glossary], picture, trigger_mode="always_last", **in_turn)
    return page


def launch(page: gr.Blocks, port: int | None = None) -> str:
    """Starts the page on loopback, whatever Gradio's environment variables say, and returns its address."""
    only_local_names = Middleware(TrustedHostMiddleware, allowed_hosts=["127.0.0.1", "localhost"])
    _, address, _ = page.launch(
        server_name="127.0.0.1",
        server_port=port or None,
        share=False,
        ssr_mode=False,
        mcp_server=False,
        run_history=False,
        enable_monitoring=False,
        max_file_size=1,  # the page takes no files
        footer_links=[],
        css=_CSS,
        app_kwargs={"middleware": [only_local_names]},
        prevent_thread_lock=True,
        quiet=True,
    )
    return address
