"""An API, a forge and a model, on every name of the lab. Usage: api.py DIRECTORY ADDRESS.

Port 443 speaks TLS, and port 80 plain HTTP. It prints a line once it listens. DIRECTORY holds its keys, the
`token` that the forge and the model ask for, the repositories, and a `log` with one line for each request.
"""

import base64
import contextlib
import gzip
import hashlib
import json
import os
import socket
import socketserver
import ssl
import subprocess
import sys
import threading
import time
import urllib.parse
from http.server import BaseHTTPRequestHandler
from pathlib import Path

HERE, ADDRESS = Path(sys.argv[1]), sys.argv[2]
TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
TLS.load_cert_chain(HERE / "site.pem", HERE / "site.key")
GO_ON = threading.Semaphore(0)


class Api(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, format, *args):
        pass

    def __getattr__(self, name):
        if name.startswith("do_"):
            return self.serve
        raise AttributeError(name)

    def read_body(self):
        if self.headers.get("Transfer-Encoding") != "chunked":
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body

    def credential(self):
        value = self.headers.get("Authorization") or self.headers.get("X-Api-Key", "")
        return base64.b64decode(value[6:]).decode() if value.startswith("Basic ") else value

    def answer(self, body, status=200, **fields):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **fields}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def stream(self, pieces, kind="text/event-stream"):
        self.send_response(200)
        self.send_header("Content-Type", kind)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for piece in pieces:
            self.wfile.write(b"%x\r\n%s\r\n" % (len(piece), piece))
            time.sleep(0.001)
        self.wfile.write(b"0\r\n\r\n")

    def serve(self):
        self.body = b"" if self.path == "/careless" else self.read_body()
        with open(HERE / "log", "a") as log:
            shown = self.body[:200].decode("ascii", "ignore").replace("\n", " ")
            print(self.command, self.headers["Host"] + self.path, self.credential(), shown, file=log)
        path, _, self.query = self.path.partition("?")
        if ".git/" in path:
            return self.git(path)
        getattr(self, "at_" + path.split("/")[1], lambda: self.answer(b"ok\n"))()

    def is_logged_in(self):
        if (HERE / "token").read_text().strip() in self.credential():
            return True
        self.answer(b"who are you?\n", 401, WWW_Authenticate='Basic realm="forge"')
        return False

    def at_port(self):
        self.answer(b"%d\n" % self.client_address[1])

    def at_digest(self):
        self.answer(hashlib.sha256(self.body).hexdigest().encode() + b"\n")

    def at_large(self):
        self.answer(bytes(range(256)) * 40_000)

    def at_echo(self):
        text = self.headers["Authorization"].encode()
        spellings = {
            "plain": text,
            "upper": text.upper(),
            "agent": self.headers["User-Agent"][:20].encode(),
            "base64": base64.b64encode(b"x" + text),
            "url": urllib.parse.quote(text, safe="").encode(),
            "json": json.dumps(text.decode()).replace("/", "\\/").encode(),
        }
        if self.query == "split":
            self.stream(bytes([byte]) for byte in text + b"\n")
        elif self.query == "field":
            self.answer(b"", X_Echo=text.decode(), Set_Cookie="session=1")
        elif self.query == "gzip" or "gzip" in self.headers.get("Accept-Encoding", ""):
            self.answer(gzip.compress(text), Content_Encoding="gzip")
        else:
            self.answer(spellings[self.query] + b"\n")

    def at_redirect(self):
        self.answer(b"", 302, Location="https://other.test/landed")

    def at_leave(self):
        self.answer(b"ok\n")
        self.close_connection = True

    def at_events(self):
        def pieces():
            yield b"data: first\n\n"
            yield b"data: second\n\n" if GO_ON.acquire(timeout=30) else b"data: too late\n\n"

        self.stream(pieces())

    def at_continue(self):
        GO_ON.release()
        self.answer(b"")

    def at_socket(self):
        """Answers each message with the credential, split between two frames."""
        self.send_response(101)
        self.send_header("Upgrade", "websocket")
        self.send_header("Connection", "Upgrade")
        key = self.headers["Sec-WebSocket-Key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
        self.send_header("Sec-WebSocket-Accept", base64.b64encode(hashlib.sha1(key.encode()).digest()).decode())
        self.end_headers()
        text, self.close_connection = self.credential().encode(), True
        while (head := self.rfile.read(2)) and head[0] != 0x88:
            self.rfile.read(4 + (head[1] & 0x7F))
            if head[0] == 0x8A:
                continue
            self.wfile.write(bytes([0x01, 20]) + text[:20] + b"\x89\x00" + bytes([0x80, len(text) - 20]) + text[20:])
        self.wfile.write(b"\x88\x00")

    def at_user(self):
        if self.is_logged_in():
            self.answer(b'{"login": "tester"}', Content_Type="application/json")

    def at_v1(self):
        """The Messages API. It has the agent print its variables, and then repeats what that gave."""
        if not self.is_logged_in():
            return
        request = json.loads(self.body)
        blocks = [block for message in request["messages"] for block in message["content"] if isinstance(block, dict)]
        results = [block["content"] for block in blocks if block["type"] == "tool_result"]
        block, delta, reason = {"type": "text", "text": ""}, {"type": "text_delta", "text": f"got:{results}"}, "end_turn"
        if not results and request.get("tools"):
            block, reason = {"type": "tool_use", "id": "toolu_1", "name": "Bash", "input": {}}, "tool_use"
            delta = {"type": "input_json_delta", "partial_json": json.dumps({"command": "sh look.sh"})}
        usage = {"input_tokens": 1, "output_tokens": 1}
        message = {"id": "msg", "role": "assistant", "model": request["model"], "content": [], "usage": usage}
        events = [
            {"type": "message_start", "message": message},
            {"type": "content_block_start", "index": 0, "content_block": block},
            {"type": "content_block_delta", "index": 0, "delta": delta},
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage},
            {"type": "message_stop"},
        ]
        self.stream(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode() for event in events)

    def git(self, path):
        if not self.is_logged_in():
            return
        variables = {
            "GIT_PROJECT_ROOT": str(HERE),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": self.headers.get("Git-Protocol", ""),
            "REMOTE_USER": "tester",
            "REQUEST_METHOD": self.command,
            "PATH_INFO": path,
            "QUERY_STRING": self.query,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
        }
        backend = subprocess.run(
            ["git", "http-backend"], input=self.body, capture_output=True, env=os.environ | variables, check=True
        )
        head, _, body = backend.stdout.partition(b"\r\n\r\n")
        self.answer(body, **dict(line.split(": ", 1) for line in head.decode().split("\r\n")))


class Secured(socketserver.BaseRequestHandler):
    def handle(self):
        self.request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with contextlib.suppress(ConnectionError, ssl.SSLError), TLS.wrap_socket(self.request, server_side=True) as secured:
            Api(secured, self.client_address, self.server)


socketserver.TCPServer.allow_reuse_address = True
for port, handler in (443, Secured), (80, Api):
    threading.Thread(target=socketserver.ThreadingTCPServer((ADDRESS, port), handler).serve_forever).start()
print("listening", flush=True)
