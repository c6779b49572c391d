//! `verbcore conformance`: the suite between two hosts. It is hidden, and serves `tests/thunderbolt/report`.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::time::Duration;

use anyhow::{Result, ensure};
use verbcore::verbs::Features;
use verbcore::{ConnectOptions, Context, Device, Peer, QpSpec, Transport, allocate};
use verbcore_conformance::{End, StdHost, Stream, StreamError, Suite, Turn};

use crate::device_argument::DeviceArgument;
use crate::stdio::Output;
use crate::{host, tell};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("side").required(true))]
pub struct Arguments {
    /// Wait for the other side at HOST[:PORT]
    #[arg(long, value_name = "ADDR", group = "side")]
    listen: Option<String>,
    /// Call the other side at HOST[:PORT]
    #[arg(long, value_name = "ADDR", group = "side")]
    connect: Option<String>,
    #[command(flatten)]
    device: DeviceArgument,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let options = arguments.device.options()?;
    let (mut peer, turn) = match (&arguments.listen, &arguments.connect) {
        (Some(address), _) => (host::accept(address, &options)?, Turn::First),
        (None, address) => (Peer::connect(address.as_deref().unwrap_or_default(), &options)?, Turn::Second),
    };
    let mut context = peer.open_device()?;
    tell(format_args!("using {}", context.description()));
    let mut end = choose_end(&mut context, &mut peer)?;

    let (mut host, mut printed) = (StdHost::default(), Ok(()));
    let mut suite = Suite::new(&mut host);
    let mut print = |report: &verbcore_conformance::Report<'_>| {
        printed = std::mem::replace(&mut printed, Ok(())).and_then(|()| writeln!(Output, "{report}"));
    };
    let summary = suite.with_peer(&mut context, &mut end, &mut Messages(peer, VecDeque::new()), turn, &mut print)?;
    printed.and_then(|()| writeln!(Output, "{summary}"))?;
    ensure!(summary.failed == 0 && summary.passed > 0, "the device did not pass");
    Ok(())
}

/// One ordinary connection settles the port and the GID, or says why there is none.
fn choose_end(context: &mut Context, peer: &mut Peer) -> Result<End> {
    let has_uc = context.info().capabilities.features.contains(Features::UC);
    let (pd, cq) = (context.create_pd()?, context.create_cq(2)?);
    let qp = context.create_qp(&QpSpec::new(if has_uc { Transport::Uc } else { Transport::Rc }, pd, cq, 1))?;
    let local = peer.connect_qp(context, qp, &ConnectOptions::default())?.local;
    context.destroy_qp(qp)?;
    context.destroy_cq(cq)?;
    context.destroy_pd(pd)?;
    Ok(End::new(allocate(1 << 20)?, local.port, local.source))
}

/// The peer's messages as a byte stream, and what is left of the last.
struct Messages(Peer, VecDeque<u8>);

impl Stream for Messages {
    fn read(&mut self, into: &mut [u8]) -> Result<usize, StreamError> {
        if self.1.is_empty() {
            let message = self.0.receive_within(Duration::from_millis(5)).map_err(|_| StreamError::Closed)?;
            self.1 = message.unwrap_or_default().into();
        }
        io::Read::read(&mut self.1, into).map_err(|_| StreamError::Closed)
    }

    fn write(&mut self, from: &[u8]) -> Result<usize, StreamError> {
        self.0.send(from).map(|()| from.len()).map_err(|_| StreamError::Closed)
    }
}
