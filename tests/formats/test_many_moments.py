"""A file with very many phases or OOMs lists what is alive at only some of them."""

import pickle

from snapshot_parts import annotation, block, event, frames, segment, snapshot


def test_all_keep_their_figures_and_the_most_telling_their_groups(report_of, tmp_path):
    trace, phases = [], []
    for at in range(250):
        trace.append(event("alloc", at * 512, 512, at * 10 + 5, frames=frames(1)))
        trace.append(event("oom", 0, 1 << 30, at * 10 + 6, device_free=0))
        phases += annotation(f"request {at}", at * 10, at * 10 + 9)
    held = segment(*(block(at * 512, 512) for at in range(250)))
    path = tmp_path / "many.pickle"
    path.write_bytes(pickle.dumps(snapshot([held], trace, external_annotations=phases)))

    report = report_of(path)
    (device,) = report["devices"]
    peaks, ooms = [it["peak"] for it in device["phases"]], [it["moment"] for it in device["ooms"]]
    for moments in (peaks, ooms):
        assert [it["requested_bytes"] for it in moments] == [512 * n for n in range(1, 251)]
        assert all(it["groups"] or it["unlisted_bytes"] == it["requested_bytes"] for it in moments)
    assert [bool(it["groups"]) for it in peaks] == [False] * 50 + [True] * 200
    assert [bool(it["groups"]) for it in ooms] == [True] * 50 + [False] * 150 + [True] * 50
    assert sum("`vramscope view` shows it" in warning for warning in report["warnings"]) == 2
