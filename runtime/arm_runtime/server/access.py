"""Who may call: on loopback any program but no foreign web page, and elsewhere whoever has the key."""

import os
from collections.abc import Mapping
from hmac import compare_digest
from ipaddress import ip_address
from urllib.parse import urlsplit

from fastapi import HTTPException

KEY_VARIABLE = "ARM_HF_API_KEY"


def required_key(host: str) -> str | None:
    """The key that a server on `host` must ask for; None on loopback."""
    if _is_loopback(host):
        return None
    if key := os.environ.get(KEY_VARIABLE, "").strip():
        return key
    raise ValueError(f"--host {host} is not loopback, so it needs a key; set {KEY_VARIABLE}")


def check_caller(headers: Mapping[str, str], key: str | None) -> None:
    if key is not None:
        scheme, _, given = headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not compare_digest(given.strip().encode("latin-1"), key.encode()):
            raise HTTPException(401, "send the key as 'Authorization: Bearer KEY'", {"WWW-Authenticate": "Bearer"})
        return
    # Any web page can make a browser post to loopback. It can't hide its origin, nor a name that it has rebound.
    if "origin" in headers and not _is_loopback(_hostname(headers["origin"])):
        raise HTTPException(403, "a server without a key does not answer pages from other sites")
    host = _hostname("//" + headers.get("host", "localhost"))
    if not _is_loopback(host) and host != "host.docker.internal":
        raise HTTPException(403, "a server without a key answers only as localhost or 127.0.0.1; see the Host header")


def _hostname(url: str) -> str:
    try:
        return urlsplit(url).hostname or ""
    except ValueError:
        return ""


def _is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False
