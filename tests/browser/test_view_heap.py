"""The Heap view, against the JSON report of the same file."""

import json
import subprocess
from pathlib import Path

import pytest
from selenium.webdriver.common.keys import Keys

SEEDS = Path(__file__).parents[2] / "shared/tests/fixtures/seeds"
COLUMNS = ["reserved", "requested", "padding", "pending", "slack", "unused", "largest_free"]


def open_heap(page, command, path):
    page.drop(path)
    page.show("heap")
    done = subprocess.run(
        [command, "report", path, "--format", "json"], check=True, capture_output=True
    )
    return json.loads(done.stdout)["devices"][0]


def assert_pools(page, moment):
    cells = "[...it.querySelectorAll('.number')].map(it => JSON.parse(it.dataset.bytes ?? null))"
    expected = [[heap[f"{column}_bytes"] for column in COLUMNS] for heap in moment["heaps"]]
    assert page.each("#pools .pool", cells) == expected != []


def spans(page):
    return int(page.find("#heap-map").get_attribute("data-spans"))


def test_the_blocks_cover_what_is_reserved(page, command, captures):
    peak = open_heap(page, command, captures / "train.vram")["peak"]
    assert_pools(page, peak)
    assert page.text("#block h2") == "Block"
    assert page.find("#copy-stack").is_displayed()

    walk = """
        const [count, done] = arguments, map = document.querySelector('#heap-map');
        (async () => {
            let sum = 0;
            for (const key of ['Home', ...Array(count - 1).fill('ArrowRight')]) {
                map.dispatchEvent(new KeyboardEvent('keydown', {key, bubbles: true}));
                await new Promise(next => setTimeout(next));
                sum += Number(document.querySelector('#block strong').dataset.bytes);
            }
            done(sum);
        })();
    """
    whole = spans(page)
    assert page.browser.execute_async_script(walk, whole) == peak["reserved_bytes"]

    page.click("#heap-map")
    page.press(Keys.ENTER)
    assert spans(page) < whole
    page.press(Keys.ESCAPE)
    assert spans(page) == whole


def test_a_failed_request_is_to_scale_beside_the_largest_gap(page, command, captures):
    oom = open_heap(page, command, captures / "oom.vram")["ooms"][0]
    page.click("#to-oom")
    assert_pools(page, oom["moment"])
    gap = max(heap["largest_free_bytes"] for heap in oom["moment"]["heaps"])
    assert page.bytes("#request") == oom["request_bytes"]
    assert page.bytes("#largest-gap") == page.bytes("#block strong") == gap
    scale = page.find("#request").rect["width"] / oom["request_bytes"]
    assert page.find("#largest-gap").rect["width"] == pytest.approx(gap * scale, abs=1.5)


def test_a_source_with_only_totals_shows_those(page, command):
    device = open_heap(page, command, SEEDS / "mmgp-report.json")
    assert_pools(page, device["peak"])
    assert "not where blocks lie" in page.text("#no-blocks")
