//! Makes the driver of a node, of an acceptor, or of outgoing connections.

use std::io::ErrorKind;
use std::net::SocketAddr;
use std::time::{Duration, SystemTime};

use verbcore_core::channel::ChannelOptions;
use verbcore_core::channel::node::NodeConfig;
use verbcore_core::connect::{Identity, TableConfig};
use verbcore_core::soft::Limits;

use super::calls::MOST_MESSAGES;
use super::driver::{Kind, NodeDriver};
use super::environment::{Host, HostEnvironment};
use super::peer::Peers;
use super::storage::StoredNode;
use crate::bootstrap::cm::open;
use crate::bootstrap::{Bootstrap, MOST_DEVICES, Managed, NodeDevices, Streams};
use crate::reactor::{DriverId, Io};
use crate::{DEFAULT_PORT, Error, Listener, Options, Reactor, Result, Via, logging, os};

/// The messages to all of a node's peers together, and those on all connections of one driver.
const NODE_MESSAGES: u32 = 1 << 16;
const CONNECTION_MESSAGES: u32 = 1 << 18;
/// How many pairs of GIDs are tried. Each has a fifth of the timeout.
const ATTEMPTS: u8 = 4;
/// With no stream to close, it takes a keep-alive to find that a peer's UDP port has gone.
const KEEP_ALIVE_WITHOUT_STREAM: Duration = Duration::from_millis(500);

/// What a driver has before it is on a reactor.
pub(super) enum Way {
    Tcp(Option<Box<Listener>>),
    Cm(open::Opened),
}

/// The options that a driver works with.
pub(super) fn fit(options: &Options, is_for_connections: bool) -> Options {
    logging::enable(options.log);
    let mut options = Options { channel: options.channel_options(), reactor: None, ..options.clone() };
    options.connect = options.connect_defaults(options.channel.timeout).fill(&options.connect);
    // The handshake's stream must not give up on a silent host before the channel does.
    options.peer_timeout = options.channel.timeout;
    if options.via == Via::Cm {
        options.channel.keep_alive = options.channel.keep_alive.min(KEEP_ALIVE_WITHOUT_STREAM);
    }
    if is_for_connections {
        options.limits = room_for_connections(&options);
    }
    options
}

/// The limits of a software device that carries both an acceptor's connections and as many outgoing ones.
fn room_for_connections(options: &Options) -> Limits {
    /// The places in a channel's queues beside those of its data frames.
    const SPARE: u32 = 16;
    // Drivers that each take few connections share it too.
    let qps = options.max_connections.saturating_mul(2).max(options.limits.qps).min(1 << 18) + 1;
    let mut limits = Limits::new(qps, options.channel.frames.min(128) + SPARE);
    limits.regions = limits.regions.max(options.limits.regions);
    // Each unit of these costs address space for every place in the queues.
    (limits.max_sges, limits.max_inline, limits.srqs, limits.ahs) = (1, 0, 1, options.limits.ahs);
    limits.reads = 16 * qps;
    limits
}

/// The options for a connection manager's device, which a driver takes over.
pub(super) fn on_reactor(options: &Options, reactor: &Reactor) -> Options {
    Options { reactor: Some(reactor.clone()), linger: Duration::ZERO, ..options.clone() }
}

/// Listens in the way that the options name.
pub(super) fn listen(reactor: &Reactor, address: &str, options: &Options) -> Result<(Way, SocketAddr)> {
    if options.via == Via::Tcp {
        let listener = Listener::bind(address, options)?;
        let address = listener.address();
        return Ok((Way::Tcp(Some(listener.into())), address));
    }
    let (address, options) = (open::resolve(address, DEFAULT_PORT, options)?, on_reactor(options, reactor));
    let opened = open::listening(address, &options).or_else(|error| match error {
        // The last connections of an acceptor that was dropped may still be telling their peers.
        Error::Io { error, .. } if error.kind() == ErrorKind::AddrInUse => {
            reactor.pay_debts();
            open::listening(address, &options)
        }
        error => Err(error),
    })?;
    let address = opened.0.address();
    Ok((Way::Cm(opened), address))
}

/// `first_use` gives the driver its handle or its first peer. `options` are from [`fit`].
pub(super) fn start<T>(
    reactor: &Reactor,
    (kind, identity): (Kind, Identity),
    way: Way,
    options: Options,
    first_use: impl FnOnce(&mut NodeDriver, &mut Io) -> Result<T>,
) -> Result<(DriverId, T)> {
    let (listener, protocol, context) = match way {
        Way::Tcp(listener) => (listener.map(|listener| *listener), None, None),
        Way::Cm((protocol, context)) => (None, Some(protocol), Some(context)),
    };
    let own = listener.as_ref().map(Listener::address).filter(|address| !address.ip().is_unspecified());
    let (mut devices, mut opened) = match context {
        Some(_) => (NodeDevices::none(&options), Vec::new()),
        None => NodeDevices::open(&options, own.filter(|_| kind == Kind::Node).map(|own| own.ip()))?,
    };
    let config = configure(kind, identity, opened.len(), &options)?;
    // What the reactor does not keep is dropped after the lock.
    let mut state = reactor.lock()?;
    reactor.start_thread(&mut state)?;
    let driver = state.add_driver(|io| {
        let bootstrap = || -> Result<Box<dyn Bootstrap>> {
            let Some((protocol, context)) = protocol.zip(context.as_ref()) else {
                devices.add_rdma(io, &mut opened)?;
                // A node fails here, and not at its first peer, if its address or its options are of no use.
                own.filter(|_| kind == Kind::Node).map(|own| devices.offer(io, own)).transpose()?;
                return Ok(Box::new(Streams::new(io, listener, &options)?));
            };
            devices.add_context(io, context)?;
            Ok(Box::new(Managed::new(io, protocol, context.id(), options.connect, options.linger)?))
        };
        let bootstrap = bootstrap().inspect_err(|_| devices.release(io))?;
        let (peers, admit) = (Peers::default(), Box::new(|_| true));
        let mut host = Host { bootstrap, devices, peers, admit, unsent: Vec::new(), hung_up: Vec::new() };
        let core = StoredNode::new(&config, &mut HostEnvironment { host: &mut host, io });
        let core = core.inspect_err(|_| host.devices.release(io))?;
        let shared_places = config.messages - if kind == Kind::Node { 0 } else { config.connections };
        Ok(NodeDriver::new(core, host, kind, options, shared_places))
    })?;
    Ok((driver, state.with_driver(driver, first_use)?))
}

fn configure(kind: Kind, identity: Identity, rdma_devices: usize, options: &Options) -> Result<NodeConfig> {
    let connections = if let Kind::Dialler { connections, .. } = kind { connections } else { options.max_connections };
    let incarnation = SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_nanos() as u64);
    let mut table = TableConfig::new(identity, incarnation, &options.key, os::random()?, options.max_peers);
    (table.timeout, table.attempt_timeout, table.resend) = (options.timeout, options.timeout / 5, None);
    (table.pairs, table.is_anonymous) = (ATTEMPTS, kind != Kind::Node);
    let mut messages = NODE_MESSAGES;
    if kind == Kind::Node {
        // The attempts end before a call that waits for them does, so that it can say why they failed.
        table.timeout -= options.timeout / 50;
    } else {
        // Callers that are refused for want of room need a place too, to be told so.
        table.peers = connections.saturating_add(256);
        messages = connections.saturating_mul(MOST_MESSAGES).min(CONNECTION_MESSAGES).saturating_add(connections);
    }
    let mut config = NodeConfig::new(table, connections, messages);
    (config.channel, config.connect, config.gid_filter) = (options.channel, options.connect, options.filter());
    config.uses_manager = options.via == Via::Cm;
    (config.devices, config.ports) =
        (if config.uses_manager { 1 } else { MOST_DEVICES }, (2 * rdma_devices).max(16) as u8);
    // Connections are strangers to each other, and share no buffer.
    (config.separates_domains, config.adds_queues) = (kind != Kind::Node, true);
    (config.grows_windows, config.has_transfers, config.local_rank) = (true, true, options.local_rank);
    // A program that has chosen the size has chosen a limit.
    let sizes = |channel: ChannelOptions| (channel.frames, channel.frame_size);
    config.widens_windows = sizes(options.channel) == sizes(ChannelOptions::default());
    Ok(config)
}
