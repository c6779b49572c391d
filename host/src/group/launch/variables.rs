//! A process's variables, as a launcher left them.

use std::ffi::OsString;

use crate::{Error, Result};

#[derive(Clone, Copy)]
pub(super) struct Variables<'a>(pub &'a dyn Fn(&str) -> Option<OsString>);

/// A number, and the variable that gave it.
#[derive(Clone, Copy)]
pub(super) struct Number {
    pub name: &'static str,
    pub value: usize,
}

impl Variables<'_> {
    /// The first of these that is set and not empty.
    pub fn first(self, names: &[&'static str]) -> Option<(&'static str, OsString)> {
        names.iter().find_map(|name| Some((*name, self.0(name).filter(|value| !value.is_empty())?)))
    }

    pub fn has(self, name: &'static str) -> bool {
        self.first(&[name]).is_some()
    }

    pub fn text(self, names: &[&'static str]) -> Option<(&'static str, String)> {
        self.first(names).map(|(name, value)| (name, value.to_string_lossy().trim().into()))
    }

    pub fn number(self, names: &[&'static str]) -> Result<Option<Number>> {
        let Some((name, value)) = self.text(names) else { return Ok(None) };
        let value = value.parse().map_err(|_| Error::Setting { name, value, expected: "a whole number" })?;
        Ok(Some(Number { name, value }))
    }
}
