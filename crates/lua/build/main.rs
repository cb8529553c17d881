//! Compiles Lua 5.1.5 from the sources in `lua-src`, with the changes in `edits`.

mod edits;

use std::path::PathBuf;
use std::{env, fs};

fn main() {
    println!("cargo:rerun-if-changed=build");
    let sources = copy_sources();
    for (file, old, new) in edits::EDITS.iter().flat_map(|edits| edits.iter()) {
        let text = fs::read_to_string(sources.join(file)).expect(file);
        assert_eq!(text.matches(old).count(), 1, "{file} must hold this once: {old}");
        fs::write(sources.join(file), text.replace(old, new)).expect(file);
    }
    let files = fs::read_dir(sources).and_then(|files| files.map(|file| Ok(file?.path())).collect());
    let mut files: Vec<PathBuf> = files.expect("the copy can be listed");
    files.retain(|path| path.extension().is_some_and(|extension| extension == "c"));
    files.sort();
    // Unbundled, it is linked after `mlua`, which calls it.
    cc::Build::new()
        .files(files)
        .define("LUA_USE_POSIX", None)
        .warnings(false)
        .link_lib_modifier("-bundle")
        .compile("lua");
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
