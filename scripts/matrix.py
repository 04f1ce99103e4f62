"""Runs the core tests against one wheel on several versions of torch and CPython.

CPython comes from conda-forge, and torch from PyPI through uv, whose hard links let the
environments share NVIDIA's libraries. The table goes to standard output.
"""

import argparse
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

ROOT = Path(__file__).resolve().parent.parent
HOME = ROOT / "target" / "matrix"
OLDEST_MINOR = 10
OLDER_TORCHES = ["2.4", "2.8"]
SUITES = {
    "Recorder": [f"tests/recorder/test_{name}.py" for name in ("stacks", "modules", "exactness")],
    "CUDA": ["tests/cuda/test_cuda_recording.py", "-k", "not inductor"],
    "Dry run": [
        "tests/dry_run/test_values.py",
        "tests/dry_run/test_flow.py",
        "tests/verdict/test_later_work.py",
    ],
}


@dataclass(frozen=True, order=True)
class Pair:
    torch: str
    minor: int

    @property
    def name(self) -> str:
        return f"torch{self.torch}-py3.{self.minor}"

    @property
    def python(self) -> Path:
        return HOME / self.name / "bin" / "python"


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def output_of(*command: str | Path, stdin: str = "") -> str:
    return subprocess.run(command, input=stdin, capture_output=True, text=True, check=True).stdout


def from_conda(name: str, package: str, program: str) -> Path:
    path = HOME / name / "bin" / program
    if not path.exists():
        say(f"Installing {package}")
        flags = ["--quiet", "--yes", "--override-channels", "--channel", "conda-forge"]
        output_of("micromamba", "create", *flags, "--prefix", HOME / name, package)
    return path


def uv(*arguments: str | Path, stdin: str = "") -> str:
    flags: list[str | Path] = ["--quiet", "--native-tls", "--cache-dir", HOME / "cache"]
    return output_of(from_conda("uv", "uv", "uv"), *flags, *arguments, stdin=stdin)


def cpython(minor: int) -> Path:
    return from_conda(f"py3.{minor}", f"python=3.{minor}", "python")


def cpython_minors() -> range:
    newest = from_conda("py-newest", "python", "python")
    minor = int(output_of(newest, "-c", "import sys; print(sys.version_info.minor)"))
    return range(OLDEST_MINOR, minor + 1)


def torch_with_wheel(requirement: str, minor: int) -> str | None:
    """The newest version that meets `requirement` and has a wheel for this CPython."""
    flags = ["--no-deps", "--no-header", "--no-annotate", "--only-binary", ":all:"]
    try:
        pinned = uv("pip", "compile", "-", *flags, "--python", cpython(minor), stdin=requirement)
    except subprocess.CalledProcessError as error:
        if "No solution found" in error.stderr:
            return None
        raise
    return pinned.strip().removeprefix("torch==")


def version_key(version: str) -> list[int]:
    return [int(part) for part in version.split(".") if part.isdigit()]


def plan(minors: range) -> list[Pair]:
    """Each torch on its oldest and newest CPython, and any other CPython on its newest torch."""

    def available(requirement: str) -> list[Pair]:
        found = {minor: torch_with_wheel(requirement, minor) for minor in minors}
        return [Pair(torch, minor) for minor, torch in found.items() if torch]

    latest = available("torch")
    newest = max((pair.torch for pair in latest), key=version_key)
    series = [available(f"torch=={version}.*") for version in OLDER_TORCHES]
    series.append([pair for pair in latest if pair.torch == newest])
    chosen = {pair for pairs in series for pair in (pairs[0], pairs[-1])}
    covered = {pair.minor for pair in chosen}
    chosen |= {pair for pair in latest if pair.minor not in covered}
    return sorted(chosen, key=lambda pair: (version_key(pair.torch), pair.minor))


def install(pair: Pair, wheel: Path) -> None:
    if not pair.python.exists():
        uv("venv", "--python", cpython(pair.minor), HOME / pair.name)
    pip: list[str | Path] = ["pip", "install", "--python", pair.python, "--link-mode", "hardlink"]
    # torch.compile imports setuptools, which an older torch does not ask for.
    uv(*pip, f"torch=={pair.torch}", "numpy", "pytest", "setuptools")
    uv(*pip, "--reinstall", "--no-deps", wheel)


def test(pair: Pair, suite: str) -> tuple[bool, str]:
    """Whether the suite passed, and its cell of the table."""
    log = HOME / pair.name / f"{suite.lower().replace(' ', '-')}.log"
    results = log.with_suffix(".xml")
    results.unlink(missing_ok=True)
    pytest = ["-m", "pytest", "-p", "no:cacheprovider", f"--junit-xml={results}", *SUITES[suite]]
    # These would put another build, or a real card, under test.
    foreign = ("VRAMSCOPE_BIN", "VRAMSCOPE_TEST_GPU", "PYTHONPATH")
    env = {name: value for name, value in os.environ.items() if name not in foreign}
    with log.open("w") as file:
        done = subprocess.run([pair.python, *pytest], cwd=ROOT, env=env, stdout=file, stderr=file)
    cell = tally(results) if results.exists() else f"**crashed ({done.returncode})**"
    say(f"  {suite}: {cell}" + (f"; see {log.relative_to(ROOT)}" if done.returncode else ""))
    return done.returncode == 0, cell


def tally(results: Path) -> str:
    (suite,) = ElementTree.parse(results).iter("testsuite")
    failed = int(suite.attrib["failures"]) + int(suite.attrib["errors"])
    skipped = int(suite.attrib["skipped"])
    parts = [f"{int(suite.attrib['tests']) - failed - skipped} passed"]
    parts += [f"{skipped} skipped"] if skipped else []
    parts += [f"**{failed} failed**"] if failed else []
    return ", ".join(parts)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wheel", type=Path)
    parser.add_argument("--only", default="", help="part of a name such as torch2.8.0-py3.13")
    parser.add_argument("--suite", action="append", choices=SUITES, help="[default: all]")
    args = parser.parse_args()
    if not shutil.which("micromamba"):
        sys.exit("The matrix gets each CPython through micromamba, which is not on the PATH.")
    suites, minors = args.suite or list(SUITES), cpython_minors()
    planned = plan(minors)
    pairs = [pair for pair in planned if args.only in pair.name]
    if not pairs:
        sys.exit(f"{args.only!r} is in none of {', '.join(pair.name for pair in planned)}")

    rows = [["torch", "CUDA build", "CPython", *suites], ["---"] * (3 + len(suites))]
    all_passed = True
    for pair in pairs:
        say(pair.name)
        install(pair, args.wheel)
        versions = "import platform, torch; print(torch.version.cuda, platform.python_version())"
        passed, cells = zip(*(test(pair, suite) for suite in suites), strict=True)
        rows.append([pair.torch, *output_of(pair.python, "-c", versions).split(), *cells])
        all_passed &= all(passed)
    print("\n".join(f"| {' | '.join(row)} |" for row in rows))
    for minor in sorted(set(minors) - {pair.minor for pair in planned}):
        print(f"\nNo torch has a wheel for CPython 3.{minor}.")
    return 0 if all_passed else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except subprocess.CalledProcessError as error:
        sys.exit(f"{' '.join(map(str, error.cmd))} failed:\n{error.stderr}")
