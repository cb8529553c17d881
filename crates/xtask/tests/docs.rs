//! Every relative link in the Markdown files leads to a file, and to a heading if it names one.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use percent_encoding::percent_decode_str;
use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};
use regex_lite::Regex;

#[derive(Default)]
struct Page {
    links: Vec<String>,
    anchors: BTreeSet<String>,
}

impl Page {
    fn read(path: &Path) -> Self {
        let html_link = Regex::new(r#"\b(?:href|src)="([^"]*)""#).unwrap();
        let (mut page, mut heading) = (Self::default(), None);
        for event in Parser::new_ext(&fs::read_to_string(path).unwrap(), Options::ENABLE_TABLES) {
            match event {
                Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                    page.links.push(dest_url.into_string());
                }
                Event::Html(html) | Event::InlineHtml(html) => {
                    page.links.extend(html_link.captures_iter(&html).map(|found| found[1].to_owned()));
                }
                Event::Start(Tag::Heading { .. }) => heading = Some(String::new()),
                Event::Text(text) | Event::Code(text) => heading.iter_mut().for_each(|it| it.push_str(&text)),
                Event::End(TagEnd::Heading(_)) => page.add_heading(&heading.take().unwrap()),
                _ => {}
            }
        }
        page
    }

    /// Names its anchor as GitHub does.
    fn add_heading(&mut self, text: &str) {
        let is_kept = |c: &char| c.is_alphanumeric() || matches!(c, '-' | '_');
        let slug: String = text.to_lowercase().replace(' ', "-").chars().filter(is_kept).collect();
        let (mut anchor, mut repeats) = (slug.clone(), 0);
        while !self.anchors.insert(anchor) {
            repeats += 1;
            anchor = format!("{slug}-{repeats}");
        }
    }
}

fn read_pages(dir: &Path, pages: &mut BTreeMap<PathBuf, Page>) {
    for entry in fs::read_dir(dir).unwrap().map(Result::unwrap) {
        let (path, name) = (entry.path(), entry.file_name());
        if entry.file_type().unwrap().is_dir() {
            if ![".git", "target", "node_modules"].iter().any(|skipped| name == *skipped) {
                read_pages(&path, pages);
            }
        } else if path.extension().is_some_and(|extension| extension == "md") {
            pages.insert(path.clone(), Page::read(&path));
        }
    }
}

/// Each as `page: link`.
fn broken_links(root: &Path) -> Vec<String> {
    let (root, mut pages) = (root.canonicalize().unwrap(), BTreeMap::new());
    read_pages(&root, &mut pages);
    assert!(pages.contains_key(&root.join("README.md")), "{} has no README", root.display());
    let resolves = |from: &Path, link: &str| {
        let link = percent_decode_str(link).decode_utf8_lossy();
        let (file, anchor) = link.split_once('#').unwrap_or((&link, ""));
        let target = if file.is_empty() { from.to_owned() } else { from.with_file_name(file) };
        let Ok(target) = target.canonicalize() else { return false };
        target.starts_with(&root)
            && (anchor.is_empty() || pages.get(&target).is_some_and(|page| page.anchors.contains(anchor)))
    };
    let mut broken = Vec::new();
    for (path, page) in &pages {
        let relative = page.links.iter().filter(|link| !link.contains("://") && !link.starts_with("mailto:"));
        let name = path.strip_prefix(&root).unwrap().display();
        broken.extend(relative.filter(|link| !resolves(path, link)).map(|link| format!("{name}: {link}")));
    }
    broken
}

#[test]
fn every_relative_link_resolves() {
    let broken = broken_links(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../.."));
    assert!(broken.is_empty(), "these links lead nowhere:\n{}", broken.join("\n"));
}

#[test]
fn a_missing_file_or_heading_is_found() {
    let root = tempfile::tempdir().unwrap();
    fs::create_dir(root.path().join("docs")).unwrap();
    let readme =
        "[a](docs/a.md#the-set-command-1) [b](docs/a.md#get) `[c](code.md)` [d](https://example.com)";
    fs::write(root.path().join("README.md"), readme).unwrap();
    let page = "# The `SET` command\n## The SET command?\n[a](#the-set-command) [b](../README.md) [c](b.md)\n\n\
                <img src=\"gone.svg\">";
    fs::write(root.path().join("docs/a.md"), page).unwrap();
    assert_eq!(
        broken_links(root.path()),
        ["README.md: docs/a.md#get", "docs/a.md: b.md", "docs/a.md: gone.svg"]
    );
}
