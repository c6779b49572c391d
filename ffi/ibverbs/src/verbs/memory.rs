//! Protection domains, regions and windows.

use std::ffi::c_uint;

use verbcore::Access;
use verbcore::verbs::{RegionSpec, WindowKind};

use super::object::{destroy, record};
use crate::abi::objects::{Context, Domain, Handle, Region, Window};
use crate::abi::requests::{IBV_ACCESS_MW_BIND, IBV_ACCESS_ZERO_BASED};
use crate::boundary::{Code, Failure, Ptr, Result, call};
use crate::process::{Registered, process};

const IBV_ACCESS_ON_DEMAND: c_uint = 1 << 6;
/// `IBV_ACCESS_HUGETLB`, and the bits that a device may ignore, such as relaxed ordering.
const HINTS: c_uint = 1 << 7 | 0x3ff << 20;
const PAGE: u64 = 4096;

pub fn create_pd(context: Ptr<Context>) -> Result<Ptr<Domain>> {
    let pd = context.get().and_then(|_| process())?.call(|_, device| device.create_pd())?;
    record(context, Handle::Pd(pd));
    Ok(Ptr::new(Domain { context, handle: pd.index() as u32, pd }))
}

#[unsafe(no_mangle)]
extern "C" fn ibv_alloc_pd(context: Ptr<Context>) -> Ptr<Domain> {
    call("ibv_alloc_pd", || create_pd(context))
}

#[unsafe(no_mangle)]
extern "C" fn ibv_dealloc_pd(pd: Ptr<Domain>) -> Code {
    call("ibv_dealloc_pd", || destroy(pd.get()?.context, Handle::Pd(pd.get()?.pd)).map(|_| pd.free()))
}

#[unsafe(no_mangle)]
extern "C" fn ibv_reg_mr(pd: Ptr<Domain>, addr: Ptr<u8>, length: usize, access: c_uint) -> Ptr<Region> {
    ibv_reg_mr_iova2(pd, addr, length, addr.address(), access)
}

#[unsafe(no_mangle)]
extern "C" fn ibv_reg_mr_iova(pd: Ptr<Domain>, addr: Ptr<u8>, length: usize, iova: u64, access: c_uint) -> Ptr<Region> {
    ibv_reg_mr_iova2(pd, addr, length, iova, access)
}

#[unsafe(no_mangle)]
extern "C" fn ibv_reg_mr_iova2(pd: Ptr<Domain>, addr: Ptr<u8>, length: usize, iova: u64, flags: c_uint) -> Ptr<Region> {
    call("ibv_reg_mr", || {
        if flags & IBV_ACCESS_ON_DEMAND != 0 {
            return Err(Failure::unsupported("on-demand paging"));
        }
        let access = Access::from_bits(flags & !(HINTS | IBV_ACCESS_MW_BIND | IBV_ACCESS_ZERO_BASED));
        let access = access.ok_or_else(|| Failure::unsupported(format_args!("the access flags {flags:#x}")))?;
        if length == 0 || iova % PAGE != addr.address() % PAGE {
            return Err(Failure::invalid(
                "a region needs a length above 0, and an iova with its address's offset in a page",
            ));
        }
        let (&Domain { context, pd: domain, .. }, iova) =
            (pd.get()?, if flags & IBV_ACCESS_ZERO_BASED == 0 { iova } else { 0 });
        let mut spec = RegionSpec::new(addr.region(length, access.contains(Access::LOCAL_WRITE))?, access);
        (spec.iova, spec.allows_windows) = (Some(iova), flags & IBV_ACCESS_MW_BIND != 0);
        let (mr, key) = process()?.call(|registry, device| {
            let mr = device.register_with(domain, spec).map_err(verbcore::verbs::Error::from)?;
            let key = device.region(mr)?.remote.key.0;
            registry.regions.insert(key, Registered::new(mr, iova, domain, access, length));
            Ok::<_, Failure>((mr, key))
        })?;
        record(context, Handle::Mr(mr));
        Ok(Ptr::new(Region { context, pd, addr, length, handle: mr.index() as u32, lkey: key, rkey: key, mr, iova }))
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_dereg_mr(mr: Ptr<Region>) -> Code {
    call("ibv_dereg_mr", || destroy(mr.get()?.context, Handle::Mr(mr.get()?.mr)).map(|_| mr.free()))
}

pub extern "C" fn alloc_mw(pd: Ptr<Domain>, kind: c_uint) -> Ptr<Window> {
    call("ibv_alloc_mw", || {
        let &Domain { context, pd: domain, .. } = pd.get()?;
        let chosen = [(1, WindowKind::One), (2, WindowKind::Two)].into_iter().find(|(number, _)| *number == kind);
        let (_, chosen) = chosen.ok_or(Failure::invalid("a window's type is 1 or 2"))?;
        let (mw, key) = process()?.call(|_, device| device.create_window(domain, chosen))?;
        record(context, Handle::Mw(mw));
        Ok(Ptr::new(Window { context, pd, rkey: key.0.into(), handle: mw.index() as u32, kind, mw }))
    })
}

pub extern "C" fn dealloc_mw(mw: Ptr<Window>) -> Code {
    call("ibv_dealloc_mw", || destroy(mw.get()?.context, Handle::Mw(mw.get()?.mw)).map(|_| mw.free()))
}
