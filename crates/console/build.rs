//! Cargo can't see which files `include_dir!` reads.

fn main() {
    println!("cargo::rerun-if-changed=web");
}
