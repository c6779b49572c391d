use std::vec::Vec;

use super::host;
use crate::entropy::Entropy;
use crate::soft::ethernet::held::{Fate, Held};
use crate::types::Gid;

const ROOM: usize = 300;

struct Packet {
    next_hop: Gid,
    bytes: Vec<u8>,
    is_urgent: bool,
}

/// Each takes 18 bytes beyond its own, as `EthernetLink::new` promises.
fn longest_beside<'a>(packets: impl Iterator<Item = &'a Packet>) -> Option<usize> {
    ROOM.checked_sub(18 + packets.map(|packet| 18 + packet.bytes.len()).sum::<usize>())
}

#[test]
fn packets_keep_their_order_and_bytes_and_the_room_is_exact() {
    let (mut held, mut random) = (Held::new([0; ROOM]), Entropy::for_device(&[1; 16]));
    let mut model: Vec<Packet> = Vec::new();
    for _ in 0..1000 {
        let bytes: Vec<u8> = (0..random.u32() % 90).map(|_| random.u32() as u8).collect();
        let (next_hop, is_urgent) = (host(random.u32() as u8), random.u32() % 2 == 0);
        let is_taken = held.push(next_hop, bytes.len(), is_urgent, &|writer| writer.put(&bytes)).is_ok();
        assert_eq!(is_taken, Some(bytes.len()) <= longest_beside(model.iter()));
        if is_taken {
            model.push(Packet { next_hop, bytes, is_urgent });
        } else {
            let mut before = core::mem::take(&mut model).into_iter();
            held.sweep(&mut |next_hop, bytes| {
                let (packet, choice) = (before.next().unwrap(), random.u32() % 3);
                assert_eq!((next_hop, bytes), (packet.next_hop, &packet.bytes[..]));
                if choice == 0 {
                    return Fate::Leaves;
                }
                model.push(Packet { is_urgent: choice == 1, ..packet });
                if choice == 1 { Fate::StaysUrgent } else { Fate::Stays }
            });
            assert_eq!(before.len(), 0);
        }
        let urgent = || model.iter().filter(|packet| packet.is_urgent);
        assert_eq!(held.has_urgent(), urgent().count() > 0);
        assert_eq!((0..ROOM).rfind(|length| held.has_room(*length)), longest_beside(model.iter()));
        assert_eq!((0..ROOM).rfind(|length| held.has_room_beside_urgent(*length)), longest_beside(urgent()));
    }
}
