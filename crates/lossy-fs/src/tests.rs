use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::thread;

use crate::files::WHOLE_FILE;
use crate::*;

const NOTHING: Survival = Survival { sectors: 0.0, entries: 0.0 };
const HALF: Survival = Survival { sectors: 0.5, entries: 0.5 };

/// Syncs the bytes, but not the name.
fn put(files: &mut Files, name: &str, bytes: &[u8]) -> Inode {
    let inode = files.create_file(ROOT, name.as_ref()).unwrap();
    files.write(inode, 0, bytes).unwrap();
    files.sync(inode, WHOLE_FILE).unwrap();
    inode
}

fn put_durably(files: &mut Files, name: &str, bytes: &[u8]) -> Inode {
    let inode = put(files, name, bytes);
    files.sync(ROOT, WHOLE_FILE).unwrap();
    inode
}

fn contents(files: &mut Files, inode: Inode) -> Vec<u8> {
    files.read(inode, 0, 1 << 20).unwrap()
}

fn listing(files: &mut Files) -> String {
    let entries: Vec<_> = files.list(ROOT).map(|(name, inode)| (name.display().to_string(), inode)).collect();
    let show = |(name, inode)| format!("{name}={}", String::from_utf8(contents(files, inode)).unwrap());
    entries.into_iter().map(show).collect::<Vec<_>>().join(" ")
}

/// Every listing that a power loss after `work` can leave.
fn outcomes(work: impl Fn(&mut Files)) -> Vec<String> {
    let outcome = |seed| {
        let mut files = Files::new(seed);
        work(&mut files);
        files.lose_power(HALF);
        listing(&mut files)
    };
    (0..500).map(outcome).collect::<BTreeSet<_>>().into_iter().collect()
}

#[test]
fn reads_and_synced_bytes_match_a_plain_vector() {
    let (mut files, mut rng, mut model) = (Files::new(0), fastrand::Rng::with_seed(0), Vec::new());
    let file = put_durably(&mut files, "file", b"");
    let mut synced = Vec::new();
    for _ in 0..2_000 {
        let (offset, length) = (rng.usize(..20_000), rng.usize(1..10_000));
        match rng.u8(..8) {
            0 => {
                files.set_length(file, offset).unwrap();
                model.resize(offset, 0);
            }
            1 => {
                files.sync(file, WHOLE_FILE).unwrap();
                synced.clone_from(&model);
            }
            2 => {
                files.lose_power(NOTHING);
                model.clone_from(&synced);
            }
            _ => {
                let bytes = vec![rng.u8(..4); length];
                files.write(file, offset, &bytes).unwrap();
                model.resize(model.len().max(offset + length), 0);
                model[offset..][..length].copy_from_slice(&bytes);
            }
        }
        assert!(contents(&mut files, file) == model);
        let offset = rng.usize(..30_000);
        assert!(files.read(file, offset, length).unwrap().iter().eq(model.iter().skip(offset).take(length)));
    }
}

#[test]
fn an_unsynced_write_tears_between_sectors_in_any_order() {
    let sectors = |seed| {
        let mut files = Files::new(seed);
        let file = put_durably(&mut files, "file", &[b'o'; 1024]);
        files.write(file, 0, &[b'n'; 1024]).unwrap();
        let lost = files.lose_power(HALF);
        let mut bytes = contents(&mut files, file);
        assert!(bytes.chunks(512).all(|sector| sector == [sector[0]; 512]));
        assert_eq!(lost.sectors as usize * 512, bytes.iter().filter(|&&byte| byte == b'o').count());
        bytes.dedup();
        String::from_utf8(bytes).unwrap()
    };
    assert_eq!(Vec::from_iter((0..100).map(sectors).collect::<BTreeSet<_>>()), ["n", "no", "o", "on"]);
}

#[test]
fn an_unsynced_append_may_be_cut_short_or_read_as_zeros() {
    let found = outcomes(|files| {
        let file = put_durably(files, "file", b"a");
        files.write(file, 1, b"bc").unwrap();
    });
    assert_eq!(found, ["file=a", "file=a\0", "file=a\0\0", "file=ab", "file=abc"]);
}

#[test]
fn syncing_a_file_does_not_keep_its_name_nor_a_directory_its_bytes() {
    assert_eq!(outcomes(|files| _ = put(files, "file", b"x")), ["", "file=x"]);
    let found = outcomes(|files| {
        let file = files.create_file(ROOT, "file".as_ref()).unwrap();
        files.write(file, 0, b"x").unwrap();
        files.sync(ROOT, WHOLE_FILE).unwrap();
    });
    assert_eq!(found, ["file=", "file=\0", "file=x"]);
}

#[test]
fn a_rename_is_atomic_but_a_later_removal_may_outlast_it() {
    let replace = |files: &mut Files| {
        put_durably(files, "index", b"old");
        put_durably(files, "data", b"old");
        put(files, "draft", b"new");
        files.rename((ROOT, "draft".as_ref()), (ROOT, "index".as_ref())).unwrap();
    };
    let careless = outcomes(|files| {
        replace(files);
        files.remove(ROOT, "data".as_ref()).unwrap();
    });
    let with_data = ["data=old draft=new index=old", "data=old index=new", "data=old index=old"];
    assert_eq!(careless, [with_data, ["draft=new index=old", "index=new", "index=old"]].concat());
    let careful = outcomes(|files| {
        replace(files);
        files.sync(ROOT, WHOLE_FILE).unwrap();
        files.remove(ROOT, "data".as_ref()).unwrap();
    });
    assert_eq!(careful, ["data=old index=new", "index=new"]);
}

#[test]
fn a_directory_whose_name_was_not_synced_takes_its_files_along() {
    let mut files = Files::new(0);
    let directory = files.create_directory(ROOT, "directory".as_ref()).unwrap();
    let file = files.create_file(directory, "file".as_ref()).unwrap();
    files.sync(directory, WHOLE_FILE).unwrap();
    assert_eq!(files.lose_power(NOTHING), Lost { sectors: 0, entries: 1 });
    assert_eq!(files.length(file), Err(ErrorKind::NotFound));
}

#[test]
fn a_second_sync_does_not_make_up_for_a_failed_one() {
    let found = outcomes(|files| {
        let file = put_durably(files, "file", b"old");
        files.write(file, 0, b"new").unwrap();
        files.fail_sync(file, WHOLE_FILE, false);
        files.sync(file, WHOLE_FILE).unwrap();
        assert_eq!(contents(files, file), b"new");
    });
    assert_eq!(found, ["file=new", "file=old"]);
}

#[test]
fn a_full_disk_takes_overwrites_and_gets_room_from_closed_files() {
    let mut files = Files::new(0);
    let (kept, doomed) = (put(&mut files, "kept", b"1234"), put(&mut files, "doomed", b"12"));
    files.leave_room(Some(0));
    files.write(kept, 0, b"abcd").unwrap();
    files.open(doomed).unwrap();
    files.remove(ROOT, "doomed".as_ref()).unwrap();
    assert_eq!(files.write(kept, 4, b"ef"), Err(ErrorKind::StorageFull));
    files.close(doomed);
    files.write(kept, 4, b"ef").unwrap();
    assert_eq!(listing(&mut files), "kept=abcdef");
}

#[test]
fn a_trap_catches_its_own_sync_before_anything_is_stored() {
    let disk = Disk::new(0);
    let file = disk.inspect(|files| put_durably(files, "1.table", b"old"));
    disk.serve(|files| files.write(file, 0, b"new")).unwrap();
    disk.set_trap(SyncPoint::Of(".table"), Mishap::Hang);
    disk.sync(ROOT).unwrap();
    assert!(disk.has_trap());
    thread::scope(|scope| {
        let sync = scope.spawn(|| disk.sync(file));
        while disk.has_trap() {
            thread::yield_now();
        }
        disk.switch_off();
        assert!(sync.join().unwrap().is_err());
    });
    disk.lose_power(NOTHING);
    assert_eq!(disk.inspect(listing), "1.table=old");
}

#[test]
fn a_full_disk_that_copies_on_write_refuses_overwrites_and_some_syncs() {
    let disk = Disk::new(0);
    let file = disk.inspect(|files| {
        let file = put(files, "file", b"old");
        files.copy_on_write(true);
        files.leave_room(Some(0));
        assert_eq!(files.write(file, 0, b"new"), Err(ErrorKind::StorageFull));
        file
    });
    let syncs: BTreeSet<_> = (0..20).map(|_| disk.sync(file)).collect();
    assert_eq!(syncs, [Ok(()), Err(ErrorKind::StorageFull)].into());
    disk.inspect(|files| files.leave_room(Some(3)));
    disk.serve(|files| files.write(file, 0, b"new")).unwrap();
}

#[test]
fn a_watcher_can_fork_the_files_before_a_sync_stores_anything() {
    let (disk, (sender, forks)) = (Disk::new(0), std::sync::mpsc::channel());
    let file = disk.inspect(|files| put_durably(files, "file", b"old"));
    disk.watch(move |action, path, files| {
        sender.send((action, path.to_owned(), files.fork())).unwrap();
        None
    });
    disk.serve(|files| files.write(file, 0, b"new")).unwrap();
    disk.sync(file).unwrap();
    let (action, path, mut fork) = forks.try_recv().unwrap();
    assert_eq!((action, path), (Action::Sync, "/file".into()));
    fork.lose_power(NOTHING);
    disk.lose_power(NOTHING);
    assert_eq!([listing(&mut fork), disk.inspect(listing)], ["file=old", "file=new"]);
}
