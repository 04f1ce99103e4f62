//! Choices of wording and layout that need no browser, and so are tested natively.

pub mod axis;
pub mod evidence;
pub mod frames;
pub mod heap_layout;
pub mod lanes;
pub mod selection;
pub mod words;
pub mod zoom;

/// How many `--phase-N` colours the style sheet has.
const PHASE_COLOURS: usize = 7;

/// The CSS variable with the colour of the phase at `position` in the report.
pub fn phase_colour(position: usize) -> String {
    format!("--phase-{}", position % PHASE_COLOURS)
}

/// The CSS variable with the colour of a category; `None` is the unknown one.
pub fn category_colour(category: Option<&str>) -> String {
    let known = vramscope_shared::model::Category::ALL.map(|category| category.name());
    let name = category.filter(|name| known.contains(name)).unwrap_or("unknown");
    format!("--{}", name.replace(' ', "-"))
}
