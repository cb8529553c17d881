//! Raft groups over a shared log, without I/O.
