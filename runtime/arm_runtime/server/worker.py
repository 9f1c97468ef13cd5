"""Takes a request through a bounded queue to a thread, so that the event loop stays free to answer."""

import asyncio
import json
import logging
import time
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from fastapi import HTTPException, Request, Response
from starlette.requests import ClientDisconnect

from arm_runtime.server.messages import MAX_BODY_BYTES
from arm_runtime.server.service import NotFound

MAX_PENDING = 128
MAX_WAIT_SECONDS = 5.0  # in the queue
MAX_UPLOAD_SECONDS = 10.0

logger = logging.getLogger("arm_hf")


class Worker:
    def __init__(self, threads: int) -> None:
        self._pool, self._pending = ThreadPoolExecutor(threads), 0

    async def answer(self, request: Request, job: Callable[[bytes], Any]) -> Response:
        """What `job` makes of the body, as JSON."""
        if self._pending >= MAX_PENDING:
            raise _overloaded()
        self._pending += 1  # only the event loop's thread counts, so there is no lock
        try:
            body, loop = await _read(request), asyncio.get_running_loop()
            text = await loop.run_in_executor(self._pool, _work, job, body, time.monotonic())
        finally:
            self._pending -= 1
        return Response(text, media_type="application/json")


async def _read(request: Request) -> bytes:
    body, declared = bytearray(), int(request.headers.get("content-length", 0))
    try:
        async with asyncio.timeout(MAX_UPLOAD_SECONDS):
            _check_size(declared)
            async for chunk in request.stream():
                body += chunk
                _check_size(len(body))
    except ClientDisconnect, TimeoutError:
        raise HTTPException(408, f"the body did not arrive within {MAX_UPLOAD_SECONDS:g} seconds") from None
    return bytes(body)


def _check_size(size: int) -> None:
    if size > MAX_BODY_BYTES:
        raise HTTPException(413, f"the body is larger than the limit of {MAX_BODY_BYTES:,} bytes")


def _work(job: Callable[[bytes], Any], body: bytes, queued: float) -> str:
    if time.monotonic() - queued > MAX_WAIT_SECONDS:
        raise _overloaded()
    try:
        return json.dumps(job(body), allow_nan=False)
    except HTTPException:
        raise
    except RecursionError:
        raise HTTPException(400, "the JSON is nested too deeply") from None
    except NotFound as error:
        raise HTTPException(404, str(error)) from None
    except OSError as error:  # the disk, or the download of the sentence encoder
        logger.error("%s", error)
        raise HTTPException(503, str(error)) from None
    except ValueError as error:
        raise HTTPException(422, str(error)) from None
    except Exception as error:  # its message might quote the conversation, so only its type and place are logged
        logger.error("%s in\n%s", type(error).__name__, "".join(traceback.format_tb(error.__traceback__)))
        raise HTTPException(500, "the request failed; see the server's log") from None


def _overloaded() -> HTTPException:
    return HTTPException(503, "the server is overloaded; try again shortly", {"Retry-After": "1"})
