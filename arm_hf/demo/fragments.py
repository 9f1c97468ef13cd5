"""The list and the heat map as HTML, which a browser can set in any script and at any width."""

from collections.abc import Sequence
from html import escape

from arm_hf.evaluation.plots import Excerpt, Explanation, effect_rows, telling_ages
from arm_runtime.hits import Hit


def hint(text: str) -> str:
    return f'<p class="hint">{_text(text)}</p>'


def ranked_list(hits: Sequence[Hit]) -> str:
    return "".join(
        f'<label><input type="radio" name="reply" value="{number}"> <b>{hit["score"]:.3f}</b> '
        f'<span dir="auto">{_text(hit["text"])}</span></label>'
        for number, hit in enumerate(hits)
    )


def heat_map(explanation: Explanation) -> str:
    """It is hidden until its reply is selected."""
    shown = Excerpt(explanation, telling_ages(explanation))
    words = "".join(f'<th scope="col"><span>{_text(word)}</span></th>' for word in shown.reply_words)
    rows, span = [f"<tr><td></td>{words}</tr>"], shown.high - shown.low or 1
    for turn in shown.turns:
        rows.append(f'<tr><th class="turn" colspan="{len(shown.reply_words) + 1}">{_text(turn.title)}</th></tr>')
        for word, values in zip(turn.words, turn.matrix, strict=True):
            cells = (
                f'<td title="{value:.2f}" style="--match:{(value - shown.low) / span:.2f}"></td>' for value in values
            )
            rows.append(f'<tr><th scope="row">{_text(word)}</th>{"".join(cells)}</tr>')
    effects = "".join(f"<li><b>{effect:+.3f}</b> {_text(label)}</li>" for label, effect in effect_rows(explanation))
    return (
        f"<figure hidden><figcaption><b>{explanation['score']:.3f}</b> {_text(explanation['reply'])}</figcaption>"
        f"{hint(f'Across: {shown.reply_title}. Down: the chat. The stronger the blue, the better two words match.')}"
        f'<div class="map" tabindex="0"><table>{"".join(rows)}</table></div>'
        f"{hint('What each added to the score')}<ul>{effects}</ul></figure>"
    )


def _text(text: str) -> str:
    return escape(text.encode(errors="replace").decode())
