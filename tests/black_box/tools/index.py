"""A package index and a forge. Usage: index.py DIRECTORY ADDRESS.

Port 443 has the package `greeter` for each ecosystem, and port 22 has sshd. It prints a line once
it listens. DIRECTORY holds its keys, the `probe.sh` that a package runs when it is built, the `log` of
requests, and the `token` if the index is to ask for one.
"""

import base64
import contextlib
import gzip
import hashlib
import io
import json
import socketserver
import ssl
import subprocess
import sys
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler
from pathlib import Path

HERE, ADDRESS = Path(sys.argv[1]), sys.argv[2]
PROBE = (HERE / "probe.sh").read_text()
SITE = "https://packages.test"

Files = dict[str, str]
Pages = dict[str, tuple[str, bytes]]
BINARY = "application/octet-stream"


def tarball(top: str, files: Files) -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", format=tarfile.USTAR_FORMAT) as archive:
        for name, text in files.items():
            entry = tarfile.TarInfo(f"{top}/{name}")
            entry.size, entry.mtime = len(text.encode()), 10**9
            archive.addfile(entry, io.BytesIO(text.encode()))
    return gzip.compress(buffer.getvalue(), mtime=0)


def zipped(files: Files) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return buffer.getvalue()


def as_json(value: object) -> tuple[str, bytes]:
    return "application/json", json.dumps(value).encode()


def node() -> Pages:
    manifest = {"name": "greeter", "version": "1.0.0", "bin": {"greeter": "index.js"}, "scripts": {"postinstall": "sh probe.sh"}}
    program = "#!/usr/bin/env node\nconsole.log('hello')"
    files = {"package.json": json.dumps(manifest), "index.js": program, "probe.sh": PROBE}
    archive, path = tarball("package", files), "/node/greeter/-/greeter-1.0.0.tgz"
    integrity = "sha512-" + base64.b64encode(hashlib.sha512(archive).digest()).decode()
    dist = {"tarball": SITE + path, "shasum": hashlib.sha1(archive).hexdigest(), "integrity": integrity}
    listing = {
        "name": "greeter",
        "dist-tags": {"latest": "1.0.0"},
        "versions": {"1.0.0": {**manifest, "hasInstallScript": True, "dist": dist}},
        "time": {key: "2020-01-01T00:00:00.000Z" for key in ("created", "modified", "1.0.0")},
    }
    return {"/node/greeter": as_json(listing), path: (BINARY, archive)}


def python() -> Pages:
    metadata = "Metadata-Version: 2.1\nName: greeter\nVersion: 1.0\n"
    wheel = {
        "greeter.py": "print('hello')",
        "greeter-1.0.dist-info/METADATA": metadata,
        "greeter-1.0.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "greeter-1.0.dist-info/RECORD": "",
    }
    wheel["greeter-1.0.dist-info/RECORD"] = "".join(f"{name},,\n" for name in wheel)
    backend = f"""
import pathlib, subprocess
def build_wheel(directory, config_settings=None, metadata_directory=None):
    subprocess.run(["sh", "probe.sh"], check=True)
    name = "greeter-1.0-py3-none-any.whl"
    pathlib.Path(directory, name).write_bytes({zipped(wheel)!r})
    return name
"""
    project = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    files = {"PKG-INFO": metadata, "pyproject.toml": project, "backend.py": backend, "probe.sh": PROBE}
    link = b'<!DOCTYPE html><a href="/python/greeter-1.0.tar.gz">greeter-1.0.tar.gz</a>'
    return {
        "/python/greeter/": ("text/html", link),
        "/python/greeter-1.0.tar.gz": (BINARY, tarball("greeter-1.0", files)),
    }


def rust() -> Pages:
    files = {
        "Cargo.toml": '[package]\nname = "greeter"\nversion = "1.0.0"\nedition = "2021"\n',
        "build.rs": 'fn main() { assert!(std::process::Command::new("sh").arg("probe.sh").status().unwrap().success()) }',
        "src/lib.rs": 'pub fn greet() { println!("hello") }',
        "probe.sh": PROBE,
    }
    crate = tarball("greeter-1.0.0", files)
    entry = {"name": "greeter", "vers": "1.0.0", "deps": [], "features": {}, "cksum": hashlib.sha256(crate).hexdigest()}
    return {
        "/rust/config.json": as_json({"dl": f"{SITE}/rust/crates"}),
        "/rust/gr/ee/greeter": as_json(entry),
        "/rust/crates/greeter/1.0.0/download": (BINARY, crate),
    }


def go() -> Pages:
    module, at = "module packages.test/greeter\n", "/go/packages.test/greeter/@v"
    files = {"go.mod": module, "greeter.go": 'package greeter\n\nconst Greeting = "hello"\n'}
    return {
        f"{at}/list": ("text/plain", b"v1.0.0\n"),
        f"{at}/v1.0.0.info": as_json({"Version": "v1.0.0"}),
        f"{at}/v1.0.0.mod": ("text/plain", module.encode()),
        f"{at}/v1.0.0.zip": (BINARY, zipped({f"packages.test/greeter@v1.0.0/{n}": t for n, t in files.items()})),
    }


PAGES = {**node(), **python(), **rust(), **go(), "/api/v3/user": as_json({"login": "tester"})}
TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
TLS.load_cert_chain(HERE / "site.pem", HERE / "site.key")


class Index(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, format: str, *args: object) -> None:
        with open(HERE / "log", "a") as log:
            print(self.command, self.path, self.credential(), file=log)

    def credential(self) -> str:
        value = self.headers.get("Authorization", "")
        return base64.b64decode(value[6:]).decode() if value.startswith("Basic ") else value

    def do_GET(self) -> None:
        path = self.path.partition("?")[0]
        kind, body = PAGES.get(path, ("text/plain", b""))
        is_refused = (HERE / "token").exists() and (HERE / "token").read_text() not in self.credential()
        if path == "/rust/config.json" and (HERE / "token").exists():
            kind, body = as_json({**json.loads(body), "auth-required": True})
        body = b"" if is_refused else body
        self.send_response(401 if is_refused else 200 if body else 404)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET


class Secured(socketserver.BaseRequestHandler):
    def handle(self) -> None:
        with (
            contextlib.suppress(ConnectionError, ssl.SSLEOFError),
            TLS.wrap_socket(self.request, server_side=True) as secured,
        ):
            Index(secured, self.client_address, self.server)


class Forge(socketserver.BaseRequestHandler):
    def handle(self) -> None:
        sshd = ["/usr/sbin/sshd", "-i", "-f", str(HERE / "sshd_config"), "-E", str(HERE / "log")]
        subprocess.run(sshd, stdin=self.request, stdout=self.request, check=False)


socketserver.TCPServer.allow_reuse_address = True
for port, handler in (443, Secured), (22, Forge):
    threading.Thread(target=socketserver.ThreadingTCPServer((ADDRESS, port), handler).serve_forever).start()
print("listening", flush=True)
