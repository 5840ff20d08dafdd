import json
import re
import threading
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from labtide_workers.advice.queries import Endpoint

HILL = {"x": {"range": [0.2, 0.4]}, "y": {"range": [0.6, 0.8]}}
GOOD = json.dumps(
    {
        "reasoning": "Low x and high y.",
        "keywords": ["hill"],
        "regions": [{"name": "the hill", "where": HILL, "confidence": 0.8, "reason": "r"}],
    }
)


def purpose(request):
    return re.search(r"Task: (\w+)", request["messages"][0]["content"])[1]


def facts(request):
    return json.loads(request["messages"][1]["content"])


def sound_reply(request):
    match purpose(request):
        case "advice":
            return GOOD
        case "selection":  # the last ones, which the planner itself would not have run
            return json.dumps(
                {
                    "reasoning": "r",
                    "chosen": list(map(int, facts(request)["candidates"]))[::-1][: facts(request)["choose"]],
                }
            )
        case "notes":
            return '{"notes": []}'
        case "verification":
            return '{"supported": false, "quote": ""}'
    return f"A scripted {purpose(request)}."


def completion(content, **message):
    return 200, {"choices": [{"index": 0, "finish_reason": "stop", "message": {"content": content, **message}}]}


def _refusal(message):
    return 400, {"error": {"message": message}}


def _format(request):
    return request.get("response_format", {}).get("type")


def _is_strict(schema):
    if isinstance(schema, list):
        return all(map(_is_strict, schema))
    if not isinstance(schema, dict):
        return True
    closed = schema.get("additionalProperties") is False and schema.get("required") == list(
        schema.get("properties", ())
    )
    return (schema.get("type") != "object" or closed) and all(map(_is_strict, schema.values()))


def _openai(request, reply):
    if {"max_tokens", "temperature"} & request.keys() or not _is_strict(request.get("response_format")):
        return 403, {"error": {"message": "unsupported parameter or schema"}}
    return 200, completion(reply)[1] | {"usage": {"prompt_tokens": 90, "completion_tokens": 10, "total_tokens": 100}}


def _deepseek(request, reply):
    if _format(request) == "json_schema" or (_format(request) and "json" not in str(request["messages"]).lower()):
        return _refusal("This response_format type is unavailable now")
    return completion(reply, reasoning_content="thought")


def _qwen(request, reply):
    if not request.get("stream"):
        return _refusal("This model only support stream mode")
    if _format(request):
        return _refusal("Json mode response is not supported when enable_thinking is true")
    deltas = [
        {"reasoning_content": "tho"},
        {"reasoning_content": "ught"},
        {"content": reply[:9]},
        {"content": reply[9:]},
    ]
    chunks = [*({"choices": [{"index": 0, "delta": delta}]} for delta in deltas), {"choices": []}]
    return 200, ("".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks) + "data: [DONE]\n\n").encode()


def _ollama(request, reply):
    cut_short = len(re.findall(r"\w+|\S", " ".join(message["content"] for message in request["messages"]))) > 4096
    return completion("What was the question?" if cut_short else f"<think>thought</think>\n{reply}")


def _llama_cpp(request, reply):
    shown_the_shape = not _format(request) or '{"' in request["messages"][0]["content"]
    return completion(reply if shown_the_shape else "{}", reasoning_content="thought")


QUIRKS = {
    "OpenAI": _openai,
    "vLLM": lambda request, reply: completion(reply, reasoning="thought"),
    "llama.cpp": _llama_cpp,
    "Ollama": _ollama,
    "DeepSeek": _deepseek,
    "Qwen": _qwen,
}
"""How each provider is reported to differ. None was recorded from the real service."""


class ScriptedEndpoint(ThreadingHTTPServer):
    """A test double that speaks OpenAI's protocol. No model is behind it: `script` maps a request to a reply."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.endpoint = Endpoint("scripted", self.url, embedding_model="hashed-words")
        self.script = lambda request: completion(sound_reply(request))
        self.requests, self.headers, self.embedded = [], [], []
        self.released = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def asked(self, what="advice"):
        return [request for request in self.requests if purpose(request) == what]

    def answer(self, **replies):
        """Soundly, except for these purposes. Each gets text, something to send as JSON, or a script of its own."""

        def script(request):
            reply = replies.get(purpose(request), sound_reply(request))
            return (
                reply(request)
                if callable(reply)
                else completion(reply if isinstance(reply, str) else json.dumps(reply))
            )

        self.script = script

    def hang(self, request):
        self.released.wait()
        return completion(sound_reply(request))

    def embed(self, request):
        self.embedded += request["input"]
        slots = [
            [zlib.crc32(word.encode()) % 256 for word in re.findall(r"\w+", text.lower())] for text in request["input"]
        ]
        return 200, {"data": [{"index": 0, "embedding": [own.count(n) for n in range(256)]} for own in slots]}

    def handle_error(self, request, client_address):
        """A client that has given up is expected."""

    def __exit__(self, *_):
        self.released.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self._send(200, {"data": [{"id": "scripted"}]})

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path.endswith("embeddings"):
            return self._send(*self.server.embed(request))
        self.server.requests.append(request)
        self.server.headers.append(str(self.headers))
        return self._send(*self.server.script(request))

    def _send(self, status, body):
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Type", "text/event-stream" if content.startswith(b"data:") else "application/json")
        self.send_header("Content-Length", str(len(content)))
        self.send_header("Retry-After", "100")
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass
