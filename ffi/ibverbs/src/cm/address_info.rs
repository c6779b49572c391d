//! `rdma_getaddrinfo`.

use std::ffi::{c_char, c_int};
use std::net::SocketAddr;

use libc::{sockaddr, sockaddr_storage, socklen_t};

use crate::abi::cm::{AddrInfo, RAI_NUMERICHOST, RAI_PASSIVE, RDMA_PS_TCP, RDMA_PS_UDP, qp_type_of};
use crate::abi::sys::IBV_QPT_UD;
use crate::boundary::{Failure, Ptr, Result, call, system};
use crate::process::settings;

fn hinted(address: Ptr<sockaddr>, length: socklen_t) -> Result<Option<SocketAddr>> {
    (length > 0).then(|| system::read_address(address)).transpose()
}

fn to_c(address: Option<SocketAddr>) -> (Ptr<sockaddr>, socklen_t) {
    let (storage, length) = system::to_storage(address);
    (address.map_or(Ptr::NULL, |_| Ptr::new(storage).cast()), length)
}

/// Of a name's addresses, one of the device's family comes first.
fn look_up(node: Ptr<c_char>, service: Ptr<c_char>, hints: &AddrInfo) -> Result<Result<SocketAddr, c_int>> {
    let flag = |ours, systems| if hints.ai_flags & ours == 0 { 0 } else { systems };
    let flags = flag(RAI_PASSIVE, libc::AI_PASSIVE) | flag(RAI_NUMERICHOST, libc::AI_NUMERICHOST);
    let with_family = |family| system::look_up(node.text(), service.text(), family, flags);
    let own = if settings()?.site.address.is_ipv4() { libc::AF_INET } else { libc::AF_INET6 };
    Ok(if hints.ai_family == 0 { with_family(own).or_else(|_| with_family(0)) } else { with_family(hints.ai_family) })
}

/// It fails with -1 and `errno`, or with one of `getaddrinfo`'s own numbers.
#[unsafe(no_mangle)]
extern "C" fn rdma_getaddrinfo(
    node: Ptr<c_char>,
    service: Ptr<c_char>,
    hints: Ptr<AddrInfo>,
    result: Ptr<Ptr<AddrInfo>>,
) -> c_int {
    call("rdma_getaddrinfo", || {
        let has_name = !node.is_null() || !service.is_null();
        if result.is_null() || (!has_name && hints.is_null()) {
            return Err(Failure::invalid("it needs a node, a service or hints, and a place for its result"));
        }
        let hints = hints.optional().copied().unwrap_or_default();
        let (mut source, mut destination) = (hinted(hints.ai_src_addr, hints.ai_src_len)?, None);
        match has_name.then(|| look_up(node, service, &hints)).transpose()? {
            Some(Err(code)) => return Ok(code),
            Some(Ok(found)) if hints.ai_flags & RAI_PASSIVE != 0 => source = Some(found),
            Some(Ok(found)) => destination = Some(found),
            None => destination = hinted(hints.ai_dst_addr, hints.ai_dst_len)?,
        }
        let mut info = AddrInfo { ai_flags: hints.ai_flags, ..AddrInfo::default() };
        info.ai_port_space = match hints.ai_port_space {
            0 if hints.ai_qp_type == IBV_QPT_UD => RDMA_PS_UDP,
            0 => RDMA_PS_TCP,
            given => given,
        };
        info.ai_qp_type = if hints.ai_qp_type == 0 { qp_type_of(info.ai_port_space)? } else { hints.ai_qp_type };
        let family_of = |address: SocketAddr| if address.is_ipv4() { libc::AF_INET } else { libc::AF_INET6 };
        info.ai_family = destination.or(source).map_or(hints.ai_family, family_of);
        ((info.ai_src_addr, info.ai_src_len), (info.ai_dst_addr, info.ai_dst_len)) = (to_c(source), to_c(destination));
        result.write(Ptr::new(info)).map(|()| 0)
    })
}

#[unsafe(no_mangle)]
extern "C" fn rdma_freeaddrinfo(mut list: Ptr<AddrInfo>) {
    while let Some(&AddrInfo { ai_src_addr, ai_dst_addr, ai_next, .. }) = list.optional() {
        [ai_src_addr, ai_dst_addr].into_iter().for_each(|address| address.cast::<sockaddr_storage>().free());
        std::mem::replace(&mut list, ai_next).free();
    }
}
