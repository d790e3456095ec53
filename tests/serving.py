"""A web server on loopback that misbehaves in the ways its paths name."""

import io
import threading
import zlib
from collections import Counter
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from PIL import Image


def jpeg(name=""):
    """A different picture for each name."""
    file = io.BytesIO()
    colour = tuple(zlib.crc32(name.encode()).to_bytes(4)[:3])
    Image.merge(
        "RGB", [Image.linear_gradient("L").point(lambda x, c=c: x ^ c) for c in colour]
    ).save(file, "JPEG")
    return file.getvalue()


class Handler(BaseHTTPRequestHandler):
    """/404.jpg always fails so; /429-once.jpg only the first time; other names are pictures."""

    def do_GET(self):
        server, name = self.server, self.path.lstrip("/").removesuffix(".jpg")
        server.requests[name] += 1
        fault = name.split("-")[0] if "once" not in name or server.requests[name] == 1 else ""
        body = jpeg(name)
        with suppress(ConnectionError):
            if fault.isdecimal():
                self.answer(int(fault), b"", {"Retry-After": server.retry_after})
            elif fault == "stall":
                server.stalled.set()
                server.closing.wait()
            elif fault == "cut":
                self.answer(200, body[:900], {"Content-Length": len(body)})
            elif fault == "unmeasured":
                self.answer(200, body[:900], {"Content-Length": None})
            elif fault == "html":
                self.answer(200, b"<html>Not here</html>", {"Content-Type": "image/jpeg"})
            elif fault == "huge":
                self.answer(200, body, {"Content-Length": 10**12})
            elif fault == "endless":
                self.answer(200, body, {"Content-Length": None})
                while not server.closing.is_set():
                    self.wfile.write(body)
            elif fault == "drip":
                self.wfile.write(b"HTTP/1.1 200 OK\r\nX-Slow: ")
                while not server.closing.wait(0.01):
                    self.wfile.write(b"a")
            elif fault in ("moved", "loop", "tofile", "away"):
                place = {"moved": "/new.jpg", "loop": self.path, "tofile": "file:///absent.jpg"}
                place["away"] = server.away
                self.answer(302, b"", {"Location": place[fault]})
            else:
                self.answer(200, body, {})

    def answer(self, status, body, headers):
        self.send_response(status)
        for key, value in ({"Content-Length": len(body)} | headers).items():
            if value is not None:
                self.send_header(key, str(value))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.requests, self.retry_after, self.away = Counter(), 0, ""
        self.stalled, self.closing = threading.Event(), threading.Event()

    def url(self, name):
        return f"http://127.0.0.1:{self.server_port}/{name}.jpg"


@contextmanager
def serve():
    with Server() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()
