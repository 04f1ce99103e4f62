//! What is alive at the focus: as a tree, as single allocations, and by address.

use serde::{Deserialize, Serialize};
use vramscope_shared::analysis::{Alive, HeapMap, Member};
use vramscope_shared::report::{Flame, FlameShape, Moment, Search, Stacks};

use super::Question;
use crate::protocol::Focus;
use crate::worker::Session;

/// How many allocations an opened group lists.
const MOST_MEMBERS: usize = 2_000;

/// The part of the selection that decides the rows of a [`Sight`](crate::protocol::Sight).
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Spot {
    pub device: String,
    pub focus: Focus,
    pub search: String,
}

impl Spot {
    /// For each row, its position among all of the moment's groups.
    fn rows(&self, moment: &Moment, stacks: &Stacks) -> Vec<usize> {
        let search = Search::new(&self.search);
        (0..moment.groups.len())
            .filter(|&at| search.matches_group(&moment.groups[at], stacks))
            .collect()
    }

    fn locate(&self, session: &mut Session) -> Option<(Alive, Vec<usize>)> {
        let (moment, stacks) = session.moment(&self.device, &self.focus)?;
        let made_after = match self.focus {
            Focus::Outlived { from, .. } => Some(from),
            _ => None,
        };
        let rows = self.rows(&moment, stacks.as_ref().unwrap_or(&session.report.stacks));
        Some((Alive { at: moment.instant, made_after }, rows))
    }
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct FlameAt(pub Spot, pub FlameShape);

impl Question for FlameAt {
    type Answer = Flame;

    fn answer(self, session: &mut Session) -> Flame {
        let Self(spot, shape) = self;
        let Some((moment, stacks)) = session.moment(&spot.device, &spot.focus) else {
            return Flame::of(&[], 0, &Stacks::default(), shape);
        };
        let stacks = stacks.as_ref().unwrap_or(&session.report.stacks);
        let moment = Search::new(&spot.search).narrow(moment, stacks);
        Flame::of(&moment.groups, moment.unlisted_bytes, stacks, shape)
    }
}

/// Of the group in a row, which the answer repeats.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct MembersAt(pub Spot, pub usize);

impl Question for MembersAt {
    type Answer = (usize, Vec<Member>);

    fn answer(self, session: &mut Session) -> Self::Answer {
        let Self(spot, row) = self;
        let members = spot.locate(session).and_then(|(alive, rows)| {
            Some(session.analysis.members(&spot.device, alive, *rows.get(row)?, MOST_MEMBERS))
        });
        (row, members.unwrap_or_default())
    }
}

/// The groups of its spans are rows. It is empty where the source has no addresses.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct HeapAt(pub Spot);

impl Question for HeapAt {
    type Answer = HeapMap;

    fn answer(self, session: &mut Session) -> HeapMap {
        let Some((alive, rows)) = self.0.locate(session) else { return HeapMap::default() };
        let mut map = session.analysis.heap_map(&self.0.device, alive).unwrap_or_default();
        for span in &mut map.spans {
            span.group = span.group.and_then(|position| rows.binary_search(&position).ok());
        }
        map
    }
}
