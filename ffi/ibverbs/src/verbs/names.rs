//! The names of libibverbs' constants, and its rates. Programs match on these words, so they are libibverbs' own.

use std::ffi::{CStr, c_char, c_int};

use crate::boundary::Ptr;

fn name_of(names: &[&'static CStr], number: c_int) -> Ptr<c_char> {
    Ptr::of_text(usize::try_from(number).ok().and_then(|index| names.get(index)).unwrap_or(&c"unknown"))
}

#[unsafe(no_mangle)]
extern "C" fn ibv_wc_status_str(status: c_int) -> Ptr<c_char> {
    const NAMES: [&CStr; 24] = [
        c"success",
        c"local length error",
        c"local QP operation error",
        c"local EE context operation error",
        c"local protection error",
        c"Work Request Flushed Error",
        c"memory management operation error",
        c"bad response error",
        c"local access error",
        c"remote invalid request error",
        c"remote access error",
        c"remote operation error",
        c"transport retry counter exceeded",
        c"RNR retry counter exceeded",
        c"local RDD violation error",
        c"remote invalid RD request",
        c"aborted error",
        c"invalid EE context number",
        c"invalid EE context state",
        c"fatal error",
        c"response timeout error",
        c"general error",
        c"TM error",
        c"TM software rendezvous",
    ];
    name_of(&NAMES, status)
}

#[unsafe(no_mangle)]
extern "C" fn ibv_event_type_str(event: c_int) -> Ptr<c_char> {
    const NAMES: [&CStr; 20] = [
        c"CQ error",
        c"local work queue catastrophic error",
        c"invalid request local work queue error",
        c"local access violation work queue error",
        c"communication established",
        c"send queue drained",
        c"path migrated",
        c"path migration request error",
        c"local catastrophic error",
        c"port active",
        c"port error",
        c"LID change",
        c"P_Key change",
        c"SM change",
        c"SRQ catastrophic error",
        c"SRQ limit reached",
        c"last WQE reached",
        c"client reregistration",
        c"GID table change",
        c"WQ fatal",
    ];
    name_of(&NAMES, event)
}

#[unsafe(no_mangle)]
extern "C" fn ibv_node_type_str(node_type: c_int) -> Ptr<c_char> {
    const NAMES: [&CStr; 8] = [
        c"unknown",
        c"InfiniBand channel adapter",
        c"InfiniBand switch",
        c"InfiniBand router",
        c"iWARP NIC",
        c"usNIC",
        c"usNIC UDP",
        c"unspecified",
    ];
    name_of(&NAMES, node_type)
}

#[unsafe(no_mangle)]
extern "C" fn ibv_port_state_str(state: c_int) -> Ptr<c_char> {
    name_of(&[c"no state change (NOP)", c"down", c"init", c"armed", c"active", c"active defer"], state)
}

#[unsafe(no_mangle)]
extern "C" fn ibv_wr_opcode_str(opcode: c_int) -> Ptr<c_char> {
    const NAMES: [&CStr; 10] = [
        c"rdma-write",
        c"rdma-write-with-imm",
        c"send",
        c"send-with-imm",
        c"rdma-read",
        c"atomic-cmp-and-swp",
        c"atomic-fetch-and-add",
        c"local-inv",
        c"bind-mw",
        c"send-with-inv",
    ];
    name_of(&NAMES, opcode)
}

#[unsafe(no_mangle)]
extern "C" fn rdma_event_str(event: c_int) -> Ptr<c_char> {
    const NAMES: [&CStr; 16] = [
        c"RDMA_CM_EVENT_ADDR_RESOLVED",
        c"RDMA_CM_EVENT_ADDR_ERROR",
        c"RDMA_CM_EVENT_ROUTE_RESOLVED",
        c"RDMA_CM_EVENT_ROUTE_ERROR",
        c"RDMA_CM_EVENT_CONNECT_REQUEST",
        c"RDMA_CM_EVENT_CONNECT_RESPONSE",
        c"RDMA_CM_EVENT_CONNECT_ERROR",
        c"RDMA_CM_EVENT_UNREACHABLE",
        c"RDMA_CM_EVENT_REJECTED",
        c"RDMA_CM_EVENT_ESTABLISHED",
        c"RDMA_CM_EVENT_DISCONNECTED",
        c"RDMA_CM_EVENT_DEVICE_REMOVAL",
        c"RDMA_CM_EVENT_MULTICAST_JOIN",
        c"RDMA_CM_EVENT_MULTICAST_ERROR",
        c"RDMA_CM_EVENT_ADDR_CHANGE",
        c"RDMA_CM_EVENT_TIMEWAIT_EXIT",
    ];
    name_of(&NAMES, event)
}

/// From `IBV_RATE_2_5_GBPS`, which is 2: each one's Mbit/s, and its multiple of 2.5 Gbit/s or -1.
const RATES: [(c_int, c_int); 23] = [
    (2500, 1),
    (10000, 4),
    (30000, 12),
    (5000, 2),
    (20000, 8),
    (40000, 16),
    (60000, 24),
    (80000, 32),
    (120000, 48),
    (14062, -1),
    (56250, -1),
    (112500, -1),
    (168750, -1),
    (25781, -1),
    (103125, -1),
    (206250, -1),
    (309375, -1),
    (28125, 11),
    (53125, 20),
    (425000, 160),
    (637500, 240),
    (850000, 320),
    (1275000, 480),
];
const FIRST_RATE: c_int = 2;

fn rate(code: c_int) -> (c_int, c_int) {
    (FIRST_RATE..).zip(RATES).find(|(known, _)| *known == code).map_or((-1, -1), |(_, rate)| rate)
}

/// `IBV_RATE_MAX` if none fits.
fn code_where(fits: impl Fn((c_int, c_int)) -> bool) -> c_int {
    (FIRST_RATE..).zip(RATES).find(|(_, rate)| fits(*rate)).map_or(0, |(code, _)| code)
}

#[unsafe(no_mangle)]
extern "C" fn ibv_rate_to_mbps(code: c_int) -> c_int {
    rate(code).0
}

#[unsafe(no_mangle)]
extern "C" fn ibv_rate_to_mult(code: c_int) -> c_int {
    rate(code).1
}

#[unsafe(no_mangle)]
extern "C" fn mbps_to_ibv_rate(mbps: c_int) -> c_int {
    code_where(|rate| rate.0 == mbps)
}

#[unsafe(no_mangle)]
extern "C" fn mult_to_ibv_rate(multiple: c_int) -> c_int {
    code_where(|rate| rate.1 == multiple && multiple > 0)
}
