//! Every setting, and the variables that set them.

use std::fmt;
use std::net::{Ipv4Addr, SocketAddr};
use std::ops::RangeInclusive;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::time::Duration;

use verbcore_core::channel::ChannelOptions;
use verbcore_core::connect::ConnectOptions;
use verbcore_core::gid::Filter;
use verbcore_core::soft::Limits;
use verbcore_core::types::{Mtu, PKey};

use crate::device::{choice, select};
use crate::duration::{DURATION_FORMS, parse_delay, parse_duration};
use crate::link::{LINK_FORMS, SHARE_FORMS, parse_links, parse_share};
use crate::{DeviceChoice, Error, Faults, Links, LogLevel, Reactor, Result};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
const DEFAULT_PEER_TIMEOUT: Duration = Duration::from_secs(30);
/// Ranks pull images and load data before they meet.
const DEFAULT_MEETING_TIMEOUT: Duration = Duration::from_secs(600);

/// The settings of a device and its handshakes. The default reads no variable.
#[derive(Clone, PartialEq)]
#[non_exhaustive]
pub struct Options {
    /// Which device to open. `VERBCORE_DEVICE` sets it.
    pub device: DeviceChoice,
    /// Narrows the GID policy's choice, which is rarely needed. `VERBCORE_GID_INDEX` sets its index.
    pub gid_filter: Filter,
    /// The software device's own address: loopback by default. It cannot be a wildcard. Port 0
    /// means 4791 if that is free, and else any. [`Peer::open_device`](crate::Peer::open_device) chooses it for you.
    pub address: SocketAddr,
    /// The UDP ports that the software device may take in place of port 0, such as those that a firewall passes.
    /// `VERBCORE_UDP_PORT` sets them: `4791` or `5000-5010`.
    pub udp_ports: Option<RangeInclusive<u16>>,
    /// The links that the software device may use. `VERBCORE_LINKS` narrows them, as in `udp,tcp`.
    pub links: Links,
    /// The deadline of each step of a handshake: 10 s by default. `VERBCORE_TIMEOUT` sets it: `30s`, `500ms`, or
    /// a number of seconds. See also [`Options::meeting_timeout`].
    pub timeout: Duration,
    /// Whether `timeout` was chosen, even if it equals the default.
    pub(crate) is_timeout_set: bool,
    /// How long a peer may be silent before it counts as dead: 30 s by default. `VERBCORE_PEER_TIMEOUT` sets it.
    /// A `timeout` or a `retry_count` of your own, in [`Options::channel`] or in [`ConnectOptions`], wins.
    pub peer_timeout: Duration,
    /// Whether those win even where they equal their defaults. The C library can tell which were set.
    #[doc(hidden)]
    pub keeps_timeouts: bool,
    /// The job's key. A peer with another is refused. `VERBCORE_KEY` sets it.
    pub key: Vec<u8>,
    /// How much the process writes to standard error. `VERBCORE_LOG` sets it: `off`, `warn`,
    /// `info` or `debug`. The `log` crate gets every message whatever this says.
    pub log: LogLevel,
    /// A file for the software device's packets. `VERBCORE_PCAP` sets it.
    pub pcap: Option<PathBuf>,
    /// Loss, delay and reordering to inject into what the software device receives.
    pub faults: Faults,
    /// A library to load in place of Apple's, on any Unix, and then the only source of RDMA devices.
    /// Its code runs in this process. `VERBCORE_THUNDERBOLT_LIBRARY` sets it.
    pub thunderbolt_library: Option<PathBuf>,
    /// Whether a thread answers peers while the program does not poll. On by default. Without it, only waits
    /// and `progress` receive packets: see [`Reactor::descriptor`] and [`Context::descriptor`](crate::Context::descriptor).
    pub progress_thread: bool,
    /// The reactor to use in place of the default one. It decides whether there is a thread.
    pub reactor: Option<Reactor>,
    /// How long after a peer's last request a closing context still repeats its ACK: 150 ms by default.
    pub linger: Duration,
    /// Whether an ACK may wait 25 µs for the program's answer or the peer's next message in a
    /// ping-pong, which saves a third of the latency, and a connection's receipt for the answer.
    /// Short posts in a stream may then wait as long for each other. On by default.
    ///
    /// Turn it off if the process may end by `_exit` with the context open.
    pub hold_acks: bool,
    /// Whether to pass many packets to each system call, where the system can. On by default.
    pub batching: bool,
    /// The socket buffer to ask for, in bytes: 4 MiB by default. The send window fits what is granted.
    pub socket_buffer: usize,
    /// The software device's limits. Memory is only touched as it is used.
    pub limits: Limits,
    /// How a [`Connection`](crate::Connection) or a [`Node`](crate::Node) meets its peers: TCP by default.
    pub via: Via,
    /// Whether a caller on TCP tries again while nobody listens, so that the two sides may start in
    /// either order. On by default. Without it, a listener that has gone is an error at once.
    pub waits_for_listener: bool,
    /// The size and the keep-alives of their channels, and of a [`Group`](crate::Group)'s.
    pub channel: ChannelOptions,
    /// The settings of their queue pairs, such as the traffic class. A channel needs the default `access`.
    /// A group opens nothing to its peers.
    ///
    /// `VERBCORE_MTU`, `VERBCORE_TRAFFIC_CLASS`, `VERBCORE_SERVICE_LEVEL` and `VERBCORE_PKEY` set four of them. Those four
    /// also hold for a [`Peer`](crate::Peer) and a [connection manager](crate::cm), where a call leaves them at the default.
    pub connect: ConnectOptions,
    /// How many peers a node can know: 65,536 by default. Memory is mostly touched as it is used.
    pub max_peers: u32,
    /// How many of those, or of an acceptor's callers, can be connected at once: 16,384 by default, or what the
    /// device allows.
    pub max_connections: u32,
    /// This process's number among those of its host. Nodes and connections with different numbers take different NICs,
    /// where several are equally good. `VERBCORE_LOCAL_RANK` sets it, or else a launcher's variable such as `LOCAL_RANK`.
    pub local_rank: Option<u16>,
}

/// A way to meet. Both sides must use the same.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Via {
    /// A TCP stream. It stays open, so that the end of a peer's process is noticed at once.
    #[default]
    Tcp,
    /// The [connection manager](crate::cm). It is the only way on iWARP.
    Cm,
}

impl Default for Options {
    fn default() -> Self {
        let mut limits = Limits::new(16_384, 8);
        (limits.reads, limits.max_sges, limits.max_inline) = (16 * limits.qps, 8, 256);
        (limits.windows, limits.attachments) = (limits.qps, 1024);
        Self {
            device: DeviceChoice::Auto,
            gid_filter: Filter::default(),
            address: (Ipv4Addr::LOCALHOST, 0).into(),
            timeout: DEFAULT_TIMEOUT,
            is_timeout_set: false,
            udp_ports: None,
            links: Links::default(),
            peer_timeout: DEFAULT_PEER_TIMEOUT,
            keeps_timeouts: false,
            reactor: None,
            key: Vec::new(),
            log: LogLevel::Off,
            pcap: None,
            faults: Faults::default(),
            thunderbolt_library: None,
            progress_thread: true,
            linger: Duration::from_millis(150),
            hold_acks: true,
            batching: true,
            socket_buffer: 4 << 20,
            limits,
            via: Via::Tcp,
            waits_for_listener: true,
            channel: ChannelOptions::default(),
            connect: ConnectOptions::default(),
            max_peers: 1 << 16,
            max_connections: 16_384,
            local_rank: None,
        }
    }
}

impl Options {
    /// [`Options::gid_filter`], narrowed to the ports and interfaces that [`Options::device`] names.
    pub fn filter(&self) -> Filter {
        let mut filter = self.gid_filter.clone();
        match &self.device {
            DeviceChoice::Named(name) => _ = filter.device.get_or_insert_with(|| name.clone()),
            DeviceChoice::AnyOf(list) => _ = filter.devices.get_or_insert_with(|| list.clone()),
            _ => {}
        }
        filter
    }

    /// The defaults, changed by those `VERBCORE_*` variables that are set and not empty.
    pub fn from_env() -> Result<Self> {
        let default = Self::default();
        let timeout = parsed("VERBCORE_TIMEOUT", DURATION_FORMS, parse_duration)?;
        let level = |text: &str| match text.to_ascii_lowercase().as_str() {
            "off" | "none" => Some(LogLevel::Off),
            "error" | "warn" | "warning" => Some(LogLevel::Warn),
            "info" => Some(LogLevel::Info),
            "debug" | "trace" => Some(LogLevel::Debug),
            _ => None,
        };
        let mut gid_filter = Filter::default();
        gid_filter.index = parsed("VERBCORE_GID_INDEX", "a number from 0 to 255", |text| text.parse().ok())?;
        Ok(Self {
            gid_filter,
            connect: network_from_env()?,
            faults: faults_from_env()?,
            links: links_from_env()?,
            local_rank: parsed("VERBCORE_LOCAL_RANK", "a number from 0 to 65535", |text| text.parse().ok())?
                .or_else(select::launchers_local_rank),
            device: parsed("VERBCORE_DEVICE", choice::EXPECTED, |text| text.parse().ok())?.unwrap_or_default(),
            timeout: timeout.unwrap_or(default.timeout),
            is_timeout_set: timeout.is_some(),
            peer_timeout: parsed("VERBCORE_PEER_TIMEOUT", DURATION_FORMS, parse_duration)?
                .unwrap_or(default.peer_timeout),
            udp_ports: parsed(
                "VERBCORE_UDP_PORT",
                "a port from 1 to 65535, or a range such as 5000-5010",
                parse_ports,
            )?,
            log: parsed("VERBCORE_LOG", "off, warn, info or debug", level)?.unwrap_or_default(),
            key: variable("VERBCORE_KEY").unwrap_or_default().into_vec(),
            pcap: variable("VERBCORE_PCAP").map(PathBuf::from),
            thunderbolt_library: variable("VERBCORE_THUNDERBOLT_LIBRARY").map(PathBuf::from),
            ..default
        })
    }

    /// Sets [`Options::timeout`], so that it also holds for a group's first meeting if it equals the default.
    pub fn set_timeout(&mut self, timeout: Duration) {
        (self.timeout, self.is_timeout_set) = (timeout, true);
    }

    /// How long the ranks of a [`Group`](crate::Group) wait for each other to start: 10 minutes, or
    /// [`Options::timeout`] if that was set or changed.
    pub fn meeting_timeout(&self) -> Duration {
        if self.is_timeout_set || self.timeout != DEFAULT_TIMEOUT { self.timeout } else { DEFAULT_MEETING_TIMEOUT }
    }

    /// [`Options::channel`], with the times that the program has left alone following the peer timeout.
    pub(crate) fn channel_options(&self) -> ChannelOptions {
        let (mut channel, default) = (self.channel, ChannelOptions::default());
        if channel.timeout == default.timeout && !self.keeps_timeouts {
            channel.timeout = self.peer_timeout;
        }
        if channel.keep_alive == default.keep_alive {
            channel.keep_alive = default.keep_alive.min(channel.timeout / 3);
        }
        channel
    }

    /// What fills in a program's [`ConnectOptions`], with retries that last for `silence`.
    pub(crate) fn connect_defaults(&self, silence: Duration) -> ConnectDefaults {
        ConnectDefaults { site: self.connect, silence: Some(silence).filter(|_| !self.keeps_timeouts) }
    }

    /// The reactor of a handle. With `is_shared` the default is the process's, and else a new one.
    pub(crate) fn choose_reactor(&self, is_shared: bool) -> Result<Reactor> {
        match &self.reactor {
            Some(reactor) => Ok(reactor.clone()),
            None if is_shared => Reactor::default(self.progress_thread),
            None => Reactor::create(self.progress_thread, false),
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct ConnectDefaults {
    site: ConnectOptions,
    silence: Option<Duration>,
}

impl ConnectDefaults {
    /// What the program has chosen stays.
    pub fn fill(&self, options: &ConnectOptions) -> ConnectOptions {
        let (options, default) = (options.on_network_of(&self.site), ConnectOptions::default());
        let has_default_retries = (options.timeout, options.retry_count) == (default.timeout, default.retry_count);
        self.silence.filter(|_| has_default_retries).map_or(options, |silence| options.outlasting(silence))
    }
}

fn network_from_env() -> Result<ConnectOptions> {
    const MTUS: &str = "256, 512, 1024, 2048 or 4096, or an IP MTU such as 1500";
    let mut options = ConnectOptions::default();
    let mtu = |text: &str| parse_number(text).and_then(|bytes| Mtu::from_bytes(bytes).or(Mtu::for_interface(bytes)));
    options.max_mtu = parsed("VERBCORE_MTU", MTUS, mtu)?.unwrap_or(options.max_mtu);
    let class =
        parsed("VERBCORE_TRAFFIC_CLASS", "from 0 to 255: four times the DSCP, plus the ECN bits", parse_number)?;
    let level =
        parsed("VERBCORE_SERVICE_LEVEL", "from 0 to 15", |text| parse_number(text).filter(|level| *level < 16))?;
    (options.traffic_class, options.service_level) = (class.unwrap_or(0), level.unwrap_or(0));
    // Keys are always written in hexadecimal, so a bare 8001 or 10 would be ambiguous.
    let is_hexadecimal = |text: &str| text.starts_with("0x") || text.starts_with("0X");
    let key = |text: &str| parse_number(text).filter(|key: &u16| is_hexadecimal(text) && key & 0x7fff != 0).map(PKey);
    options.pkey =
        parsed("VERBCORE_PKEY", "a partition's key, with 0x in front, such as 0x8001", key)?.unwrap_or(options.pkey);
    Ok(options)
}

fn faults_from_env() -> Result<Faults> {
    Ok(Faults {
        loss: parsed("VERBCORE_LOSS", SHARE_FORMS, parse_share)?.unwrap_or_default(),
        delay: parsed("VERBCORE_DELAY", DURATION_FORMS, parse_delay)?.unwrap_or_default(),
        reorder: parsed("VERBCORE_REORDER", SHARE_FORMS, parse_share)?.unwrap_or_default(),
        seed: parsed("VERBCORE_SEED", "a whole number", |text| text.parse().ok())?,
    })
}

/// Decimal, or hexadecimal after `0x`.
fn parse_number<T: TryFrom<u32>>(text: &str) -> Option<T> {
    let hexadecimal = text.strip_prefix("0x").or(text.strip_prefix("0X"));
    hexadecimal.map_or_else(|| text.parse(), |digits| u32::from_str_radix(digits, 16)).ok()?.try_into().ok()
}

fn parse_ports(text: &str) -> Option<RangeInclusive<u16>> {
    let (first, last) = text.split_once(['-', ':', '\u{2013}']).unwrap_or((text, text));
    let (first, last) = (first.trim().parse().ok()?, last.trim().parse().ok()?);
    (0 < first && first <= last).then_some(first..=last)
}

fn variable(name: &str) -> Option<std::ffi::OsString> {
    std::env::var_os(name).filter(|value| !value.is_empty())
}

pub(crate) fn parsed<T>(
    name: &'static str,
    expected: &'static str,
    parse: impl Fn(&str) -> Option<T>,
) -> Result<Option<T>> {
    let Some(value) = variable(name) else { return Ok(None) };
    let value = value.to_string_lossy();
    parse(value.trim()).map(Some).ok_or_else(|| Error::Setting { name, value: value.into(), expected })
}

pub(crate) fn links_from_env() -> Result<Links> {
    parsed("VERBCORE_LINKS", LINK_FORMS, parse_links).map(Option::unwrap_or_default)
}

/// It leaves the key out, because settings end up in logs.
impl fmt::Debug for Options {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Options")
            .field("device", &self.device)
            .field("address", &self.address)
            .field("timeout", &self.timeout)
            .field("pcap", &self.pcap)
            .field("progress_thread", &self.progress_thread)
            .finish_non_exhaustive()
    }
}
