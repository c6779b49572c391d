//! The GID policy.

mod cases;
mod filters;
mod properties;
mod rules;
mod support;
