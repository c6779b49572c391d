//! Registered memory. Every byte that the engine touches is reached through here.

use core::num::NonZeroU64;
use core::ops::Range;

use super::windows::{MaybeWindows, Windows};
use crate::DROP_IN;
use crate::entropy::Entropy;
use crate::features::{READ_RESPONDER, SCATTER};
use crate::mem::{Arena, Footprint, Fragment, OutOfBounds, PartialWord, Slab};
use crate::qp::Access;
use crate::soft::config::{Limits, WINDOWS};
use crate::soft::slot_mask::SlotMask;
use crate::types::{Qpn, RemoteAddress, RemoteKey};
use crate::verbs::check::Grant;
use crate::verbs::{
    BorrowedRegion, Cause, Mr, ObjectKind, Pd, RegionInfo, RegionSource, RegionSpec, Sge, region_copy, vacancy,
};
use crate::wire::Pull;

const STALE: Cause = Cause::StaleHandle(ObjectKind::Mr);

pub(in crate::soft) struct Region {
    pub source: RegionSource,
    pub pd: Pd,
    access: Access,
    remote: RemoteAddress,
    /// Once it is exposed, each queue pair has a key of its own for READs, which comes from this.
    secret: Option<NonZeroU64>,
    /// How many entries of posted requests name it.
    users: usize,
    pub(super) allows_windows: bool,
    pub(super) bound_windows: u32,
}

impl Region {
    pub fn info(&self) -> RegionInfo {
        RegionInfo { length: self.source.len(), remote: self.remote, access: self.access, kind: self.source.kind() }
    }

    pub fn lend(&mut self, mr: Mr) -> Result<BorrowedRegion, Cause> {
        let access = if WINDOWS && self.allows_windows { Access::all() } else { self.access };
        self.source.lend(mr, access, self.users > 0)
    }

    /// A multiply-shift hash, so that the key of one queue pair does not give away that of another.
    #[inline]
    fn exposed_key(&self, qpn: Qpn, keys: SlotMask) -> Option<RemoteKey> {
        let hash = self.secret?.get().wrapping_mul(qpn.get().into()) >> u32::BITS;
        Some(RemoteKey(keys.vary(self.remote.key.0, hash as u32)))
    }
}

/// The start of a range that has been checked.
#[derive(Clone, Copy, Debug, Default)]
pub(in crate::soft) struct Place {
    pub(super) mr: Mr,
    pub(super) offset: usize,
}

impl Place {
    pub fn mr(self) -> Mr {
        self.mr
    }

    #[inline]
    pub fn plus(self, bytes: u32) -> Self {
        Self { offset: self.offset + bytes as usize, ..self }
    }

    /// `offset` bytes into an entry of a posted list.
    #[inline]
    pub fn within(sge: &Sge, offset: u32) -> Self {
        Self { mr: sge.mr, offset: sge.offset + offset as usize }
    }
}

pub(in crate::soft) struct Regions<'s> {
    pub(super) table: Slab<'s, Region>,
    keys: SlotMask,
    pub(super) windows: MaybeWindows<'s>,
}

impl<'s> Regions<'s> {
    pub const fn footprint(limits: &Limits) -> Footprint {
        Slab::<Region>::footprint(limits.regions).and(if WINDOWS {
            Windows::footprint(limits)
        } else {
            Footprint::NONE
        })
    }

    pub fn new(arena: &mut Arena<'s>, limits: &Limits, entropy: &mut Entropy) -> Self {
        let generation = entropy.u32();
        let mut windows = if WINDOWS { Some(Windows::new(arena, limits, generation)) } else { None };
        let windows = core::array::from_fn(|_| windows.take().expect("there is at most one"));
        Self { table: Slab::new(arena, limits.regions, generation), keys: SlotMask::new(limits.regions), windows }
    }

    pub fn vacancy(&self) -> Result<Mr, Cause> {
        vacancy(&self.table, "memory regions").map(Mr)
    }

    pub fn insert(&mut self, mr: Mr, pd: Pd, spec: RegionSpec, entropy: &mut Entropy) {
        let RegionSpec { source, access, iova, allows_windows, .. } = spec;
        // A random address reveals no pointer, and is one more thing for a stranger to guess.
        let address = iova.unwrap_or(entropy.u64() & 0x0000_7fff_ffff_f000 | 0x1000);
        let draw = || RemoteKey(self.keys.number(mr.0.slot, u32::BITS, entropy));
        // A window has at most one in eight of the keys.
        let is_free = |key: &RemoteKey| self.windows.iter().all(|windows| windows.owner_of(*key).is_none());
        let key = core::iter::repeat_with(draw).find(is_free).unwrap_or_default();
        let remote = RemoteAddress { address, key };
        self.table.insert(
            mr.0,
            Region { source, pd, access, remote, secret: None, users: 0, allows_windows, bound_windows: 0 },
        );
    }

    pub fn remove(&mut self, mr: Mr) -> Result<Region, Cause> {
        let region = self.get(mr)?;
        region.source.check_not_borrowed()?;
        if WINDOWS && region.bound_windows > 0 {
            return Err(Cause::InUse(ObjectKind::Mr));
        }
        self.table.remove(mr.0).ok_or(STALE)
    }

    pub fn get(&self, mr: Mr) -> Result<&Region, Cause> {
        self.table.get(mr.0).ok_or(STALE)
    }

    pub fn get_mut(&mut self, mr: Mr) -> Result<&mut Region, Cause> {
        self.table.get_mut(mr.0).ok_or(STALE)
    }

    pub(super) fn owner_of(&self, key: RemoteKey) -> Option<Mr> {
        self.table.key_at(self.keys.slot(key.0)).filter(|mr| self.table[*mr].remote.key == key).map(Mr)
    }

    /// Lets the peer of the queue pair `qpn` in `pd` READ a region.
    pub fn expose(&mut self, mr: Mr, pd: Pd, qpn: Qpn, entropy: &mut Entropy) -> Result<RemoteAddress, Cause> {
        let region = self.table.get_mut(mr.0).ok_or(STALE)?;
        if region.pd != pd {
            return Err(Cause::WrongDomain(ObjectKind::Mr));
        }
        region.source.check_not_borrowed()?;
        region.secret.get_or_insert_with(|| NonZeroU64::MIN | entropy.u64());
        Ok(RemoteAddress { key: region.exposed_key(qpn, self.keys).ok_or(STALE)?, ..region.remote })
    }

    /// Checks the list of a request that is being posted.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn check_list(&self, sges: &[Sge], pd: Pd, needed: Access) -> Result<(), Cause> {
        sges.iter().try_for_each(|sge| {
            let region = match self.get(sge.mr) {
                Err(_) if DROP_IN && sge.mr == Mr::UNREGISTERED => return Ok(()),
                found => found?,
            };
            region.source.check_not_borrowed()?;
            Grant { pd: region.pd, access: region.access, length: region.source.len() }.covers(sge, pd, needed)
        })
    }

    /// Counts a list that has been posted, so that its regions cannot be borrowed.
    #[inline]
    pub fn hold(&mut self, sges: &[Sge]) {
        for sge in sges {
            if let Some(region) = self.table.get_mut(sge.mr.0) {
                region.users += 1;
            }
        }
    }

    /// Undoes `hold`, when the request has ended.
    #[inline]
    pub fn release(&mut self, sges: &[Sge]) {
        for sge in sges {
            if let Some(region) = self.table.get_mut(sge.mr.0) {
                region.users -= 1;
            }
        }
    }

    pub fn copy(&mut self, from: Sge, to: Mr, offset: usize) -> Result<(), Cause> {
        region_copy::directly(&mut self.table, |region| &mut region.source, from, to, offset)
    }

    /// Whether no region of a posted list has been deregistered since.
    #[inline]
    pub fn are_registered(&self, sges: &[Sge]) -> bool {
        sges.iter().all(|sge| self.table.get(sge.mr.0).is_some())
    }

    /// Checks a peer's key, range and rights. An empty range needs none of them, and none fits a borrowed region.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn resolve(&self, remote: RemoteAddress, length: u32, pd: Pd, qpn: Qpn, needed: Access) -> Option<Place> {
        if length == 0 {
            return Some(Place::default());
        }
        let in_region = self.resolve_region(remote, length, pd, qpn, needed);
        if WINDOWS && in_region.is_none() { self.resolve_window(remote, length, pd, qpn, needed) } else { in_region }
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    fn resolve_region(&self, remote: RemoteAddress, length: u32, pd: Pd, qpn: Qpn, needed: Access) -> Option<Place> {
        let mr = Mr(self.table.key_at(self.keys.slot(remote.key.0))?);
        let region = self.table.get(mr.0)?;
        let offset = usize::try_from(remote.address.checked_sub(region.remote.address)?).ok()?;
        OutOfBounds::check(offset, length as usize, region.source.mapped.len()).ok()?;
        let allowed = (region.remote.key == remote.key && region.access.contains(needed))
            || (READ_RESPONDER
                && needed == Access::REMOTE_READ
                && region.exposed_key(qpn, self.keys) == Some(remote.key));
        (allowed && region.pd == pd).then_some(Place { mr, offset })
    }

    #[inline]
    pub fn read(&self, place: Place, into: &mut [u8]) {
        let copied =
            self.table.get(place.mr.0).is_some_and(|region| region.source.mapped.read(place.offset, into).is_ok());
        debug_assert!(copied || into.is_empty(), "the range was checked");
    }

    #[inline]
    pub fn lend(&self, place: Place, length: usize) -> Option<&[u8]> {
        self.table.get(place.mr.0)?.source.mapped.part(place.offset, length).ok()
    }

    /// The same, for longer than this call. A window could be invalidated meanwhile.
    #[inline]
    pub fn lend_to_peer(&self, place: Place, length: usize) -> Option<&[u8]> {
        self.lend(place, length).filter(|_| !self.table[place.mr.0].allows_windows)
    }

    /// Runs an atomic on a word that has been checked, and returns what it found.
    pub fn update_word(&mut self, place: Place, change: impl Fn(u64) -> Option<u64>) -> u64 {
        let region = self.table.get_mut(place.mr.0);
        let found = region.and_then(|region| region.source.mapped.update_word(place.offset, change).ok());
        debug_assert!(found.is_some(), "the range was checked");
        found.unwrap_or(0)
    }

    /// Writes a fragment of a range that starts `fragment.after` bytes before `place`.
    #[inline]
    pub fn write(&mut self, place: Place, fragment: Fragment<'_>, partial: &mut PartialWord) {
        let copied = match self.table.get_mut(place.mr.0) {
            Some(region) => region.source.mapped.place(place.offset, fragment, partial).is_ok(),
            None => false,
        };
        debug_assert!(copied || fragment.bytes.is_empty(), "the range was checked");
    }

    /// Copies from `offset` bytes into a list whose regions are registered.
    #[inline]
    pub fn gather(&self, sges: &[Sge], offset: u32, into: &mut [u8]) {
        for_each_piece(sges, offset, into.len(), |sge, skipped, piece| {
            self.read(Place::within(sge, skipped), &mut into[piece]);
        });
    }

    /// Copies a fragment of a message into a list that has room. Returns false, and writes nothing,
    /// if a region is gone.
    #[must_use]
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn scatter(&mut self, sges: &[Sge], fragment: Fragment<'_>, partial: &mut PartialWord) -> bool {
        if let [sge] = sges {
            let Place { mr, offset } = Place::within(sge, fragment.after);
            let region = self.table.get_mut(mr.0);
            return region.is_some_and(|region| region.source.mapped.place(offset, fragment, partial).is_ok());
        }
        !SCATTER || self.scatter_to_list(sges, fragment, partial)
    }

    /// [`Regions::scatter`] and [`Regions::release`] for a whole message and one entry, or else neither.
    #[inline(always)]
    pub fn fill_and_release(&mut self, sge: &Sge, message: &[u8]) -> Option<()> {
        let region = self.table.get_mut(sge.mr.0).filter(|_| message.len() <= sge.length as usize)?;
        region.source.mapped.write_in_order(sge.offset, message).ok()?;
        region.users -= 1;
        Some(())
    }

    /// Like `scatter`, for a pull, `after` bytes into one entry. `None` if the pull has failed.
    pub fn pull(&mut self, sge: &Sge, after: u32, pull: Pull<'_>, partial: &mut PartialWord) -> Option<bool> {
        let Some(region) = self.table.get_mut(sge.mr.0) else { return Some(false) };
        let pulled = region.source.mapped.place_with(Place::within(sge, after).offset, after, pull, partial);
        pulled.map_or(Some(false), |has_worked| has_worked.then_some(true))
    }

    #[inline(never)]
    fn scatter_to_list(&mut self, sges: &[Sge], fragment: Fragment<'_>, partial: &mut PartialWord) -> bool {
        let registered = self.are_registered(sges);
        if registered {
            for_each_piece(sges, fragment.after, fragment.bytes.len(), |sge, after, piece| {
                let is_last = fragment.is_last || after + piece.len() as u32 == sge.length;
                let piece = Fragment { bytes: &fragment.bytes[piece], after, is_last };
                self.write(Place::within(sge, after), piece, partial);
            });
        }
        registered
    }
}

/// Splits `length` bytes at `offset` of a list by entry. `visit` gets an entry, an offset in it, and
/// which of those bytes lie there.
#[inline]
fn for_each_piece(sges: &[Sge], mut offset: u32, length: usize, mut visit: impl FnMut(&Sge, u32, Range<usize>)) {
    let mut done = 0;
    for sge in sges {
        let skipped = offset.min(sge.length);
        offset -= skipped;
        let count = ((sge.length - skipped) as usize).min(length - done);
        if count > 0 {
            visit(sge, skipped, done..done + count);
            done += count;
        }
    }
}
