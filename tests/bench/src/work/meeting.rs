//! How the processes of one contender find each other, and talk outside the timed part.

use std::time::Duration;

use anyhow::Result;
use serde::Serialize;
use serde::de::DeserializeOwned;
use verbcore::{DeviceChoice, Listener, Options, Peer};

/// The longest wait for anything.
pub const PATIENCE: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct Meeting {
    /// The address of the side that listens
    #[arg(long, default_value = "127.0.0.1")]
    host: String,
    /// The TCP port where they meet
    #[arg(long, default_value_t = 18515)]
    port: u16,
    /// Be the side that waits for the other
    #[arg(long)]
    pub listen: bool,
}

impl Meeting {
    pub fn address(&self) -> String {
        format!("{}:{}", self.host, self.port)
    }

    pub fn meet(&self, options: &Options) -> Result<Peer> {
        let address = self.address();
        Ok(if self.listen { Listener::bind(&address, options)?.accept()? } else { Peer::connect(&address, options)? })
    }
}

/// The defaults, on the software device and with the links of `VERBCORE_LINKS`.
pub fn options() -> Options {
    let mut options = Options::default();
    (options.device, options.timeout) = (DeviceChoice::Soft, PATIENCE);
    options.links = Options::from_env().map_or(options.links, |chosen| chosen.links);
    options
}

/// Sends ours and waits for theirs, so it also keeps the two sides in step.
pub fn swap<T: Serialize + DeserializeOwned>(peer: &mut Peer, ours: &T) -> Result<T> {
    peer.send(&serde_json::to_vec(ours)?)?;
    Ok(serde_json::from_slice(&peer.receive()?)?)
}

/// How long a contender runs before it is timed. `verbcore bench` takes the same.
pub fn warm_up(time: Duration) -> Duration {
    (time / 10).min(Duration::from_millis(50))
}

pub fn parse_seconds(text: &str) -> Result<Duration> {
    Ok(Duration::try_from_secs_f64(text.parse()?)?)
}
