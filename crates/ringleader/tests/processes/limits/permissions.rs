//! Data is private to its owner, whatever the umask.

use std::io::Read;
use std::os::unix::fs::{PermissionsExt, symlink};

use testbed::{Client, Cluster, Ports, retry};

use super::*;

fn mode_of(path: &Path) -> Result<u32> {
    Ok(fs::metadata(path)?.permissions().mode() & 0o777)
}

fn assert_private(path: &Path) -> Result<()> {
    let mode = mode_of(path)?;
    assert!(mode == if path.is_dir() { 0o700 } else { 0o600 }, "{} has mode {mode:o}", path.display());
    if path.is_dir() {
        fs::read_dir(path)?.try_for_each(|entry| assert_private(&entry?.path()))
    } else {
        Ok(())
    }
}

#[test]
fn a_new_directory_is_private_and_an_older_one_becomes_so() -> Result<()> {
    let mut cluster = one_node().build()?;
    run_under(&mut cluster.nodes[0], "umask 0")?;
    cluster.start_all()?;
    cluster.init()?;
    let (node, outside) = (&mut cluster.nodes[0], tempfile::NamedTempFile::new()?);
    write_keys(node, 1..=3)?;
    node.stop()?;
    assert_private(&node.dir)?;

    let loosen = r#"mkdir -p "$0/damaged/kept"; touch "$0/damaged/kept/file"; chmod -R go+rX "$0" "$1""#;
    shell(loosen, &node.dir, outside.path().to_str().context("not UTF-8")?)?;
    symlink(&outside, node.dir.join("link"))?;
    node.start()?;
    check_keys(node, 1..=3)?;
    node.stop()?;
    assert_eq!(mode_of(outside.path())?, 0o644);
    fs::remove_file(node.dir.join("link"))?;
    assert_private(&node.dir)
}

#[test]
fn the_directory_of_dev_is_private() -> Result<()> {
    let (dir, ports) = (tempfile::tempdir()?, Ports::reserve_consecutive(1)?);
    let mut dev = testbed::command("sh");
    dev.args(["-c", r#"umask 0; exec "$0" dev --nodes 1 --port $1"#, BINARY]);
    dev.arg(ports[0].client().port().to_string()).current_dir(&dir);
    let mut dev = Process::spawn(&mut dev, &dir.path().join("log"))?;
    retry("dev to serve", || Client::connect(ports[0].client())?.set("greeting", "hello"))?;
    dev.terminate()?;
    assert_private(&dir.path().join("ringleader-data"))
}

#[test]
fn a_backup_never_goes_into_a_file_that_others_could_open() -> Result<()> {
    let mut cluster = one_node().start()?;
    let (file, draft) = (cluster.dir().join("backup"), cluster.dir().join("backup.partial"));
    shell(r#"touch "$0"; chmod 666 "$0""#, &draft, "")?;
    let mut onlooker = fs::File::open(&draft)?;
    cluster.cli(&["backup", file.to_str().context("not UTF-8")?])?.success()?;
    assert_eq!(onlooker.read(&mut [0])?, 0);
    assert_private(&file)
}

/// The module's name lets `cargo xtask overload` find this.
mod overload {
    use super::*;

    #[test]
    #[ignore = "needs root: run `cargo xtask overload`"]
    fn a_mount_point_of_another_owner_stays_as_it_is() -> Result<()> {
        ensure!(geteuid().is_root(), "this needs root");
        let mount_point = tempfile::tempdir()?;
        fs::set_permissions(&mount_point, fs::Permissions::from_mode(0o777))?;
        as_ordinary_user(|binary| {
            let mut cluster = Cluster::builder(binary).nodes(1).build()?;
            cluster.nodes[0].dir = mount_point.path().into();
            cluster.start_all()?;
            cluster.init()?;
            wait_for_log(&cluster.nodes[0], "to other users")
        })?;
        assert_eq!(mode_of(mount_point.path())?, 0o777);
        fs::read_dir(&mount_point)?.try_for_each(|entry| assert_private(&entry?.path()))
    }
}
