"""Dry runs in a folder of the user's files, with their own temporary folder."""

import hashlib
import http.server
import os
import sys
import textwrap
import threading

import pytest

# What the simulated GPU does at the first made-up value, without the seconds that torch takes.
PRELUDE = """
import ctypes, os, subprocess, sys
from pathlib import Path
def make_up(): ctypes.CDLL(None).vramscope_sim_report_made_up_value()
"""


class Workplace:
    def __init__(self, root, vramscope):
        self.folder, self.temporary = root / "work", root / "tmp"
        self.folder.mkdir()
        self.temporary.mkdir()
        self.vramscope = vramscope
        self.environment = {
            **os.environ,
            "TMPDIR": str(self.temporary),
            "HF_HOME": str(root / "hf"),
            "TORCH_HOME": str(root / "torch"),
            "NO_PROXY": "127.0.0.1",
            "OMP_NUM_THREADS": "1",
            "PYTHONDONTWRITEBYTECODE": "1",
        }

    def write(self, files):
        for name, text in files.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_text(text)

    def state(self, folder=None):
        """All that a change could show in, for each file and folder other than a capture."""
        folder = folder or self.folder
        found = {}
        for path in folder.rglob("*"):
            status = path.lstat()
            facts = (status.st_ino, status.st_mode, status.st_uid)
            if path.is_file() and not path.is_symlink():
                facts += (status.st_mtime_ns, path.read_bytes())
            if ".vram" not in path.suffixes:
                found[str(path.relative_to(folder))] = facts
        return found

    def arguments(self, code, *flags, capture=False):
        program = code if isinstance(code, list) else ["-c", PRELUDE + textwrap.dedent(code)]
        flags = [*flags, *([] if capture else ["--no-capture"])]
        return ["record", "--dry-run", "4GiB", *flags, "--", sys.executable, *program]

    def run(self, code, *flags, capture=False, **options):
        arguments = self.arguments(code, *flags, capture=capture)
        return self.vramscope(*arguments, cwd=self.folder, env=self.environment, **options)

    def aside(self):
        """The files that were set aside, by name."""
        folders = list(self.temporary.glob("vramscope-aside-*"))
        files = [(folder, path) for folder in folders for path in folder.rglob("*")]
        return {str(path.relative_to(top)): path for top, path in files if path.is_file()}


@pytest.fixture
def work(tmp_path_factory, vramscope):
    # A loader's workers put a socket under TMPDIR, and a socket's path has at most 107 bytes.
    return Workplace(tmp_path_factory.mktemp("w"), vramscope)


class Handler(http.server.BaseHTTPRequestHandler):
    def answer(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append((self.command, self.path))
        body = self.server.files.get(self.path, b"{}")
        if self.server.has_only_files and self.path not in self.server.files:
            self.send_response(404)
            self.send_header("X-Error-Code", "EntryNotFound")
        else:
            self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", f'"{hashlib.sha1(body).hexdigest()}"')
        self.send_header("X-Repo-Commit", "c" * 40)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = answer

    def log_message(self, *args):
        """The test reads `requests`."""


@pytest.fixture
def server(work):
    """Stands in for the Hub and for every tracker, and lists the requests that reach it."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as mock:
        mock.requests, mock.files, mock.has_only_files = [], {}, False
        mock.url = f"http://127.0.0.1:{mock.server_port}"
        mock.sent = lambda: [seen for seen in mock.requests if seen[0] not in ("GET", "HEAD")]
        work.environment.update(URL=mock.url, HF_ENDPOINT=mock.url, HF_TOKEN="not-a-token")
        work.environment.pop("HF_HUB_OFFLINE", None)
        threading.Thread(target=mock.serve_forever, daemon=True).start()
        yield mock
        mock.shutdown()
