//! A table that fits the width of a screen. Figures keep their width, and names share what is left.

use super::places::Place;
use super::width::{SCREEN_WIDTH, elide, width};
use crate::order::Order;
use crate::report::printable;

const GAP: &str = "  ";

pub enum Column {
    /// Aligned right, and never cut.
    Figure(&'static str),
    Name(&'static str),
}

pub enum Cell {
    Text(String),
    Place(Place),
    /// Text that runs on through the columns to its right. It must end its row.
    Spanning(String),
}

impl Cell {
    pub fn text(text: impl AsRef<str>) -> Self {
        Self::Text(printable(text.as_ref()))
    }

    pub fn empty() -> Self {
        Self::Text(String::new())
    }

    fn width(&self) -> usize {
        match self {
            Self::Text(text) => width(text),
            Self::Place(place) => place.width(),
            Self::Spanning(_) => 0,
        }
    }

    /// The width below which it loses something that matters.
    fn least_width(&self) -> usize {
        match self {
            Self::Place(place) => place.least_width(),
            _ => self.width(),
        }
    }
}

/// The heading and the rows as indented lines. A column with nothing in it is left out.
pub fn render(columns: &[Column], rows: &[Vec<Cell>]) -> Vec<String> {
    let heading: Vec<Cell> = columns.iter().map(|column| Cell::text(column.title())).collect();
    let widths = share_width(columns, rows);
    let lines = [&heading].into_iter().chain(rows).map(|row| render_row(columns, &widths, row));
    lines.collect()
}

impl Column {
    fn title(&self) -> &'static str {
        let (Self::Figure(title) | Self::Name(title)) = self;
        title
    }
}

/// Figures are served first, then what matters of each name, then the rest of the names.
fn share_width(columns: &[Column], rows: &[Vec<Cell>]) -> Vec<usize> {
    let widest = |measure: fn(&Cell) -> usize| -> Vec<usize> {
        let of_column = |(index, column): (usize, &Column)| {
            let widest = rows.iter().filter_map(|row| row.get(index)).map(measure).max();
            widest.filter(|&widest| widest > 0).map_or(0, |widest| widest.max(column.title().len()))
        };
        columns.iter().enumerate().map(of_column).collect()
    };
    let (least, whole) = (widest(Cell::least_width), widest(Cell::width));
    let mut widths: Vec<usize> = (columns.iter().zip(&whole))
        .map(|(column, &whole)| if matches!(column, Column::Figure(_)) { whole } else { 0 })
        .collect();
    let gaps = GAP.len() * whole.iter().filter(|&&whole| whole > 0).count();
    for wanted in [least, whole] {
        let room = SCREEN_WIDTH.saturating_sub(gaps + widths.iter().sum::<usize>());
        widen(&mut widths, &wanted, room);
    }
    widths
}

/// Columns that lack little get all of it, and the others equal parts of what is left of `room`.
fn widen(widths: &mut [usize], wanted: &[usize], mut room: usize) {
    let mut lacks: Vec<(usize, usize)> = (0..widths.len())
        .map(|index| (wanted[index].saturating_sub(widths[index]), index))
        .collect();
    lacks.order();
    for (served, &(lack, index)) in lacks.iter().enumerate() {
        let given = lack.min(room / (lacks.len() - served));
        widths[index] += given;
        room -= given;
    }
}

fn render_row(columns: &[Column], widths: &[usize], row: &[Cell]) -> String {
    let mut line = String::new();
    for ((column, &room), cell) in columns.iter().zip(widths).zip(row) {
        let text = match cell {
            Cell::Spanning(text) => text.clone(),
            _ if room == 0 => continue,
            Cell::Text(text) => elide(text, room),
            Cell::Place(place) => place.fit(room),
        };
        let padding = " ".repeat(room.saturating_sub(width(&text)));
        line.extend(match column {
            Column::Figure(_) => [GAP, &padding, &text],
            Column::Name(_) => [GAP, &text, &padding],
        });
    }
    line.trim_end().to_owned()
}
