//! Apple's symbols. Objects are addresses, and arguments in memory are references, which C passes alike.

#![allow(unsafe_code)]

use std::ffi::{CStr, OsStr, c_char};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::{Mutex, MutexGuard, OnceLock};
use std::time::Duration;

use super::traffic::{RECEIVES, SENDS};
use super::{Driver, Outcome};
use crate::Rule;
use crate::abi::{self, EINVAL};

/// How long a change of a queue pair takes, so that a post from another thread can meet it.
const CHANGE_TIME: Duration = Duration::from_micros(200);

fn driver() -> MutexGuard<'static, Driver> {
    static DRIVER: OnceLock<Mutex<Driver>> = OnceLock::new();
    let start = || {
        // SAFETY: zero is a value of `Dl_info`. The address is in this library, whose name lives as long as it does.
        let path = unsafe {
            let mut info: libc::Dl_info = std::mem::zeroed();
            assert!(libc::dladdr((&raw const DRIVER).cast(), &raw mut info) != 0);
            Path::new(OsStr::from_bytes(CStr::from_ptr(info.dli_fname).to_bytes()))
        };
        Mutex::new(Driver::new(path).expect("the emulator must be loaded from `World::library`"))
    };
    DRIVER.get_or_init(start).lock().expect("a panic ends the process")
}

/// Records a broken rule, and returns Darwin's error number.
fn call<T>(name: &str, work: impl FnOnce(&mut Driver) -> Outcome<T>) -> Result<T, i32> {
    let mut driver = driver();
    work(&mut driver).map_err(|refusal| {
        refusal.rule.into_iter().for_each(|rule| driver.around.record(rule, name));
        refusal.errno
    })
}

/// A call that creates, modifies or destroys a queue pair on `port`.
fn change<T>(
    name: &str,
    port: impl FnOnce(&Driver) -> Outcome<usize>,
    work: impl FnOnce(&mut Driver) -> Outcome<T>,
) -> Result<T, i32> {
    let port = call(name, |driver| port(driver).inspect(|port| driver.changing.push(*port)))?;
    std::thread::sleep(CHANGE_TIME);
    call(name, |driver| {
        driver.changing.iter().position(|other| *other == port).map(|place| driver.changing.swap_remove(place));
        work(driver)
    })
}

fn status(result: Result<(), i32>) -> i32 {
    result.err().unwrap_or(0)
}

fn object(result: Result<usize, i32>) -> usize {
    #[cfg(target_os = "linux")]
    use libc::__errno_location as errno;
    #[cfg(not(target_os = "linux"))]
    use libc::__error as errno;
    // SAFETY: the C library returns this thread's own `errno`.
    result.inspect_err(|code| unsafe { errno().write(*code) }).unwrap_or(0)
}

macro_rules! exports {
    ($(fn $name:ident($($argument:ident: $type:ty),*) $(-> $result:ty)? $body:block)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name($($argument: $type),*) $(-> $result)? {
            #[allow(dead_code)] // A few cannot fail.
            const NAME: &str = stringify!($name);
            $body
        }
    )*};
}

exports! {
    fn ibv_get_device_list(count: Option<&mut i32>) -> usize {
        let mut driver = driver();
        let list = driver.list_devices();
        count.into_iter().for_each(|count| *count = list.len() as i32 - 1);
        list.as_ptr().expose_provenance()
    }
    fn ibv_free_device_list(list: usize) {
        _ = call(NAME, |driver| Rule::LiveObjects.requires(driver.lists.remove(&list).is_some()));
    }
    fn ibv_get_device_name(device: usize) -> usize {
        object(call(NAME, |driver| Ok(driver.devices.get(device)?.c.name.as_ptr().expose_provenance())))
    }
    fn ibv_get_device_guid(device: usize) -> u64 {
        call(NAME, |driver| Ok(Driver::guid(driver.devices.get(device)?.port))).unwrap_or(0)
    }
    fn ibv_open_device(device: usize) -> usize {
        let mut ops = [0; 32];
        (ops[abi::POLL_CQ], ops[abi::REQ_NOTIFY_CQ]) = (poll_cq as *const () as usize, req_notify_cq as *const () as usize);
        (ops[abi::POST_SEND], ops[abi::POST_RECV]) = (post_send as *const () as usize, post_recv as *const () as usize);
        object(call(NAME, |driver| driver.open(device, ops)))
    }
    fn ibv_close_device(context: usize) -> i32 {
        status(call(NAME, |driver| driver.close(context)))
    }
    fn ibv_query_device(context: usize, attr: &mut abi::DeviceAttr) -> i32 {
        status(call(NAME, |driver| driver.query_device(context).map(|found| *attr = found)))
    }
    fn ibv_query_port(context: usize, port: u8, attr: &mut abi::PortAttr) -> i32 {
        status(call(NAME, |driver| driver.query_port(context, port).map(|found| *attr = found)))
    }
    fn ibv_query_gid(context: usize, port: u8, index: i32, gid: &mut [u64; 2]) -> i32 {
        status(call(NAME, |driver| driver.query_gid(context, port, index).map(|found| *gid = found)))
    }
    fn ibv_alloc_pd(context: usize) -> usize {
        object(call(NAME, |driver| driver.alloc_pd(context)))
    }
    fn ibv_dealloc_pd(pd: usize) -> i32 {
        status(call(NAME, |driver| driver.dealloc_pd(pd)))
    }
    fn ibv_reg_mr(pd: usize, address: usize, length: usize, access: i32) -> usize {
        object(call(NAME, |driver| driver.reg_mr(pd, address, length, access)))
    }
    fn ibv_dereg_mr(mr: usize) -> i32 {
        status(call(NAME, |driver| driver.dereg_mr(mr)))
    }
    fn ibv_create_cq(context: usize, depth: i32, tag: usize, channel: usize, _vector: i32) -> usize {
        object(call(NAME, |driver| driver.create_cq(context, depth, tag, channel)))
    }
    fn ibv_destroy_cq(cq: usize) -> i32 {
        status(call(NAME, |driver| driver.destroy_cq(cq)))
    }
    fn ibv_create_qp(pd: usize, init: &mut abi::InitAttr) -> usize {
        object(change(NAME, |driver| Ok(driver.pds.get(pd)?.port), |driver| driver.create_qp(pd, init)))
    }
    fn ibv_modify_qp(qp: usize, attr: &abi::QpAttr, mask: i32) -> i32 {
        status(change(NAME, |driver| Ok(driver.qps.get(qp)?.port), |driver| driver.modify_qp(qp, attr, mask)))
    }
    fn ibv_query_qp(qp: usize, attr: &mut abi::QpAttr, mask: i32, init: &mut abi::InitAttr) -> i32 {
        status(call(NAME, |driver| driver.query_qp(qp, mask).map(|cap| (attr.cap, init.cap) = (cap, cap))))
    }
    fn ibv_destroy_qp(qp: usize) -> i32 {
        status(change(NAME, |driver| Ok(driver.qps.get(qp)?.port), |driver| driver.destroy_qp(qp)))
    }
    fn ibv_wc_status_str(status: u32) -> *const c_char {
        if status == 0 { c"success" } else { c"local length error" }.as_ptr()
    }
    fn ibv_port_state_str(state: u32) -> *const c_char {
        if state == abi::PORT_ACTIVE { c"active" } else { c"down" }.as_ptr()
    }
}

/// Apple exports these too, and no report shows one to work. Each fails with this result, whatever its arguments.
macro_rules! unproven {
    ($($result:literal: $($name:ident)*;)*) => {$($(
        #[unsafe(no_mangle)]
        extern "C" fn $name() -> isize {
            object(call(stringify!($name), |_| Err(Rule::Unproven.broken(abi::EOPNOTSUPP))));
            $result
        }
    )*)*};
}

unproven! {
    0: ibv_reg_mr_iova2 ibv_create_comp_channel ibv_ack_cq_events ibv_ack_async_event ibv_query_qp_data_in_order;
    -1: ibv_query_gid_type ibv_query_pkey ibv_destroy_comp_channel ibv_get_cq_event ibv_get_async_event
        _ibv_query_gid_ex _ibv_query_gid_table;
}

extern "C" fn req_notify_cq(_cq: usize, _solicited: i32) -> i32 {
    status(call("ibv_req_notify_cq", |_| Err(Rule::Unproven.broken(abi::EOPNOTSUPP))))
}

fn only_entry(next: usize, refused: usize, list: usize, count: i32) -> Outcome<abi::Sge> {
    Rule::OneRequest.requires(next == 0 && refused != 0)?;
    Rule::NotEmpty.requires(count != 0)?;
    Rule::OneEntry.requires(count == 1)?;
    // SAFETY: a request points to as many entries as it counts.
    unsafe { std::ptr::with_exposed_provenance::<abi::Sge>(list).as_ref() }
        .copied()
        .ok_or(Rule::OneEntry.broken(EINVAL))
}

/// A post returns a negative number, and does not say which request it refused.
extern "C" fn post_send(qp: usize, request: &abi::SendWr, refused: usize) -> i32 {
    -status(call("ibv_post_send", |driver| {
        let entry = only_entry(request.next, refused, request.sg_list, request.num_sge)?;
        Rule::PlainSend.requires(request.opcode == abi::SEND && request.send_flags & !abi::SIGNALED == 0)?;
        Rule::Signalled.requires(request.send_flags == abi::SIGNALED)?;
        driver.post(qp, SENDS, request.wr_id, entry)
    }))
}

extern "C" fn post_recv(qp: usize, request: &abi::RecvWr, refused: usize) -> i32 {
    -status(call("ibv_post_recv", |driver| {
        driver.post(qp, RECEIVES, request.wr_id, only_entry(request.next, refused, request.sg_list, request.num_sge)?)
    }))
}

unsafe extern "C" fn poll_cq(cq: usize, most: i32, into: *mut abi::Wc) -> i32 {
    call("ibv_poll_cq", |driver| driver.poll(cq, most.max(0) as usize)).map_or(-1, |found| {
        // SAFETY: the caller has room for `most`, and there are no more.
        unsafe { into.copy_from(found.as_ptr(), found.len()) };
        found.len() as i32
    })
}
