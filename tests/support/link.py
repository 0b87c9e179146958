"""A TCP relay on loopback, which counts connections and can hold back what the server sends."""

import socket
import threading
import time
from contextlib import suppress


class Link:
    def __init__(self, target, down_seconds=0):
        """For `down_seconds` it hangs up on every client, as if there were no server yet."""
        self._up_at = time.monotonic() + down_seconds
        host, port = target.rsplit(":", 1)
        self._target = (host, int(port))
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self.connections = 0
        self.stalled = threading.Event()  # a large message has begun, and waits for `resume`
        self._flowing = threading.Event()
        self._flowing.set()
        threading.Thread(target=self._accept, daemon=True).start()

    def stall_at_large_message(self):
        self._flowing.clear()

    def resume(self):
        self._flowing.set()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                if time.monotonic() < self._up_at:
                    client.close()
                    continue
                self.connections += 1
                threading.Thread(target=self._relay, args=(client,), daemon=True).start()

    def _relay(self, client):
        with suppress(OSError), client, socket.create_connection(self._target) as server:
            threading.Thread(target=self._copy, args=(client, server, False), daemon=True).start()
            self._copy(server, client, True)

    def _copy(self, source, sink, may_stall):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                if may_stall and len(data) > 1 << 14 and not self._flowing.is_set():
                    self.stalled.set()
                    self._flowing.wait()
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.resume()
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
