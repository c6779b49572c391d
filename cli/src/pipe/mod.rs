//! `verbcore pipe`: copies one side's standard input to the other's standard output.

mod progress;

use std::io::{self, IsTerminal, Read, Write};
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use anyhow::Context as _;
use progress::Progress;
use verbcore::{Acceptor, Connection, LogLevel, Via};

use crate::device_argument::DeviceArgument;
use crate::stdio::{self, Input, Output};
use crate::tell;

const CHUNK: usize = 256 << 10;
/// How often the peer is looked at while the copy may be stuck in standard input or output.
const WATCH: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, clap::ValueEnum)]
enum Way {
    Tcp,
    Cm,
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("side").required(true))]
pub struct Arguments {
    #[command(flatten)]
    device: DeviceArgument,
    /// Wait at HOST[:PORT] for one peer, and write what it sends to standard output. A bare PORT is on 127.0.0.1
    #[arg(long, value_name = "ADDR", group = "side")]
    listen: Option<String>,
    /// Send standard input to the side that listens there
    #[arg(long, value_name = "ADDR", group = "side")]
    connect: Option<String>,
    /// How the two sides meet: over TCP, or through the connection manager, as iWARP demands
    #[arg(long, value_enum, default_value = "tcp")]
    via: Way,
}

impl Arguments {
    pub fn is_sender(&self) -> bool {
        self.connect.is_some()
    }
}

pub fn run(arguments: &Arguments) -> anyhow::Result<()> {
    let input = arguments.is_sender().then(stdio::input).transpose()?;
    let mut options = arguments.device.options()?;
    options.via = match arguments.via {
        Way::Tcp => Via::Tcp,
        Way::Cm => Via::Cm,
    };
    let mut connection = match (&arguments.listen, &arguments.connect) {
        (Some(address), _) => {
            let mut acceptor = Acceptor::bind(address, &options)?;
            tell(format_args!("listening on {}", acceptor.address()));
            acceptor.set_timeout(Duration::MAX);
            acceptor.accept()?
        }
        (None, address) => Connection::connect(address.as_deref().unwrap_or_default(), &options)?,
    };
    tell(format_args!("using {}", connection.context().description()));
    // Keep-alives end a wait for a dead peer, and a live one may take as long as it likes.
    connection.set_timeout(Duration::MAX);
    let connection = Arc::new(connection);
    let is_on_terminal = if arguments.is_sender() { io::stdin().is_terminal() } else { io::stdout().is_terminal() };
    let outcome = watch(&connection, Progress::new(arguments.is_sender(), is_on_terminal), |connection| match input {
        Some(input) => send(input, connection),
        None => receive(connection),
    });
    if let (true, Ok(statistics)) = (options.log >= LogLevel::Info, connection.statistics()) {
        tell(format_args!("{statistics}"));
    }
    outcome.inspect_err(|error| connection.abort(&format!("{error:#}"))).context("the stream was cut short")
}

/// Runs `copy` in a thread, which is left behind if the peer dies while it is blocked.
fn watch(
    connection: &Arc<Connection>,
    mut progress: Progress,
    copy: impl FnOnce(&Connection) -> anyhow::Result<()> + Send + 'static,
) -> anyhow::Result<()> {
    let ((sender, outcome), shared) = (mpsc::channel(), connection.clone());
    let work = move || {
        let outcome = copy(&shared).and_then(|()| Ok(shared.close()?));
        drop(shared);
        sender.send(outcome)
    };
    thread::Builder::new().spawn(work).context("cannot start a thread")?;
    loop {
        match outcome.recv_timeout(WATCH) {
            Err(RecvTimeoutError::Timeout) => _ = connection.liveness()?,
            outcome => return outcome?,
        }
        if progress.is_due() {
            connection.statistics().iter().for_each(|statistics| progress.update(statistics));
        }
    }
}

fn send(mut input: Input, mut connection: &Connection) -> anyhow::Result<()> {
    let mut chunk = vec![0; CHUNK];
    loop {
        match input.read(&mut chunk).context("cannot read standard input")? {
            0 => return Ok(()),
            length => connection.write_all(&chunk[..length])?,
        }
    }
}

/// The close that follows is what tells the sender that all was written.
fn receive(mut connection: &Connection) -> anyhow::Result<()> {
    const FAILED: &str = "cannot write standard output";
    let mut chunk = vec![0; CHUNK];
    loop {
        match connection.read(&mut chunk)? {
            0 => return Output.finish().context(FAILED),
            length => Output.write_all(&chunk[..length]).context(FAILED)?,
        }
    }
}
