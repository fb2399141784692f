"""A local OpenAI-compatible server whose replies are set by the test."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class ScriptedServer(ThreadingHTTPServer):
    """Records each request, and answers it by calling `script` with its last message.

    `script` returns one of: the reply's text; the reply's message as a dict, with its finish reason
    under "end"; an HTTP error status; an exception, sent as error 400; or a status and a JSON body.
    Replace `respond` instead to see the whole request.
    """

    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.script = lambda text: text
        self.models = [{"id": "scripted"}]
        self.requests, self.headers = [], []

    def respond(self, request):
        return self.script(request.get("prompt") or request["messages"][-1]["content"])

    def list_models(self):
        """Return the status and body of `/models`."""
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
        reply = self.server.respond(request)
        if isinstance(reply, tuple):
            return self.send(*reply)
        if isinstance(reply, int):
            return self.send(reply, {"error": {"message": f"no: {self.headers['Authorization']}"}})
        if isinstance(reply, Exception):
            return self.send(400, {"error": {"message": str(reply)}})
        reply = {"content": reply} if isinstance(reply, str) else reply
        choice = {
            "message": reply,
            "text": reply.get("content"),
            "logprobs": reply.get("logprobs"),
            "finish_reason": reply.get("end", "stop"),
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
