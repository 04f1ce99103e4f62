//! What the user is looking at. It drives every view, and lives in the URL's fragment.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use vramscope_shared::model::Instant;
use vramscope_shared::order::gather;
use vramscope_shared::report::{DeviceReport, Moment};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum View {
    #[default]
    Overview,
    Timeline,
    Stacks,
    Heap,
    Origins,
    Releases,
    Steps,
    Diff,
    Ranks,
}

impl View {
    /// In the order of their tabs, and of the digits that choose them.
    pub const ALL: [Self; 9] = [
        Self::Overview,
        Self::Timeline,
        Self::Stacks,
        Self::Heap,
        Self::Origins,
        Self::Releases,
        Self::Steps,
        Self::Diff,
        Self::Ranks,
    ];

    pub fn title(self) -> String {
        format!("{self:?}")
    }

    pub fn slug(self) -> String {
        self.title().to_lowercase()
    }
}

/// The instant that the views show.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Focus {
    #[default]
    Peak,
    ReservedPeak,
    End,
    PhasePeak(String),
    /// A position among the device's out-of-memory events.
    OutOfMemory(usize),
    /// `time` is where it was picked, which in a quiet stretch is long after its last event.
    Instant {
        instant: Instant,
        time: u64,
    },
    /// What was allocated after `from`, and is alive at `to`. `times` are the ends as they were dragged.
    Outlived {
        from: Instant,
        to: Instant,
        times: (u64, u64),
    },
}

impl Focus {
    /// Whether other devices and runs can have one of their own.
    pub fn is_named(&self) -> bool {
        matches!(self, Self::Peak | Self::ReservedPeak | Self::End | Self::PhasePeak(_))
    }

    /// What is left of it in another run.
    pub fn or_peak(self) -> Self {
        if self.is_named() { self } else { Self::Peak }
    }

    /// Where the report holds it.
    pub fn moment_of<'a>(&self, device: &'a DeviceReport) -> Option<&'a Moment> {
        match self {
            Self::Peak => Some(&device.peak),
            Self::ReservedPeak => device.reserved_peak.as_ref(),
            Self::End => Some(&device.end),
            Self::PhasePeak(name) => {
                device.phases.iter().find(|it| it.name == *name).map(|it| &it.peak)
            }
            Self::OutOfMemory(position) => device.ooms.get(*position).map(|oom| &oom.moment),
            Self::Instant { .. } | Self::Outlived { .. } => None,
        }
    }

    pub fn to_text(&self) -> String {
        match self {
            Self::Peak => "peak".to_owned(),
            Self::ReservedPeak => "reserved".to_owned(),
            Self::End => "end".to_owned(),
            Self::PhasePeak(name) => format!("phase:{name}"),
            Self::OutOfMemory(position) => format!("oom:{position}"),
            Self::Instant { instant, time } => format!("event:{}-{time}", instant.0),
            Self::Outlived { from, to, times: (start, end) } => {
                format!("outlived:{}-{}-{start}-{end}", from.0, to.0)
            }
        }
    }

    pub fn from_text(text: &str) -> Option<Self> {
        let (kind, rest) = text.split_once(':').unwrap_or((text, ""));
        let instant = |number: u64| u32::try_from(number).ok().map(Instant);
        Some(match (kind, &numbers(rest)[..]) {
            ("peak", _) => Self::Peak,
            ("reserved", _) => Self::ReservedPeak,
            ("end", _) => Self::End,
            ("phase", _) => Self::PhasePeak(rest.to_owned()),
            ("oom", &[position]) => Self::OutOfMemory(position.try_into().ok()?),
            ("event", &[event, time]) => Self::Instant { instant: instant(event)?, time },
            ("outlived", &[from, to, start, end]) if from <= to && start <= end => {
                Self::Outlived { from: instant(from)?, to: instant(to)?, times: (start, end) }
            }
            _ => return None,
        })
    }
}

fn numbers(text: &str) -> Vec<u64> {
    text.split('-').map(|part| part.parse().ok()).collect::<Option<_>>().unwrap_or_default()
}

/// The zoom of Steps, and the chosen rows of Origins and Releases.
const OPTIONS_OF_ONE_FILE: [&str; 3] = ["steps", "origin", "release"];

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Selection {
    pub view: View,
    /// By its name in the list of files.
    pub file: Option<String>,
    /// The file that a diff sets before it.
    pub before: Option<String>,
    /// By default, the file's main one.
    pub device: Option<String>,
    pub focus: Focus,
    /// A position among the groups that are alive at the focus.
    pub row: usize,
    /// The ticks that the timeline is zoomed to.
    pub range: Option<(u64, u64)>,
    pub search: String,
    /// The choices of single views, such as what the timeline is stacked by.
    pub options: BTreeMap<String, String>,
}

impl Selection {
    /// With its `#`. What is as by default is left out.
    pub fn to_fragment(&self) -> String {
        let fields = [
            ("view", (self.view != View::default()).then(|| self.view.slug())),
            ("file", self.file.clone()),
            ("before", self.before.clone()),
            ("device", self.device.clone()),
            ("at", (self.focus != Focus::default()).then(|| self.focus.to_text())),
            ("row", (self.row > 0).then(|| self.row.to_string())),
            ("zoom", self.range.map(|(start, end)| format!("{start}-{end}"))),
            ("search", (!self.search.is_empty()).then(|| self.search.clone())),
        ];
        let mut fragment = form_urlencoded::Serializer::new(String::new());
        fragment.extend_pairs(fields.into_iter().filter_map(|(key, value)| Some((key, value?))));
        format!("#{}", fragment.extend_pairs(&self.options).finish())
    }

    /// What makes no sense counts as left out.
    pub fn from_fragment(fragment: &str) -> Self {
        let pairs = form_urlencoded::parse(fragment.trim_start_matches('#').as_bytes());
        let mut options: BTreeMap<String, String> = gather(pairs.into_owned());
        let mut take = |key: &str| options.remove(key);
        let view = take("view").and_then(|slug| View::ALL.into_iter().find(|it| it.slug() == slug));
        let range = take("zoom").and_then(|text| match numbers(&text)[..] {
            [start, end] if start < end => Some((start, end)),
            _ => None,
        });
        Self {
            view: view.unwrap_or_default(),
            file: take("file"),
            before: take("before"),
            device: take("device"),
            focus: take("at").and_then(|text| Focus::from_text(&text)).unwrap_or_default(),
            row: take("row").and_then(|text| text.parse().ok()).unwrap_or(0),
            range,
            search: take("search").unwrap_or_default(),
            options,
        }
    }

    /// Whether going from `other` to here is a step that Back undoes. Zooming and typing are not.
    pub fn is_a_step_from(&self, other: &Self) -> bool {
        let place = |it: &Self| (it.view, it.before.clone(), it.device.clone(), it.focus.clone());
        // The first file opens by itself.
        place(self) != place(other) || (other.file.is_some() && self.file != other.file)
    }

    /// For another file, in which this one's instants and rows mean nothing.
    pub fn for_file(&self, file: &str) -> Self {
        let Self { view, before, search, mut options, .. } = self.clone();
        options.retain(|key, _| !OPTIONS_OF_ONE_FILE.contains(&key.as_str()));
        Self { view, file: Some(file.to_owned()), before, search, options, ..Self::default() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_file_keeps_the_preferences_and_no_place() {
        let now = Selection::from_fragment("#view=steps&at=end&steps=1-9&origin=3&stack=tag");
        assert_eq!(now.for_file("b").to_fragment(), "#view=steps&file=b&stack=tag");
    }

    #[test]
    fn a_selection_survives_the_url() {
        let outlived = Focus::Outlived { from: Instant(1), to: Instant(2), times: (3, 4) };
        for focus in [Focus::PhasePeak("a:b&c=#é".into()), Focus::OutOfMemory(2), outlived] {
            let selection = Selection {
                view: View::Heap,
                file: Some("my run+1.vram".into()),
                focus,
                range: Some((5, 9)),
                search: "x y%".into(),
                options: [("by".into(), "module".into())].into(),
                ..Selection::default()
            };
            assert_eq!(Selection::from_fragment(&selection.to_fragment()), selection);
        }
        let nonsense = "#view=x&at=event:99999999999-1&zoom=9-5&row=-1";
        assert_eq!(Selection::from_fragment(nonsense), Selection::default());
    }
}
