//! The connection manager: its messages, and whole connections on a virtual clock.

mod addresses;
mod captures;
mod faults;
mod network;
mod refusals;
mod restarts;
mod strangers;
