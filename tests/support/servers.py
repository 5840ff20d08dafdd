"""A Redis that can be killed, and a network that can be cut."""

import contextlib
import socket
import subprocess
import threading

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
