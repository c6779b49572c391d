//! A transfer over two devices, one of which goes down in the middle of it.

use std::net::SocketAddr;

use anyhow::{Context, Result, ensure};
use verbcore::transfer::{Audience, Batch, Event, Piece, Region};
use verbcore::{Access, Device, Node, Options, allocate};

use crate::guest::{eventually, ip};

const SIZE: usize = 32 << 20;
/// What each interface must have sent before one goes down. Nothing but the transfer's data comes near it.
const SHARE: u64 = 1 << 20;
/// Each device is on the interface of its name, with this before it.
const PREFIX: &str = "to-";

#[derive(clap::Args)]
pub struct Arguments {
    /// Where the owner of the target listens
    owner: SocketAddr,
    /// Be the side that writes, and take down the connection's own device or the other
    #[arg(long, value_parser = ["own", "other"])]
    fail: Option<String>,
}

fn pattern() -> Vec<u8> {
    (0..SIZE as u32 / 4).flat_map(u32::to_ne_bytes).collect()
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let mut options = Options::from_env()?;
    let Some(fail) = &arguments.fail else {
        return own(&Node::bind(&arguments.owner.to_string(), 0.into(), &options)?);
    };
    // The transfer then gets at most its window further while the interface is being taken down.
    options.progress_thread = false;
    let node = Node::bind("0.0.0.0:0", 1.into(), &options)?;
    node.add_peer(0.into(), arguments.owner)?;
    write(&node, fail == "own")?;
    Ok(node.close()?)
}

fn own(node: &Node) -> Result<()> {
    let target = node.expose(allocate(SIZE)?, Access::REMOTE_WRITE, Audience::Only(1.into()))?;
    ensure!(node.next_event()? == Event::Connected(1.into()), "somebody else has come");
    node.send(1.into(), &target.to_bytes())?;
    let event = node.next_event()?;
    ensure!(event == Event::Notice(1.into(), b"whole".to_vec()), "{event:?} came before the notice");
    let mut arrived = vec![0; SIZE];
    node.read_region(target, 0, &mut arrived)?;
    ensure!(arrived == pattern(), "the notice came before all of the data");
    println!("{SIZE} bytes arrived whole");
    Ok(())
}

fn write(node: &Node, fails_own: bool) -> Result<()> {
    let mut memory = allocate(SIZE)?;
    memory.as_mut_slice().copy_from_slice(&pattern());
    let source = node.expose(memory, Access::empty(), Audience::All)?;
    let own = node.connect(0.into())?.info().name;
    let target = Region::from_bytes(&node.receive()?.1)?;
    let devices = ["rxe1", "rxe2"];
    let sent = |device: &str| -> Result<u64> {
        Ok(std::fs::read_to_string(format!("/sys/class/net/{PREFIX}{device}/statistics/tx_bytes"))?.trim().parse()?)
    };
    let before = [sent(devices[0])?, sent(devices[1])?];
    let shares = || anyhow::Ok([sent(devices[0])? - before[0], sent(devices[1])? - before[1]]);

    let whole = [Piece { local: 0, remote: 0, length: SIZE as u64 }];
    let pending = node.start_transfer(0.into(), &Batch::write(source, target, &whole).with_notice(b"whole"))?;
    eventually("data on both devices", || {
        ensure!(!pending.is_complete()?, "the transfer took only one device");
        Ok(shares()?.iter().all(|bytes| *bytes > SHARE).then_some(()))
    })?;
    let victim = devices.into_iter().find(|device| (*device == own.as_str()) == fails_own).context("another device")?;
    ip(&format!("link set {PREFIX}{victim} down"))?;
    ensure!(shares()?.iter().sum::<u64>() < SIZE as u64, "the transfer was over before {victim} went down");
    pending.wait()?;
    println!("{victim} went down, the connection was on {own}, and {devices:?} sent {:?} bytes", shares()?);
    Ok(())
}
