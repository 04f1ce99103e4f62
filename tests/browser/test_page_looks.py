"""The page on different screens, and without a mouse."""

import pytest
from selenium.webdriver import Keys

MIB = 1 << 20


@pytest.fixture
def steps(page, write_snapshot):
    """The page, open on levels of 1, 3, 7, 6 and 4 MiB."""
    trace = [(size * MIB, "/app/a.py", "f") for size in (1, 2, 4)]
    page.drop(write_snapshot(trace, phase="train"))
    page.show("timeline")
    return page


def peak_mark(page):
    """The top left of the canvas's pixels in the peak's colour, as shares of its size."""
    return page.browser.execute_script("""
        const canvas = document.querySelector('#timeline canvas');
        const { data, width, height } = canvas.getContext('2d')
            .getImageData(0, 0, canvas.width, canvas.height);
        const hex = getComputedStyle(canvas).getPropertyValue('--peak').trim();
        const colour = [1, 3, 5].map(at => parseInt(hex.substr(at, 2), 16));
        for (let x = 0; x < width; x++)
            for (let y = 0; y < height; y++)
                if ([...colour, 255].every((part, at) => data[4 * (y * width + x) + at] === part))
                    return [x / width, y / height];
    """)


@pytest.mark.parametrize(("scheme", "ratio", "width"), [("light", 1, 1024), ("dark", 2, 1280)])
def test_the_timeline_follows_the_screen(steps, scheme, ratio, width):
    steps.set_screen(width=width, height=700, ratio=ratio, scheme=scheme)
    steps.settle()
    steps.settle()
    assert steps.each("canvas", "it.width / it.clientWidth") == [ratio, ratio]
    across, down = peak_mark(steps)
    assert 0.25 < across < 0.32, "the peak is the third of nine events"
    assert down < 0.3
    overflow = "[it.scrollWidth - it.clientWidth, it.scrollHeight - it.clientHeight]"
    assert steps.each("html", overflow) == [[0, 0]]
    (red,) = steps.each("body", r"+getComputedStyle(it).backgroundColor.match(/\d+/)[0]")
    assert (red < 128) == (scheme == "dark")


def test_no_control_is_cut_at_1024_px(page, captures, tmp_path):
    # Two devices, an out-of-memory event and a warning: every control that there is.
    cut = tmp_path / "cut.vram"
    cut.write_bytes((captures / "oom.vram").read_bytes()[:-5])
    page.set_screen(width=1024)
    page.drop(cut)
    page.show("heap")
    assert page.text("#warnings") == "1 warning"
    lacking = """(() => {
        const width = it.offsetWidth;
        it.style.cssText = 'flex: none; max-width: none; field-sizing: content';
        return Math.max(0, it.offsetWidth - width);
    })()"""
    assert page.each("#device, #focus", lacking) == [0, 0]
    assert page.find("#search").rect["width"] >= 100
    assert page.each(".bar, .toolbar", "it.scrollWidth - it.clientWidth") == [0, 0]


def test_the_keyboard_reaches_everything(steps):
    def tab_to(selector):
        for _ in range(30):
            steps.press(Keys.TAB)
            if steps.all(f"{selector}:focus"):
                return
        pytest.fail(f"Tab does not reach {selector}")

    tab_to("#timeline")
    steps.press(Keys.HOME)
    assert steps.bytes("#total") == MIB
    steps.press(Keys.ARROW_RIGHT * 50)
    assert steps.bytes("#total") == 3 * MIB
    steps.find("#timeline").send_keys(Keys.SHIFT, Keys.ARROW_RIGHT * 40)
    steps.settle()
    assert steps.bytes("#total") == 4 * MIB, "only the third allocation is in the range"
    steps.press("+")
    zoomed = steps.each("#timeline canvas", "it.dataset.range")
    steps.press("a")
    assert steps.each("#timeline canvas", "it.dataset.range") != zoomed
    steps.press("d")
    assert steps.each("#timeline canvas", "it.dataset.range") == zoomed
    assert steps.find("#unzoom").is_enabled()
    steps.press("0")
    assert not steps.find("#unzoom").is_enabled()

    tab_to("button.peak")
    steps.press(Keys.ARROW_DOWN)
    assert steps.text("#alive") == "Alive at the end"
    steps.press(Keys.ARROW_DOWN)
    assert steps.text("#alive") == "Alive at the peak of train"

    tab_to("#groups")
    steps.press(Keys.ARROW_DOWN)
    assert steps.each(".frame", "it.title") == ["/app/a.py:2 in f"]
    tab_to("#unfold")
