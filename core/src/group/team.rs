//! A group with no heap: one operation at a time, whose messages have the links to themselves.

use super::buffers::{Buffers, segment_size};
use super::streams::{Hop, Stop, Streams, Visitor};
use super::{Advance, Blocks, Cause, Devices, GroupError, Links, Neighbour, Request, Result, Shape, Topology, Work};
use crate::channel::{Label, Next};

#[derive(Clone, Copy, Debug)]
struct Running {
    work: Work,
    /// Those of the input and the output.
    lengths: (Option<usize>, usize),
    hops: usize,
}

/// One rank of such a group. `H` holds its neighbours, `P` one [`Hop`] for each, and `S` its scratch space.
///
/// It forwards nothing, so in a ring a send, a receive and an all-to-all-v reach only neighbours.
#[derive(Debug)]
pub struct Team<H, P, S> {
    /// Give them each completion, and call their `progress`.
    pub links: Links<H>,
    hops: P,
    scratch: S,
    segment: usize,
    running: Option<Running>,
}

impl<H: AsRef<[Neighbour]> + AsMut<[Neighbour]>, P: AsMut<[Hop]>, S: AsMut<[u8]>> Team<H, P, S> {
    /// `neighbours` has one for each of the shape's neighbours, in that order. For `scratch`, see
    /// [`SCRATCH_SIZE`](super::SCRATCH_SIZE).
    pub fn new(shape: Shape, neighbours: H, mut hops: P, mut scratch: S) -> Result<Self> {
        if shape.topology() == Topology::Switched || hops.as_mut().len() < neighbours.as_ref().len() {
            return Err(GroupError::Misuse("a team is a mesh or a ring, with a hop for each neighbour"));
        }
        let segment = segment_size(scratch.as_mut().len());
        let segment = segment.ok_or(GroupError::Misuse("a group needs at least 320 bytes of scratch space"))?;
        Ok(Self { links: Links::new(shape, neighbours)?, hops, scratch, segment, running: None })
    }

    /// Begins an operation.
    pub fn start(&mut self, devices: &mut dyn Devices, request: &Request<'_>) -> Result<()> {
        self.links.check()?;
        let work = if self.running.is_some() || self.links.is_leaving() {
            Err(GroupError::Misuse("an operation can start only after the one before, and before the rank leaves"))
        } else {
            Work::new(self.links.shape(), request, self.segment)
        };
        let begun = work.and_then(|work| self.begin(work, request.lengths, request.blocks));
        begun.inspect_err(|_| _ = self.links.end(devices, Cause::Refused))
    }

    fn begin(&mut self, work: Work, lengths: (Option<usize>, usize), blocks: Blocks<'_>) -> Result<()> {
        let (shape, mut hops) = (self.links.shape(), 0);
        for hop in work.hops(shape, blocks) {
            if !shape.is_neighbour(hop.peer) {
                return Err(GroupError::Misuse(
                    "in a ring, a team's send, receive or all-to-all-v reaches only a neighbour",
                ));
            }
            self.hops.as_mut()[hops] = hop;
            hops += 1;
        }
        self.running = Some(Running { work, lengths, hops });
        Ok(())
    }

    /// Does what can be done now of the operation. Pass the same blocks and buffers each time, and leave them
    /// alone in between. After an error the output holds nothing of use.
    pub fn advance(
        &mut self,
        devices: &mut dyn Devices,
        blocks: Blocks<'_>,
        input: Option<&[u8]>,
        output: &mut [u8],
    ) -> Result<Advance> {
        self.links.check()?;
        let lengths = (input.map(<[u8]>::len), output.len());
        let Some(Running { work, hops, .. }) = self.running.as_mut().filter(|running| running.lengths == lengths)
        else {
            self.links.end(devices, Cause::Refused);
            return Err(GroupError::Misuse("advance needs an operation that was started with these buffers' lengths"));
        };
        let buffers = Buffers::new(input.unwrap_or_default(), output, self.scratch.as_mut());
        let (shape, neighbours) = self.links.split();
        let (hops, streams) = (&mut self.hops.as_mut()[..*hops], &mut Direct { neighbours, devices });
        match (work.advance((shape, blocks), hops, streams, buffers), work.sequel()) {
            (Ok(Advance::Done), Some(sequel)) => self.begin(sequel, lengths, blocks).map(|()| Advance::Moved),
            (Ok(advance), _) => {
                self.running.take_if(|_| advance == Advance::Done);
                Ok(advance)
            }
            (Err(stop), _) => Err(self.links.stop(devices, stop).into()),
        }
    }

    /// Ends the group on every rank, because this one has waited for too long.
    pub fn time_out(&mut self, devices: &mut dyn Devices) {
        let peer = self.running.and_then(|running| running.work.awaited(&self.hops.as_mut()[..running.hops]));
        self.links.time_out(devices, peer);
    }

    /// Says that this rank starts no more operations. If one is running, that ends the group.
    pub fn leave(&mut self, devices: &mut dyn Devices) {
        if self.running.is_some() {
            self.links.end(devices, Cause::Cancelled);
        }
        self.links.leave(devices);
    }
}

/// Each stream is the cables to a neighbour.
struct Direct<'a> {
    neighbours: &'a mut [Neighbour],
    devices: &'a mut dyn Devices,
}

impl Direct<'_> {
    fn to(&mut self, peer: usize) -> (&mut Neighbour, &mut dyn Devices) {
        let at = self.neighbours.partition_point(|neighbour| neighbour.peer < peer);
        (&mut self.neighbours[at], self.devices)
    }
}

type Outcome<T> = core::result::Result<T, Stop>;

impl Streams for Direct<'_> {
    fn cables(&mut self, peer: usize) -> usize {
        self.to(peer).0.links.len()
    }

    fn begin(&mut self, peer: usize, label: Label) -> Outcome<bool> {
        let (neighbour, devices) = self.to(peer);
        neighbour.begin(devices, label)
    }

    fn write(&mut self, peer: usize, bytes: &[u8]) -> Outcome<usize> {
        let (neighbour, devices) = self.to(peer);
        neighbour.write(devices, bytes)
    }

    fn peek(&mut self, peer: usize) -> Outcome<Option<Label>> {
        let (neighbour, devices) = self.to(peer);
        match neighbour.peek(devices)? {
            Next::Ready(label) => Ok(Some(label)),
            Next::Pending => Ok(None),
            Next::End => Err(Stop::Left { peer }),
        }
    }

    fn read(&mut self, peer: usize, into: &mut [u8]) -> Outcome<Option<usize>> {
        let (neighbour, devices) = self.to(peer);
        Ok(neighbour.read(devices, into)?.map(|piece| piece.length))
    }

    fn visit(&mut self, peer: usize, spare: &mut [u8], visit: &mut Visitor<'_>) -> Outcome<Option<usize>> {
        let (neighbour, devices) = self.to(peer);
        Ok(neighbour.visit(devices, spare, visit)?.map(|piece| piece.length))
    }
}
