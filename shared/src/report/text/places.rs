//! Shortens `path:line in function` to fit a line or a column.
//!
//! The file's name and the line matter most, then the function, then the folders. Paths are of the
//! machine that made the capture, so both kinds of separator count on every system.

use std::collections::{BTreeMap, BTreeSet};

use super::width::{elide, width};
use crate::report::{Moment, OriginNames, Report, printable};

const SEPARATORS: [char; 2] = ['/', '\\'];

/// A frame, split so that its parts can give way one by one. The parts are printable.
#[derive(Clone)]
pub struct Place {
    path: String,
    /// With its colon.
    line: String,
    function: Option<String>,
}

impl Place {
    pub fn new(frame: &str) -> Self {
        let (path, line, function) = split(frame);
        Self::from_parts(path, line, function)
    }

    fn from_parts(path: &str, line: &str, function: Option<&str>) -> Self {
        let path = if function.is_some() { printable(path) } else { without_signature(path) };
        Self { path, line: line.to_owned(), function: function.map(without_signature) }
    }

    /// The width at which nothing is left out.
    pub fn width(&self) -> usize {
        width(&self.with_path(&self.path))
    }

    /// The width of the file's name and the line.
    pub fn least_width(&self) -> usize {
        width(last_components(&self.path, 1)) + self.line.len()
    }

    pub fn fit(&self, room: usize) -> String {
        let cut_paths = (self.path.match_indices(SEPARATORS))
            .map(|(start, _)| format!("…{}", &self.path[start..]));
        let name = last_components(&self.path, 1);
        let mut paths = [self.path.clone()].into_iter().chain(cut_paths).chain([name.to_owned()]);
        if let Some(path) = paths.find(|path| width(&self.with_path(path)) <= room) {
            return self.with_path(&path);
        }
        // A function cut to a few letters says nothing.
        const SHORTEST_FUNCTION: usize = 9;
        let position = format!("{name}{}", self.line);
        match (&self.function, room.checked_sub(width(&position) + " in ".len())) {
            (Some(function), Some(left)) if left >= SHORTEST_FUNCTION => {
                format!("{position} in {}", elide(function, left))
            }
            _ => elide(&position, room),
        }
    }

    fn with_path(&self, path: &str) -> String {
        match &self.function {
            Some(function) => format!("{path}{} in {function}", self.line),
            None => format!("{path}{}", self.line),
        }
    }
}

/// `train.py:7 in main`, for a sentence.
pub fn short(frame: &str) -> String {
    let place = Places(BTreeMap::new()).short(frame);
    place.with_path(&place.path)
}

/// The path, `:line` and function of a frame. A bare native name counts as a path.
pub fn split(frame: &str) -> (&str, &str, Option<&str>) {
    let numbered = frame.match_indices(" in ").find_map(|(start, separator)| {
        let (path, line) = frame[..start].rsplit_once(':')?;
        line.parse::<u32>().ok()?;
        Some((path, &frame[path.len()..start], Some(&frame[start + separator.len()..])))
    });
    let unnumbered = || frame.split_once(" in ").map(|(path, function)| (path, "", Some(function)));
    numbered.or_else(unnumbered).unwrap_or((frame, "", None))
}

/// A C++ function's name without its parameters, which are most of its length.
fn without_signature(function: &str) -> String {
    let function = function.replace("(anonymous namespace)::", "");
    let name = function.split(['(', '<']).next().filter(|name| name.contains("::"));
    printable(name.unwrap_or(&function))
}

fn last_components(path: &str, count: usize) -> &str {
    let separator = path.rmatch_indices(SEPARATORS).nth(count - 1);
    separator.map_or(path, |(start, _)| &path[start + 1..])
}

/// The paths of a report by file name, to tell apart those that share one.
pub struct Places<'a>(BTreeMap<&'a str, BTreeSet<&'a str>>);

impl<'a> Places<'a> {
    pub fn new(report: &'a Report) -> Self {
        let moments = report.devices.iter().flat_map(|device| {
            let phases = device.phases.iter().map(|phase| &phase.peak);
            [&device.peak, &device.end].into_iter().chain(phases)
        });
        let origins = moments.flat_map(|moment: &Moment| &moment.groups).map(|group| &group.origin);
        Self::of_origins(origins.chain(report.verdict.iter().flat_map(|verdict| verdict.origins())))
    }

    pub fn of_origins(origins: impl Iterator<Item = &'a OriginNames>) -> Self {
        Self::of_frames(origins.flat_map(|origin| [&origin.location, &origin.site]).flatten())
    }

    pub fn of_frames(frames: impl Iterator<Item = &'a String>) -> Self {
        let mut by_name = BTreeMap::<_, BTreeSet<_>>::new();
        for frame in frames {
            let (path, ..) = split(frame);
            by_name.entry(last_components(path, 1)).or_default().insert(path);
        }
        Self(by_name)
    }

    /// `frame` with only the folders that are needed to know its file.
    pub fn short(&self, frame: &str) -> Place {
        let (path, line, function) = split(frame);
        let name = last_components(path, 1);
        let is_unique = |count: usize| {
            let mut others = self.0.get(name).into_iter().flatten().filter(|&&other| other != path);
            others.all(|other| last_components(other, count) != last_components(path, count))
        };
        // `__init__.py` and `__main__.py` are named by their folder.
        let least = if name.starts_with("__") { 2 } else { 1 };
        let count = (least..=path.split(SEPARATORS).count()).find(|&count| is_unique(count));
        let path = count.map_or(path, |count| last_components(path, count));
        Place::from_parts(path, line, function)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn folders_give_way_first_and_the_line_last() {
        let place = Place::new("/srv/jobs/llm/train.py:120 in accumulate_gradients");
        assert_eq!(
            [60, 45, 37, 28, 20, 9].map(|room| place.fit(room)),
            [
                "/srv/jobs/llm/train.py:120 in accumulate_gradients",
                "…/llm/train.py:120 in accumulate_gradients",
                "train.py:120 in accumulate_gradients",
                "train.py:120 in accum…dients",
                "train.py:120",
                "trai…:120",
            ]
        );
    }

    #[test]
    fn a_windows_path_is_cut_at_its_backslashes() {
        let place = Place::new(r"C:\Work in progress\llm\train.py:7 in <module>");
        assert_eq!(place.fit(30), r"…\llm\train.py:7 in <module>");
    }

    #[test]
    fn a_native_function_loses_its_parameters() {
        let bare = "torch::(anonymous namespace)::clone<float>(at::Tensor const&)";
        assert_eq!(Place::new(bare).fit(80), "torch::clone");
        assert_eq!(Place::new("/src/Sum.cpp in at::sum(long)").fit(18), "Sum.cpp in at::sum");
    }

    #[test]
    fn files_of_one_name_keep_the_folders_that_differ() {
        let paths = BTreeSet::from(["/a/vae/src/model.py", "/a/unet/src/model.py"]);
        let places = Places(BTreeMap::from([("model.py", paths)]));
        let short = |frame| places.short(frame).fit(80);
        assert_eq!(short("/a/vae/src/model.py:1 in f"), "vae/src/model.py:1 in f");
        assert_eq!(short("/a/vae/src/train.py:1 in f"), "train.py:1 in f");
        assert_eq!(short("/a/vae/__init__.py:1 in f"), "vae/__init__.py:1 in f");
    }
}
