//! Receives and checks the frames of `examples/board` or `examples/lwip`, until a minute passes without one.
//!
//! A board that has changed its address cannot say farewell, so the newest caller replaces the one before.

use std::error::Error;
use std::net::IpAddr;
use std::time::Duration;

use verbcore::cm::{ConnectionId, Event, Manager, Request};
use verbcore::qp::QpAttrs;
use verbcore::types::PortNumber;
use verbcore::{Access, Completion, ConnectOptions, Context, Cq, Device, Mr, Options, Pd, Qp, QpSpec};
use verbcore::{RecvRequest, Status, Transport};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const PORT: u16 = 7471;
const FRAME: usize = 4096;
const SLOTS: usize = 16;
const FRAMES_IN_A_REPORT: u64 = 1000;
const SILENCE: Duration = Duration::from_secs(60);

struct Board {
    id: ConnectionId,
    address: IpAddr,
    qp: Qp,
    next_frame: u32,
    checked: u64,
}

struct Receiver {
    manager: Manager,
    device: Context,
    pd: Pd,
    cq: Cq,
    slots: Mr,
    board: Option<Board>,
}

fn is_frame(number: u32, bytes: &[u8]) -> bool {
    let expected = |index: u32| number.wrapping_add(index.wrapping_mul(0x9e37_79b9)).to_le_bytes();
    bytes.len() == FRAME && (0..).zip(bytes.chunks(4)).all(|(index, word)| word == expected(index))
}

impl Receiver {
    fn listen(address: &str) -> Result<Self> {
        let manager = Manager::bind(address, PORT, &Options::from_env()?)?;
        let mut device = manager.context().clone();
        let (pd, cq) = (device.create_pd()?, device.create_cq(SLOTS as u32)?);
        let slots = device.register(pd, verbcore::allocate(SLOTS * FRAME)?, Access::LOCAL_WRITE)?;
        println!("listening on {}", manager.address());
        Ok(Self { manager, device, pd, cq, slots, board: None })
    }

    fn post(&mut self, qp: Qp, slot: usize) -> Result<()> {
        let request = RecvRequest::new(slot as u64, self.slots.slice(slot * FRAME, FRAME as u32));
        Ok(self.device.post_recv(qp, &[request])?)
    }

    /// The request names the board's first frame. That is an earlier one if an ACK was lost, or the board has restarted.
    fn accept(&mut self, request: &Request) -> Result<()> {
        let next_frame = u32::from_le_bytes(request.data[..4].try_into()?);
        if let Some(old) = self.board.take() {
            if next_frame > old.next_frame {
                return Err(format!("the frames from {} to before {next_frame} are missing", old.next_frame).into());
            }
            self.manager.disconnect(old.id);
            self.device.destroy_qp(old.qp)?;
            // What it left behind must not be taken for the new one's.
            self.device.poll_cq(self.cq, &mut [Completion::default(); SLOTS])?;
        }
        let qp = self.device.create_qp(&QpSpec::new(Transport::Rc, self.pd, self.cq, SLOTS as u32))?;
        self.device.modify_qp(qp, &QpAttrs::init(PortNumber::FIRST, 0, Access::empty()))?;
        (0..SLOTS).try_for_each(|slot| self.post(qp, slot))?;
        self.manager.accept(request.id, qp, &[], &ConnectOptions::default())?;
        println!("{} starts at frame {next_frame}", request.peer.ip());
        self.board = Some(Board { id: request.id, address: request.peer.ip(), qp, next_frame, checked: 0 });
        Ok(())
    }

    fn check(&mut self, completion: &Completion) -> Result<()> {
        let board = self.board.as_mut().ok_or("a frame has come from nobody")?;
        match completion.status {
            Status::Success => {}
            Status::Flushed => return Ok(()),
            failure => return Err(failure.to_string().into()),
        }
        let (slot, mut frame) = (completion.id as usize, [0; FRAME]);
        self.device.read_region(self.slots, slot * FRAME, &mut frame)?;
        if !is_frame(board.next_frame, &frame[..completion.length as usize]) {
            return Err(format!("frame {} from {} is wrong", board.next_frame, board.address).into());
        }
        (board.next_frame, board.checked) = (board.next_frame.wrapping_add(1), board.checked + 1);
        if board.checked.is_multiple_of(FRAMES_IN_A_REPORT) {
            println!("checked {} frames from {}", board.checked, board.address);
        }
        let qp = board.qp;
        self.post(qp, slot)
    }
}

fn main() -> Result<()> {
    let mut receiver = Receiver::listen(&std::env::args().nth(1).ok_or("usage: receiver ADDRESS[:PORT]")?)?;
    let mut completions = [Completion::default(); SLOTS];
    loop {
        match receiver.manager.wait_with(receiver.cq, &mut completions, SILENCE)? {
            (0, None) => return Ok(()),
            (_, Some(Event::Request(request))) => receiver.accept(&request)?,
            (count, _) => completions[..count].iter().try_for_each(|completion| receiver.check(completion))?,
        }
    }
}
