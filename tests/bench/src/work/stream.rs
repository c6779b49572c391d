//! The stream of `verbcore bench`, under conditions for which that has no option.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use verbcore::{ConnectOptions, Peer, Qp, RecvRequest, SendRequest};
use verbcore_core::connect::{Agreement, establish};
use verbcore_core::types::Qpn;

use super::hosted;
use super::lossy::Lossy;
use super::meeting::{Meeting, options, parse_seconds, swap, warm_up};
use super::pair::{Host, Polled, QUEUE_DEPTH, SENT, Side};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    meeting: Meeting,
    /// Use SEND instead of WRITE
    #[arg(long)]
    send: bool,
    #[arg(long)]
    size: u32,
    #[arg(long, value_parser = parse_seconds)]
    seconds: Duration,
    /// Post one request a call, instead of lists
    #[arg(long)]
    singly: bool,
    /// Connect this many more queue pairs, which carry one message and then none
    #[arg(long, default_value_t = 0)]
    idle_pairs: usize,
    #[arg(long, value_name = "BYTES", conflicts_with = "loss")]
    socket_buffer: Option<usize>,
    /// Lose this share of the packets that arrive. Even with 0, the device is polled without a context
    #[arg(long, value_name = "SHARE")]
    loss: Option<f64>,
}

/// The side that connects returns its messages a second.
pub fn run(arguments: &Arguments) -> Result<f64> {
    let mut options = options();
    options.socket_buffer = arguments.socket_buffer.unwrap_or(options.socket_buffer);
    let mut peer = arguments.meeting.meet(&options)?;
    let Some(share) = arguments.loss else { return play(&mut Side::new(peer.open_device()?)?, &mut peer, arguments) };

    let seed = u8::from(arguments.meeting.listen);
    let device = hosted::device(Lossy::new(hosted::udp_link()?, share, seed), seed)?;
    let mut side = Side::new(Polled { device, epoch: Instant::now() })?;
    let rate = play(&mut side, &mut peer, arguments)?;
    let losses = side.host.device.link().losses();
    ensure!((losses + swap(&mut peer, &losses)? > 0) == (share > 0.0), "{losses} packets were lost");
    Ok(rate)
}

fn play(side: &mut Side<impl Host>, peer: &mut Peer, arguments: &Arguments) -> Result<f64> {
    let Arguments { size, seconds, .. } = *arguments;
    // The busy one comes last, where a search would find it last.
    let idle = (0..arguments.idle_pairs).map(|_| side.create_qp(1)).collect::<Result<Vec<_>>>()?;
    let (qp, agreement) = side.connect(peer)?;
    connect_alike(side, peer, &idle, agreement)?;
    let mr = side.register(size as usize, if arguments.meeting.listen { !SENT } else { SENT })?;
    let (bytes, theirs) = (mr.slice(0, size), side.swap_addresses(peer, &[mr])?[0]);

    if arguments.meeting.listen {
        let receives = [RecvRequest::new(0, bytes); QUEUE_DEPTH];
        side.host.device().post_recv(qp, &receives)?;
        swap(peer, &())?;
        side.serve_until_told(peer, |device, count| Ok(device.post_recv(qp, &receives[..count])?))?;
        ensure!(side.holds_only(mr, SENT)?, "the data did not arrive");
        return Ok(0.0);
    }
    swap(peer, &())?;
    side.complete_all(idle.iter().map(|qp| (*qp, SendRequest::write(0, mr.slice(0, 1), theirs))))?;
    let request = if arguments.send { SendRequest::send(0, bytes) } else { SendRequest::write(0, bytes, theirs) };
    let list = if arguments.singly { 1 } else { QUEUE_DEPTH };
    side.stream(qp, request, list, warm_up(seconds))?;
    let rate = side.stream(qp, request, list, seconds)?;
    peer.send(b"done")?;
    Ok(rate)
}

/// Connects them on the terms of another, which saves a handshake for each.
fn connect_alike(side: &mut Side<impl Host>, peer: &mut Peer, qps: &[Qp], mut agreement: Agreement) -> Result<()> {
    let device = side.host.device();
    let ours = qps.iter().map(|qp| Ok(device.query_qp(*qp)?.qpn.get())).collect::<Result<Vec<_>>>()?;
    for (qp, theirs) in qps.iter().zip(swap(peer, &ours)?) {
        agreement.peer.qpn = Qpn::new(theirs);
        establish(device, *qp, &agreement, &ConnectOptions::default())?;
    }
    Ok(())
}
