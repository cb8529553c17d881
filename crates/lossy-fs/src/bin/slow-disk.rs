//! `slow-disk DIRECTORY MILLISECONDS` mounts a disk whose reads take that long, until its input ends.

use std::error::Error;
use std::io;
use std::time::Duration;

use ringleader_lossy_fs::Disk;

fn main() -> Result<(), Box<dyn Error>> {
    let [_, directory, milliseconds] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: slow-disk DIRECTORY MILLISECONDS".into());
    };
    let latency = Duration::from_millis(milliseconds.parse()?);
    let _mount = Disk::new(0).mount_with_slow_reads(directory.as_ref(), latency)?;
    println!("mounted");
    io::copy(&mut io::stdin(), &mut io::sink())?;
    Ok(())
}
