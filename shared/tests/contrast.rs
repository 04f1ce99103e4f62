//! Two runs as the viewer sets them side by side, and the list of ranks.

#![allow(clippy::unwrap_used)]

mod common;

use vramscope_shared::analysis::{Baseline, Contrast, DiffAt};
use vramscope_shared::model::*;
use vramscope_shared::report::{FlameShape, Ranks, Report, Search, Standing};

/// Allocations that stay alive, as device, line and size.
fn run(path: &str, held: &[(&str, u32, u64)]) -> Report {
    let mut builder = CaptureBuilder::new(Header::default());
    builder.push(0, common::phase("train").into()).unwrap();
    for (&(device, line, size), index) in held.iter().zip(1_u64..) {
        let tables = builder.tables();
        let (placement, frame) =
            (common::gpu(tables, device), tables.frame(path, line, "f", false));
        let stack = tables.stack([frame]);
        let origin = tables.origins.intern(Origin { stack, ..Origin::default() });
        let block = common::block(placement, Some(origin), index << 32, size);
        builder.push(0, Record::Alloc(block)).unwrap();
    }
    common::report(builder.finish(true))
}

fn on_one_gpu(path: &str, lines: &[(u32, u64)]) -> Report {
    run(path, &lines.iter().map(|&(line, size)| ("cuda:0", line, size)).collect::<Vec<_>>())
}

fn contrast(before: Report, after: &Report, at: DiffAt, search: &str) -> Contrast {
    let (search, shape) = (Search::new(search), FlameShape::default());
    Baseline::new(before, after).contrast(after, &[], at, &search, shape).unwrap()
}

fn frames(contrast: &Contrast) -> Vec<(&str, u64, u64)> {
    let nodes = contrast.flame.as_ref().unwrap().nodes.iter();
    nodes.map(|node| (&*node.name, node.before_bytes.unwrap(), node.bytes)).collect()
}

#[test]
fn a_moved_line_in_another_checkout_is_one_frame() {
    let before = on_one_gpu("/a/t.py", &[(10, 100), (11, 200)]);
    let after = on_one_gpu("/b/t.py", &[(11, 110), (12, 220)]);
    let both = contrast(before.clone(), &after, DiffAt::Peak, "");
    let (first, second) = (("/b/t.py:11 in f", 100, 110), ("/b/t.py:12 in f", 200, 220));
    assert_eq!(frames(&both), [("all", 300, 330), second, first]);

    let found = contrast(before, &after, DiffAt::Phase("train".into()), "t.py:12");
    assert_eq!(frames(&found), [("all", 200, 220), second]);
    assert_eq!((found.matching_change_bytes, found.at), (20, DiffAt::Phase("train".into())));
}

#[test]
fn a_deleted_line_stays_apart_from_the_one_that_has_its_number() {
    let before = on_one_gpu("t.py", &[(10, 100), (11, 200), (12, 300)]);
    let after = on_one_gpu("t.py", &[(10, 200), (11, 300)]);
    let both = contrast(before, &after, DiffAt::Phase("no such phase".into()), "");
    assert_eq!(frames(&both)[2..], [("t.py:10 in f", 200, 200), ("t.py:10 in f (before)", 100, 0)]);
    assert_eq!(both.at, DiffAt::Peak);
}

#[test]
fn the_changes_that_are_left_out_are_summed() {
    let lines = |size| (1..=350).map(|line| (line, size)).collect::<Vec<_>>();
    let both =
        contrast(on_one_gpu("t.py", &lines(1)), &on_one_gpu("t.py", &lines(3)), DiffAt::End, "");
    let (count, rest) = both.rest.unwrap();
    assert_eq!((both.shown.changes.len(), count, rest.bytes()), (300, 50, 100));
    assert_eq!(both.matching_change_bytes, 700);
}

fn at_peaks(report: Report) -> (Report, Vec<Standing>) {
    let peaks = report.devices.iter().map(|it| Some((it.peak.clone(), report.stacks.clone())));
    let peaks = peaks.collect();
    (report, peaks)
}

fn rank<'a>(files: &[(&'a str, &'a (Report, Vec<Standing>))], search: &str) -> Ranks<'a> {
    let files = files.iter().map(|&(name, (report, standings))| (name, report, &standings[..]));
    Ranks::new(files, &Search::new(search))
}

#[test]
fn a_device_without_the_instant_comes_last_and_a_search_narrows_the_excess() {
    let first = at_peaks(run("t.py", &[("cuda:0", 1, 5), ("cuda:0", 2, 3)]));
    let second = at_peaks(run("t.py", &[("cuda:0", 2, 1)]));
    let ended = (run("t.py", &[("cuda:0", 1, 99)]), vec![None]);
    let ranks = rank(&[("ended", &ended), ("b", &second), ("a", &first)], "t.py:2");
    let rows: Vec<_> = ranks.rows.iter().map(|it| (it.file, it.bytes())).collect();
    assert_eq!(rows, [("a", Some(8)), ("b", Some(1)), ("ended", None)]);
    let (_, excess) = ranks.excess.unwrap();
    let lines: Vec<_> =
        excess.lines.iter().map(|it| (it.fullest_bytes, it.emptiest_bytes)).collect();
    assert_eq!((excess.bytes, lines), (7, vec![(3, 1)]));
}

#[test]
fn the_fullest_gpu_is_set_against_the_emptiest_gpu() {
    let first =
        run("t.py", &[("cuda:0", 1, 5), ("cuda:1", 1, 9), ("cuda:1", 2, 3), ("cpu", 1, 99)]);
    let second = run("t.py", &[("cuda:0", 1, 7), ("cpu", 1, 1)]);
    let (first, second) = (at_peaks(first), at_peaks(second));
    let ranks = rank(&[("a", &first), ("b", &second)], "");
    let order: Vec<_> = ranks.rows.iter().map(|it| (it.file, &*it.device.id)).collect();
    assert_eq!(
        order,
        [("a", "cuda:1"), ("b", "cuda:0"), ("a", "cuda:0"), ("a", "cpu"), ("b", "cpu")]
    );
    let (emptiest, excess) = ranks.excess.unwrap();
    assert_eq!(
        (emptiest, &*excess.over, excess.bytes, excess.lines.len()),
        (1, "cuda:0 of b", 5, 2)
    );
    assert_eq!(rank(&[("a", &first)], "").excess.unwrap().1.over, "cuda:0 of a");
    assert!(rank(&[("b", &second)], "").excess.is_none());
}
