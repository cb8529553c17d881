//! Which files of a crate use which. A name counts for the file that defines it, whatever re-exports lie between.
//!
//! It reads text and expands no macro, so it can't see a call of a method whose type the file never names.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fs;
use std::path::{Path, PathBuf};

use regex_lite::Regex;

/// Such as `a::b::C`. Those of modules start with `crate`.
type ItemPath = String;

struct Module {
    file: PathBuf,
    definitions: BTreeSet<String>,
    /// Each name that a `use` brings in, which may be `*`, with its path.
    imports: Vec<(String, ItemPath)>,
    /// All paths in its code, and those of its private imports.
    mentions: BTreeSet<ItemPath>,
}

pub struct Crate(BTreeMap<ItemPath, Module>);

impl Crate {
    /// Leaves out tests.
    pub fn read(src: &Path) -> Self {
        let (mut files, mut dirs) = (Vec::new(), vec![src.to_owned()]);
        while let Some(dir) = dirs.pop() {
            for path in fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path()) {
                if path.file_stem().is_some_and(|stem| stem == "tests") {
                    continue;
                } else if path.is_dir() {
                    dirs.push(path);
                } else if path.extension().is_some_and(|extension| extension == "rs") {
                    files.push((path.strip_prefix(src).unwrap().into(), fs::read_to_string(&path).unwrap()));
                }
            }
        }
        Self::parse(files)
    }

    pub fn parse(files: Vec<(PathBuf, String)>) -> Self {
        let [not_code, import, braces, definition, mention] = [
            r#"//.*|'\\?"'|(?s:"(?:[^"\\]|\\.)*"|#\[cfg\(test\)\]\nmod tests \{.*)"#,
            r"(pub(?:\(\w+\))? )?\buse ([^;]+);",
            r"([\w:]*)\{([^{}]*)\}",
            r"(?m)(?:^|; )(?:pub\S* )?(?:const |async )?(?:struct|enum|trait|type|fn|const|static) (\w+)",
            r"(?:fn )?\.?\w+(?:::\w+)*",
        ]
        .map(|pattern| Regex::new(pattern).unwrap());
        let parse = |(file, text): (PathBuf, String)| {
            let code = not_code.replace_all(&text, "");
            let body = import.replace_all(&code, "");
            let mut module = Module {
                definitions: definition.captures_iter(&code).map(|found| found[1].into()).collect(),
                imports: Vec::new(),
                mentions: mention.find_iter(&body).map(|found| found.as_str().into()).collect(),
                file,
            };
            for found in import.captures_iter(&code) {
                for item in flatten(&found[2], &braces).split(',').map(str::trim) {
                    let item = item.trim_end_matches("::self");
                    let (path, name) = item.split_once(" as ").unwrap_or((item, last_segment(item)));
                    module.imports.push((name.into(), path.into()));
                    module.mentions.extend(found.get(1).is_none().then(|| path.into()));
                }
            }
            let name = format!("crate/{}", module.file.with_extension("").display()).replace('/', "::");
            let is_parent = matches!(last_segment(&name), "mod" | "lib" | "main");
            (if is_parent { parent(&name).into() } else { name }, module)
        };
        Self(files.into_iter().map(parse).collect())
    }

    /// One circle for each file that is in one with a file of another folder, unless an earlier one shows it.
    pub fn circles(&self) -> Vec<String> {
        let uses: BTreeMap<_, _> = self.0.keys().map(|module| (&module[..], self.used_by(module))).collect();
        let (mut circles, mut shown) = (Vec::new(), BTreeSet::new());
        for (&from, to) in uses.iter().flat_map(|(from, used)| used.iter().map(move |&to| (from, to))) {
            if self.folder(from) != self.folder(to)
                && !(shown.contains(from) && shown.contains(to))
                && let Some(way_back) = shortest_path(&uses, to, from)
            {
                let file = |module: &&str| self.0[*module].file.display().to_string();
                circles.push([from].iter().chain(&way_back).map(file).collect::<Vec<_>>().join(" -> "));
                shown.extend(way_back);
            }
        }
        circles
    }

    /// `a.rs` is in the folder `a`, if there is one.
    fn folder<'a>(&self, module: &'a str) -> &'a str {
        if self.0.keys().any(|other| parent(other) == module) { module } else { parent(module) }
    }

    fn used_by(&self, module: &str) -> BTreeSet<&str> {
        let items = self.0[module].mentions.iter().filter_map(|path| self.resolve(module, path, 0));
        let modules = items.filter(|item| !self.0.contains_key(item));
        modules.filter_map(|item| Some(&self.0.get_key_value(parent(&item))?.0[..])).collect()
    }

    /// The full path of the module or top-level item that `path` means in `module`, if it is of this crate.
    fn resolve(&self, module: &str, path: &str, depth: u8) -> Option<ItemPath> {
        let mut found = module.to_owned();
        for segment in path.split("::") {
            let Some(scope) = self.0.get(&found) else { break };
            let child = format!("{found}::{segment}");
            found = match segment {
                "crate" => "crate".into(),
                "self" => found,
                "super" => parent(&found).into(),
                _ if self.0.contains_key(&child) || scope.definitions.contains(segment) => child,
                // Glob imports may lead in a circle.
                _ if depth == 4 => return None,
                _ => scope.imports.iter().find_map(|(name, path)| {
                    let path = (name == segment || name == "*").then(|| path.replace('*', segment))?;
                    self.resolve(&found, &path, depth + 1)
                })?,
            };
        }
        Some(found)
    }
}

/// Turns `a::{b, c}` into `a::b,a::c`.
fn flatten(tree: &str, braces: &Regex) -> String {
    let mut list = tree.to_owned();
    while let Some(found) = braces.captures(&list) {
        let items = found[2].split(',').map(str::trim).filter(|item| !item.is_empty());
        let items: Vec<_> = items.map(|item| format!("{}{item}", &found[1])).collect();
        list = list.replacen(&found[0], &items.join(","), 1);
    }
    list
}

fn shortest_path<'a>(
    edges: &BTreeMap<&'a str, BTreeSet<&'a str>>,
    from: &'a str,
    to: &str,
) -> Option<Vec<&'a str>> {
    let (mut paths, mut seen) = (VecDeque::from([vec![from]]), BTreeSet::from([from]));
    while let Some(path) = paths.pop_front() {
        let last = path[path.len() - 1];
        if last == to {
            return Some(path);
        }
        paths.extend(
            edges[last].iter().filter(|next| seen.insert(next)).map(|next| [&path[..], &[next]].concat()),
        );
    }
    None
}

fn parent(path: &str) -> &str {
    path.rsplit_once("::").map_or("", |(parent, _)| parent)
}

fn last_segment(path: &str) -> &str {
    path.rsplit("::").next().unwrap_or(path)
}
