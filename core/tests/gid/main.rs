//! The GID policy.

mod cases;
mod filters;
mod properties;
mod rates;
mod rules;
mod spread;
mod support;
mod warnings;
