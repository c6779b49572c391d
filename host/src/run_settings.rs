//! What `verbcore run` tells the libraries that it loads into a program. Variables carry it, so children inherit it.

use crate::link::shared::Site;
use crate::options::parsed;
use crate::{Error, Result};

const NAME_FORMS: &str = "up to 63 letters, digits, `_`, `-` and `.`, with a letter first";

/// The device of a program under `verbcore run`.
#[derive(Debug)]
pub struct RunSettings {
    /// Its name.
    pub name: String,
    /// Where it is.
    pub site: Site,
    /// Whether each refusal and failure is printed.
    pub explains: bool,
}

impl RunSettings {
    /// The variable behind `--name`.
    pub const NAME: &str = "VERBCORE_RUN_NAME";
    /// The variable behind `--interface`.
    pub const INTERFACE: &str = "VERBCORE_RUN_INTERFACE";
    /// The variable behind `--explain`.
    pub const EXPLAIN: &str = "VERBCORE_RUN_EXPLAIN";

    /// From the variables alone.
    pub fn from_env() -> Result<Self> {
        Self::with(None, None)
    }

    /// What is given here wins over the variables.
    pub fn with(name: Option<&str>, interface: Option<&str>) -> Result<Self> {
        let or_variable = |given: Option<&str>, variable| match given {
            Some(text) => Ok(Some(text.trim().to_owned())),
            None => parsed(variable, "text", |text| Some(text.to_owned())),
        };
        let name = or_variable(name, Self::NAME)?.unwrap_or("verbcore0".into());
        let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "_-.".contains(letter);
        if name.len() > 63
            || !name.starts_with(|first: char| first.is_ascii_alphabetic())
            || !name.chars().all(is_plain)
        {
            return Err(Error::Setting { name: "the device's name", value: name, expected: NAME_FORMS });
        }
        let switch = |text: &str| ["0", "1"].contains(&text).then(|| text == "1");
        let explains = parsed(Self::EXPLAIN, "0 or 1", switch)?.unwrap_or(false);
        Ok(Self { name, site: Site::find(or_variable(interface, Self::INTERFACE)?.as_deref())?, explains })
    }
}
