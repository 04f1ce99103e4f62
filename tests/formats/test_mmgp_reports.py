"""mmgp's VRAM reports: the samples' figures, and each variation on a small report."""

import json
from pathlib import Path

import pytest

MIB = 1 << 20
SEED = Path(__file__).parents[2] / "shared/tests/fixtures/seeds/mmgp-report.json"


@pytest.fixture
def small():
    return json.loads(SEED.read_text())


@pytest.fixture
def opened(vramscope, report_of, tmp_path):
    """The report of a file or a document, which must be the same after `convert`."""

    def report(source):
        if isinstance(source, dict):
            (tmp_path / "in.json").write_text(json.dumps(source))
            source = tmp_path / "in.json"
        converted = tmp_path / "out.vram"
        converted.unlink(missing_ok=True)
        vramscope("convert", source, "-o", converted)
        direct = report_of(source)
        assert report_of(converted) == direct
        for form in ("text", "md"):
            vramscope("report", source, "--format", form)
        return direct, direct["devices"][0]

    return report


@pytest.mark.parametrize(
    ("name", "peak", "requests"),
    [("before", 8_367_636_480, [2048 * MIB]), ("after", 5_951_717_376, [])],
)
def test_samples(name, peak, requests, samples, opened):
    report, device = opened(samples / "logs" / f"mmgp-{name}.json")
    phase = device["phases"][0]
    assert (phase["name"], phase["peak"]["allocated_bytes"]) == ("transformer", peak)
    assert device["peak"] == phase["peak"]
    assert device["peak"]["unlisted_bytes"] == 300 * MIB
    assert [oom["request_bytes"] for oom in device["ooms"]] == requests
    (release,) = report["releases"]
    assert (release["name"], release["alive"]) == ("transformer", True)
    assert release["held_bytes"] == 512 * MIB
    kinds = [finding["kind"] for finding in report["findings"]]
    assert kinds == ["oom"] * len(requests) + ["release_held"]


def test_the_samples_differ_in_one_origin(samples, vramscope):
    paths = [samples / "logs" / f"mmgp-{name}.json" for name in ("before", "after")]
    (device,) = json.loads(vramscope("diff", *paths, "--format", "json").stdout)["devices"]
    (change,) = device["changes"]
    assert change["module"] == "transformer.blocks.*.attn"
    assert change["after_bytes"] - change["before_bytes"] == -2304 * MIB
    assert [phase["peak_change_bytes"] for phase in device["phases"]] == [-2304 * MIB, 0]


def test_peaks_and_what_is_unknown(small, opened):
    report, device = opened(small)
    assert (report["source"]["kind"], len(report["warnings"])) == ("mmgp", 1)
    assert (device["peak_allocated_bytes"], device["peak"]["time_s"]) == (770 * MIB, 4.0)
    assert (device["peak_reserved_bytes"], device["reserved_peak"]["time_s"]) == (1024 * MIB, 5.0)
    assert [phase["reserved_peak"] is None for phase in device["phases"]] == [True, False]
    assert (device["end"]["allocated_bytes"], device["end"]["time_s"]) == (256 * MIB, None)
    for field in ("totals", "start_requested_bytes", "peak_requested_bytes", "capacity_bytes"):
        assert device[field] is None
    (oom,) = device["ooms"]
    assert (oom["request_bytes"], oom["free_bytes"], oom["phase"]) == (512 * MIB, None, "unet")
    assert oom["moment"]["allocated_bytes"] == 760 * MIB


def test_groups_stacks_and_origins(small, opened):
    report, device = opened(small)
    group = device["peak"]["groups"][0]
    assert (group["where"], group["modules"]) == ("net/unet.py:40 in up", ["unet.up.1"])
    assert (group["sizes"], group["size_counts"]) == ([300 * MIB], [2])
    assert group["age_s"] == [0.005, 0.9]
    assert report["stacks"][group["stack"]] == small["stacks"]["0"]
    (origin,) = device["origins"]
    assert (origin["tag"], origin["count"], origin["total_bytes"]) == ("tile", 10, 3072 * MIB)
    assert origin["mean_life_s"] == 0.0025


def test_heaps_add_up_to_reserved(small, opened):
    heaps = opened(small)[1]["peak"]["heaps"]
    assert [heap["kind"] for heap in heaps] == ["ordinary", "graph", "driver mid", "other chunks"]
    assert sum(heap["reserved_bytes"] for heap in heaps) == 900 * MIB
    parts = [heaps[0][f"{part}_bytes"] for part in ("unused", "slack", "pending", "requested")]
    assert parts == [20 * MIB, 10 * MIB, 2 * MIB, 768 * MIB]
    assert (heaps[1]["pool"], heaps[1]["kept_for_replay"]) == ("(1, 0)", True)
    assert heaps[2]["unused_bytes"] is None


def test_releases_and_events(small, opened):
    report, _ = opened(small)
    assert [
        (it["name"], it["alive"], it["held_bytes"], it["files"]) for it in report["releases"]
    ] == [
        ("text", True, 128 * MIB, []),
        ("unet", False, 0, ["unet.safetensors"]),
    ]
    fields = ("kind", "host_bytes", "allocated_bytes", "reserved_bytes")
    assert [tuple(event[field] for field in fields) for event in report["events"]] == [
        ("load", 2048 * MIB, 128 * MIB, 256 * MIB),
        ("pin", None, None, None),
        ("oom", None, 760 * MIB, 900 * MIB),
        *[("release", None, None, None)] * 2,
    ]


def test_an_old_report(small, opened):
    for key in ("reserved_peaks", "releases", "events"):
        del small[key]
    for snapshot in (*small["phases"], small["out_of_memory"]):
        for key in ("heaps", "allocated_bytes", "reserved_bytes"):
            snapshot.pop(key, None)
    _, device = opened(small)
    assert device["peak"]["allocated_bytes"] == round(0.752 * 1024 * MIB)
    assert (device["peak_reserved_bytes"], device["reserved_peak"]) == (1024 * MIB, None)

    del small["allocator"]
    _, device = opened(small)
    assert (device["peak_reserved_bytes"], device["end"]["allocated_bytes"]) == (None, None)
    assert [group["bytes"] for group in device["end"]["groups"]] == [128 * MIB]


def test_a_peak_outside_the_phases(small, opened):
    small["allocator"]["peak_allocated"] = 2.0
    report, device = opened(small)
    peak = device["peak"]
    assert (peak["allocated_bytes"], peak["unlisted_bytes"]) == (2048 * MIB, 2048 * MIB)
    assert (peak["time_s"], peak["phase"], peak["groups"]) == (None, None, [])
    assert "outside every phase" in report["warnings"][1]


def test_a_line_whose_stack_is_cut_or_missing(small, opened):
    small["stacks"] = {"0": small["stacks"]["0"][:1]}
    small["phases"][1]["groups"][1]["where"] += " (a remark)"
    places = [group["where"] for group in opened(small)[1]["peak"]["groups"]]
    assert places == ["net/unet.py:40 in up", "net/text.py:9 in encode"]


@pytest.mark.parametrize(
    ("value", "cause"),
    [(-1, "not a possible size"), (1e300, "not a possible size"), ("a\nb", "string")],
)
def test_a_bad_size_is_refused_in_one_line(value, cause, small, vramscope, tmp_path):
    small["phases"][0]["groups"][0]["mb"] = value
    (tmp_path / "bad.json").write_text(json.dumps(small))
    done = vramscope("report", tmp_path / "bad.json", check=False)
    (line,) = done.stderr.splitlines()
    assert done.returncode == 2
    assert "mmgp" in line
    assert cause in line
