"""Each program of the corpus gets its right answer."""

import itertools
import sys
from pathlib import Path

import corpus
import corpus_faulty
import corpus_healthy
import pytest
from corpus import MIB

FAULTY, HEALTHY = corpus.programs(corpus_faulty), corpus.programs(corpus_healthy)


@pytest.fixture(scope="module")
def folder(vramscope, tmp_path_factory):
    folder = tmp_path_factory.mktemp("corpus")
    dry_run = ["record", "--dry-run", corpus.CARD, "--no-capture", sys.executable]
    for module in ("corpus_faulty", "corpus_healthy"):
        vramscope(*dry_run, Path(__file__).with_name("corpus.py"), module, cwd=folder)
    return folder


def oom_causes(report):
    return [finding["cause"] for finding in report["findings"] if finding["kind"] == "oom"]


@pytest.mark.parametrize("name", FAULTY)
def test_a_bug_is_named(name, folder, report_of):
    answer, report = FAULTY[name].answer, report_of(folder / f"{name}.vram")
    assert oom_causes(report) == [answer.oom] * (answer.oom is not None)
    blamed = {finding["kind"] for finding in report["findings"]} & {"leak", "stale", "garbage"}
    assert blamed <= {answer.kind}
    finding = next(finding for finding in report["findings"] if finding["kind"] == answer.kind)
    assert finding["cause"] == answer.cause
    if answer.mib is not None:
        assert finding["bytes"] == pytest.approx(answer.mib * MIB, rel=0.02)
    if answer.holder is not None:
        assert finding["holders"][0]["kind"] == answer.holder
    if answer.chain is not None:
        assert finding["holders"][0]["chain"].endswith(answer.chain)
    assert (answer.advice or "") in finding["advice"]


@pytest.mark.parametrize("name", HEALTHY)
def test_a_healthy_program_is_not_blamed(name, folder, report_of):
    answer, report = HEALTHY[name].answer, report_of(folder / f"{name}.vram")
    assert oom_causes(report) == [answer.oom] * (answer.oom is not None)
    # Shapes that keep growing do fragment the cache.
    others = [one for one in report["findings"] if one["kind"] != "oom"]
    assert [
        one["text"] for one in others if (one["kind"], one["cause"]) != ("fragmentation", None)
    ] == []


def test_the_first_screen_has_the_cause_the_holder_and_its_advice(folder, vramscope):
    text = " ".join(vramscope("report", folder / "late_leak.vram").stdout.split())
    assert "the cause is a leak, which holds 1." in text
    assert "Held by: corpus_faulty.keep[*] -> Tensor (1." in text
    assert "GiB, in corpus_faulty.py)" in text
    assert "Try: Fix the leak first. Empty it" in text


def test_eight_steps_foretell_the_step_at_which_the_card_is_full(folder, report_of):
    (leak,) = report_of(folder / "local_list.vram")["findings"]
    steps = len(report_of(folder / "local_list_until_full.vram")["steps"])
    assert leak["full_at_step"] == pytest.approx(steps, abs=2)


def test_a_late_leak_says_when_it_began_and_when_the_card_was_full(folder, report_of):
    report = report_of(folder / "late_leak.vram")
    (leak,) = [finding for finding in report["findings"] if finding["kind"] == "leak"]
    assert "from step 150 on" in leak["text"]
    assert leak["full_at_step"] == len(report["steps"])


@pytest.mark.parametrize(
    ("name", "cycle"),
    [
        ("cycle_until_full", "Sample.loader.__self__ -> Sample"),
        ("output_on_its_context", "DoublingBackward.result -> DoublingBackward"),
        ("pack_hook_that_keeps_its_tensor", "Tensor -> autograd graph -> Tensor"),
    ],
)
def test_a_cycle_is_named(name, cycle, folder, report_of):
    finding = report_of(folder / f"{name}.vram")["findings"][0]
    assert finding["holders"][0]["cycle"] == cycle


def test_looking_for_garbage_does_not_collect_it(folder, report_of):
    report = report_of(folder / "cycle_with_a_sawtooth.vram")
    levels = [step["requested_bytes"] for step in report["steps"][:20]]
    assert {after - before for before, after in itertools.pairwise(levels)} == {16 * MIB}


def test_a_key_that_may_be_private_is_not_stored(folder, vramscope):
    assert (
        "private"
        not in vramscope("report", folder / "unbounded_cache.vram", "--format=json").stdout
    )


def test_the_line_that_makes_the_streams_and_the_owner_of_the_pools_are_named(folder, report_of):
    (streams,) = report_of(folder / "stream_for_each_epoch.vram")["findings"]
    assert streams["where"].endswith("in stream_for_each_epoch")
    oom, pools = report_of(folder / "pool_for_each_graph.vram")["findings"]
    assert " pools of corpus_faulty.py:" in pools["text"]
    assert oom["advice"] == pools["advice"]


def test_a_finder_is_judged_by_the_attempt_that_went_through(folder, report_of, vramscope):
    path = folder / "batch_size_finder.vram"
    report = report_of(path)
    assert (report["verdict"]["outcome"], report["verdict"]["probes"]) == ("fits", 2)
    assert "fits after 2 caught out-of-memory errors" in vramscope("report", path).stdout
    assert report["devices"][0]["peak_requested_bytes"] < 1100 * MIB
    vramscope("check", path, "--max-peak", "1100MiB", "--deny", "oom")
    whole = report_of(path, "--since-reset", "0")["devices"][0]
    assert len(whole["ooms"]) == 2
    assert whole["peak_requested_bytes"] > 1600 * MIB


def test_a_sweeps_leak_is_its_earlier_trials_alone(folder, report_of):
    report = report_of(folder / "sweep_that_keeps_its_optimizers_until_full.vram")
    kept = sum(finding.get("kept_bytes", 0) for finding in report["findings"])
    weights_and_state = 3 * 80 * MIB
    assert kept % weights_and_state == 0 and kept // weights_and_state in (7, 8)


def test_a_sweep_has_all_its_steps_and_its_whole_rate(folder, report_of):
    report = report_of(folder / "sweep_whose_models_keep_their_gradients.vram")
    assert len(report["steps"]) == 6 * 4
    weights_and_gradients = 2 * 32 * MIB
    rate = sum(leak["bytes"] for leak in report["findings"])
    assert rate == pytest.approx(weights_and_gradients / 4, rel=0.05)


def test_a_list_that_is_still_being_built_is_named(folder, report_of):
    findings = report_of(folder / "outputs_in_a_comprehension.vram")["findings"]
    assert findings[0]["holders"][0]["chain"].startswith("the comprehension at corpus_faulty.py:")


def test_the_verdict_has_the_rate_of_all_lines_that_leak(folder, report_of):
    report = report_of(folder / "five_lines_that_leak.vram")
    assert report["findings"][0]["other_lines_bytes"] == 12 * MIB
    assert "leaks 60.0 MiB in each step" in report["verdict"]["unknown_need"]
