"""The Ranks view, against `vramscope report`."""

from selenium.webdriver.support.ui import Select
from viewer_driver import Page, figures, json_of, serving

MIB = 1 << 20


def test_ranks_are_those_of_the_report(browser, command, captures, tmp_path):
    job = json_of(command, "report", captures / "ranks")
    files = sorted((captures / "ranks").glob("*.vram"))
    bad = tmp_path / "bad.vram"
    bad.write_text("no capture")
    with serving(command, "--no-open", *files) as server:
        page = Page(browser, server.url + "#view=ranks")
        assert page.each("#ranks .device", "it.textContent")[3:5] == ["cuda:1", "cpu"]
        gpus = [[it["peak_requested_bytes"], it["peak_reserved_bytes"]] for it in job["processes"]]
        assert figures(page, "#ranks", "peak", "reserved")[: len(files)] == gpus
        assert page.bytes("#excess") == job["excess"]["bytes"]
        lines = [[it["fullest_bytes"], it["emptiest_bytes"]] for it in job["excess"]["lines"]]
        assert figures(page, "#excess-lines", "fullest", "emptiest") == lines

        page.click("#diff-ranks")
        assert page.bytes("#peak-change") == job["excess"]["bytes"]
        page.show("ranks")
        page.click(page.all("#ranks a")[1])
        assert page.bytes("#peak") == gpus[1][0]

        page.show("ranks")
        page.drop(captures / "oom.vram", bad)
        assert "bad.vram: " in page.text(".ranks .notices")
        assert page.each("#ranks tr:has([data-any]) a", "it.text") == ["oom.vram"]
        assert page.console_errors() == []


def test_ranks_follow_the_instant_and_the_search(page, command, captures):
    files = [captures / "ranks" / f"run.rank{rank}.vram" for rank in (1, 2, 0)]
    reports = [json_of(command, "report", file) for file in files]
    page.drop(*files)
    page.show("ranks")
    gpus = [report["devices"][0] for report in reports]

    def backward(device):
        return next(it["peak"] for it in device["phases"] if it["name"] == "backward")

    for focus, moment_of in [("end", lambda it: it["end"]), ("phase:backward", backward)]:
        Select(page.find("#focus")).select_by_value(focus)
        page.settle()
        wanted = [[it["requested_bytes"], it["reserved_bytes"]] for it in map(moment_of, gpus)]
        shown = figures(page, "#ranks", "peak", "reserved")
        assert all(row in shown for row in wanted) and shown[:4] == sorted(shown[:4], reverse=True)

    # A frame in the middle of the stack, which is in none of a group's own names.
    page.find("#search").send_keys("_ff_block")
    page.settle()
    for report, device in zip(reports, gpus, strict=True):
        found = [
            group["bytes"]
            for group in backward(device)["groups"]
            if any("_ff_block" in frame for frame in report["stacks"].get(group["stack"], []))
        ]
        row = [backward(device)["requested_bytes"], sum(found)]
        assert found and row in figures(page, "#ranks", "peak", "matching")


def test_an_instant_is_found_in_other_files_by_the_clock(browser, command, write_snapshot):
    trace = [(size * MIB, "train.py", "step") for size in (1, 2, 4)]
    starts = {"first": 0, "late": 1500, "over": -60_000}
    files = [
        write_snapshot(trace, name=name, start_us=1_700_000_000_000_000 + start)
        for name, start in starts.items()
    ]
    with serving(command, "--no-open", *files) as server:
        page = Page(browser, server.url + "#view=timeline&file=first")
        page.point_at(0.3, click=True)
        assert page.bytes("#total") == 7 * MIB
        page.show("ranks")
        assert page.each("#ranks a", "it.text") == list(starts)
        assert page.each("#ranks .peak", "it.dataset.bytes") == [f"{7 * MIB}", f"{MIB}", None]
        assert page.bytes("#excess") == 6 * MIB
        assert "was not running then" in page.text("#ranked-at")
        assert page.console_errors() == []
