//! Where files come from: beside the page, inside it, or from the user's disk.

use leptos::prelude::window;
use serde::Deserialize;
use vramscope_shared::report::{SiteIndex, SiteRun, printable};
use wasm_bindgen::JsCast;
use wasm_bindgen_futures::JsFuture;
use web_sys::{Blob, File, Response};

const EXAMPLE: &str = "example.vram";
const UNREACHABLE: &str = "cannot be fetched; is its server still running?";

#[derive(Deserialize)]
struct Served {
    name: String,
    url: String,
}

#[derive(Clone, PartialEq)]
pub struct Entry {
    /// No other entry has it.
    pub name: String,
    pub source: Source,
}

#[derive(Clone, PartialEq)]
pub enum Source {
    Served(String),
    Local(Blob),
}

impl Entry {
    pub fn new(name: &str, source: Source) -> Self {
        Self { name: printable(name), source }
    }

    pub fn example() -> Self {
        Self::new(EXAMPLE, Source::Served(EXAMPLE.to_owned()))
    }

    pub async fn blob(&self) -> Result<Blob, String> {
        match &self.source {
            Source::Local(file) => Ok(file.clone()),
            Source::Served(url) => {
                let body = fetch(url).await?.blob().map_err(|_| UNREACHABLE)?;
                Ok(JsFuture::from(body).await.map_err(|_| UNREACHABLE)?.unchecked_into())
            }
        }
    }
}

async fn fetch(url: &str) -> Result<Response, String> {
    let response = JsFuture::from(window().fetch_with_str(url)).await.map_err(|_| UNREACHABLE)?;
    let response: Response = response.unchecked_into();
    match response.status() {
        200 => Ok(response),
        404 => Err("no such file".to_owned()),
        status => Err(format!("the server cannot read it (HTTP {status})")),
    }
}

/// The capture that a one-file page has inside it.
pub fn packed() -> Option<Entry> {
    let file: File = window().get("packedCapture")?.dyn_into().ok()?;
    Some(Entry::new(&file.name(), Source::Local(file.into())))
}

/// The files that come with the page, and on a site the rows of its index.
pub async fn served() -> (Vec<Entry>, Vec<SiteRun>) {
    if let Some(entry) = packed() {
        return (vec![entry], Vec::new());
    }
    let list = async {
        // A plain file server lets the browser keep a list to which runs have been added since.
        let url = format!("{}?{}", SiteIndex::FILE, js_sys::Date::now());
        JsFuture::from(fetch(&url).await.ok()?.text().ok()?).await.ok()?.as_string()
    };
    let list = list.await.unwrap_or_default();
    let entry = |name: &str, url: &str| Entry::new(name, Source::Served(url.to_owned()));
    if let Ok(SiteIndex { runs, .. }) = serde_json::from_str(&list) {
        // Two runs may share a capture, and an entry is known by its source.
        let own = |run: &SiteRun| entry(&run.name, &format!("{}#{}", run.url, run.id));
        return (runs.iter().rev().map(own).collect(), runs);
    }
    let files: Vec<Served> = serde_json::from_str(&list).unwrap_or_default();
    (files.iter().map(|file| entry(&file.name, &file.url)).collect(), Vec::new())
}
