//! A dry run's verdict, with the request that failed and the reasons for doubt under it.

use super::answer::{located, quote};
use super::places::Places;
use super::width::wrap;
use super::{alive, inventory, join, oom};
use crate::report::{OriginNames, Verdict, digest, printable, words};

/// The columns for a frame inside a sentence.
const PLACE_WIDTH: usize = 44;

/// With the heaviest line in place of a table when `alive_rows` is 0. The heap and the advice
/// are left out unless there is room.
pub fn lines(
    verdict: &Verdict,
    places: &Places,
    alive_rows: usize,
    doubts: usize,
    has_room: bool,
) -> Vec<String> {
    let short = |frame: &str| places.short(frame).fit(PLACE_WIDTH);
    let location = |origin: &OriginNames| origin.location.as_deref().map(short);
    let place = |origin: &OriginNames| {
        let site = digest::distinct_site(origin).map(|site| format!(" (site: {})", short(site)));
        Some(location(origin)? + &site.unwrap_or_default())
    };
    let detail = |text: String| wrap(&format!("  {text}"));
    let mut lines = wrap(&format!("{}: {}", verdict.label(), verdict.answer(printable, location)));
    if let Some(oom) = &verdict.oom {
        let site = digest::distinct_site(&oom.origin);
        lines.extend(site.into_iter().flat_map(|site| located("  Site: ", site, None)));
        if alive_rows > 0 && oom.moment.bytes() > 0 {
            lines.extend(alive::lines(places, &oom.moment, alive_rows));
        } else {
            lines.extend(oom::holder(places, &oom.moment));
        }
        let sentences = [verdict.request(quote), Some(words::shortfall(oom))];
        lines.extend(sentences.into_iter().flatten().flat_map(detail));
        if has_room {
            lines.extend(inventory::heap_line("  Heap then", &oom.moment));
        }
        let advice =
            oom.advice.as_deref().filter(|_| has_room).map(|it| format!("Try: {}", printable(it)));
        let sentences = [advice, verdict.aftermath(printable)];
        lines.extend(sentences.into_iter().flatten().flat_map(detail));
    }
    lines.extend(detail(verdict.basis(quote)));
    for doubt in verdict.doubts.iter().take(doubts) {
        lines.extend(detail(format!("Uncertain: {}.", doubt.sentence(printable, place))));
    }
    if verdict.doubts.len() > doubts {
        let more = words::counted(verdict.doubts.len() - doubts, "more doubt");
        lines.push(format!("  {more}: `report --format md` has them all."));
    }
    lines
}

impl Verdict {
    /// The lines that end a dry run.
    pub fn to_text(&self) -> String {
        const ALIVE_ROWS: usize = 5;
        const DOUBTS: usize = 10;
        join(&lines(self, &Places::of_origins(self.origins()), ALIVE_ROWS, DOUBTS, true))
    }

    pub(super) fn origins(&self) -> impl Iterator<Item = &OriginNames> {
        let of_oom = self.oom.iter().flat_map(|oom| {
            oom.moment.groups.iter().map(|group| &group.origin).chain([&oom.origin])
        });
        of_oom.chain(self.doubts.iter().map(|doubt| &doubt.origin))
    }
}
