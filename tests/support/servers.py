"""A Redis that can be killed, a network that can be cut, and a webhook."""

import contextlib
import json
import socket
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import redis

from tests.support.labs import free_port, until


class RedisServer(contextlib.AbstractContextManager):
    def __init__(self, folder):
        self.folder, self.port = folder, free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self.start()

    def start(self, *settings):
        options = f"--bind 127.0.0.1 --port {self.port} --appendonly yes --appendfsync always".split()
        self.process = subprocess.Popen(
            ["redis-server", *options, *settings], cwd=self.folder, stdout=subprocess.DEVNULL
        )
        until(self._answers)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def _answers(self):
        with contextlib.suppress(redis.RedisError), redis.Redis.from_url(self.url) as connection:
            return connection.ping()

    def __exit__(self, *_):
        self.kill()


class Cable(contextlib.AbstractContextManager):
    """Carries connections from a port of its own to another on loopback."""

    def __init__(self, port):
        self._target, self._listener = port, socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self._sockets, self._whole = set(), threading.Event()
        self._whole.set()
        threading.Thread(target=self._accept, daemon=True).start()

    def reset(self):
        for end in list(self._sockets):
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    @contextlib.contextmanager
    def silent(self):
        """Nothing passes, and neither end is told. What was sent meanwhile arrives late, unless it is reset."""
        self._whole.clear()
        try:
            yield
        finally:
            self._whole.set()

    def _accept(self):
        with contextlib.suppress(OSError):
            while near := self._listener.accept()[0]:
                threading.Thread(target=self._join, args=(near,), daemon=True).start()

    def _join(self, near):
        with near, contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", self._target)) as far:
            self._sockets |= {near, far}
            (back := threading.Thread(target=self._carry, args=(far, near), daemon=True)).start()
            self._carry(near, far)
            back.join()
            self._sockets -= {near, far}

    def _carry(self, source, sink):
        with contextlib.suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while (data := source.recv(65536)) and self._whole.wait():
                sink.sendall(data)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)

    def __exit__(self, *_):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.reset()


class Receiver(ThreadingHTTPServer):
    """A webhook."""

    status = 200

    def __init__(self):
        class Handler(BaseHTTPRequestHandler):
            def do_POST(handler):
                body = json.loads(handler.rfile.read(int(handler.headers["Content-Length"])))
                status = self.status
                self.messages += [body] * (status == 200)
                handler.send_response(status)
                handler.end_headers()

            def log_message(*_):
                pass

        super().__init__(("127.0.0.1", 0), Handler)
        self.messages, self.url = [], f"http://127.0.0.1:{self.server_port}/s3cret"
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def kinds(self):
        events = (event for message in self.messages for event in message["events"])
        return sorted(event["kind"] for event in events if event["instrument"] != "bench")
