"""A small OpenAI-compatible server on loopback, with a prefix cache of its own and faults."""

import json
import threading
import time
from collections import OrderedDict
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Mock:
    """`fault(n, body)` gives None, a word, or the status and text that refuse request n."""

    pool_pages: int = 10**6
    page_tokens: int = 64
    usage: str | None = "details"  # or "plain", or "zeros"
    metrics: str | None = None  # "vllm", "old-vllm" or "sglang"
    models: tuple = ("mock",)
    key: str | None = None
    fault: object = lambda number, body: None
    answer_s: float = 0.0
    first_token_s: float = 0.0
    most_tokens: int = 10**9
    foreign_tokens: int = 0  # that another client sends with each request
    redirect_to: str = ""

    url: str = ""
    bodies: list = field(default_factory=list)
    times_s: list = field(default_factory=list)
    calls: list = field(default_factory=list)
    input_tokens: int = 0
    hit_tokens: int = 0
    pages: OrderedDict = field(default_factory=OrderedDict)
    lock: object = field(default_factory=threading.Lock)
    stopped: object = field(default_factory=threading.Event)
    barrier: object = None

    def prefill(self, prompt):
        """LRU over whole pages, the deepest the oldest. The last token is always computed."""
        size, keys = self.page_tokens, [None]
        for end in range(size, len(prompt) + 1, size):
            keys.append(hash((keys[-1], *prompt[end - size : end])))
        found = [key in self.pages for key in keys[1:]]
        hit = min([*found, False].index(False), (len(prompt) - 1) // size) * size
        for key in reversed(keys[1:]):
            self.pages[key] = self.pages.pop(key, True)
        while len(self.pages) > self.pool_pages - 1:  # one holds the prompt's end and the answer
            self.pages.popitem(last=False)
        self.input_tokens += len(prompt) + self.foreign_tokens
        self.hit_tokens += hit
        return hit

    def metrics_text(self):
        local, external = self.hit_tokens // 3, self.hit_tokens - self.hit_tokens // 3
        lines = {
            "vllm": {
                'vllm:prompt_tokens_total{engine="0"}': self.input_tokens,
                'vllm:prompt_tokens_cached_total{engine="0"}': self.hit_tokens,
                'vllm:prefix_cache_hits_total{engine="0"}': local,
            },
            "old-vllm": {
                'vllm:prompt_tokens_total{engine="0"}': self.input_tokens,
                'vllm:prefix_cache_hits_total{engine="0"}': local,
                'vllm:external_prefix_cache_hits_total{engine="0"}': external,
            },
            "sglang": {
                'sglang:prompt_tokens_total{is_streaming="true"}': self.input_tokens or None,
                'sglang:cached_tokens_total{cache_source="device"}': local or None,
                'sglang:cached_tokens_total{cache_source="host"}': external or None,
            },
        }[self.metrics]
        return "".join(f"{name} {value}\n" for name, value in lines.items() if value is not None)


class Handler(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def reply(self, status, text=""):
        self.send_response(status)
        self.send_header("Location", self.server.mock.redirect_to + self.path)
        self.end_headers()
        self.wfile.write(text.encode())

    def event(self, **fields):
        self.wfile.write(f"data: {json.dumps(fields)}\n\n".encode())

    def is_let_in(self, mock):
        mock.calls.append(self.path)
        given = self.headers["Authorization"]
        if mock.key is None or given == f"Bearer {mock.key}":
            return True
        return self.reply(401, json.dumps({"error": f"Wrong key: {given}"}))

    def do_GET(self):
        if not self.is_let_in(mock := self.server.mock):
            return
        if self.path == "/v1/models":
            self.reply(200, json.dumps({"data": [{"id": name} for name in mock.models]}))
        elif self.path == "/metrics" and mock.metrics:
            self.reply(200, mock.metrics_text())
        else:
            self.reply(307 if mock.redirect_to else 404)

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if not self.is_let_in(mock := self.server.mock):
            return
        with mock.lock:
            fault = mock.fault(len(mock.bodies), body)
            mock.bodies.append(body)
            mock.times_s.append(time.monotonic())
            hit = None if isinstance(fault, tuple) else mock.prefill(body["prompt"])
        if hit is None:
            self.reply(*fault)
        elif fault == "hang":
            mock.stopped.wait()
        elif fault != "hang up":
            self.stream(mock, body, hit, fault)

    def stream(self, mock, body, hit, fault):
        self.reply(200)
        tokens = min(body["max_tokens"], mock.most_tokens)
        time.sleep(mock.first_token_s)
        self.event(choices=[{"text": "a", "finish_reason": None}])
        if mock.barrier:
            mock.barrier.wait(120)
        time.sleep(mock.answer_s)
        if fault == "garbage":
            self.wfile.write(b"data: {oops\n\n")
        elif fault == "error":
            self.event(error={"message": "the engine died"})
        if fault == "cut":
            return
        self.event(choices=[{"text": "a" * (tokens - 1), "finish_reason": "length"}])
        usage = {"prompt_tokens": len(body["prompt"]), "completion_tokens": tokens}
        if mock.usage in ("details", "zeros"):
            usage["prompt_tokens_details"] = {"cached_tokens": hit * (mock.usage == "details")}
        if mock.usage:
            self.event(choices=[], usage=usage)
        self.wfile.write(b"data: [DONE]\n\n")


class Server(ThreadingHTTPServer):
    request_queue_size = 1024


@contextmanager
def serving(**settings):
    server = Server(("127.0.0.1", 0), Handler)
    server.mock = mock = Mock(**settings, url=f"http://127.0.0.1:{server.server_port}")
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    try:
        yield mock
    finally:
        mock.stopped.set()
        server.shutdown()
        server.server_close()
