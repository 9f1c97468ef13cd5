"""What requests and answers hold, and the limits on a request."""

import json
from typing import Annotated, Any

from fastapi import HTTPException
from pydantic import BaseModel, ConfigDict, Field, ValidationError, WithJsonSchema

MAX_BODY_BYTES = 2 << 20
MAX_CANDIDATES, MAX_RANK_FIELDS = 1_000, 100
MAX_EXAMPLE_MESSAGES = 1_000  # in the examples of a request's candidates, which are encoded while it waits
MAX_TOKEN_PAIRS = 200_000_000  # matching compares every token of the conversation with every token of the candidates

_Count = Annotated[int, Field(ge=0)]
_TEXT = {"type": "string"}
# The model checks messages and replies itself, so their schemas only describe.
_MESSAGE = {"type": "object", "properties": {"role": _TEXT, "content": {}}, "required": ["role"]}
_Messages = Annotated[Any, WithJsonSchema({"anyOf": [{"type": "array", "items": _MESSAGE}, _TEXT]})]
_Reply = Annotated[Any, WithJsonSchema({"anyOf": [_TEXT, {"type": "object", "properties": {"text": _TEXT}}]})]
_EXAMPLE: Any = {"messages": [{"role": "user", "content": "my laptop is slow"}], "candidates": ["try htop", "hello"]}


class RankRequest(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, json_schema_extra={"examples": [_EXAMPLE]})

    messages: _Messages
    candidates: Annotated[list[_Reply], Field(max_length=MAX_CANDIDATES)] | None = None
    bank: str | None = None
    top_k: _Count | None = None
    where: dict[str, Any] | None = None
    prefix: str | None = None
    min_score: float | None = None
    diverse: bool = False


class Rerank(BaseModel):
    """Cohere's other fields, such as `model`, are accepted and ignored."""

    model_config = ConfigDict(strict=True)

    query: str
    top_n: _Count | None = None


class RerankRequest(Rerank):
    documents: Annotated[list[str], Field(max_length=MAX_CANDIDATES, fail_fast=True)]


class RerankV1Request(Rerank):
    documents: Annotated[list[_Reply], Field(max_length=MAX_CANDIDATES)]
    rank_fields: Annotated[list[str], Field(max_length=MAX_RANK_FIELDS)] | None = None
    return_documents: bool | None = None


class FeedbackRequest(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    messages: _Messages
    bank: str
    reply: str | int


class ForgetRequest(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    messages: _Messages
    bank: str | None = None


class FeedbackAnswer(BaseModel):
    stored: int = Field(description="How many examples the file now holds for this bank")


class ForgetAnswer(BaseModel):
    erased: int


class RankHit(BaseModel, extra="allow"):
    corpus_id: int
    score: float
    text: str


class RankAnswer(BaseModel):
    results: list[RankHit]


class RerankHit(BaseModel):
    index: int
    relevance_score: float
    document: dict[str, Any] | None = None


class RerankAnswer(BaseModel):
    id: str
    results: list[RerankHit]


def parse[Shape: BaseModel](body: bytes, shape: type[Shape]) -> Shape:
    """Errors give the place and the cause, and quote nothing from the body."""
    try:
        value = json.loads(body)
    except json.JSONDecodeError as error:
        raise HTTPException(400, f"not valid JSON, at line {error.lineno}, column {error.colno}: {error.msg}") from None
    except ValueError:
        raise HTTPException(400, "the body is not UTF-8, or holds a number with too many digits") from None
    try:
        return shape.model_validate(value)
    except ValidationError as error:
        first = error.errors(include_input=False, include_url=False)[0]
    if not first["loc"] or first["loc"][0] not in shape.model_fields:
        raise HTTPException(422, f"expected an object with no fields but {', '.join(shape.model_fields)}")
    raise HTTPException(422, f"{'.'.join(map(str, first['loc']))}: {first['msg']}")
