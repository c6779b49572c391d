//! One-sided transfers between emulated Macs, which have only SEND.

use verbcore::transfer::{Batch, Piece};
use verbcore::{Access, allocate};
use verbcore_emulator::{Profile, World};

use crate::support::*;

const SIZE: usize = 2 << 20;

#[test]
fn reads_writes_notices_and_withdrawals_work_beside_messages() {
    for profile in Profile::ALL {
        let world = World::mesh(profile, 2);
        world.reorder_completions();
        let pair = connect(&world, [0, 1]);
        let [a, b] = &pair;
        let expose = |side: &verbcore::Connection, seed| {
            let region = side.expose(allocate(SIZE).unwrap(), Access::REMOTE_READ | Access::REMOTE_WRITE).unwrap();
            side.write_region(region, 0, &bytes(seed, SIZE)).unwrap();
            region
        };
        let ([inbox, outbox], [source, target]) =
            ([1, 2].map(|seed| expose(a, seed)), [3, 4].map(|seed| expose(b, seed)));
        // The pages change places, so no two pieces join.
        let swapped = |page: u64| Piece { local: page * 8192, remote: (page ^ 1) * 8192, length: 8192 };
        let pieces: Vec<_> = (0..SIZE as u64 / 8192).map(swapped).collect();
        let expected = |seed| -> Vec<u8> {
            let from = bytes(seed, SIZE);
            (0..SIZE).map(|at| from[at ^ 8192]).collect()
        };
        let read = a.start_transfer(&Batch::read(inbox, source, &pieces)).unwrap();
        let write = a.start_transfer(&Batch::write(outbox, target, &pieces).with_notice(b"written")).unwrap();
        exchange(&pair, &[5, 1 << 20, 70_000]);

        assert_eq!(b.next_notice().unwrap(), b"written");
        assert!(b.withdraw(target).unwrap().as_slice() == expected(2), "{profile:?}");
        [read, write].iter().for_each(|pending| pending.wait().unwrap());
        assert!(a.withdraw(inbox).unwrap().as_slice() == expected(3), "{profile:?}");
        assert_says(a.start_transfer(&Batch::write(outbox, target, &pieces)).unwrap().wait(), "has withdrawn");
        close(pair);
        for usage in world.cables()[0].ends.iter().map(|end| end.usage()) {
            assert_eq!((usage.early_sends, usage.qps, usage.cqs, usage.regions), (0, 0, 0, 0), "{profile:?}");
        }
    }
}
