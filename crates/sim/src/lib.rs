//! Whole clusters on a fake network, disk and clock.
