//! Memory windows: keys for parts of regions, which a send queue grants and takes back.

use super::regions::{Place, Regions};
use crate::entropy::Entropy;
use crate::mem::{Arena, Footprint, OutOfBounds, Slab};
use crate::qp::Access;
use crate::soft::config::{Limits, WINDOWS};
use crate::soft::slot_mask::SlotMask;
use crate::types::{Qpn, RemoteAddress, RemoteKey};
use crate::verbs::{Cause, Find, Mr, Mw, Operation, Pd, WindowKind, vacancy};

/// The program chooses these low bits of a window's key.
const TAG_BITS: u32 = u8::BITS;

struct Window {
    pd: Pd,
    kind: WindowKind,
    key: RemoteKey,
    binding: Option<Binding>,
}

#[derive(Clone, Copy)]
struct Binding {
    mr: Mr,
    offset: usize,
    length: usize,
    /// What a peer calls the first byte.
    address: u64,
    access: Access,
    qpn: Qpn,
}

pub(super) struct Windows<'s> {
    table: Slab<'s, Window>,
    keys: SlotMask,
}

impl<'s> Windows<'s> {
    pub const fn footprint(limits: &Limits) -> Footprint {
        Slab::<Window>::footprint(limits.windows)
    }

    pub fn new(arena: &mut Arena<'s>, limits: &Limits, generation: u32) -> Self {
        Self { table: Slab::new(arena, limits.windows, generation), keys: SlotMask::new(limits.windows) }
    }

    /// The window that has this key, or would have it with another tag.
    pub fn owner_of(&self, key: RemoteKey) -> Option<Mw> {
        let mw = Mw(self.table.key_at(self.keys.slot(key.0 >> TAG_BITS))?);
        (self.table[mw.0].key.0 >> TAG_BITS == key.0 >> TAG_BITS).then_some(mw)
    }
}

impl Regions<'_> {
    pub fn create_window(&mut self, pd: Pd, kind: WindowKind, entropy: &mut Entropy) -> Result<(Mw, RemoteKey), Cause> {
        let [windows] = &self.windows[..] else { return Err(Cause::Unsupported("memory windows")) };
        let mw = Mw(vacancy(&windows.table, "memory windows")?);
        let draw = || RemoteKey(windows.keys.number(mw.0.slot, u32::BITS - TAG_BITS, entropy) << TAG_BITS);
        let is_free = |key: &RemoteKey| (0..=u8::MAX).all(|tag| self.owner_of(key.with_tag(tag)).is_none());
        let key = core::iter::repeat_with(draw).take(64).find(is_free).ok_or(Cause::Invalid("no key is free"))?;
        self.windows.iter_mut().for_each(|windows| windows.table.insert(mw.0, Window { pd, kind, key, binding: None }));
        Ok((mw, key))
    }

    /// Returns the domain that it was in.
    pub fn destroy_window(&mut self, mw: Mw) -> Result<Pd, Cause> {
        let pd = self.window(mw)?.pd;
        self.rebind(mw, None);
        self.windows.iter_mut().for_each(|windows| _ = windows.table.remove(mw.0));
        Ok(pd)
    }

    fn window(&self, mw: Mw) -> Result<&Window, Cause> {
        self.windows.first().ok_or(Cause::Unsupported("memory windows"))?.table.find(mw)
    }

    fn window_with(&self, key: RemoteKey, pd: Pd) -> Option<(Mw, &Window)> {
        let mw = self.windows.first()?.owner_of(key)?;
        Some((mw, self.window(mw).ok().filter(|window| window.key == key && window.pd == pd)?))
    }

    /// The window exists, and so does the region of `binding`.
    fn rebind(&mut self, mw: Mw, binding: Option<Binding>) {
        let former = self.windows.first_mut().and_then(|all| core::mem::replace(&mut all.table[mw.0].binding, binding));
        former.into_iter().for_each(|former| self.table[former.mr.0].bound_windows -= 1);
        binding.into_iter().for_each(|binding| self.table[binding.mr.0].bound_windows += 1);
    }

    /// Runs a [`Operation::BindWindow`] for the queue pair `qpn` in `pd`. `None` if it is not allowed.
    pub fn bind(&mut self, operation: &Operation, pd: Pd, qpn: Qpn) -> Option<()> {
        let Operation::BindWindow { window: mw, tag, region: mr, offset, length, access, is_zero_based } = *operation
        else {
            return None;
        };
        let window = self.window(mw).ok().filter(|window| window.pd == pd)?;
        let (key, mut binding) = (window.key.with_tag(tag), None);
        if window.kind == WindowKind::Two && (window.binding.is_some() || length == 0) {
            return None;
        }
        if length > 0 {
            let region = self.get(mr).ok().filter(|region| region.allows_windows && region.pd == pd)?;
            let (info, writes) = (region.info(), access.intersects(Access::REMOTE_WRITE | Access::REMOTE_ATOMIC));
            OutOfBounds::check(offset, length, info.length).ok()?;
            (!writes || info.access.contains(Access::LOCAL_WRITE)).then_some(())?;
            let address = if is_zero_based { 0 } else { info.remote.address + offset as u64 };
            binding = Some(Binding { mr, offset, length, address, access, qpn });
        }
        self.rebind(mw, binding);
        self.windows.first_mut().map(|windows| windows.table[mw.0].key = key)
    }

    /// Takes back the key of a window of type 2. A peer can do that only through the queue pair that has bound it.
    pub fn invalidate(&mut self, key: RemoteKey, pd: Pd, through: Option<Qpn>) -> Option<()> {
        let (mw, window) = self.window_with(key, pd).filter(|(_, window)| window.kind == WindowKind::Two)?;
        let is_allowed = through.zip(window.binding).is_none_or(|(qpn, binding)| qpn == binding.qpn);
        is_allowed.then(|| self.rebind(mw, None))
    }

    #[cold]
    pub(super) fn resolve_window(
        &self,
        remote: RemoteAddress,
        length: u32,
        pd: Pd,
        qpn: Qpn,
        needed: Access,
    ) -> Option<Place> {
        let (_, window) = self.window_with(remote.key, pd)?;
        let binding = window.binding.filter(|binding| window.kind == WindowKind::One || binding.qpn == qpn)?;
        let offset = usize::try_from(remote.address.checked_sub(binding.address)?).ok()?;
        OutOfBounds::check(offset, length as usize, binding.length).ok()?;
        binding.access.contains(needed).then_some(Place { mr: binding.mr, offset: binding.offset + offset })
    }
}

/// Without the cargo feature `windows` it takes no memory.
pub(super) type MaybeWindows<'s> = [Windows<'s>; WINDOWS as usize];
