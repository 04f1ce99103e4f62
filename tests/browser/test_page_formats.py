"""Every format opens by a drop on the page, with the command's figures."""

from pathlib import Path

SEEDS = Path(__file__).parents[2] / "shared" / "tests" / "fixtures" / "seeds"


def test_each_format_opens_with_the_commands_peak(page, vramscope, report_of, tmp_path):
    own_report = tmp_path / "kept.json"
    vramscope("convert", SEEDS / "snapshot-rich.pickle", "-o", own_report)
    for path in [*(it for it in sorted(SEEDS.iterdir()) if "plan" not in it.name), own_report]:
        page.drop(path)
        assert page.all("#error") == [], path.name
        devices = report_of(path)["devices"]
        gpus = [device for device in devices if device["id"] != "cpu"] or devices
        peaks = [it["peak"]["requested_bytes"] or it["peak"]["allocated_bytes"] or 0 for it in gpus]
        assert page.bytes("#peak") == max(peaks), path.name
