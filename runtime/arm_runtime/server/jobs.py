"""What each POST route makes of a request's body."""

from dataclasses import fields
from typing import Any
from uuid import uuid4

from fastapi import HTTPException

from arm_runtime.bank.bank import ReplyBank
from arm_runtime.bank.lessons import lessons_in
from arm_runtime.bank.reply import texts_of
from arm_runtime.hits import Choice, Hit
from arm_runtime.ranker import Ranker
from arm_runtime.server import messages
from arm_runtime.server.service import Service
from arm_runtime.text.conversation import Conversation, to_turns

_SMALL_BODY = 20_000  # bytes: too few for the limit on token pairs, so tokenising twice can be spared


def rank(service: Service, body: bytes) -> dict[str, Any]:
    """Ranks `candidates`, or the replies of a named `bank`, as the next reply to `messages`. Best first."""
    asked, live = messages.parse(body, messages.RankRequest), service.live
    if (asked.candidates is None) == (asked.bank is None):
        raise ValueError("give either 'candidates' or 'bank'")
    options = {option.name: getattr(asked, option.name) for option in fields(Choice)}
    if asked.candidates is not None:
        return {"results": _rank_candidates(live.model, asked.messages, asked.candidates, len(body), **options)}
    bank = live.bank(asked.bank or "")
    if len(bank) > messages.MAX_CANDIDATES and (asked.top_k is None or asked.top_k > messages.MAX_CANDIDATES):
        raise ValueError(f"this bank has {len(bank):,} replies; give a top_k of at most {messages.MAX_CANDIDATES:,}")
    return {"results": live.model.rank(asked.messages, bank, **options)}


def rerank(service: Service, body: bytes) -> dict[str, Any]:
    """Cohere's rerank route. The query is read as one user turn."""
    asked = messages.parse(body, messages.RerankRequest)
    return _reranked(service, asked, asked.documents, len(body))


def rerank_v1(service: Service, body: bytes) -> dict[str, Any]:
    """Cohere's older route, whose documents may be objects, and may be returned."""
    asked = messages.parse(body, messages.RerankV1Request)
    names, texts = dict.fromkeys(asked.rank_fields or ["text"]), []
    for number, document in enumerate(asked.documents):
        parts = [document[name] for name in names if name in document] if isinstance(document, dict) else [document]
        if not parts or not all(isinstance(part, str) for part in parts):
            raise ValueError(f"documents.{number}: give a string, or an object whose 'text' or rank_fields are strings")
        texts.append("\n".join(parts))
    answer = _reranked(service, asked, texts, len(body))
    for result in answer["results"] if asked.return_documents else ():
        document = asked.documents[result["index"]]
        result["document"] = {"text": texts[result["index"]]} | (document if isinstance(document, dict) else {})
    return answer


def feedback(service: Service, body: bytes) -> dict[str, Any]:
    """Teaches a bank that `reply`, an id or a text, was right after `messages`. Answers once that is on the disk."""
    asked = messages.parse(body, messages.FeedbackRequest)
    return {"stored": service.learn(asked.bank, asked.messages, asked.reply)}


def forget(service: Service, body: bytes) -> dict[str, Any]:
    """Erases the examples that are `messages`, or that chat at an earlier turn, from one `bank` or from all."""
    asked = messages.parse(body, messages.ForgetRequest)
    return {"erased": service.forget(asked.bank, asked.messages)}


def _reranked(service: Service, asked: messages.Rerank, texts: list[str], size: int) -> dict[str, Any]:
    hits = _rank_candidates(service.live.model, asked.query, texts, size, top_k=asked.top_n)
    return {"id": str(uuid4()), "results": [{"index": h["corpus_id"], "relevance_score": h["score"]} for h in hits]}


def _rank_candidates(
    model: Ranker, conversation: Conversation, candidates: list[Any], size: int, **options: Any
) -> list[Hit]:
    if size > _SMALL_BODY:
        turns = [text for _, text in model.window(to_turns(conversation))]
        asking, offered = (len(model.tokenize(texts).codes) for texts in (turns, texts_of(candidates)))
        if asking * offered > messages.MAX_TOKEN_PAIRS:
            raise HTTPException(
                413,
                f"{asking:,} tokens of conversation times {offered:,} of candidates is above the limit of "
                f"{messages.MAX_TOKEN_PAIRS:,}; send fewer candidates at a time",
            )
    if any(isinstance(reply, dict) and reply.get("examples") for reply in candidates):
        return model.rank(conversation, _taught(model, candidates), **options)
    return model.rank(conversation, candidates, **options)


def _taught(model: Ranker, candidates: list[Any]) -> ReplyBank:
    texts_of(candidates)
    lessons = (lesson for row, reply in enumerate(candidates) for lesson in lessons_in(reply, row))
    if sum(len(lesson.turns) for lesson in lessons if lesson.kind != "title") > messages.MAX_EXAMPLE_MESSAGES:
        limit = messages.MAX_EXAMPLE_MESSAGES
        raise HTTPException(413, f"the examples are above the limit of {limit:,} messages; serve them as a bank")
    return model.index(candidates)
