"""Servers on loopback, and a client for them."""

import json
import re
import subprocess
import sys
import threading
from contextlib import closing, contextmanager
from http.client import HTTPConnection

from arm_runtime.server.app import create_app, create_server, listen


@contextmanager
def serving(service, key=None):
    server = create_server(create_app(service, key))
    with listen("127.0.0.1", 0) as listener:
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        try:
            yield listener.getsockname()[1]
        finally:
            server.should_exit = True
            thread.join()


@contextmanager
def running(*arguments):
    """`arm-hf` in a process of its own, which ends by SIGKILL."""
    command = [sys.executable, "-m", "arm_hf_cli", *map(str, arguments), "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield int(re.search(r":(\d+)", process.stdout.readline())[1])
        finally:
            process.kill()


def call(port, body=None, path="/rank", **headers):
    with closing(HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        data = json.dumps(body) if isinstance(body, dict | list) else body
        connection.request("GET" if body is None else "POST", path, data, headers)
        response = connection.getresponse()
        text = response.read()
        return response.status, json.loads(text) if "json" in response.getheader("Content-Type") else text.decode()
