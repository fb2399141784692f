"""An OpenAI-compatible server on this machine that says what a test tells it to."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Scripted(ThreadingHTTPServer):
    """`script` takes the last message. It gives a text, a status, an error, the choice, or a
    status and a whole body."""

    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.script = lambda said: said
        self.models = [{"id": "scripted"}]
        self.requests, self.headers = [], []

    def respond(self, request):
        return self.script(request.get("prompt") or request["messages"][-1]["content"])

    def list_models(self):
        """The status and body of `/models`."""
        return 200, {"data": self.models}

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send(*self.server.list_models())

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(request)
        found = self.server.respond(request)
        if isinstance(found, tuple):
            return self.send(*found)
        if isinstance(found, int):
            return self.send(found, {"error": {"message": f"no: {self.headers['Authorization']}"}})
        if isinstance(found, Exception):
            return self.send(400, {"error": {"message": str(found)}})
        found = {"content": found} if isinstance(found, str) else found
        choice = {
            "message": found,
            "text": found.get("content"),
            "logprobs": found.get("logprobs"),
            "finish_reason": found.get("end", "stop"),
        }
        return self.send(
            200, {"choices": [choice], "usage": {"prompt_tokens": 10, "completion_tokens": 5}}
        )

    def send(self, status, value):
        self.server.headers.append(dict(self.headers))
        body = json.dumps(value).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Retry-After-Ms", "1")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass
