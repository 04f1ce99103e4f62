//! Memory over time, and below it what is alive at the chosen instant.

use leptos::prelude::*;

use crate::page::document::Document;
use crate::page::groups::GroupTable;
use crate::page::moments::MomentList;
use crate::page::stack::Inspector;
use crate::page::timeline::TimelineView;

pub fn view(document: Document) -> impl IntoView {
    view! {
        <section class="panel over-time" aria-label="Memory over time">
            <TimelineView document />
        </section>
        <div class="details">
            <MomentList document />
            <GroupTable document />
            <Inspector document />
        </div>
    }
}
