"""The Diff and Ranks views, against `vramscope diff` and `vramscope report`."""

import json
import subprocess

from selenium.webdriver.common.keys import Keys
from selenium.webdriver.support.ui import Select
from viewer_driver import Page, serving

MIB = 1 << 20


def json_of(command, *args):
    return json.loads(subprocess.check_output([command, *args, "--format", "json"]))


def figures(page, table, *columns):
    cells = ", ".join(f"Number(it.querySelector('.{name}').dataset.bytes ?? 0)" for name in columns)
    return page.each(f"{table} tbody tr", f"[{cells}]")


def frames(page):
    expression = "[it.title.split('\\n')[0], +it.dataset.beforeBytes, +it.dataset.bytes]"
    return page.each(".flame-frame", expression)


def assert_shows(page, peak):
    changes = [[change["before_bytes"], change["after_bytes"]] for change in peak["changes"]]
    assert changes
    assert figures(page, "#origin-changes", "before", "after") == changes
    models = [[model["change_bytes"]] for model in peak["models"]]
    assert figures(page, "#model-changes", "change") == models
    assert frames(page)[0] == ["all", peak["before_bytes"], peak["after_bytes"]]


def test_two_dropped_files_show_the_commands_figures(page, command, captures):
    files = [captures / "before.vram", captures / "after.vram"]
    device = json_of(command, "diff", *files, "--top", "1000")["devices"][0]
    page.drop(*files)
    assert page.bytes("#peak-change") == device["peak_change_bytes"] > 0
    assert_shows(page, device)
    pairs = [[peak["before_bytes"], peak["after_bytes"]] for peak in [device, *device["phases"]]]
    assert figures(page, "#phase-pairs", "before", "after")[:-1] == pairs
    first, second = page.each(".plot", "[+it.dataset.topBytes, +it.dataset.ticks]")
    assert first == second
    assert first[0] > device["after_bytes"]

    page.click(page.all("#phase-pairs a")[1])
    assert_shows(page, device["phases"][0])
    page.press(Keys.ARROW_DOWN, Keys.ARROW_DOWN, Keys.ENTER)
    assert_shows(page, device["phases"][2])
    page.browser.back()
    page.settle()
    assert_shows(page, device["phases"][0])

    page.click("#swap")
    swapped = json_of(command, "diff", *files[::-1], "--top", "1000")["devices"][0]
    assert page.bytes("#peak-change") == -device["peak_change_bytes"]
    assert_shows(page, swapped["phases"][0])
    page.press(Keys.ENTER)
    assert_shows(page, device["phases"][0])
    page.browser.back()
    page.settle()
    assert_shows(page, swapped["phases"][0])
    page.browser.back()
    page.settle()
    assert_shows(page, device["phases"][0])


def test_a_second_file_is_asked_for_and_its_frames_find_their_twins(page, write_snapshot):
    name = "<img src=x>\x1b"
    kept = [(4 * MIB, "/a/t.py", name), (2 * MIB, "/a/t.py", "g")]
    moved = [(MIB, "/b/t.py", "new"), (6 * MIB, "/b/t.py", name), (2 * MIB, "/b/t.py", "g")]
    page.drop(write_snapshot(kept, name="old.pickle", phase=name))
    page.show("diff")
    assert "needs a second file" in page.text("#no-second")
    page.drop(write_snapshot(moved, name="new.pickle", phase=name))
    _, grown, same, new = frames(page)
    assert grown[0].startswith("/b/t.py:2 in <img src=x>")
    assert grown[1:] == [4 * MIB, 6 * MIB]
    assert [same, new] == [["/b/t.py:3 in g", 2 * MIB, 2 * MIB], ["/b/t.py:1 in new", 0, MIB]]
    assert not page.all("main img")
    assert "\x1b" not in page.find("main").get_attribute("innerHTML")

    page.press("/", "new")
    assert figures(page, "#origin-changes", "change") == [[MIB]]
    assert page.bytes("#change-sum") == MIB


def test_a_bad_or_empty_first_file(page, captures, tmp_path):
    bad = tmp_path / "bad.vram"
    bad.write_text("no capture")
    page.drop(bad, captures / "after.vram")
    assert page.text("#error").startswith("bad.vram: ")
    assert page.all("#no-second")
    page.drop(captures / "empty.vram", captures / "before.vram")
    assert "did not use cuda:0" in page.text("#run-before")
    Select(page.find("#before")).select_by_visible_text("after.vram")
    page.settle()
    assert page.bytes("#peak-change") < 0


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
