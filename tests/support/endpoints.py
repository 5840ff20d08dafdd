import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from labtide_workers.advice.queries import Endpoint

GOOD = json.dumps(
    {
        "reasoning": "Low x and high y.",
        "regions": [
            {"where": {"x": {"range": [0.2, 0.4]}, "y": {"range": [0.6, 0.8]}}, "confidence": 0.8, "reason": "r"}
        ],
    }
)


def completion(content, **message):
    return 200, {"choices": [{"index": 0, "finish_reason": "stop", "message": {"content": content, **message}}]}


class ScriptedEndpoint(ThreadingHTTPServer):
    """A test double that speaks OpenAI's protocol. No model is behind it: `script` maps a request to a reply."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.endpoint = Endpoint("scripted", self.url)
        self.script = lambda request: completion(GOOD)
        self.requests, self.headers = [], []
        self.released = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def hang(self, request):
        self.released.wait()
        return completion(GOOD)

    def handle_error(self, request, client_address):
        """A client that has given up is expected."""

    def __exit__(self, *_):
        self.released.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(request)
        self.server.headers.append(str(self.headers))
        status, body = self.server.script(request)
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        self.send_header("Retry-After", "100")
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass
