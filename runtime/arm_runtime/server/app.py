"""The routes, and the server that runs them."""

import socket
from collections.abc import Mapping
from dataclasses import fields
from functools import partial
from importlib.metadata import version
from typing import Any
from uuid import uuid4

import uvicorn
from fastapi import Depends, FastAPI, HTTPException, Request, Response
from fastapi.security import HTTPBearer

from arm_runtime.bank.bank import ReplyBank
from arm_runtime.bank.lessons import lessons_in
from arm_runtime.bank.reply import texts_of
from arm_runtime.hits import Choice, Hit
from arm_runtime.ranker import Ranker
from arm_runtime.server import messages
from arm_runtime.server.access import check_caller
from arm_runtime.server.worker import Worker
from arm_runtime.text.conversation import Conversation, to_turns

_SMALL_BODY = 20_000  # bytes: too few for the limit on token pairs, so tokenising twice can be spared


def create_app(model: Ranker, banks: Mapping[str, ReplyBank], key: str | None = None) -> FastAPI:
    """`banks` may change while the app runs. Without a `key`, only callers on loopback are meant to reach it."""
    app, worker = FastAPI(title="arm-hf", version=version("arm-hf"), redoc_url=None), Worker()

    def post(path: str, request: Any, answer: Any) -> Any:
        body = {"required": True, "content": {"application/json": {"schema": request.model_json_schema()}}}
        key_field = [Depends(HTTPBearer(auto_error=False))] if key else []  # for the OpenAPI page
        return app.post(path, response_model=answer, openapi_extra={"requestBody": body}, dependencies=key_field)

    @post("/rank", messages.RankRequest, messages.RankAnswer)
    async def rank(request: Request) -> Response:
        """Ranks `candidates`, or the replies of a named `bank`, as the next reply to `messages`. Best first."""
        check_caller(request.headers, key)
        return await worker.answer(request, partial(_rank, model, banks))

    @post("/v2/rerank", messages.RerankRequest, messages.RerankAnswer)
    async def rerank(request: Request) -> Response:
        """Cohere's rerank route. The query is read as one user turn."""
        check_caller(request.headers, key)
        return await worker.answer(request, partial(_rerank, model))

    @app.get("/health")
    async def health() -> dict[str, str]:
        """Needs no key, and does not wait behind other requests."""
        return {"status": "ok"}

    return app


def _rank(model: Ranker, banks: Mapping[str, ReplyBank], body: bytes) -> dict[str, Any]:
    asked = messages.parse(body, messages.RankRequest)
    if (asked.candidates is None) == (asked.bank is None):
        raise ValueError("give either 'candidates' or 'bank'")
    options = {option.name: getattr(asked, option.name) for option in fields(Choice)}
    if asked.candidates is not None:
        return {"results": _rank_candidates(model, asked.messages, asked.candidates, len(body), **options)}
    if (bank := banks.get(asked.bank or "")) is None:
        raise HTTPException(404, f"no such bank; this server has {', '.join(banks) or 'none'}")
    if len(bank) > messages.MAX_CANDIDATES and (asked.top_k is None or asked.top_k > messages.MAX_CANDIDATES):
        raise ValueError(f"this bank has {len(bank):,} replies; give a top_k of at most {messages.MAX_CANDIDATES:,}")
    return {"results": model.rank(asked.messages, bank, **options)}


def _rerank(model: Ranker, body: bytes) -> dict[str, Any]:
    asked = messages.parse(body, messages.RerankRequest)
    hits = _rank_candidates(model, asked.query, asked.documents, len(body), top_k=asked.top_n)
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
    try:
        return model.index(candidates)
    except OSError as error:  # the sentence encoder could not be fetched
        raise HTTPException(503, str(error)) from None


def listen(host: str, port: int) -> socket.socket:
    """Port 0 takes a free one."""
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise ValueError(f"can't listen on {host}, port {port}: {error}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each answer's body waits 40 ms for an ACK
    return listener


def create_server(app: FastAPI) -> uvicorn.Server:
    """It keeps no access log, since a URL can hold a user's text. The h11 parser bounds the size of headers."""
    config = uvicorn.Config(app, http="h11", ws="none", access_log=False, log_level="warning", proxy_headers=False)
    return uvicorn.Server(config)
