mod handshake;
mod negotiation;
mod ports;
mod signals;
mod table;

use verbcore_core::connect::Endpoint;

/// Every field differs from the others, so that two which swap places show.
#[rustfmt::skip]
const OFFER: [u8; Endpoint::LENGTH] = [
    2, 1, 3, 16, 8, // RC, port, GID index, and the two depths
    0x04, 0x00, // MTU
    0, 0x12, 0x34, 0x56, // QPN
    0, 0xab, 0xcd, 0xef, // PSN
    0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, 192, 0, 2, 1, // GID
    0x07, 0x09, // LID
    0x12, 0xb7, // UDP port
    0, 0x03, 0x40, 0, // receive buffer
];

fn endpoint() -> Endpoint {
    Endpoint::parse(&OFFER).unwrap()
}
