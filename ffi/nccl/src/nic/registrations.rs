//! NCCL's memory, which is pinned once however many connections register it.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use verbcore::internal::allocate_private;
use verbcore::verbs::{MemoryKind, RegionSource, RegionSpec};
use verbcore::{Access, Context, Device, Error, Mr, RemoteAddress};

use super::Nic;
use crate::failure::{Failure, Result};
use crate::sync::lock;

/// Addresses in this process. Those of a GPU sort apart.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Range {
    pub is_gpu: bool,
    pub start: usize,
    pub end: usize,
}

/// A memory region, until it is dropped.
struct Pinned {
    context: Context,
    mr: Mr,
    remote: RemoteAddress,
}

impl Pinned {
    fn new(nic: &Nic, mut spec: RegionSpec) -> Result<Self> {
        let mut context = nic.context.clone();
        spec.relaxed_ordering = nic.settings.abilities.relaxed_ordering;
        let mr = context.register_with(nic.pd, spec).map_err(Error::from)?;
        Ok(Self { remote: context.region(mr)?.remote, context, mr })
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        if let Err(error) = self.context.deregister(self.mr) {
            log::warn!("{error}");
        }
    }
}

pub(super) struct Registration {
    range: Range,
    own: Pinned,
    /// It is as long, and a message lands at the same offset. Only a connection that receives adds it.
    bounce: OnceLock<Pinned>,
}

/// The registrations that may be shared, and how many regions have all of each. After the last of those NCCL may free
/// some of the bytes, and other pages may get their addresses.
pub(super) type Cache = BTreeMap<Range, (Arc<Registration>, usize)>;

/// What one `regMr` has asked for.
pub struct Region {
    range: Range,
    registration: Arc<Registration>,
    nic: Arc<Nic>,
}

/// Where some bytes of a region are.
#[derive(Clone, Copy)]
pub struct Place {
    pub mr: Mr,
    pub offset: usize,
    /// What a peer, or a flush, calls them.
    pub remote: RemoteAddress,
    /// The region that `remote` is in, if that is not `mr`.
    pub bounce: Option<Mr>,
}

impl Region {
    /// `source` has the bytes of `range`, which is not empty.
    pub fn new(nic: &Arc<Nic>, range: Range, source: RegionSource, receives: bool) -> Result<Self> {
        let (mut cache, bounces) = (lock(&nic.registrations), nic.settings.abilities.bounces);
        let known = if nic.context.provider().is_some() {
            let earlier = Range { start: 0, end: 0, ..range }..=Range { end: usize::MAX, ..range };
            cache.range(earlier).rfind(|(its, _)| range.end <= its.end)
        } else {
            // The software device pins nothing. If a part outlived the whole, its key would let a peer write to
            // memory that has been freed.
            cache.get_key_value(&range)
        };
        let registration = match known {
            Some((_, (registration, _))) => registration.clone(),
            None => {
                let mut spec = RegionSpec::new(source, Access::LOCAL_WRITE);
                spec.access.set(Access::REMOTE_WRITE, !bounces);
                spec.access.set(Access::REMOTE_READ, range.is_gpu);
                spec.iova = matches!(spec.source.kind(), MemoryKind::Dmabuf(_)).then_some(range.start as u64);
                Arc::new(Registration { range, own: Pinned::new(nic, spec)?, bounce: OnceLock::new() })
            }
        };
        if bounces && receives && registration.bounce.get().is_none() {
            let memory = allocate_private(registration.range.end - registration.range.start)?;
            let bounce = Pinned::new(nic, RegionSpec::new(memory, Access::LOCAL_WRITE | Access::REMOTE_WRITE))?;
            registration.bounce.get_or_init(|| bounce);
        }
        if registration.range == range {
            cache.entry(range).or_insert_with(|| (registration.clone(), 0)).1 += 1;
        }
        Ok(Self { range, registration, nic: nic.clone() })
    }

    pub fn is_gpu(&self) -> bool {
        self.range.is_gpu
    }

    pub fn locate(&self, address: usize, length: usize) -> Result<Place> {
        let (Range { start, end, .. }, Registration { range, own, bounce }) = (self.range, &*self.registration);
        if address < start || address.checked_add(length).is_none_or(|last| last > end) {
            return Err(Failure::argument(format_args!(
                "{length} bytes at {address:#x} lie outside their region of {} bytes at {start:#x}",
                end - start
            )));
        }
        let (offset, bounce) = (address - range.start, bounce.get());
        let remote = bounce.unwrap_or(own).remote.plus(offset as u64);
        Ok(Place { mr: own.mr, offset, remote, bounce: bounce.map(|bounce| bounce.mr) })
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        let mut cache = lock(&self.nic.registrations);
        if self.range == self.registration.range
            && let Some((_, users)) = cache.get_mut(&self.range)
        {
            *users -= 1;
            if *users == 0 {
                cache.remove(&self.range);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use verbcore::{DeviceChoice, Options};

    use super::super::{Abilities, Settings};
    use super::*;

    #[test]
    fn a_key_of_the_software_device_reaches_only_its_own_region() {
        let mut options = Options::default();
        options.device = DeviceChoice::Soft;
        options.address.set_ip(Ipv4Addr::LOCALHOST.into());
        let settings = Settings { connect: options.connect, options, abilities: Abilities::default() };
        let nic = Arc::new(Nic::open(Arc::new(settings)).unwrap());
        let regions = [(1000, 9000), (1000, 9000), (2000, 2100)].map(|(start, end)| {
            let source = allocate_private(end - start).unwrap().into();
            Region::new(&nic, Range { is_gpu: false, start, end }, source, true).unwrap()
        });
        let [whole, again, part] = regions.each_ref().map(|region| region.locate(2000, 1).unwrap().mr);
        assert_eq!(whole, again);
        assert_eq!(nic.context.region(part).unwrap().length, 100);
    }
}
