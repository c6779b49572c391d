//! The readers of GID tables, and the two commands that show tables.

mod cluster;
mod damaged;
mod doctor;
mod forms;
mod pasted;
mod settings;
mod support;
mod this_host;
