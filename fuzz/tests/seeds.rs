//! Every target accepts its seeds, and its properties hold for them.

#[test]
fn backup() {
    ringleader_fuzz::backup::TARGET.check_seeds();
}

#[test]
fn dump() {
    ringleader_fuzz::dump::TARGET.check_seeds();
}

#[test]
fn log() {
    ringleader_fuzz::log::TARGET.check_seeds();
}

#[test]
fn nvme() {
    ringleader_fuzz::nvme::TARGET.check_seeds();
}

#[test]
fn peer() {
    ringleader_fuzz::peer::TARGET.check_seeds();
}

#[test]
fn resp() {
    ringleader_fuzz::resp::TARGET.check_seeds();
}

#[test]
fn table() {
    ringleader_fuzz::table::TARGET.check_seeds();
}

#[test]
fn token() {
    ringleader_fuzz::token::TARGET.check_seeds();
}
