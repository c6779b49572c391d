//! The readers of GID tables, and the two commands that show tables.

mod damaged;
mod doctor;
mod forms;
mod pasted;
mod support;
mod this_host;
