//! Byte streams over a [`Wire`], by verbcore and by TCP CUBIC. Each end is a thread in a network namespace of its own.

use std::fs::File;
use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Barrier, OnceLock, mpsc};
use std::thread::{self, Scope, ScopedJoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use serde::{Deserialize, Serialize};
use socket2::{Domain, Socket, Type};
use verbcore::{Acceptor, Connection, DeviceChoice, Options, Reactor};

use super::meeting::parse_seconds;
use super::sys;
use super::wire::Wire;

const ADDRESSES: [&str; 2] = ["192.0.2.1", "198.51.100.1"];
const CHUNK: usize = 64 << 10;
const PORT: u16 = 7000;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    wire: Wire,
    /// How many connections of each
    #[arg(long, default_value_t = 0)]
    verbcore: usize,
    #[arg(long, default_value_t = 0)]
    tcp: usize,
    #[arg(long, value_parser = parse_seconds)]
    seconds: Duration,
}

#[derive(Serialize, Deserialize)]
pub struct Goodput {
    /// In Mbit/s, from the first byte for `seconds`.
    pub verbcore: f64,
    pub tcp: f64,
    /// The share of packets that found the queue full.
    pub dropped: f64,
    pub seconds_to_connect: f64,
}

enum Stream {
    Verbcore(Connection),
    Tcp(TcpStream),
}

impl Stream {
    fn send_until(&mut self, end: Instant) -> Result<()> {
        let chunk = vec![7; CHUNK];
        while Instant::now() < end {
            match self {
                Self::Verbcore(connection) => connection.write_all(&chunk)?,
                Self::Tcp(stream) => stream.write_all(&chunk)?,
            }
        }
        match self {
            Self::Verbcore(connection) => Ok(connection.close()?),
            Self::Tcp(stream) => Ok(stream.shutdown(Shutdown::Write)?),
        }
    }

    /// Reads to the end of the stream, and returns the bytes that came before `end`.
    fn count_until(&mut self, end: Instant) -> Result<u64> {
        let (mut chunk, mut in_time) = (vec![0; CHUNK], 0);
        loop {
            let length = match self {
                Self::Verbcore(connection) => connection.read(&mut chunk)?,
                Self::Tcp(stream) => stream.read(&mut chunk)?,
            };
            if length == 0 {
                break;
            }
            ensure!(chunk[0] == 7 && chunk[length - 1] == 7, "the data is wrong");
            in_time += if Instant::now() < end { length as u64 } else { 0 };
        }
        if let Self::Verbcore(connection) = self {
            connection.close()?;
        }
        Ok(in_time)
    }
}

fn options() -> Result<Options> {
    let mut options = Options::default();
    // The default reactor would be one for both namespaces.
    (options.device, options.reactor) = (DeviceChoice::Soft, Some(Reactor::new()?));
    Ok(options)
}

fn patient(mut connection: Connection) -> Stream {
    connection.set_timeout(Duration::MAX);
    Stream::Verbcore(connection)
}

fn call(arguments: &Arguments) -> Result<Vec<Stream>> {
    let (options, address) = (options()?, |port| format!("{}:{port}", ADDRESSES[1]));
    let verbcore = (0..arguments.verbcore).map(|_| Ok(patient(Connection::connect(&address(PORT), &options)?)));
    let tcp = (0..arguments.tcp).map(|_| {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None)?;
        socket.set_tcp_congestion(b"cubic")?;
        // TCP does not find an MTU without ICMP by default, so it is told, as a router's clamp would tell it.
        arguments.wire.hop_mtu.map_or(Ok(()), |mtu| socket.set_tcp_mss(mtu as u32 - 40))?;
        socket.connect(&address(PORT + 1).parse::<SocketAddr>()?.into())?;
        Ok(Stream::Tcp(socket.into()))
    });
    verbcore.chain(tcp).collect()
}

fn answer(arguments: &Arguments, is_listening: &Barrier) -> Result<Vec<Stream>> {
    let bound = options().and_then(|options| {
        Ok((
            Acceptor::bind(&format!("{}:{PORT}", ADDRESSES[1]), &options)?,
            TcpListener::bind((ADDRESSES[1], PORT + 1))?,
        ))
    });
    is_listening.wait();
    let (mut acceptor, listener) = bound?;
    let verbcore = (0..arguments.verbcore).map(|_| Ok(patient(acceptor.accept()?)));
    verbcore.chain((0..arguments.tcp).map(|_| Ok(Stream::Tcp(listener.accept()?.0)))).collect()
}

/// Moves this thread, and those that it starts, to a new host. Returns the wire's end of its interface.
fn become_host(side: usize, wire: &Wire) -> Result<File> {
    sys::enter_new_network()?;
    let (end, mtu) = (sys::open_tun(c"wire")?, if wire.hop_mtu.is_some() { 9000 } else { 1500 });
    let (own, peer) = (ADDRESSES[side], ADDRESSES[1 - side]);
    for words in
        [format!("address add {own} peer {peer} dev wire"), format!("link set wire txqueuelen 5000 mtu {mtu} up")]
    {
        ensure!(Command::new("ip").args(words.split(' ')).status()?.success(), "`ip {words}` failed");
    }
    Ok(end)
}

fn join<T>(thread: ScopedJoinHandle<'_, Result<T>>) -> Result<T> {
    thread.join().map_err(|_| anyhow!("a thread panicked"))?
}

fn on_each<'scope, T: Send + 'scope>(
    scope: &'scope Scope<'scope, '_>,
    streams: Vec<Stream>,
    work: impl Fn(&mut Stream) -> Result<T> + Copy + Send + 'scope,
) -> Result<Vec<T>> {
    let threads: Vec<_> = streams.into_iter().map(|mut stream| scope.spawn(move || work(&mut stream))).collect();
    threads.into_iter().map(join).collect()
}

/// It fails unless every stream arrives to its end.
pub fn run(arguments: &Arguments) -> Result<Goodput> {
    let (stop, is_listening, first_byte) = (&AtomicBool::new(false), &Barrier::new(2), &OnceLock::new());
    let end = move || *first_byte.wait() + arguments.seconds;
    let [(callers_end, first), (listeners_end, second)] = [mpsc::channel(), mpsc::channel()];
    thread::scope(|scope| {
        let wire = scope.spawn(move || arguments.wire.run([first.recv()?, second.recv()?], stop));
        let listener = scope.spawn(move || {
            listeners_end.send(become_host(1, &arguments.wire)?)?;
            on_each(scope, answer(arguments, is_listening)?, move |stream| stream.count_until(end()))
        });
        let caller = scope.spawn(move || {
            callers_end.send(become_host(0, &arguments.wire)?)?;
            is_listening.wait();
            let (start, streams) = (Instant::now(), call(arguments));
            let connected = *first_byte.get_or_init(Instant::now);
            on_each(scope, streams?, move |stream| stream.send_until(end())).map(|_| connected - start)
        });
        let (to_connect, counts): (Result<Duration>, Result<Vec<u64>>) = (join(caller), join(listener));
        stop.store(true, Ordering::Relaxed);
        let (to_connect, counts) = (to_connect?, counts?);
        let rate = |counts: &[u64]| counts.iter().sum::<u64>() as f64 * 8e-6 / arguments.seconds.as_secs_f64();
        let (verbcore, tcp) = counts.split_at(arguments.verbcore);
        Ok(Goodput {
            verbcore: rate(verbcore),
            tcp: rate(tcp),
            dropped: join(wire)?,
            seconds_to_connect: to_connect.as_secs_f64(),
        })
    })
}
