"""The page's layout. `tab.js` holds what a visitor has typed and taught, and `View` answers it."""

from pathlib import Path
from typing import Any

import gradio as gr
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware

from arm_hf.demo.fragments import hint
from arm_hf.demo.view import MAX_CHARACTERS, NO_MESSAGE, NO_SELECTION, View
from arm_runtime.bank.bank import ReplyBank
from arm_runtime.ranker import Ranker

EXAMPLE_REPLIES = """\
run zorb and tell me what it says
check the free space with df -h
boot from a live usb and reinstall grub
open alsamixer and unmute the speakers
which wireless card does lspci show?
sudo apt update, then sudo apt upgrade
you can reset your password with passwd
you're welcome"""


def build_page(model: Ranker, bank: ReplyBank | None = None) -> gr.Blocks:
    """Without a bank, the visitor edits the replies too. The page takes over `model.glossary`."""
    view, has_glossary = View(model, bank), model.config.use_knowledge
    box: dict[str, Any] = {"max_length": MAX_CHARACTERS, "interactive": True}
    area: dict[str, Any] = {"lines": 3, "max_lines": 8, "min_width": 300, **box}

    def show(tab: dict[str, Any]) -> dict[str, Any]:  # Gradio takes no method
        return view.show(tab)

    with gr.Blocks(title="arm-hf", analytics_enabled=False) as page:
        gr.Markdown("## Which reply should come next?")
        with gr.Row():
            with gr.Column(min_width=300):
                _panel('<div id="chat" role="log" tabindex="0"></div>')
                example = "Write as the customer" if bank else "something is slowing me down bad"
                gr.Textbox(label="Message", placeholder=example, submit_btn=True, elem_id="message", max_lines=1, **box)
                _panel(
                    '<p id="status" role="status">Ranked replies</p>'
                    f'<fieldset id="ranked" aria-label="Ranked replies">{hint(NO_MESSAGE)}</fieldset>',
                    js_on_load=Path(__file__).with_name("tab.js").read_text("utf-8"),
                    server_functions=[show],
                )
                gr.Textbox(label="Find another reply", placeholder="Some of its words", elem_id="search", **box)
                with gr.Row():
                    _button("Answer with this reply", "answer", variant="primary")
                    _button("Teach this reply", "teach")
                    _button("New chat", "restart")
                    _button("Forget what I taught", "forget")
            with gr.Column(min_width=300):
                _panel(f'<div id="picture">{hint(NO_SELECTION)}</div>')
        with gr.Row():
            gr.Textbox(
                label="Glossary",
                info=f"One 'keyword: description' a line, beside the model's {len(model.glossary.entries):,} entries.",
                placeholder="zorb: shows which processes use the most CPU and memory",
                visible=has_glossary,
                elem_id="glossary",
                **area,
            )
            gr.Textbox(
                EXAMPLE_REPLIES, label="Candidates", info="One a line.", visible=not bank, elem_id="replies", **area
            )
        _button("Rank again", "rank", visible=has_glossary or not bank)
    return page


def _panel(html: str, js_on_load: str | None = None, **options: Any) -> None:
    gr.HTML(html, js_on_load=js_on_load, apply_default_css=False, **options)


def _button(label: str, action: str, **options: Any) -> None:
    """`tab.js` has an action for each id."""
    gr.Button(label, elem_id=action, size="md", min_width=200, **options)


def launch(page: gr.Blocks, port: int | None = None) -> str:
    """Starts the page on loopback, whatever Gradio's environment variables say, and returns its address."""
    only_local_names = Middleware(TrustedHostMiddleware, allowed_hosts=["127.0.0.1", "localhost"])
    hints = ("body_text_color_subdued", "block_info_text_color", "input_placeholder_color", "block_title_text_color")
    theme = gr.themes.Default(primary_hue="blue").set(
        **dict.fromkeys(hints, "*neutral_600"),
        **{f"{name}_dark": "*neutral_300" for name in hints},
        button_primary_background_fill="*primary_600",
    )
    try:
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
            theme=theme,
            css_paths=Path(__file__).with_name("page.css"),
            app_kwargs={"middleware": [only_local_names]},
            prevent_thread_lock=True,
            quiet=True,
        )
    except OSError, OverflowError:
        raise ValueError(f"port {port} is in use or not allowed; give another --port, or 0 for a free one") from None
    return address
