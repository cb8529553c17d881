//! Compiles Lua 5.1.5 from the sources in `lua-src`, with the files in `patches` applied in order.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::{env, fs};

use diffy::patch_set::{ParseOptions, PatchSet};

fn main() {
    println!("cargo:rerun-if-changed=build");
    let sources = copy_sources();
    for patch in files_in(Path::new("build/patches"), "patch") {
        apply(&patch, &sources).unwrap_or_else(|error| panic!("{}: {error}", patch.display()));
    }
    // Unbundled, it is linked after `mlua`, which calls it.
    cc::Build::new()
        .files(files_in(&sources, "c"))
        .define("LUA_USE_POSIX", None)
        .warnings(false)
        .link_lib_modifier("-bundle")
        .compile("lua");
}

/// Sorted by name.
fn files_in(dir: &Path, extension: &str) -> Vec<PathBuf> {
    let files = fs::read_dir(dir).and_then(|files| files.map(|file| Ok(file?.path())).collect());
    let mut files: Vec<PathBuf> = files.expect("the directory can be listed");
    files.retain(|path| path.extension().is_some_and(|found| found == extension));
    files.sort();
    files
}

fn apply(patch: &Path, sources: &Path) -> Result<(), Box<dyn Error>> {
    for file in PatchSet::parse(fs::read_to_string(patch)?.as_str(), ParseOptions::unidiff()) {
        let file = file?;
        let hunks = file.patch().as_text().ok_or("it is not text")?;
        let name = hunks.modified().and_then(|path| path.strip_prefix("b/")).ok_or("it names no file")?;
        let path = sources.join(name);
        fs::write(&path, diffy::apply(&fs::read_to_string(&path)?, hunks)?)?;
    }
    Ok(())
}

/// `lua-src` does not say where its sources are, but copies them out before it compiles for Emscripten.
/// With no whole target name, it then fails before it starts a compiler. This is why its version is pinned.
fn copy_sources() -> PathBuf {
    drop(lua_src::Build::new().target("emscripten").try_build(lua_src::Lua51));
    let sources = PathBuf::from(env::var_os("OUT_DIR").expect("Cargo sets it")).join("cpp_source");
    for header in ["lauxlib.h", "lua.h", "lualib.h"].map(|name| sources.join(name)) {
        let text = fs::read_to_string(&header).expect("`lua-src` has copied its sources");
        let plain = text.strip_prefix("extern \"C\" {").and_then(|text| text.strip_suffix('}'));
        fs::write(header, plain.expect("the header is wrapped for C++")).expect("the copy can be written");
    }
    sources
}
