//! The suite passes a right device, spares a small one, and fails a wrong one.

mod altered;
mod faults;
mod network;
mod processes;
mod reduced;
mod software;
mod streams;
