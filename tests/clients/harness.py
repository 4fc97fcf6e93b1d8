"""The real binary on a free port of this machine, and what its models are known to give."""

import json
import os
import re
import subprocess
import tempfile
import time
import urllib.error
import urllib.request
from http.client import HTTPConnection
from pathlib import Path

from prometheus_client.openmetrics.parser import text_string_to_metric_families

# A client must reach the test's own server even where a proxy is set.
os.environ["no_proxy"] = os.environ["NO_PROXY"] = "127.0.0.1"

CHASKI = Path(os.environ["CHASKI"]).resolve()
TWINS = Path(__file__).parents[1] / "twins"
HI = [{"role": "user", "content": "Hi"}]

GREETING = "Allillanchu, 🦙 runner!"
THOUGHT = "Two files, señor."
REMARK = "Writing them."
CALLS = [{"code": "  if x:\n    y"}, {"code": "007"}]
SCHEMA = {"type": "object", "properties": {"code": {"type": "string"}}, "required": ["code"]}
TOOL = {"type": "function", "function": {"name": "write", "parameters": SCHEMA}}
AGENT = f"<think>{THOUGHT}</think>{REMARK}" + "\n".join(
    f"<tool_call>\n{json.dumps({'name': 'write', 'arguments': call})}\n</tool_call>" for call in CALLS
)


def twin(name):
    return TWINS / name / "model.gguf"


def expected(name):
    """What transformers computed for a twin."""
    return json.loads((TWINS / name / "expected.json").read_text())


def wait_until(condition):
    """The condition's first true value. The deadline only keeps a failure from hanging."""
    for _ in range(6000):
        if value := condition():
            return value
        time.sleep(0.02)
    raise TimeoutError


class Endpoint:
    """Requests to an address on this machine."""

    def __init__(self, address, key=None):
        self.address = address
        self.url = f"http://{address}"
        self.headers = {"Content-Type": "application/json"}
        self.headers |= {"Authorization": f"Bearer {key}"} if key else {}

    def open(self, path, body=None, headers=None):
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(self.url + path, data, self.headers | (headers or {}))
        return urllib.request.urlopen(request, timeout=300)

    def call(self, path, body=None, headers=None):
        with self.open(path, body, headers) as reply:
            return json.load(reply)

    def events(self, path, body):
        with self.open(path, body | {"stream": True}) as reply:
            return [json.loads(line[6:]) for line in reply if line.startswith(b"data: {")]

    def status(self, path, body=None, headers=None):
        try:
            with self.open(path, body, headers) as reply:
                return reply.status
        except urllib.error.HTTPError as error:
            return error.code

    def send(self, path, body):
        """Sends a request and reads nothing."""
        connection = HTTPConnection(self.address)
        connection.request("POST", path, json.dumps(body), self.headers)
        return connection


class Server(Endpoint):
    def __init__(self, *flags, command=(CHASKI, "serve"), key=None, env=None):
        self.scratch = tempfile.TemporaryDirectory()
        self.log = Path(self.scratch.name, "log")
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("CHASKI_")}
        env = inherited | {"XDG_CACHE_HOME": self.scratch.name} | (env or {})
        with self.log.open("w") as log:
            words = [str(word) for word in (*command, "--port", 0, *flags)]
            self.process = subprocess.Popen(words, env=env, stdout=log, stderr=log)
        super().__init__(wait_until(self._announced_address), key)
        wait_until(lambda: self.status("/health") == 200)

    def _announced_address(self):
        assert self.process.poll() is None, self.log.read_text()
        found = re.search(r"Serving on http://(\S+)\n", self.log.read_text())
        return found and found[1]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        self.scratch.cleanup()

    def metric(self, name):
        """The sum over its labels, read by Prometheus's own parser."""
        with self.open("/metrics") as reply:
            families = text_string_to_metric_families(reply.read().decode())
        name = name if ":" in name else f"chaski_{name}"
        values = [s.value for family in families for s in family.samples if s.name == name]
        assert values, f"there is no metric {name}"
        return sum(values)
