//! The cache of neighbours' MAC addresses, and when to ask for them.

use crate::types::{Gid, Instant, earliest};
use crate::wire::MacAddress;

/// An entry takes 48 bytes, which a microcontroller feels and a server does not.
const SLOTS: usize = if cfg!(target_pointer_width = "64") { 64 } else { 8 };

const MILLISECOND: u64 = 1_000_000;
/// The wait doubles with each question, so the last ends after 3.175 s.
const FIRST_WAIT: u64 = 25 * MILLISECOND;
const QUESTIONS: u8 = 7;
/// A neighbour that misses this many is overdue: other traffic no longer waits for it, and the
/// address that it had is no longer asked alone.
const PROMPT_QUESTIONS: u8 = 2;
/// Short enough to find a new address before an RC connection gives up.
const REFRESH_AFTER: u64 = 2_000 * MILLISECOND;
/// After this long without use, neither an address nor a silence is believed.
const FORGET_AFTER: u64 = 60_000 * MILLISECOND;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reach {
    At(MacAddress),
    /// It has just been asked, so its packets are worth waiting for.
    Soon,
    /// It is still being asked, and may be dead.
    Overdue,
    Unknown,
}

#[derive(Clone, Copy)]
struct Neighbour {
    address: Gid,
    mac: Option<MacAddress>,
    /// How many questions it has had, while it is being asked.
    questions: Option<u8>,
    is_overdue: bool,
    /// When the next question is due. Unless it is being asked already, only a packet prompts one.
    due: Instant,
    used: Instant,
}

impl Neighbour {
    const fn new(address: Gid, now: Instant) -> Self {
        Self { address, mac: None, questions: None, is_overdue: false, due: now, used: now }
    }

    const fn reach(&self) -> Reach {
        match (self.mac, self.questions) {
            (Some(mac), _) => Reach::At(mac),
            (None, None) => Reach::Unknown,
            (None, Some(_)) if self.is_overdue => Reach::Overdue,
            (None, Some(_)) => Reach::Soon,
        }
    }

    const fn confirm(&mut self, mac: MacAddress, now: Instant) {
        *self = Self { mac: Some(mac), due: now.plus_nanos(REFRESH_AFTER), ..Self::new(self.address, self.used) };
    }
}

pub(super) struct Neighbours {
    slots: [Option<Neighbour>; SLOTS],
    /// No question is due before this.
    pub deadline: Option<Instant>,
    /// Set when the reach of a neighbour may have changed.
    pub changed: bool,
}

impl Neighbours {
    pub const fn new() -> Self {
        Self { slots: [None; SLOTS], deadline: None, changed: false }
    }

    pub fn reach(&self, address: Gid) -> Reach {
        let mut neighbours = self.slots.iter().flatten();
        neighbours.find(|neighbour| neighbour.address == address).map_or(Reach::Unknown, Neighbour::reach)
    }

    /// Whether a new neighbour would push out one whose answer is about to come.
    pub fn is_full_of_questions(&self) -> bool {
        self.slots.iter().all(|slot| slot.is_some_and(|neighbour| neighbour.reach() == Reach::Soon))
    }

    /// Looks up a packet's next hop, and starts to ask if its address is missing or old.
    #[inline]
    pub fn resolve(&mut self, address: Gid, now: Instant) -> Reach {
        let index = self.position(address).unwrap_or_else(|| self.vacate());
        let neighbour = self.slots[index].get_or_insert(Neighbour::new(address, now));
        if now.nanos_since(neighbour.used) > FORGET_AFTER && neighbour.due <= now {
            *neighbour = Neighbour::new(address, now);
        }
        neighbour.used = now;
        if neighbour.questions.is_none() && neighbour.due <= now {
            (neighbour.questions, self.deadline) = (Some(0), Some(now));
        }
        neighbour.reach()
    }

    /// Passes each due question to `ask`, with the only MAC address to put it to, if there is one.
    /// `ask` says whether it could be sent.
    pub fn ask_due(&mut self, now: Instant, mut ask: impl FnMut(Gid, Option<MacAddress>) -> bool) {
        self.deadline = None;
        for neighbour in self.slots.iter_mut().flatten() {
            let Some(questions) = neighbour.questions else { continue };
            if neighbour.due <= now {
                let is_prompt = questions < PROMPT_QUESTIONS;
                neighbour.is_overdue |= !is_prompt;
                self.changed = true;
                if questions == QUESTIONS {
                    debug!("{} does not answer on the link", neighbour.address);
                    (neighbour.mac, neighbour.questions) = (None, None);
                    continue;
                }
                if ask(neighbour.address, neighbour.mac.filter(|_| is_prompt)) {
                    (neighbour.questions, neighbour.due) =
                        (Some(questions + 1), now.plus_nanos(FIRST_WAIT << questions));
                }
            }
            self.deadline = earliest(self.deadline, Some(neighbour.due));
        }
    }

    /// A neighbour asked for our address, so we are likely to need its own. It takes no slot
    /// from another, or a scan of the subnet would empty the cache.
    pub fn asked_by(&mut self, address: Gid, mac: MacAddress, now: Instant) {
        if let Some(index) = self.position(address).or_else(|| self.slots.iter().position(Option::is_none)) {
            self.slots[index].get_or_insert(Neighbour::new(address, now)).confirm(mac, now);
            self.changed = true;
        }
    }

    /// An answer without a MAC address confirms the one that was asked.
    pub fn answered_by(&mut self, address: Gid, mac: Option<MacAddress>, now: Instant) {
        let Some(neighbour) = self.find(address) else { return };
        match (neighbour.questions, mac.or(neighbour.mac)) {
            (Some(_), Some(mac)) => {
                neighbour.confirm(mac, now);
                self.changed = true;
            }
            (None, Some(mac)) => self.overheard(address, mac, now),
            (_, None) => {}
        }
    }

    /// What we did not ask for is not believed, but a contradiction is a reason to ask.
    pub fn overheard(&mut self, address: Gid, mac: MacAddress, now: Instant) {
        let Some(neighbour) = self.find(address) else { return };
        if neighbour.questions.is_none() && neighbour.mac != Some(mac) {
            (neighbour.questions, neighbour.is_overdue, neighbour.due) = (Some(0), false, now);
            self.deadline = Some(now);
        }
    }

    #[inline]
    fn position(&self, address: Gid) -> Option<usize> {
        self.slots.iter().position(|slot| slot.as_ref().is_some_and(|neighbour| neighbour.address == address))
    }

    fn find(&mut self, address: Gid) -> Option<&mut Neighbour> {
        self.slots.iter_mut().flatten().find(|neighbour| neighbour.address == address)
    }

    /// Empties the slot that is worth least.
    fn vacate(&mut self) -> usize {
        let mut index = 0;
        for other in 1..SLOTS {
            if worth(&self.slots[other]) < worth(&self.slots[index]) {
                index = other;
            }
        }
        self.changed |= self.slots[index].take().is_some();
        index
    }
}

/// Most for a neighbour whose answer is about to come, then for one that is known, and then by its last use.
fn worth(slot: &Option<Neighbour>) -> u64 {
    let Some(neighbour) = slot else { return 0 };
    let class = match neighbour.reach() {
        Reach::Soon => 3,
        Reach::At(_) => 2,
        Reach::Overdue | Reach::Unknown => 1,
    };
    class << 62 | neighbour.used.as_nanos() >> 2
}
