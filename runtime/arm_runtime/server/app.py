"""The routes, and the server that runs them."""

import socket
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib.metadata import version
from typing import Any

import uvicorn
from fastapi import Depends, FastAPI, HTTPException, Request, Response
from fastapi.security import HTTPBearer
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from arm_runtime.server import jobs, messages
from arm_runtime.server.access import check_caller
from arm_runtime.server.metrics import Measured, registry_of
from arm_runtime.server.service import Service
from arm_runtime.server.worker import Worker


def create_app(service: Service, key: str | None = None, model_name: str | None = None) -> FastAPI:
    """Without a `key`, only callers on loopback are meant to reach it."""
    app, registry = FastAPI(title="arm-hf", version=version("arm-hf"), redoc_url=None), registry_of(service)
    key_field = [Depends(HTTPBearer(auto_error=False))] if key else []  # for the OpenAPI page

    def post(path: str, job: Callable[[Service, bytes], Any], worker: Worker, request: Any, answer: Any) -> None:
        async def route(request: Request) -> Response:
            check_caller(request.headers, key)
            return await worker.answer(request, partial(job, service))

        body = {"required": True, "content": {"application/json": {"schema": request.model_json_schema()}}}
        described: dict[str, Any] = {"name": job.__name__, "description": job.__doc__, "response_model": answer}
        app.post(path, openapi_extra={"requestBody": body}, dependencies=key_field, **described)(route)

    # With two threads a short request can pass a long one; more would only compete for the interpreter.
    # Feedback has its own, so that no ranking waits for the disk.
    ranking, writing = Worker(threads=2), Worker(threads=1)
    post("/rank", jobs.rank, ranking, messages.RankRequest, messages.RankAnswer)
    post("/v2/rerank", jobs.rerank, ranking, messages.RerankRequest, messages.RerankAnswer)
    post("/v1/rerank", jobs.rerank_v1, ranking, messages.RerankV1Request, messages.RerankAnswer)
    post("/feedback", jobs.feedback, writing, messages.FeedbackRequest, messages.FeedbackAnswer)
    post("/forget", jobs.forget, writing, messages.ForgetRequest, messages.ForgetAnswer)

    @app.get("/health")
    async def health(request: Request) -> dict[str, Any]:
        """Needs no key, and does not wait behind other requests. Whoever may rank is told what is live, too."""
        with suppress(HTTPException):
            check_caller(request.headers, key)
            status = service.status()
            return {"status": "ok", "model": {"name": model_name, **status["model"]}, "banks": status["banks"]}
        return {"status": "ok"}

    @app.get("/metrics", response_class=Response, dependencies=key_field)
    async def metrics(request: Request) -> Response:
        """For Prometheus."""
        check_caller(request.headers, key)
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)

    app.add_middleware(Measured, registry=registry, routes={getattr(route, "path", "") for route in app.routes})
    return app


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
