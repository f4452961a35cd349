"""A loopback TCP proxy that a test can disconnect to simulate a network partition."""

import select
import socket
import socketserver
from contextlib import suppress

from tests.support.ports import split_address
from tests.support.servers import serve_in_background


class TcpProxy(socketserver.ThreadingTCPServer):
    """Forwards connections from `address` to `target`."""

    daemon_threads = True

    def __init__(self, target):
        super().__init__(("127.0.0.1", 0), _ForwardingHandler)
        self.target = split_address(target)
        self.address = f"127.0.0.1:{self.server_address[1]}"
        self.is_connected = True
        serve_in_background(self)

    def disconnect(self):
        self.is_connected = False

    def reconnect(self):
        self.is_connected = True

    def __exit__(self, *_):
        self.disconnect()
        self.shutdown()
        self.server_close()


class _ForwardingHandler(socketserver.BaseRequestHandler):
    def handle(self):
        with suppress(OSError), socket.create_connection(self.server.target) as upstream:
            peer_sockets = {self.request: upstream, upstream: self.request}
            while self.server.is_connected:
                for readable_socket in select.select(list(peer_sockets), [], [], 0.05)[0]:
                    if not self.server.is_connected or not (data := readable_socket.recv(65536)):
                        return
                    peer_sockets[readable_socket].sendall(data)
