"""A real HTTP server on loopback that serves a folder with ranges and counts what it sends."""

import re
import socket
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from os import fstat
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit


class QuietHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def setup(self):
        super().setup()
        self.connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def log_message(self, *args):
        pass


class _Handler(QuietHandler):
    def do_HEAD(self):
        self.do_GET()

    def do_GET(self):
        key = unquote(urlsplit(self.path).path).lstrip("/")
        time.sleep(self.server.delay)
        path = self.server.folder / key
        if self.server.lists and ".." not in key.split("/") and path.is_dir():
            links = (quote(entry.name) + "/" * entry.is_dir() for entry in path.iterdir())
            page = "".join(f'<a href="{link}">{link}</a>' for link in links).encode()
            self._begin(key, 200, len(page), {"Content-Type": "text/html"})
            return self.wfile.write(page if self.command == "GET" else b"")
        if ".." in key.split("/") or not path.is_file():
            return self._begin(key, 404, 0)
        with path.open("rb") as file:
            status = fstat(file.fileno())
            size, start, stop = status.st_size, 0, status.st_size
            headers = {"ETag": f'"{status.st_ino}-{status.st_mtime_ns}"', "Accept-Ranges": "bytes"}
            headers["Last-Modified"] = self.date_time_string(status.st_mtime)
            wanted = re.fullmatch(r"bytes=(\d*)-(\d*)", self.headers.get("Range", ""))
            if wanted:
                first, last = wanted.groups()
                start = int(first) if first else max(size - int(last), 0)
                stop = min(int(last) + 1, size) if first and last else size
                if start >= stop:
                    return self._begin(key, 416, 0, {"Content-Range": f"bytes */{size}"})
                headers["Content-Range"] = f"bytes {start}-{stop - 1}/{size}"
            self._begin(key, 206 if wanted else 200, stop - start, headers)
            if self.command == "GET" and stop > start:
                self.connection.sendfile(file, start, stop - start)
        return None

    def _begin(self, key, status, length, headers=None):
        self.server.requests.append((key, length if self.command == "GET" else 0))
        self.send_response(status)
        for name, value in {**(headers or {}), "Content-Length": length}.items():
            self.send_header(name, value)
        self.end_headers()


class LoopbackServer(ThreadingHTTPServer):
    """Serves at ``.url`` for the length of a ``with`` block."""

    request_queue_size = 128

    def __init__(self, handler):
        super().__init__(("127.0.0.1", 0), handler)
        self.requests = []
        self.url = f"http://127.0.0.1:{self.server_port}"

    def handle_error(self, request, client_address):
        """A client may hang up whenever it likes."""

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *details):
        self.shutdown()
        self.server_close()
        # The next server may get the same port, and must not inherit this one's reputation.
        if remote := sys.modules.get("leafcube.store.remote"):
            remote.without_suffixes.clear()


class WebServer(LoopbackServer):
    """Serves ``folder``. ``requests`` holds each one's key and bytes sent.

    ``delay`` is seconds added to each request. Only with ``lists`` do folders have index pages.
    """

    def __init__(self, folder, delay=0.0, lists=False):
        super().__init__(_Handler)
        self.folder = Path(folder)
        self.delay = delay
        self.lists = lists

    @property
    def bytes_sent(self):
        return sum(length for _, length in self.requests)
