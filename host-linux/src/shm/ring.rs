//! The two rings between this device and one peer. Each side's file has its own ring, and its own words about the other's.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::{Ordering, fence};

use super::mapping::{OwnMapping, PeerMapping};
use super::process::PeerProcess;
use super::record::{DESCRIPTION, Description, HEADERS, LINE, Layout, MOST_HEADERS, REFERENCE, Reference, Storage};

// The words that change often have a pair of cache lines each.
const SALT: usize = 0;
/// How often this side has asked to be woken.
const SLEEPS: usize = 8;
const REFUSES_LOANS: usize = 16;
const REFUSES_PULLS: usize = 24;
/// Where this side has its file, and so its salt.
const ADDRESS: usize = 32;
/// How far this side has read the other's ring.
const CONSUMED: usize = 128;
/// The only header of most packets.
const BTH: usize = 12;
const RING_START: usize = 4096;
/// It holds a window of requests and one of READ data, and as many datagrams as the UDP socket.
const RING: u64 = 4 << 20;
const FILE: usize = RING_START + RING as usize;
/// From here on an empty ring starts its next lap, so that most of its pages are never touched.
const EARLY_WRAP: u64 = 32 << 10;
/// Records that follow the first of a batch are shown to the reader this many bytes at a time.
const GROUP: u64 = 2048;

/// A count of a ring's bytes, those that were skipped included.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position(u64);

impl Position {
    #[inline]
    fn offset(self) -> usize {
        RING_START + (self.0 % RING) as usize
    }

    #[inline]
    fn next_lap(self) -> Self {
        Self((self.0 | (RING - 1)).wrapping_add(1))
    }

    /// The first word of a record here. The salt keeps an old payload from passing for one.
    #[inline]
    fn tag(self, salt: u64) -> u64 {
        (self.0 ^ salt) | 1
    }
}

/// The peer has written something that is no record.
#[derive(Debug)]
pub struct Corrupt;

/// The oldest unread packet of the peer's ring.
#[derive(Debug)]
pub struct Record<'a> {
    ring: &'a PeerMapping,
    offset: usize,
    layout: Layout,
    first_line: [u8; MOST_HEADERS],
}

impl<'a> Record<'a> {
    /// What it says of its packet.
    #[inline]
    pub fn description(&self) -> Description {
        self.layout.description
    }

    /// A copy, which the peer cannot change.
    #[inline]
    pub fn headers(&self) -> &[u8] {
        &self.first_line[..self.layout.headers.into()]
    }

    /// `None` if `find` has no file that holds it. One that has been withdrawn is empty. It may only be copied.
    #[inline]
    pub fn payload(&self, find: impl FnOnce(u64) -> Option<&'a PeerMapping>) -> Option<&'a [u8]> {
        let length = self.layout.description.length as usize;
        match self.layout.storage {
            Storage::InRing => self.ring.bytes(self.offset + self.layout.payload_offset(), length),
            Storage::Lent => {
                let [share, offset] = [0, 8].map(|word| self.ring.load(self.offset + REFERENCE + word));
                find(share)?.bytes(offset.try_into().ok()?, length)
            }
            Storage::Withdrawn => Some(&[]),
        }
    }

    /// Whether the payload is neither lent nor withdrawn.
    #[inline]
    pub fn is_in_ring(&self) -> bool {
        self.layout.storage == Storage::InRing
    }

    /// Whether the payload is in the peer's private memory.
    #[inline]
    pub fn needs_pull(&self) -> bool {
        self.layout.storage == Storage::Lent && self.ring.load(self.offset + REFERENCE) == Reference::PRIVATE
    }

    /// Copies such a payload, and returns whether that was allowed.
    pub fn pull(&self, process: PeerProcess, into: &mut [u8]) -> bool {
        let [address, witness, salt] = [self.offset + REFERENCE + 8, ADDRESS, SALT].map(|word| self.ring.load(word));
        process.read(address, into, (witness, salt))
    }

    /// Whether all that has been copied of the payload was copied before any withdrawal.
    #[inline]
    pub fn is_intact(&self) -> bool {
        fence(Ordering::Acquire);
        match self.layout.storage {
            Storage::InRing => true,
            Storage::Lent => self.ring.load(self.offset + DESCRIPTION) == self.layout.to_word(),
            Storage::Withdrawn => false,
        }
    }
}

/// It can be written as soon as it is made, and read once the peer's file has come.
#[derive(Debug)]
pub struct Rings {
    own: OwnMapping,
    salt: u64,
    written: Position,
    /// The peer has read all before it.
    consumed: Position,
    /// Whether a record has been written since the last `publish`.
    is_mid_batch: bool,
    /// The first of a group of records. It gets its tag last, so that the reader does not poll lines while they are written.
    untagged: Option<Position>,
    /// The peer's count of sleeps when it was last woken.
    woken: u64,
    theirs: Option<PeerMapping>,
    their_salt: u64,
    read: Position,
    sleeps: u64,
}

/// Writing.
impl Rings {
    /// `salt` is random. Pass the file to the peer.
    pub fn new(salt: u64) -> io::Result<(Self, OwnedFd)> {
        let ((own, file), start) = (OwnMapping::new(FILE)?, Position::default());
        own.store(SALT, salt);
        own.store(ADDRESS, own.address() as u64);
        let rings = Self {
            own,
            salt,
            written: start,
            consumed: start,
            is_mid_batch: false,
            untagged: None,
            woken: 0,
            theirs: None,
            their_salt: 0,
            read: start,
            sleeps: 0,
        };
        Ok((rings, file))
    }

    /// Writes a packet whose payload, if it has one, comes from `fill`. Returns false if there is no room.
    #[inline]
    pub fn push(&mut self, description: Description, headers: &[u8], fill: impl FnOnce(&mut [u8])) -> bool {
        let fill = |layout: Layout, record: &mut [u8]| {
            if description.length > 0 {
                fill(&mut record[layout.payload_offset() - HEADERS..][..description.length as usize]);
            }
        };
        self.write(description, headers, Storage::InRing, fill).is_some()
    }

    /// The same for a payload that stays where it is. Its headers are those of a SEND, a WRITE or READ data.
    #[inline]
    pub fn push_lent(&mut self, description: Description, headers: &[u8], at: Reference) -> Option<Position> {
        self.write(description, headers, Storage::Lent, |_, record| {
            record[REFERENCE - HEADERS..].copy_from_slice([at.share, at.offset].map(u64::to_ne_bytes).as_flattened());
        })
    }

    #[inline(always)]
    fn write(
        &mut self,
        description: Description,
        headers: &[u8],
        storage: Storage,
        fill: impl FnOnce(Layout, &mut [u8]),
    ) -> Option<Position> {
        // Only the holes of a NAK can be longer, and it needs none.
        let headers = &headers[..headers.len().min(MOST_HEADERS)];
        let layout = Layout { description, headers: headers.len() as u8, storage };
        let is_first = !self.is_mid_batch;
        let start = self.reserve(layout.size() as u64)?;
        let record = self.own.bytes(start.offset() + HEADERS, layout.size() - HEADERS);
        // The reader polls the first line, so the headers come last.
        fill(layout, record);
        match <&[u8; BTH]>::try_from(headers).ok() {
            // A copy of a fixed size needs no call.
            Some(bth) => record[..BTH].copy_from_slice(bth),
            None => record[..headers.len()].copy_from_slice(headers),
        }
        self.own.store(start.offset() + DESCRIPTION, layout.to_word());
        match self.untagged {
            None if !is_first => self.untagged = Some(start),
            _ => self.own.store(start.offset(), start.tag(self.salt)),
        }
        if self.untagged.is_some_and(|untagged| self.written.0 - untagged.0 >= GROUP) {
            self.end_group();
        }
        Some(start)
    }

    #[inline]
    fn end_group(&mut self) {
        if let Some(start) = self.untagged.take() {
            self.own.store(start.offset(), start.tag(self.salt));
        }
    }

    #[inline(always)]
    fn reserve(&mut self, size: u64) -> Option<Position> {
        let mut start = self.written;
        if !std::mem::replace(&mut self.is_mid_batch, true) && start.0 % RING >= EARLY_WRAP && self.consumed() == start
        {
            (start, self.consumed) = (start.next_lap(), start.next_lap());
        } else if start.0 % RING + size > RING {
            // A reader that found the next lap first would skip the group.
            self.end_group();
            start = start.next_lap();
        }
        let end = Position(start.0 + size);
        if end.0 - self.consumed.0 > RING && end.0 - self.consumed().0 > RING {
            return None;
        }
        self.written = end;
        Some(start)
    }

    /// The peer has read every record that starts before this.
    #[inline]
    pub fn consumed(&mut self) -> Position {
        let told = self.theirs.as_ref().map_or(0, |theirs| theirs.load(CONSUMED));
        fence(Ordering::Acquire);
        self.consumed = Position(told).clamp(self.consumed, self.written);
        self.consumed
    }

    /// Makes the peer's copy of a lent payload fail, unless that has ended.
    pub fn withdraw(&mut self, record: Position) {
        if record >= self.consumed {
            let nothing = Description { length: 0, span: 1, traffic_class: 0 };
            let layout = Layout { description: nothing, headers: MOST_HEADERS as u8, storage: Storage::Withdrawn };
            self.own.store(record.offset() + DESCRIPTION, layout.to_word());
            // It must land before the program's next write to the payload.
            fence(Ordering::SeqCst);
        }
    }

    /// Whether the peer can map what is lent to it.
    #[inline]
    pub fn takes_loans(&self) -> bool {
        self.theirs.as_ref().is_none_or(|theirs| theirs.load(REFUSES_LOANS) == 0)
    }

    /// Whether the peer can read this process's private memory, as far as it knows.
    #[inline]
    pub fn takes_pulls(&self) -> bool {
        self.theirs.as_ref().is_some_and(|theirs| theirs.load(REFUSES_PULLS) == 0)
    }

    /// Ends a batch. If the peer may be asleep it calls `wake`, which says whether that worked.
    #[inline]
    pub fn publish(&mut self, wake: impl FnOnce() -> bool) {
        self.end_group();
        self.is_mid_batch = false;
        // Either the peer sees the records after `prepare_sleep`, or this sees its new count.
        fence(Ordering::SeqCst);
        let sleeps = self.theirs.as_ref().map(|theirs| theirs.load(SLEEPS));
        if sleeps != Some(self.woken) && wake() {
            self.woken = sleeps.unwrap_or(0);
        }
    }

    /// The bytes of its own ring, with which a test plays a faulty peer.
    #[doc(hidden)]
    pub fn scribble(&mut self, offset: usize, bytes: &[u8]) {
        self.own.bytes(offset % (FILE - bytes.len()), bytes.len()).copy_from_slice(bytes);
    }
}

/// Reading.
impl Rings {
    /// Takes the peer's file.
    pub fn attach(&mut self, file: impl AsFd) -> io::Result<()> {
        let theirs = PeerMapping::new(file)?;
        if theirs.length() != FILE || self.theirs.is_some() {
            return Err(io::Error::new(ErrorKind::InvalidData, "the peer's file is no ring"));
        }
        (self.their_salt, self.theirs) = (theirs.load(SALT), Some(theirs));
        Ok(())
    }

    /// Whether that has come.
    pub fn is_attached(&self) -> bool {
        self.theirs.is_some()
    }

    /// The next record follows the last, or starts the next lap.
    #[inline(always)]
    fn find_next(&self) -> Option<(&PeerMapping, Position)> {
        let theirs = self.theirs.as_ref()?;
        let is_at = |position: Position| {
            let is_there = theirs.load(position.offset()) == position.tag(self.their_salt);
            fence(Ordering::Acquire);
            is_there
        };
        // The first place may have been filled just before the second, so it is looked at again.
        if is_at(self.read) {
            Some((theirs, self.read))
        } else if is_at(self.read.next_lap()) {
            Some((theirs, if is_at(self.read) { self.read } else { self.read.next_lap() }))
        } else {
            // Most records have a second line, whose miss then overlaps that of the first.
            std::hint::black_box(theirs.load(Position(self.read.0.wrapping_add(LINE as u64)).offset()));
            None
        }
    }

    /// Whether `read` would find one.
    #[inline]
    pub fn has_record(&self) -> bool {
        self.find_next().is_some()
    }

    /// Gives the oldest unread record to `take`, which says whether it is done with it. Returns `None` if there is none.
    #[inline(always)]
    pub fn read(&mut self, take: impl FnOnce(&Record<'_>) -> bool) -> Result<Option<bool>, Corrupt> {
        let Some((ring, start)) = self.find_next() else { return Ok(None) };
        let offset = start.offset();
        let layout = Layout::parse(ring.load(offset + DESCRIPTION));
        let layout = layout.filter(|layout| offset + layout.size() <= FILE).ok_or(Corrupt)?;
        let mut first_line = [0; MOST_HEADERS];
        for (index, word) in first_line.as_chunks_mut().0.iter_mut().enumerate() {
            *word = ring.load(offset + HEADERS + 8 * index).to_ne_bytes();
        }
        let is_done = take(&Record { ring, offset, layout, first_line });
        if is_done {
            self.read = Position(start.0.wrapping_add(layout.size() as u64));
        }
        Ok(Some(is_done))
    }

    /// Lets the peer use the place of what has been read again.
    #[inline]
    pub fn release(&self) {
        self.own.store(CONSUMED, self.read.0);
    }

    /// From now on the peer puts every payload into the ring.
    pub fn refuse_loans(&self) {
        self.own.store(REFUSES_LOANS, 1);
    }

    /// The same, for payloads in private memory.
    pub fn refuse_pulls(&self) {
        self.own.store(REFUSES_PULLS, 1);
    }

    /// Asks to be woken at the next record. Returns false if one is there already.
    pub fn prepare_sleep(&mut self) -> bool {
        self.sleeps += 1;
        self.own.store(SLEEPS, self.sleeps);
        fence(Ordering::SeqCst);
        self.find_next().is_none()
    }
}
