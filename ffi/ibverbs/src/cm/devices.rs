//! The context and the domain that all of a process's ids share.

use std::ffi::c_int;

use crate::abi::cm::{Id, to_c};
use crate::abi::objects::{Context, Domain};
use crate::boundary::{Ptr, Result, call};
use crate::event_queue::lock;
use crate::process::process;
use crate::verbs::{context, memory};

type List = [Ptr<Context>; 2];

fn shared() -> Result<(Ptr<Context>, Ptr<Domain>)> {
    let mut shared = lock(&process()?.cm_context);
    if shared.0.is_null() {
        shared.0 = context::open()?;
    }
    if shared.1.is_null() {
        shared.1 = memory::create_pd(shared.0)?;
    }
    Ok(*shared)
}

/// Gives an id the device.
pub fn attach(id: &Id) -> Result<()> {
    let (context, pd) = shared()?;
    if id.verbs.replace(context).is_null() {
        id.pd.set(id.pd.get().given().unwrap_or(pd));
        id.port_num.set(1);
        id.pkey.set(verbcore::types::PKey::DEFAULT.0);
        id.sgid.set(to_c(process()?.gid));
    }
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn rdma_get_devices(count: Ptr<c_int>) -> Ptr<List> {
    call("rdma_get_devices", || {
        let found = shared();
        _ = count.write(found.is_ok().into());
        Ok(Ptr::new([found?.0, Ptr::NULL]))
    })
}

#[unsafe(no_mangle)]
extern "C" fn rdma_free_devices(list: Ptr<List>) {
    list.free();
}
