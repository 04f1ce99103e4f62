//! The worker's side: it reads one file, keeps its analysis, and answers the page's questions.
//! Each file gets a new worker, so that its memory goes back when it is closed and a crash takes
//! nothing else with it.

mod blob_reader;
mod session;

use std::io::BufReader;

use wasm_bindgen::prelude::*;
use web_sys::{Blob, DedicatedWorkerGlobalScope, MessageEvent};

use self::blob_reader::BlobReader;
pub use self::session::Session;
use crate::protocol::{self, Reply};

/// Each read is a call into the browser, so they are few and large.
const READ_BYTES: usize = 4 << 20;

#[wasm_bindgen]
pub fn serve() {
    std::panic::set_hook(Box::new(|panic| send(&Reply::Failed(protocol::internal_error(panic)))));
    let mut session = None;
    let on_message = Closure::<dyn FnMut(MessageEvent)>::new(move |event: MessageEvent| {
        send(&handle(&mut session, event.data()).unwrap_or_else(Reply::Failed));
    });
    scope().set_onmessage(Some(on_message.into_js_value().unchecked_ref()));
}

fn handle(session: &mut Option<Session>, message: JsValue) -> Result<Reply, String> {
    if let Some(session) = session {
        return Ok(session.answer(protocol::decode(&message)?));
    }
    let file: Blob = message.unchecked_into();
    let reader = BlobReader::new(file, |done| send(&Reply::Progress(done)));
    let opened = session.insert(Session::open(BufReader::with_capacity(READ_BYTES, reader))?);
    Ok(Reply::Opened(Box::new(opened.outline())))
}

fn send(reply: &Reply) {
    // Posting a string cannot fail.
    let _ = scope().post_message(&protocol::encode(reply));
}

fn scope() -> DedicatedWorkerGlobalScope {
    js_sys::global().unchecked_into()
}
