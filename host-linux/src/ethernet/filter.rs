//! A classic BPF program that keeps the host's other traffic from filling the socket.
//!
//! It runs after the kernel has taken the VLAN tag out.

use libc::{BPF_ABS, BPF_B, BPF_H, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_RET, sock_filter};
use verbcore_core::types::ROCE_UDP_PORT;

const ETHER_TYPE: u32 = 12;
const IP: u32 = 14;
const PACKET_TYPE: u32 = (libc::SKF_AD_OFF + libc::SKF_AD_PKTTYPE) as u32;

const IPV6: u8 = 9;
const PASS: u8 = 15;
const DROP: u8 = 16;

/// Passes incoming ARP, ICMPv6 and RoCEv2.
pub(super) const PROGRAM: [sock_filter; DROP as usize + 1] = [
    load(BPF_B, PACKET_TYPE),
    branch(1, libc::PACKET_OUTGOING as u32, DROP, 2),
    load(BPF_H, ETHER_TYPE),
    branch(3, libc::ETH_P_ARP as u32, PASS, 4),
    branch(4, libc::ETH_P_IP as u32, 5, IPV6),
    load(BPF_B, IP + 9),
    branch(6, libc::IPPROTO_UDP as u32, 7, DROP),
    load(BPF_H, IP + 20 + 2),
    branch(8, ROCE_UDP_PORT as u32, PASS, DROP),
    branch(IPV6, libc::ETH_P_IPV6 as u32, 10, DROP),
    load(BPF_B, IP + 6),
    branch(11, libc::IPPROTO_ICMPV6 as u32, PASS, 12),
    branch(12, libc::IPPROTO_UDP as u32, 13, DROP),
    load(BPF_H, IP + 40 + 2),
    branch(14, ROCE_UDP_PORT as u32, PASS, DROP),
    keep(u32::MAX),
    keep(0),
];

const fn load(width: u32, offset: u32) -> sock_filter {
    sock_filter { code: (BPF_LD | BPF_ABS | width) as u16, jt: 0, jf: 0, k: offset }
}

/// The instruction at position `at`, with both targets as positions too.
const fn branch(at: u8, value: u32, if_equal: u8, otherwise: u8) -> sock_filter {
    sock_filter { code: (BPF_JMP | BPF_JEQ | BPF_K) as u16, jt: if_equal - at - 1, jf: otherwise - at - 1, k: value }
}

const fn keep(bytes: u32) -> sock_filter {
    sock_filter { code: (BPF_RET | BPF_K) as u16, jt: 0, jf: 0, k: bytes }
}
