"""What long runs cost to read, beside Python's bare `pickle.load` of the same events.

usage: large_files.py SAMPLES   (the folder of public samples, with `tools` beside it)
"""

import sys
from pathlib import Path

from measure import COMMAND, bare_load, best_costs, cost_of, stretched


def main(samples: Path) -> None:
    snapshot = samples / "snapshots" / "train-ctx128.pickle"
    million, longest = (
        stretched(samples.parent / "tools", snapshot, n) for n in (10**6, 15 * 10**6)
    )
    load, report = best_costs([bare_load(million), [COMMAND, "report", million]])
    print(f"pickle.load of a million events: {load}")
    print(f"report of that pickle: {report}; {report.over(load)}")

    size = longest.stat().st_size
    convert = cost_of(COMMAND, "convert", longest, "-o", longest.with_suffix(".vram"))
    share = convert.peak_bytes / size
    print(f"convert of a pickle of {size >> 20:,} MiB: {convert}; {share:.2f} x its size")


if __name__ == "__main__":
    main(Path(sys.argv[1])) if len(sys.argv) == 2 else sys.exit(__doc__)
