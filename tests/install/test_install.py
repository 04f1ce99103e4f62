"""Each way to install gives a command that works away from the checkout."""

import json
import os
import re
import shutil
import subprocess
import sys
import urllib.parse
import urllib.request
from pathlib import Path

import vramscope

ROOT = Path(__file__).parents[2]

PROGRAM = """\
import torch, vramscope
held = torch.empty(32 << 20, dtype=torch.uint8)
print(vramscope.__file__)
"""

# How the project's own crates are compiled makes no difference to an install, and takes minutes.
UNOPTIMISED = [
    f"--config=profile.release.package.{crate}.opt-level=0"
    for crate in ("vramscope-shared", "vramscope", "vramscope-python")
]


def user_env(venv):
    """The environment of a user who has activated `venv`, and nothing of the checkout."""
    ours = ("PYTHON", "VRAMSCOPE", "VIRTUAL_ENV")
    env = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
    return {**env, "PATH": f"{venv}{os.pathsep}{os.defpath}"}


def assert_records_reports_and_views(run, command, venv, folder):
    options = {"cwd": folder, "env": user_env(venv)}
    (folder / "train.py").write_text(PROGRAM)
    imported = run(command, "record", "--", "python", "train.py", **options)
    assert Path(imported.strip()).is_relative_to(venv.parent)

    assert "train.py:2 in <module>" in run(command, "report", "run.vram", **options)
    report = json.loads(run(command, "report", "run.vram", "--format=json", **options))
    assert report["devices"][0]["peak"]["groups"][0]["bytes"] == 32 << 20

    view = [command, "view", "run.vram", "--no-open"]
    with subprocess.Popen(view, stdout=subprocess.PIPE, text=True, **options) as server:
        try:
            assert_serves_the_page(server.stdout.readline().strip())
        finally:
            server.terminate()


def assert_serves_the_page(url):
    assert url.startswith("http://127.0.0.1:")
    without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def fetch(path):
        with without_proxy.open(urllib.parse.urljoin(url, path), timeout=60) as response:
            return response.read()

    assert re.search(rb"<title>[^<]*vramscope", fetch(""))
    assert fetch("viewer.wasm").startswith(b"\0asm")


def test_a_wheel(run, venv, tmp_path):
    maturin = [sys.executable, "-m", "maturin", "build", "--release", "--locked"]
    run(*maturin, "--interpreter", sys.executable, "--out", tmp_path / "dist", cwd=ROOT)
    (wheel,) = (tmp_path / "dist").iterdir()
    assert "-cp310-abi3-" in wheel.name
    run(venv / "pip", "install", "--no-index", wheel)
    assert_records_reports_and_views(run, venv / "vramscope", venv, tmp_path)


def test_pip_install_from_git(run, venv, git_url, build_env, tmp_path):
    env = {**build_env, "MATURIN_PEP517_ARGS": " ".join(UNOPTIMISED)}
    run(venv / "pip", "install", "--no-cache-dir", f"git+{git_url}", cwd=tmp_path, env=env)
    assert_records_reports_and_views(run, venv / "vramscope", venv, tmp_path)


def test_cargo_install_from_git(run, venv, git_url, build_env, tmp_path):
    # Locked, as only then are the dependencies those that are compiled already.
    install = ["cargo", "install", "--locked", "--git", git_url, "vramscope", "--root", tmp_path]
    run(*install, *UNOPTIMISED, cwd=tmp_path, env=build_env)
    command = tmp_path / "bin" / "vramscope"

    record = [command, "record", "--", "python", "-c", "print('ran')"]
    refused = subprocess.run(
        record, cwd=tmp_path, env=user_env(venv), capture_output=True, text=True, check=False
    )
    assert (refused.returncode, refused.stdout) == (2, "")
    assert "pip install" in refused.stderr

    (packages,) = venv.parent.glob("lib/python*/site-packages")
    shutil.copytree(Path(vramscope.__file__).parent, packages / "vramscope")
    assert_records_reports_and_views(run, command, venv, tmp_path)
