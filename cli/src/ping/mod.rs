//! `verbcore ping`: either end of rdma-core's `ibv_{rc,uc,ud}_pingpong` and `rping`.

mod address;
mod player;
mod rping;

use std::io::Write;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use address::Address;
use anyhow::{Context as _, Result};
use player::Player;
use verbcore::internal::{Deadline, Stream, source_towards};
use verbcore::types::{Mtu, ROCE_UDP_PORT};
use verbcore::{Options, Transport};

use crate::device_argument::DeviceArgument;
use crate::stdio::Output;
use crate::units::{parse_count, parse_mtu, parse_size, show_size};

const DEFAULT_PORT: u16 = 18515;
/// What the stock client sends when it has the server's address.
const DONE: &[u8] = b"done\0";

#[derive(Clone, Copy, clap::ValueEnum)]
enum Protocol {
    Rc,
    Uc,
    Ud,
    Rping,
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("side").required(true))]
pub struct Arguments {
    /// Which of the stock programs is at the other end
    #[arg(long)]
    protocol: Protocol,
    /// Be the server, at HOST[:PORT]. The port defaults to 18515, or 7174 for rping. A bare PORT is on 127.0.0.1
    #[arg(long, value_name = "ADDR", group = "side")]
    listen: Option<String>,
    /// Be the client of the server at HOST[:PORT]
    #[arg(long, value_name = "ADDR", group = "side")]
    connect: Option<String>,
    /// Bytes in a message, as the other end's -s or -S [default: 4096, 1024 for ud, 64 for rping]
    #[arg(long, value_name = "N", value_parser = parse_size, allow_negative_numbers = true)]
    size: Option<u32>,
    /// The path MTU, as the other end's -m. rping uses the port's
    #[arg(long, value_name = "N", default_value = "1024", value_parser = parse_mtu)]
    mtu: Mtu,
    /// Round trips, as the other end's -n or -C [default: 1000, and for an rping server the client's]
    #[arg(long, value_name = "N", value_parser = parse_count)]
    count: Option<u32>,
    #[command(flatten)]
    device: DeviceArgument,
}

impl Arguments {
    fn transport(&self) -> Transport {
        match self.protocol {
            Protocol::Rc | Protocol::Rping => Transport::Rc,
            Protocol::Uc => Transport::Uc,
            Protocol::Ud => Transport::Ud,
        }
    }

    fn size(&self) -> u32 {
        self.size.unwrap_or(match self.protocol {
            Protocol::Rc | Protocol::Uc => 4096,
            Protocol::Ud => 1024,
            Protocol::Rping => rping::DEFAULT_SIZE,
        })
    }

    fn count(&self) -> u32 {
        self.count.unwrap_or(1000)
    }
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let options = arguments.device.options()?;
    if let Protocol::Rping = arguments.protocol {
        let played = match (&arguments.connect, arguments.listen.as_deref()) {
            (Some(address), _) => rping::client(address, arguments.size(), arguments.count(), &options)?,
            (None, address) => rping::server(address.unwrap_or_default(), arguments.size(), arguments.count, &options)?,
        };
        return report(played.rounds, played.size, Transport::Rc, played.time);
    }
    let mut player = match (&arguments.connect, &arguments.listen) {
        (Some(address), _) => meet_server(address, arguments, options)?,
        (None, address) => meet_client(address.as_deref().unwrap_or_default(), arguments, options)?,
    };
    let start = Instant::now();
    let played =
        if arguments.connect.is_some() { player.lead(arguments.count()) } else { player.echo(arguments.count()) };
    match player.udp_port() {
        ROCE_UDP_PORT => played?,
        port => played.with_context(|| format!("UDP port 4791 was taken, and only verbcore can reach port {port}"))?,
    }
    report(arguments.count(), arguments.size(), arguments.transport(), start.elapsed())
}

fn report(count: u32, size: u32, transport: Transport, time: Duration) -> Result<()> {
    let (seconds, size) = (time.as_secs_f64(), show_size(size));
    let each = 1e6 * seconds / f64::from(count);
    writeln!(Output, "{count} round trips of {size} over {transport} in {seconds:.3} s: {each:.2} µs each")
        .context("cannot write the result")
}

/// The client speaks first, so all that it knows of the server is its TCP address.
fn meet_server(address: &str, arguments: &Arguments, mut options: Options) -> Result<Player> {
    let mut stream = Stream::dial(address, DEFAULT_PORT, Deadline::after(options.timeout))?;
    options.address = without_port(stream.local);
    let mut player = Player::open(arguments, &options, stream.peer.ip().into(), None)?;
    let deadline = Deadline::after(options.timeout);
    stream.write_by(&player.address().to_bytes(), deadline)?;
    let hint =
        || format!("the server did not accept the GID {}; it needs -g with a GID of that family", player.address().gid);
    let server = Address::parse(&stream.take_by(Address::LENGTH, deadline).with_context(hint)?)?;
    player.connect(&server)?;
    stream.write_by(DONE, deadline)?;
    Ok(player)
}

fn meet_client(address: &str, arguments: &Arguments, mut options: Options) -> Result<Player> {
    let mut stream = Stream::accept_one(address, DEFAULT_PORT, Deadline::after(options.timeout))?;
    let client = Address::parse(&stream.take_by(Address::LENGTH, Deadline::after(options.timeout))?)?;
    // The stock client's GID need not be of the family that its TCP stream has.
    let same_family = stream.local.is_ipv4() == client.gid.is_ipv4();
    let routed = if same_family { None } else { source_towards((client.gid.to_ip(), 0).into()).ok() };
    options.address = without_port(routed.unwrap_or(stream.local));
    let mut player = Player::open(arguments, &options, client.gid, Some(client.lid))?;
    player.connect(&client)?;
    let deadline = Deadline::after(options.timeout);
    stream.write_by(&player.address().to_bytes(), deadline)?;
    stream.take_by(DONE.len(), deadline)?;
    Ok(player)
}

fn without_port(mut address: SocketAddr) -> SocketAddr {
    address.set_port(0);
    address
}
