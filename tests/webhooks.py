"""A receiver of webhooks on this machine, which checks signatures as the specification says."""

import base64
import hmac
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

KEY = bytes(range(32))
SECRET = f"whsec_{base64.b64encode(KEY).decode()}"


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        id_, time = self.headers["webhook-id"], self.headers["webhook-timestamp"]
        signature = hmac.digest(KEY, f"{id_}.{time}.".encode() + body, "sha256")
        if self.headers["webhook-signature"] == f"v1,{base64.b64encode(signature).decode()}":
            self.server.received.append((id_, json.loads(body)))
        self.server.may_answer.wait()
        self.send_response(self.server.status)
        self.end_headers()

    def log_message(self, *_):
        pass


@contextmanager
def receiver():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.received, server.status, server.may_answer = [], 204, threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}/hush"
        server.may_answer.set()
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        try:
            yield server
        finally:
            server.may_answer.set()
            server.shutdown()
