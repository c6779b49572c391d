//! Either end of rdma-core's `rping`.
//!
//! In each round the client says where its text is, and the server READs it. The client then says
//! where it wants it back, and the server WRITEs it there. The server ends each half with a SEND.

mod session;
mod text;

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use session::{Place, Session};
use verbcore::cm::{ConnectionId, Event, Manager};
use verbcore::internal::Deadline;
use verbcore::types::{PortNumber, ROCE_UDP_PORT};
use verbcore::{ConnectOptions, Device, Options};

use crate::tell;

const DEFAULT_PORT: u16 = 7174;
pub const DEFAULT_SIZE: u32 = 64;
/// The stock program's sizes are below this.
const STOCK_LIMIT: u32 = 64 << 10;
/// How many callers may be half-way at once, so that one who never finishes keeps nobody out.
const MOST_CANDIDATES: usize = 16;

pub struct Played {
    pub rounds: u32,
    pub size: u32,
    pub time: Duration,
}

pub fn client(address: &str, size: u32, rounds: u32, options: &Options) -> Result<Played> {
    let (mut manager, server) = Manager::open_towards(address, DEFAULT_PORT, options)?;
    tell(format_args!("using {}", manager.context().description()));
    let mut session = Session::new(&manager, size, options.timeout)?;
    let id = manager.connect(server, session.qp(), &[], &ConnectOptions::default())?;
    manager.wait_connected(id)?;
    let (start, mut answer) = (Instant::now(), vec![0; size as usize]);
    for round in 0..rounds {
        let text = text::of_round(round, size);
        session.write(Place::Source, &text)?;
        for place in [Place::Source, Place::Sink] {
            session.advertise(&mut manager, id, place)?;
            let went_on = session.receive(&mut manager, id)?.is_some();
            ensure!(went_on, "the server left after {round} round trips; give it -S {size} or more");
        }
        session.read(Place::Sink, &mut answer)?;
        ensure!(answer == text, "answer {} is not the text that was sent", round + 1);
    }
    Ok(Played { rounds, size, time: start.elapsed() })
}

/// It serves one client until that leaves. With `expected`, any other number of rounds is a failure.
pub fn server(address: &str, size: u32, expected: Option<u32>, options: &Options) -> Result<Played> {
    let mut manager = Manager::bind(address, DEFAULT_PORT, options)?;
    tell(format_args!("using {}", manager.context().description()));
    let udp_port = manager.context().port(PortNumber::FIRST)?.udp_port;
    if udp_port != ROCE_UDP_PORT && !manager.address().ip().is_loopback() {
        tell(format_args!("UDP port 4791 is taken, so only verbcore's software device can call"));
    }
    tell(format_args!("listening on {}", manager.address()));
    let room = size.max(STOCK_LIMIT);
    let (id, mut session) = first_to_connect(&mut manager, room, options.timeout)?;
    let (start, mut rounds, mut text) = (Instant::now(), 0, Vec::new());
    while let Some((source, size)) = session.receive(&mut manager, id)? {
        ensure!(size <= room, "the client's text has {size} bytes; give this side that --size too");
        session.fetch(&mut manager, id, source, size)?;
        text.resize(size as usize, 0);
        session.read(Place::Sink, &mut text)?;
        ensure!(text == text::of_round(rounds, size), "text {} is not the one that rping sends", rounds + 1);
        session.advertise(&mut manager, id, Place::Nowhere)?;
        let Some((sink, _)) = session.receive(&mut manager, id)? else {
            bail!("the client left in the middle of round trip {}", rounds + 1);
        };
        session.give_back(&mut manager, id, sink, size)?;
        session.advertise(&mut manager, id, Place::Nowhere)?;
        rounds = rounds.saturating_add(1);
    }
    ensure!(rounds > 0 && expected.is_none_or(|count| count == rounds), "the client left after {rounds} round trips");
    Ok(Played { rounds, size: text.len() as u32, time: start.elapsed() })
}

fn first_to_connect(manager: &mut Manager, room: u32, timeout: Duration) -> Result<(ConnectionId, Session)> {
    let (deadline, mut candidates) = (Deadline::after(timeout), VecDeque::<(ConnectionId, Session)>::new());
    while let Some(left) = deadline.left() {
        let Some(event) = manager.wait(left)? else { break };
        let place = candidates.iter().position(|(id, _)| *id == event.id());
        match (event, place.and_then(|place| candidates.remove(place))) {
            (Event::Request(request), _) => {
                if candidates.len() == MOST_CANDIDATES {
                    candidates.pop_front().into_iter().for_each(|(oldest, _)| manager.disconnect(oldest));
                }
                let session = Session::new(manager, room, timeout)?;
                match manager.accept(request.id, session.qp(), &[], &ConnectOptions::default()) {
                    Ok(()) => candidates.push_back((request.id, session)),
                    Err(error) => {
                        tell(format_args!("turned {} away: {error}", request.peer));
                        manager.disconnect(request.id);
                    }
                }
            }
            (Event::Connected(connection), Some(winner)) => {
                tell(format_args!("serving {}", connection.peer));
                candidates.into_iter().for_each(|(loser, _)| manager.disconnect(loser));
                return Ok(winner);
            }
            _ => {}
        }
    }
    Err(manager.nobody_called().into())
}
