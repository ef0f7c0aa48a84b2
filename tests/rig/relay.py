"""A network that breaks: a TCP relay to a server, which hangs up where a test says."""

import socket
import threading
from contextlib import contextmanager, suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer


@contextmanager
def relay(server, cuts=(), key=None):
    """Gives its URL. Each of `cuts` in turn is taken off, and a reply is cut where it holds it.

    With a `key`, it signs each request in, for a client that can send none.
    """
    line_end = b" HTTP/1.1\r\n"
    added = f"authorization: Bearer {key}\r\n".encode() if key else b""

    class Handler(BaseRequestHandler):
        def handle(self):
            with socket.create_connection(("127.0.0.1", server.port)) as far, suppress(OSError):
                threading.Thread(target=self.forward, args=[far], daemon=True).start()
                while block := far.recv(65536):
                    if cuts and cuts[0] in block:
                        self.request.sendall(block[: block.index(cuts.pop(0))])
                        return
                    self.request.sendall(block)

        def forward(self, far):
            with suppress(OSError):
                while block := self.request.recv(65536):
                    far.sendall(block.replace(line_end, line_end + added, 1))
                far.shutdown(socket.SHUT_RDWR)

    with ThreadingTCPServer(("127.0.0.1", 0), Handler) as listener:
        listener.daemon_threads = True
        threading.Thread(target=listener.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{listener.server_address[1]}"
        finally:
            listener.shutdown()
