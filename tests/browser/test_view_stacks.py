"""The Stacks view, against the JSON report of the same file."""

import json
import pickle
import subprocess
from collections import Counter
from pathlib import Path

from selenium.webdriver.common.keys import Keys
from snapshot_parts import annotation, block, event, frames, segment, snapshot

SEEDS = Path(__file__).parents[2] / "shared/tests/fixtures/seeds"
CHOSEN = "#flame [aria-selected=true]"


def open_stacks(page, command, path):
    page.drop(path)
    page.show("stacks")
    done = subprocess.run(
        [command, "report", path, "--format", "json"], check=True, capture_output=True
    )
    return json.loads(done.stdout)


def level(page, depth):
    """The bytes of the frames at one depth, by name."""
    frames = page.each(".flame-frame", "[it.offsetTop, it.title.split('\\n')[0], it.dataset.bytes]")
    top = sorted({frame[0] for frame in frames})[depth]
    found = Counter()
    for _, name, size in (frame for frame in frames if frame[0] == top):
        found[name] += int(size)
    return found


def sizes(page, kind):
    return page.each(f".line.{kind} .size", "Number(it.dataset.bytes)")


def test_the_trees_and_the_table_add_up_to_the_report(page, command, captures):
    report = open_stacks(page, command, captures / "train.vram")
    peak = report["devices"][0]["peak"]
    groups = peak["groups"]
    assert page.bytes("#flame-0") == peak["requested_bytes"]
    assert page.bytes("#stack-sum .size") == sum(group["bytes"] for group in groups)
    assert sizes(page, "group")[:5] == [group["bytes"] for group in groups[:5]]

    folded = len(page.all(".flame-frame"))
    page.click("#frames-all")
    assert len(page.all(".flame-frame")) > folded
    outermost = Counter()
    for group in (group for group in groups if group["stack"]):
        outermost[report["stacks"][group["stack"]][-1]] += group["bytes"]
    assert outermost.most_common(1)[0][1] in level(page, 1).values()

    page.click("#tree-module")
    for direction, part in (("default", 0), ("up", -1)):
        page.click(f"#direction-{direction}")
        expected = Counter()
        for group in groups:
            parts = (group["module"] or "no module").replace(".*", "\0").split(".")
            expected[parts[part].replace("\0", ".*")] += group["bytes"]
        drawn = level(page, 1)
        assert all(drawn[name] == size for name, size in expected.most_common(2))

    page.click("#flame-1")
    assert page.bytes("#stack-sum .size") == page.bytes("#flame-1") < page.bytes("#flame-0")
    page.press(Keys.ENTER)
    assert page.find("#flame-1").rect["width"] == page.find("#flame-0").rect["width"]
    page.press(Keys.ARROW_DOWN)
    assert page.find(CHOSEN).get_attribute("id") == "flame-2"
    page.press(Keys.ESCAPE, Keys.ESCAPE)
    assert page.find(CHOSEN).get_attribute("id") == "flame-0"


def test_a_group_opens_into_its_allocations(page, command, captures):
    groups = open_stacks(page, command, captures / "train.vram")["devices"][0]["peak"]["groups"]
    page.set_screen(height=2400)
    page.click("#sort-count")
    page.find("#stack-table").send_keys(Keys.HOME, Keys.ENTER)
    page.settle()
    most = max(groups, key=lambda group: group["count"])
    members = sizes(page, "member")
    assert (len(members), sum(members)) == (most["count"], most["bytes"])
    page.press(Keys.ENTER)
    assert sizes(page, "member") == []
    page.click("#sort-count")
    counts = page.each(".line .count", "Number(it.textContent)")
    assert counts == sorted(counts) != sorted(counts, reverse=True)


def test_a_file_with_no_folder_leaves_no_dangling_dot(page):
    page.click("#example")
    page.show("stacks")
    assert page.sentences("#line-0 .name")[0].endswith("other")


def test_names_stay_text_and_the_search_narrows(page, command, write_snapshot):
    name = "<img src=x onerror=alert(1)>\x1b"
    open_stacks(page, command, write_snapshot([(3000, "a.py", name), (1000, "b.py", "plain")]))
    assert "<img src=x onerror=alert(1)>\\u{1b}" in page.text("#flame-1")
    assert page.all("main img") == []
    page.click("#line-0")
    assert (page.text(".member .age"), page.text(".member .lifetime")) == ("1.00 ms", "2.00 ms")
    page.press("c")
    assert page.text("#copy-stack") == "Copied"
    page.press("/", "plain")
    assert page.bytes("#flame-0") == page.bytes("#stack-sum .size") == 1000
    page.click("#line-0")
    assert sizes(page, "member") == [1000]
    page.press("/", "x")
    assert page.text(".graph .nothing") == "Nothing here matches the search."


def test_a_range_shows_only_what_outlived_it(page, command, write_snapshot):
    open_stacks(page, command, write_snapshot([(size, "a.py", "f") for size in (400, 200, 100)]))
    page.browser.execute_script("location.hash += '&at=outlived:1-3-0-2000'")
    page.settle()
    assert page.bytes("#flame-0") == 300
    page.click("#line-0")
    assert sizes(page, "member") == [200]


def test_a_source_with_only_groups_says_so(page, command):
    open_stacks(page, command, SEEDS / "mmgp-report.json")
    page.click("#line-0")
    assert "no single allocations" in page.text(".line .note")


def test_a_phase_that_the_report_does_not_list_is_worked_out(page, tmp_path):
    trace = [event("alloc", at * 512, 512, at * 10 + 5, frames=frames(1)) for at in range(250)]
    phases = [it for at in range(250) for it in annotation(f"p{at}", at * 10, at * 10 + 9)]
    held = segment(*(block(at * 512, 512) for at in range(250)))
    path = tmp_path / "many.pickle"
    path.write_bytes(pickle.dumps(snapshot([held], trace, external_annotations=phases)))
    page.drop(path)
    page.show("timeline")
    page.click(page.all(".moments button.phase")[1])
    assert page.rows() == {0: (1024, 2, "/src/train.py:1 in step")}
