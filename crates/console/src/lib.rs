//! The web console: the files in `web/`, served as they are written. `docs/internals/console.md` has a map.

use include_dir::{Dir, include_dir};

static WEB: Dir = include_dir!("$CARGO_MANIFEST_DIR/web");

/// Only the console's own files run, and no string can become markup. The one request that may leave
/// the node asks whether another node is up.
pub const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; \
    img-src 'self'; connect-src 'self' *:*/healthz; base-uri 'none'; form-action 'none'; \
    frame-ancestors 'none'; require-trusted-types-for 'script'";

pub struct File {
    /// The path of its URL.
    pub path: String,
    pub content_type: &'static str,
    pub content: &'static [u8],
}

pub fn files() -> impl Iterator<Item = File> {
    let nested = WEB.dirs().flat_map(Dir::files);
    WEB.files().chain(nested).filter_map(|file| {
        let content_type = match file.path().extension()?.to_str()? {
            "html" => "text/html; charset=utf-8",
            "js" => "text/javascript; charset=utf-8",
            "css" => "text/css; charset=utf-8",
            "svg" => "image/svg+xml",
            _ => return None,
        };
        let path = match file.path().to_str()? {
            "index.html" => "/".to_owned(),
            path => format!("/console/{path}"),
        };
        Some(File { path, content_type, content: file.contents() })
    })
}
