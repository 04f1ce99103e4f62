//! Finds rows by module, tag, file or function.

use super::{Group, Moment, OriginNames, Stacks};

/// Every word must be part of some name, in any letter case. With no words, everything matches.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Search(Vec<String>);

impl Search {
    pub fn new(text: &str) -> Self {
        Self(text.split_whitespace().map(str::to_lowercase).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn matches<'a>(&self, names: impl IntoIterator<Item = &'a str>) -> bool {
        self.is_empty() || {
            let names: Vec<String> = names.into_iter().map(str::to_lowercase).collect();
            self.0.iter().all(|word| names.iter().any(|name| name.contains(word)))
        }
    }

    /// The frames of its stack count too.
    pub fn matches_origin(&self, origin: &OriginNames, stacks: &Stacks) -> bool {
        self.matches(names_of(origin, stacks))
    }

    /// `own` are further names, which the origin does not have.
    pub fn matches_origin_with<'a>(
        &self,
        origin: &'a OriginNames,
        stacks: &'a Stacks,
        own: impl Iterator<Item = &'a str>,
    ) -> bool {
        self.matches(names_of(origin, stacks).chain(own))
    }

    pub fn matches_group(&self, group: &Group, stacks: &Stacks) -> bool {
        let own = group.modules.iter().chain(&group.tensor_tag).chain(&group.category);
        self.matches(names_of(&group.origin, stacks).chain(own.map(String::as_str)))
    }

    /// Leaves the totals, and drops the groups that do not match and the bytes that have no name.
    pub fn narrow(&self, mut moment: Moment, stacks: &Stacks) -> Moment {
        moment.groups.retain(|group| self.matches_group(group, stacks));
        if !self.is_empty() {
            moment.unlisted_bytes = 0;
        }
        moment
    }
}

fn names_of<'a>(origin: &'a OriginNames, stacks: &'a Stacks) -> impl Iterator<Item = &'a str> {
    let OriginNames { module, tag, operation, location, site, stack, .. } = origin;
    let frames = stack.iter().filter_map(|key| stacks.frames.get(key)).flatten();
    [module, tag, operation, location, site].into_iter().flatten().chain(frames).map(String::as_str)
}
