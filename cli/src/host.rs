//! What the commands know of this host.

use verbcore::{Listener, Options, Peer, Result};
use verbcore_cli::tables::Port;

use crate::tell;

/// Waits for one peer. It says where if the system chose the port, or a person is watching.
pub fn accept(address: &str, options: &Options) -> Result<Peer> {
    let mut listener = Listener::bind(address, options)?;
    if address.ends_with(":0") || std::io::IsTerminal::is_terminal(&std::io::stderr()) {
        tell(format_args!("listening on {}", listener.address()));
    }
    listener.accept()
}

/// The ports that `options` names. It tells the user why any are missing.
pub fn ports(options: &Options) -> Result<Vec<Port>> {
    let survey = verbcore::survey(options)?;
    for problem in &survey.problems {
        tell(format_args!("{problem}"));
    }
    Ok(survey.ports)
}
