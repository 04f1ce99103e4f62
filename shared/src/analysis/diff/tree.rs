//! One flame graph of two moments, in which a frame and its twin are one node.

use std::collections::{HashMap, HashSet};

use super::{Matcher, Pair};
use crate::report::{Flame, FlameBuilder, FlameKind, FlameShape, FlameStep, Moment, Report};

impl Matcher<'_> {
    /// Frames have the later run's paths and lines, if it has them.
    pub(super) fn flame(
        &self,
        moments: Pair<Option<&Moment>>,
        reports: Pair<&Report>,
        shape: FlameShape,
    ) -> Option<Flame> {
        if !(if shape.by_module { self.by_module } else { self.by_line }) {
            return None;
        }
        let [before, after] = [0, 1].map(|side| {
            let groups = moments[side].into_iter().flat_map(|it| &it.groups);
            let mut paths: Vec<_> =
                groups.map(|it| (shape.path(it, &reports[side].stacks), it.bytes)).collect();
            // Each format has its own names for operators and categories, or none.
            for (path, _) in paths.iter_mut().filter(|_| !self.same_format) {
                path.retain(|(_, kind)| *kind != FlameKind::Label);
            }
            let unlisted = moments[side].map(|it| it.unlisted_bytes).filter(|&bytes| bytes > 0);
            paths
                .extend(unlisted.map(|it| (vec![("not listed".to_owned(), FlameKind::Plain)], it)));
            paths
        });
        let is_frame = |step: &FlameStep| matches!(step.1, FlameKind::Own | FlameKind::Library);
        let later: HashSet<_> =
            after.iter().flat_map(|it| &it.0).filter(|it| is_frame(it)).collect();
        let twins: HashMap<_, _> =
            later.iter().map(|&it| (self.frames.key(1, &it.0), it)).collect();

        let mut builder = FlameBuilder::default();
        for (path, bytes) in &after {
            builder.add(path.iter().cloned(), *bytes, Some(0));
        }
        for (path, bytes) in &before {
            let steps = path.iter().map(|step| match twins.get(&self.frames.key(0, &step.0)) {
                Some(&twin) if is_frame(step) => twin.clone(),
                // Another line has its number now.
                _ if later.contains(step) => (format!("{} (before)", step.0), step.1),
                _ => step.clone(),
            });
            builder.add(steps, 0, Some(*bytes));
        }
        Some(builder.finish())
    }
}
