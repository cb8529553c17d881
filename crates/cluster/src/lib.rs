//! A whole node as a state machine: sessions, routing and the control plane.
