"""How small captures are, and what long runs cost to read, beside Python's bare `pickle.load`.

usage: large_files.py SAMPLES   (the folder of public samples, with `tools` beside it)
"""

import sys
from pathlib import Path

from measure import BENCH, COMMAND, bare_load, best_costs, capture_of, cost_of, stretched


def sizes(samples: Path) -> None:
    for snapshot in sorted((samples / "snapshots").glob("*.pickle")):
        if not snapshot.name.startswith("simulated-"):
            capture = BENCH / snapshot.with_suffix(".vram").name
            cost_of(COMMAND, "convert", snapshot, "-o", capture)
            theirs, ours = snapshot.stat().st_size, capture.stat().st_size
            print(f"{snapshot.name}: {theirs:,} bytes; its capture {ours:,}; 1/{theirs / ours:.0f}")


def main(samples: Path) -> None:
    snapshot = samples / "snapshots" / "train-ctx128.pickle"
    million, ten_million, longest = (
        stretched(samples.parent / "tools", snapshot, n * 10**6) for n in (1, 10, 15)
    )
    sizes(samples)
    short, long = capture_of(million), capture_of(ten_million)
    load, pickled, report, long_report, diff, long_diff = best_costs(
        [
            bare_load(million),
            *([COMMAND, "report", path] for path in (million, short, long)),
            *([COMMAND, "diff", path, path] for path in (short, long)),
        ]
    )
    print(f"pickle.load of a million events: {load}")
    print(f"report of that pickle: {pickled}; {pickled.over(load)}")
    print(f"report of its capture: {report}; {report.over(load)}")
    print(f"report at 10 million: {long_report}; {long_report.over(report)} of 1 million")
    print(f"diff at 1 million: {diff}")
    print(f"diff at 10 million: {long_diff}; {long_diff.over(diff)} of 1 million")

    size = longest.stat().st_size
    convert = cost_of(COMMAND, "convert", longest, "-o", longest.with_suffix(".vram"))
    share = convert.peak_bytes / size
    print(f"convert of a pickle of {size >> 20:,} MiB: {convert}; {share:.2f} x its size")


if __name__ == "__main__":
    main(Path(sys.argv[1])) if len(sys.argv) == 2 else sys.exit(__doc__)
