//! What `devices` and `doctor` know of this host.

use verbcore::{DeviceChoice, Options, Result};
use verbcore_cli::tables::Port;
use verbcore_core::gid::Filter;

use crate::tell;

/// The override for a saved table, from which a named device is picked as from this host.
pub fn filter_for_file(options: &Options) -> Filter {
    let mut filter = options.gid.clone();
    if let DeviceChoice::Named(name) = &options.device {
        filter.device = Some(name.clone());
    }
    filter
}

/// The ports that `options` names. It tells the user why any are missing.
pub fn ports(options: &Options) -> Result<Vec<Port>> {
    let survey = verbcore::survey(options)?;
    for problem in &survey.problems {
        tell(format_args!("{problem}"));
    }
    Ok(survey.ports)
}
