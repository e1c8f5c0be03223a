"""A small Hugging Face hub on the loopback interface, with faults on demand.

It answers as huggingface.co does: small files through a redirect within the host, large ones through a
redirect to a second server that stands for the storage network, and file lists in pages.
"""

import contextlib
import functools
import hashlib
import itertools
import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qs, quote, unquote, urlsplit

REPOSITORY = "owner/model"
PAGE = 5
SMALL_FILES = (".json", ".txt", ".jinja", ".md")


class Request(NamedTuple):
    host: str  # "hub" or "storage"
    method: str
    path: str
    headers: dict


@functools.lru_cache(64)
def blob_name(path, data):
    if path.endswith(SMALL_FILES):
        return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()
    return hashlib.sha256(data).hexdigest()


def span(header, size):
    """The start and end that a Range header, or None, asks for."""
    first, last = (header or "bytes=0-")[6:].split("-")
    return int(first), min(int(last or size) + 1, size)


class MockHub:
    """Serves the one repository REPOSITORY.

    `faults[PATH]`, or `faults["api"]`, is a list of functions. Each takes the place of one reply, and is
    called with the Handler and the right body.
    """

    def __init__(self):
        self.commits, self.revisions, self.faults, self.requests = {}, {}, {}, []
        self.downloads = []  # (path, Range header) of each body asked for
        self.token, self.gated, self.has_tree = None, False, True
        self.link_host, self.rejected_token = "hub", None
        self.serials = itertools.count()  # no two signed addresses are the same
        self.closing = threading.Event()
        self.servers = {name: ThreadingHTTPServer(("127.0.0.1", 0), Handler) for name in ("hub", "storage")}
        for name, server in self.servers.items():
            server.hub, server.name = self, name
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self.closing.set()
        for server in self.servers.values():
            server.shutdown()
            server.server_close()

    def url(self, name="hub"):
        return f"http://127.0.0.1:{self.servers[name].server_port}"

    def publish(self, files, revision="main"):
        """Makes {path: bytes} the head of `revision`, and returns the commit."""
        commit = hashlib.sha1(
            repr({path: blob_name(path, data) for path, data in files.items()}).encode()
        ).hexdigest()
        self.commits[commit] = files
        self.revisions |= {revision: commit, commit: commit}
        return commit

    def downloaded(self):
        return {path for path, _ in self.downloads}

    def bytes_asked(self, path):
        size = len(self.commits[self.revisions["main"]][path])
        spans = [span(header, size) for asked, header in self.downloads if asked == path]
        return sum(end - start for start, end in spans)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        with contextlib.suppress(ConnectionError):
            super().handle()

    def reply(self, status, body=b"", headers=None, stop_after=None):
        """`stop_after` hangs up after so many bytes. A header whose value is None is left out."""
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            if value is not None:
                self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[:stop_after])
        self.close_connection = stop_after is not None

    def reply_with_range(self, body, headers=None, stop_after=None):
        if "Range" not in self.headers:
            return self.reply(200, body, headers, stop_after)
        start, end = span(self.headers["Range"], len(body))
        if start >= len(body):
            return self.reply(416)
        part = {"Content-Range": f"bytes {start}-{end - 1}/{len(body)}"}
        self.reply(206, body[start:end], part | (headers or {}), stop_after)

    def deliver(self, key, body, headers=None):
        faults = self.server.hub.faults.get(key)
        if faults and self.command == "GET":
            return faults.pop(0)(self, body)
        self.reply_with_range(body, headers)

    def do_GET(self):
        hub, address = self.server.hub, urlsplit(self.path)
        hub.requests.append(Request(self.server.name, self.command, self.path, dict(self.headers)))
        parts = [unquote(part) for part in address.path.split("/")[1:]]
        if parts[0] == "content":
            return self.content(parts[1], "/".join(parts[2:]))
        is_api = parts[:2] == ["api", "models"]
        owner, name, action, revision, *path = parts[2 * is_api :]
        if self.headers.get("Authorization") == f"Bearer {hub.rejected_token}":
            return self.reply(401, b"{}", {"X-Error-Message": "Invalid credentials in Authorization header"})
        allowed = not hub.token or self.headers.get("Authorization") == f"Bearer {hub.token}"
        if f"{owner}/{name}" != REPOSITORY or not (allowed or hub.gated):
            return self.reply(401, b"{}", {"X-Error-Message": "Invalid username or password."})
        if revision not in hub.revisions:
            return self.reply(404, b"{}", {"X-Error-Code": "RevisionNotFound"})
        commit = hub.revisions[revision]
        if action == "revision":
            names = [{"rfilename": path} for path in hub.commits[commit]]
            self.deliver("api", json.dumps({"id": REPOSITORY, "sha": commit, "siblings": names}).encode())
        elif action == "tree":
            self.tree(commit, int(parse_qs(address.query).get("cursor", [0])[0]), allowed)
        elif allowed:
            self.resolve(commit, "/".join(path))
        else:
            self.reply(401, b"Access to this model is restricted.", {"X-Error-Code": "GatedRepo"})

    do_HEAD = do_GET

    def tree(self, commit, cursor, allowed):
        hub = self.server.hub
        if not hub.has_tree:
            return self.reply(404)
        files, entries = (
            hub.commits[commit],
            [{"type": "directory", "oid": "0" * 40, "size": 0, "path": "onnx"}],
        )
        for path, data in files.items():
            entry = {"type": "file", "oid": blob_name(path, data), "size": len(data), "path": path}
            if not path.endswith(SMALL_FILES):
                large = {"oid": entry["oid"] if allowed else "*" * 64, "size": len(data), "pointerSize": 130}
                entry |= {"oid": "1" * 40, "lfs": large}
            entries.append(entry)
        address = f"{hub.url(hub.link_host)}/api/models/{REPOSITORY}/tree/{commit}"
        following = f"{address}?recursive=true&cursor={cursor + PAGE}"
        link = f'<{following}>; rel="next"' if cursor + PAGE < len(entries) else None
        self.reply(200, json.dumps(entries[cursor : cursor + PAGE]).encode(), {"Link": link})

    def resolve(self, commit, path):
        hub = self.server.hub
        if path not in hub.commits[commit]:
            return self.reply(404, b"", {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit})
        data, location = hub.commits[commit][path], f"/content/{commit}/{quote(path)}"
        headers = {"X-Repo-Commit": commit, "X-Linked-ETag": f'"{blob_name(path, data)}"'}
        if path.endswith(SMALL_FILES):
            return self.reply(307, b"Redirecting", headers | {"Location": location})
        location = f"{hub.url('storage')}{location}?signature=secret{next(hub.serials)}"
        self.reply(302, b"Redirecting", headers | {"Location": location, "X-Linked-Size": len(data)})

    def content(self, commit, path):
        hub = self.server.hub
        data = hub.commits[commit][path]
        if self.command == "GET":
            hub.downloads.append((path, self.headers.get("Range")))
        tag = blob_name(path, data) if self.server.name == "hub" else "the-storage's-own"
        self.deliver(path, data, {"ETag": f'W/"{tag}"', "X-Repo-Commit": commit})


@contextlib.contextmanager
def in_use(home, monkeypatch):
    """A MockHub that the environment points to, with its cache in the folder `home`."""
    for variable in list(os.environ):
        name = variable.upper()
        if name.startswith(("HF_", "HUGGING", "TRANSFORMERS_")) or name.endswith("_PROXY"):
            monkeypatch.delenv(variable)
    with contextlib.closing(MockHub()) as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.url() + "/")
        monkeypatch.setenv("HF_HOME", str(home))
        hub.folder = home / "hub" / "models--owner--model"
        yield hub


def refuse(status, headers=None):
    return lambda handler, _: handler.reply(status, b"<html>No</html>", {"Retry-After": 0, **(headers or {})})


def cut(after, headers=None):
    return lambda handler, body: handler.reply_with_range(body, headers, stop_after=after)


def stall(after):
    def fault(handler, body):
        handler.reply_with_range(body, stop_after=after)
        handler.server.hub.closing.wait(60)

    return fault


def ignore_range(handler, body):
    handler.reply(200, body)


def alter(change):
    return lambda handler, body: handler.reply_with_range(change(body))
