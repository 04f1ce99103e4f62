//! What each thread remembers: its open tags, and the ids of the names that it used last, so that
//! the hot path neither hashes a name nor takes the tables' lock.

use std::cell::RefCell;

use vramscope_shared::model::{
    Device, DeviceId, Origin, OriginId, Placement, PlacementId, StringId, Tables,
};

use super::tracker::Inner;

const REMEMBERED: usize = 16;

#[derive(Clone, Copy)]
pub struct Names<'a> {
    pub device: &'a str,
    pub kind: Option<&'a str>,
    pub operation: Option<&'a str>,
}

#[derive(Clone, Copy)]
pub struct Ids {
    pub device: DeviceId,
    pub placement: PlacementId,
    /// With the thread's tag, and no stack.
    pub origin: OriginId,
}

struct Remembered {
    tracker: u64,
    tag: Option<StringId>,
    device: Box<str>,
    kind: Option<Box<str>>,
    operation: Option<Box<str>>,
    ids: Ids,
}

struct OpenTag {
    tracker: u64,
    token: u64,
    name: StringId,
}

struct State {
    tags: Vec<OpenTag>,
    tokens: u64,
    /// The newest last.
    recent: Vec<Remembered>,
}

thread_local! {
    static STATE: RefCell<State> =
        const { RefCell::new(State { tags: Vec::new(), tokens: 0, recent: Vec::new() }) };
}

/// `None` while the thread is being torn down, when its destructors may still free and allocate.
#[inline]
fn with<T>(work: impl FnOnce(&mut State) -> T) -> Option<T> {
    STATE.try_with(|state| Some(work(&mut *state.try_borrow_mut().ok()?))).ok().flatten()
}

impl State {
    #[inline]
    fn tag(&self, tracker: &Inner) -> Option<StringId> {
        self.tags.iter().rfind(|tag| tag.tracker == tracker.id).map(|tag| tag.name)
    }

    #[cold]
    fn learn(&mut self, tracker: &Inner, names: Names, tag: Option<StringId>) -> Ids {
        let ids = intern(tracker, names, tag);
        if self.recent.len() == REMEMBERED {
            self.recent.remove(0);
        }
        self.recent.push(Remembered {
            tracker: tracker.id,
            tag,
            device: names.device.into(),
            kind: names.kind.map(Box::from),
            operation: names.operation.map(Box::from),
            ids,
        });
        ids
    }
}

#[inline]
pub fn ids(tracker: &Inner, names: Names) -> Ids {
    let recall = |state: &mut State| {
        let tag = state.tag(tracker);
        let known = state.recent.iter().rfind(|it| {
            (it.tracker, it.tag) == (tracker.id, tag)
                && same_if_any(it.operation.as_deref(), names.operation)
                && same_if_any(it.kind.as_deref(), names.kind)
                && same(&it.device, names.device)
        });
        known.map(|it| it.ids).unwrap_or_else(|| state.learn(tracker, names, tag))
    };
    with(recall).unwrap_or_else(|| intern(tracker, names, None))
}

#[inline]
pub fn device(tracker: &Inner, device: &str) -> DeviceId {
    let recall = |state: &mut State| {
        let known =
            state.recent.iter().rfind(|it| it.tracker == tracker.id && same(&it.device, device));
        known.map(|it| it.ids.device)
    };
    let names = Names { device, kind: None, operation: None };
    with(recall).flatten().unwrap_or_else(|| ids(tracker, names).device)
}

/// `==`, without its call into the C library for the short names that are usual.
#[inline(always)]
fn same(first: &str, second: &str) -> bool {
    #[inline(always)]
    fn ends<const N: usize>(text: &str) -> (Option<&[u8; N]>, Option<&[u8; N]>) {
        (text.as_bytes().first_chunk(), text.as_bytes().last_chunk())
    }
    match first.len() {
        length if length != second.len() => false,
        2..4 => ends::<2>(first) == ends(second),
        4..8 => ends::<4>(first) == ends(second),
        8..=16 => ends::<8>(first) == ends(second),
        _ => first == second,
    }
}

#[inline(always)]
fn same_if_any(first: Option<&str>, second: Option<&str>) -> bool {
    first.zip(second).map_or(first.is_none() == second.is_none(), |(a, b)| same(a, b))
}

/// The innermost that is open.
pub fn tag(tracker: &Inner) -> Option<StringId> {
    with(|state| state.tag(tracker)).flatten()
}

/// Returns a token for [`close_tag`].
pub fn open_tag(tracker: &Inner, name: StringId) -> Option<u64> {
    with(|state| {
        state.tokens += 1;
        state.tags.push(OpenTag { tracker: tracker.id, token: state.tokens, name });
        state.tokens
    })
}

pub fn close_tag(token: u64) {
    with(|state| state.tags.retain(|tag| tag.token != token));
}

#[cold]
fn intern(tracker: &Inner, names: Names, tag: Option<StringId>) -> Ids {
    let tables: &mut Tables = &mut tracker.recorder.tables();
    let known = tables.find_device(names.device);
    let device = known.unwrap_or_else(|| tables.devices.intern(Device::new(names.device)));
    let [kind, operation] = [names.kind, names.operation].map(|name| Some(tables.string(name?)));
    let origin = Origin { tag, operation, ..Origin::default() };
    let placement = tables.placements.intern(Placement { kind, ..Placement::on(device) });
    Ids { device, placement, origin: tables.origins.intern(origin) }
}

#[cfg(test)]
mod tests {
    #[test]
    fn names_that_differ_in_any_one_byte_are_not_the_same() {
        for length in 0..20 {
            let name = "a".repeat(length);
            assert!(super::same(&name, &name.clone()) && !super::same(&name, &format!("{name}a")));
            for at in 0..length {
                assert!(!super::same(&name, &format!("{}b{}", &name[..at], &name[at + 1..])));
            }
        }
    }
}
