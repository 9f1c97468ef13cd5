"""As much of the Hub's HTTP interface as the real clients need to upload and download, on loopback."""

import json
import re
import threading
from base64 import b64decode
from contextlib import contextmanager
from dataclasses import dataclass, field
from hashlib import sha1, sha256
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import datasets
import huggingface_hub
import pytest
import transformers
from huggingface_hub import ModelCard
from huggingface_hub.utils import _http, httpx

WRITE_TOKEN, READ_TOKEN, USER = "hf_writeToken", "hf_readToken", "team"
_API = re.compile(r"/api/(?P<kind>model|dataset)s/(?P<id>[^/]+/[^/]+)/?(?P<action>[^/]*)/?(?P<rest>.*)")
_FILES = re.compile(r"/(?P<kind>dataset)?(s/)?(?P<id>[^/]+/[^/]+?)(\.git)?/(?P<action>resolve|info)/(?P<rest>.*)")


@dataclass
class Repository:
    private: bool
    files: dict = field(default_factory=dict)
    large: set = field(default_factory=set)  # the files that came by the large-file route
    branches: set = field(default_factory=lambda: {"main"})
    commits: list = field(default_factory=list)  # the branch of each

    @property
    def sha(self):
        return sha1(repr(sorted(self.files.items())).encode()).hexdigest()


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.repositories, self.blobs = f"http://127.0.0.1:{self.server_port}", {}, {}
        self.takes_commits = True

    def answer(self, method, path, token, body):
        """The status, the body and the headers."""
        if path.startswith("/blobs/") and sha256(body).hexdigest() == path.removeprefix("/blobs/"):
            self.blobs[path.removeprefix("/blobs/")] = body
            return 200, {}, {}
        if token not in (WRITE_TOKEN, READ_TOKEN):
            return 401, {"error": "Invalid credentials"}, {}
        writes = (method == "POST" and "/paths-info/" not in path) or path.endswith("/write")
        if writes and token != WRITE_TOKEN:
            return 403, {"error": "This token may only read"}, {}
        if path == "/api/validate-yaml":
            return 200, {}, {}
        if path == "/api/repos/create":
            return self._create(json.loads(body))
        route = _API.fullmatch(path) or _FILES.fullmatch(path)
        repository = route and self.repositories.get((route["kind"] or "model", route["id"]))
        if not repository:
            return 404, {}, {"X-Error-Code": "RepoNotFound"}
        revision, _, name = route["rest"].partition("/")
        found = self._act(repository, route, revision, name, body)
        headers = {"X-Repo-Commit": repository.sha}
        if found is None:
            return 404, {}, {**headers, "X-Error-Code": "EntryNotFound"}
        return 200, found, {**headers, "ETag": f'"{sha256(repr(found).encode()).hexdigest()}"'}

    def _create(self, asked):
        key = asked.get("type") or "model", f"{asked['organization'] or USER}/{asked['name']}"
        status = 409 if key in self.repositories else 200
        self.repositories.setdefault(
            key, Repository(asked.get("visibility") == "private" or bool(asked.get("private")))
        )
        return status, {"url": self._page(*key)}, {}

    def _page(self, kind, name):
        return f"{self.url}/{'datasets/' if kind == 'dataset' else ''}{name}"

    def _act(self, repository, route, revision, name, body):
        match route["action"]:
            case "" | "revision" | "auth-check":
                siblings = [{"rfilename": path} for path in repository.files]
                card = ModelCard(repository.files.get("README.md", b"---\n{}\n---\n").decode()).data
                described = {"siblings": siblings, "pipeline_tag": card.pipeline_tag, "library_name": card.library_name}
                return {"id": route["id"], "sha": repository.sha, "private": repository.private, **described}
            case "resolve":
                return repository.files.get(name)
            case "tree":
                listed = [entry for entry in _entries(repository) if entry["path"].rpartition("/")[0] == name]
                return listed if listed or not name else None
            case "paths-info":
                return [entry for entry in _entries(repository) if f"={entry['path']}&" in f"{unquote(body)}&"]
            case "branch":
                repository.branches.add(revision)
                return {}
            case "preupload":
                paths = [file["path"] for file in json.loads(body)["files"]]
                modes = ["lfs" if path.endswith((".safetensors", ".parquet")) else "regular" for path in paths]
                pairs = zip(paths, modes, strict=True)
                return {"files": [{"path": path, "uploadMode": mode, "shouldIgnore": False} for path, mode in pairs]}
            case "info":
                blobs = json.loads(body)["objects"]
                links = [{"upload": {"href": f"{self.url}/blobs/{blob['oid']}"}} for blob in blobs]
                return {"objects": [{**blob, "actions": link} for blob, link in zip(blobs, links, strict=True)]}
            case "commit" if revision in repository.branches and self.takes_commits:
                self._commit(repository, map(json.loads, body.splitlines()))
                repository.commits.append(revision)
                page = self._page(route["kind"], route["id"])
                return {"commitUrl": f"{page}/commit/{repository.sha}", "commitOid": repository.sha}

    def _commit(self, repository, lines):
        for kind, file in ((line["key"], line["value"]) for line in lines):
            if kind == "file":
                repository.files[file["path"]] = b64decode(file["content"])
            elif kind == "lfsFile":
                repository.files[file["path"]] = self.blobs[file["oid"]]
                repository.large.add(file["path"])
            elif kind == "deletedFile":
                del repository.files[file["path"]]


def _entries(repository):
    files = [("file", path, len(content)) for path, content in repository.files.items()]
    folders = {("directory", path.rpartition("/")[0], 0) for path in repository.files if "/" in path}
    return [
        {"type": kind, "path": path, "size": size, "oid": repository.sha} for kind, path, size in [*files, *folders]
    ]


class _Handler(BaseHTTPRequestHandler):
    def _answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        token = self.headers.get("Authorization", "").removeprefix("Bearer ")
        status, content, headers = self.server.answer(self.command, unquote(urlsplit(self.path).path), token, body)
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(content), "Content-Type": "application/json"}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    do_GET = do_HEAD = do_POST = do_PUT = _answer

    def log_message(self, *_):
        """Keeps the tests' standard error for the product."""


@contextmanager
def stand_in_hub():
    """Points this process and its children at a new Hub. The libraries read the variables only on import."""
    with Hub() as hub, pytest.MonkeyPatch.context() as patch:
        threading.Thread(target=hub.serve_forever, args=[0.01], daemon=True).start()
        for name, value in {"HF_ENDPOINT": hub.url, "HF_TOKEN": WRITE_TOKEN, "HF_HUB_OFFLINE": "0"}.items():
            patch.setenv(name, value)
        constants, file_url = huggingface_hub.constants, "/{repo_id}/resolve/{revision}/"
        patch.setattr(constants, "ENDPOINT", hub.url)
        patch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", f"{hub.url}{file_url}{{filename}}")
        patch.setattr(constants, "HF_HUB_OFFLINE", False)
        patch.setattr(huggingface_hub.hf_api.api, "endpoint", hub.url)
        patch.setattr(transformers.utils.hf_api(), "endpoint", hub.url)
        patch.setattr(datasets.config, "HF_ENDPOINT", hub.url)
        patch.setattr(datasets.config, "HUB_DATASETS_URL", f"{hub.url}/datasets{file_url}{{path}}")
        for name in ("HF_HUB_OFFLINE", "USE_PARQUET_EXPORT", "HF_UPDATE_DOWNLOAD_COUNTS"):
            patch.setattr(datasets.config, name, False)
        strays = []

        def stay_here(request):
            if not str(request.url).startswith(f"{hub.url}/"):
                strays.append(request.url)
                raise RuntimeError(f"stopped a request to {request.url}")

        huggingface_hub.set_client_factory(lambda: httpx.Client(event_hooks={"request": [stay_here]}, trust_env=False))
        try:
            yield hub
        finally:
            huggingface_hub.set_client_factory(_http.default_client_factory)
            hub.shutdown()
        assert not strays
