//! Inputs that once broke a property which only a harness can see. An input's first byte picks the harness.

use ringleader_fuzz::{backup, join, token};

#[test]
fn a_backup_frame_gets_no_memory_for_the_rows_that_it_claims() {
    let header = b"\0RLBACKUP\0\0\0\x01\0\0\0\0\0\0\0\0";
    backup::TARGET.run(&join(&[header.into(), b"\x01\0\0\0\x01\x08\0\0\0\0".into()]));
}

#[test]
fn made_up_tokens_do_not_grow_a_connections_own() {
    let frontier = |first: u32| {
        let indexes: Vec<_> = (first..first + 2000).map(|group| (group, 1_u64)).collect();
        postcard::to_stdvec(&(0_u64, indexes)).unwrap()
    };
    token::TARGET.run(&[vec![2], join(&[20_000, 30_000, 40_000].map(frontier))].concat());
}
