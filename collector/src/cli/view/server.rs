//! The viewer's web server. A capture is asked for by its position in the list, so no request ever
//! names a path on disk. Nothing is cached, so that reloading shows a run that was recorded anew.

use std::fs::File;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{io, thread};

use anyhow::anyhow;
use serde_json::json;
use vramscope_shared::report::SiteIndex;

use super::assets::{ASSETS, BINARY, INDEX};
use super::files::label;
use super::http::{self, Request, Response};

const CAPTURE_PREFIX: &str = "captures/";

pub struct Server {
    listener: TcpListener,
    address: SocketAddr,
    files: Arc<[PathBuf]>,
}

impl Server {
    /// Port 0 is any free one.
    pub fn bind(port: u16, files: Vec<PathBuf>) -> anyhow::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).map_err(|error| {
            let cause = match error.kind() {
                io::ErrorKind::AddrInUse => "is in use".to_owned(),
                kind => format!("cannot be used ({kind})"),
            };
            anyhow!("port {port} {cause}; choose another, or leave --port out for a free one")
        })?;
        Ok(Self { address: listener.local_addr()?, listener, files: files.into() })
    }

    pub fn url(&self) -> String {
        format!("http://{}/", self.address)
    }

    pub fn serve(&self) -> ! {
        loop {
            let files = Arc::clone(&self.files);
            let started = self.listener.accept().and_then(|(stream, _)| {
                // A conversation that fails means that the browser has gone, which is its right.
                let converse = move || http::converse(stream, |request| route(request, &files));
                thread::Builder::new().spawn(converse)
            });
            if started.is_err() {
                // Out of files or threads, until some connection ends.
                thread::sleep(Duration::from_millis(100));
            }
        }
    }
}

fn route(request: &Request, files: &[PathBuf]) -> Response {
    if !matches!(&request.hosts[..], [host] if is_loopback(host)) {
        return Response::refusal(
            "403 Forbidden",
            "vramscope answers only to 127.0.0.1 and localhost",
        );
    }
    if !["GET", "HEAD"].contains(&request.method.as_str()) {
        return Response::refusal("405 Method Not Allowed", "only GET and HEAD");
    }
    let name = match request.path.strip_prefix('/') {
        Some("") => INDEX,
        name => name.unwrap_or_default(),
    };
    let position =
        name.strip_prefix(CAPTURE_PREFIX).and_then(|number| number.parse::<usize>().ok());
    if let Some(file) = position.and_then(|position| files.get(position)) {
        capture(file)
    } else if let Some(asset) = ASSETS.iter().find(|asset| asset.name == name) {
        Response::bytes(asset.media_type, asset.bytes)
    } else if name == SiteIndex::FILE {
        list(files)
    } else {
        not_found()
    }
}

/// Another site can point its own name at 127.0.0.1, but the browser then sends that name. Any port
/// will do, since an SSH tunnel may listen on another.
fn is_loopback(host: &str) -> bool {
    let name = match host.rsplit_once(':') {
        Some((name, port)) if port.parse::<u16>().is_ok() => name,
        _ => host,
    };
    ["127.0.0.1", "localhost", "[::1]"].iter().any(|known| name.eq_ignore_ascii_case(known))
}

fn list(files: &[PathBuf]) -> Response {
    let entries = files.iter().enumerate().map(|(position, file)| {
        json!({"name": label(file, files), "url": format!("{CAPTURE_PREFIX}{position}")})
    });
    Response::bytes("application/json", entries.collect::<serde_json::Value>().to_string())
}

fn capture(path: &Path) -> Response {
    match File::open(path).and_then(|file| Ok((file.metadata()?.len(), file))) {
        Ok((length, file)) => Response::stream(BINARY, length, file),
        Err(error) if error.kind() == io::ErrorKind::NotFound => not_found(),
        Err(error) => Response::refusal("500 Internal Server Error", &error.to_string()),
    }
}

fn not_found() -> Response {
    Response::refusal("404 Not Found", "not found")
}
