"""A proxy on loopback that misbehaves on cue, in front of another server on loopback."""

import http.client
import socket
import struct
import time
from urllib.parse import urlsplit

from tests.support.webserver import LoopbackServer, QuietHandler

_IGNORED = {"ignore range": ("Range",), "ignore conditions": ("If-Match", "If-None-Match")}


class _Handler(QuietHandler):
    def do_GET(self):
        self.server.requests.append((self.path, self.headers))
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        fault = self.server.fault(self.path, self.headers)
        if isinstance(fault, int):
            return self._send(fault, {}, b"")
        if isinstance(fault, tuple):
            return self._send(*fault)
        if fault == "reset":
            return self._reset()
        if fault == "delay":
            time.sleep(0.05)
        dropped = ("Expect", *_IGNORED.get(fault, ()))
        headers = {k.title(): v for k, v in self.headers.items() if k.title() not in dropped}
        if fault == "suffix as prefix":
            headers["Range"] = headers["Range"].replace("=-", "=0-")
        status, headers, body = self._forward(headers, sent)
        if fault == "lose reply":
            return self._reset()
        status = self.server.rewrite(status, headers) or status
        if fault == "wrong range" and "Content-Range" in headers:
            size = headers["Content-Range"].partition("/")[2]
            headers["Content-Range"] = f"bytes 1-{len(body)}/{size}"
        if fault == "shorten":  # a well-formed reply that holds too little
            body = body[: len(body) // 2]
        self._send(status, headers, body, sent=len(body) // 2 if fault == "truncate" else None)
        return None

    do_HEAD = do_PUT = do_DELETE = do_POST = do_GET

    def _reset(self):
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.close_connection = True
        self.connection.close()

    def _forward(self, headers, body):
        upstream = http.client.HTTPConnection(self.server.upstream)
        try:
            upstream.request(self.command, self.path, body or None, headers)
            reply = upstream.getresponse()
            kept = ("Content-Range", "Content-Type", "ETag", "Last-Modified")
            kept += ("Content-Length",) if self.command == "HEAD" else ()
            return (
                reply.status,
                {k: reply.headers[k] for k in kept if k in reply.headers},
                reply.read(),
            )
        finally:
            upstream.close()

    def _send(self, status, headers, body, sent=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body[:sent])
        self.close_connection = sent is not None


class FaultyProxy(LoopbackServer):
    """Forwards requests to ``upstream``, a URL. ``requests`` holds each one's path and headers.

    ``fault(path, headers)`` picks what befalls a request: None, an HTTP status, a whole
    ``(status, headers, body)``, "delay", "reset", "lose reply", "truncate", "shorten",
    "wrong range", "ignore range", "suffix as prefix" or "ignore conditions".
    ``rewrite(status, headers)`` may change a reply's headers, and return another status.
    """

    def __init__(self, upstream, fault=lambda path, headers: None):
        super().__init__(_Handler)
        self.upstream = urlsplit(upstream).netloc
        self.fault = fault
        self.rewrite = lambda status, headers: None
