//! What needs no privilege. A pair of Unix sockets stands in for the interface.

use super::batches::with_tag;
use super::*;

fn cable() -> (Socket, Socket) {
    Socket::pair(Domain::UNIX, Type::DGRAM.nonblocking(), None).unwrap()
}

/// Sends frames in batches, and returns those that arrive, and the errors.
fn carry(frames: &[Vec<u8>], (near, far): &(Socket, Socket), far_mtu: usize) -> (Vec<Vec<u8>>, u64) {
    let (mut outgoing, mut incoming) = (Outgoing::new(1500), Incoming::new(far_mtu));
    let (mut waiting, mut arrived, mut errors) = (frames.iter().peekable(), Vec::new(), 0);
    loop {
        while let Some(slot) = outgoing.free_slot()
            && let Some(frame) = waiting.next()
        {
            slot[..frame.len()].copy_from_slice(frame);
            assert!(outgoing.push(frame.len()));
        }
        let is_done = outgoing.flush(near, &mut errors) && waiting.peek().is_none();
        while let Some(frame) = incoming.next(far, &mut errors) {
            arrived.push(frame.to_vec());
        }
        if is_done {
            return (arrived, errors);
        }
    }
}

#[test]
fn batches_keep_order_through_a_socket_that_fills_up() {
    let cable = cable();
    cable.0.set_send_buffer_size(8192).unwrap();
    let frames: Vec<_> = (0..=200u8).map(|number| vec![number; 1518 - 7 * usize::from(number)]).collect();
    assert_eq!(carry(&frames, &cable, 1500), (frames, 0));
}

#[test]
fn a_frame_above_the_mtu_is_counted() {
    let (arrived, errors) = carry(&[vec![1; 1000], vec![2; 60]], &cable(), 500);
    assert_eq!((&arrived[1], errors), (&vec![2; 60], 1));
}

#[test]
fn the_filter_passes_only_what_the_link_reads() {
    let frame = |ether_type: u16, protocol: u8, port: u16| {
        let (protocol_at, port_at) = if ether_type == 0x86dd { (20, 56) } else { (23, 36) };
        let mut frame = vec![0; 80];
        frame[12..14].copy_from_slice(&ether_type.to_be_bytes());
        frame[protocol_at] = protocol;
        frame[port_at..][..2].copy_from_slice(&port.to_be_bytes());
        frame
    };
    let wanted = [frame(0x0806, 0, 0), frame(0x0800, 17, 4791), frame(0x86dd, 17, 4791), frame(0x86dd, 58, 0)];
    let ipv4 = [frame(0x0800, 6, 4791), frame(0x0800, 17, 53), frame(0x0800, 58, 0)];
    let others = [frame(0x86dd, 6, 4791), frame(0x86dd, 17, 53), frame(0x88cc, 17, 4791)];
    let cable = cable();
    sys::attach_filter(&cable.1, &filter::PROGRAM).unwrap();
    assert_eq!(carry(&[&ipv4[..], &wanted, &others].concat(), &cable, 1500), (wanted.to_vec(), 0));
}

#[test]
fn a_stripped_tag_goes_back_after_the_addresses() {
    assert_eq!(with_tag(&mut b"....dddddsssssss\x08\x06".to_owned(), None), b"dddddsssssss\x08\x06");
    let tag = Some([0x81, 0, 0, 7]);
    assert_eq!(with_tag(&mut b"....dddddsssssss\x08\x06".to_owned(), tag), b"dddddsssssss\x81\0\0\x07\x08\x06");
}

#[test]
fn each_refusal_names_its_cure() {
    let says =
        |error: io::Error, kind, cure| assert!(error.kind() == kind && error.to_string().contains(cure), "{error}");
    for name in ["verbcore-none", "", "lo:1", "lo\0", "a-name-that-is-far-too-long"] {
        says(PacketSocket::open(name).unwrap_err(), ErrorKind::NotFound, "`ip link` lists them");
    }
    says(PacketSocket::open("lo").unwrap_err(), ErrorKind::InvalidInput, "veth pair");
    let down = sys::Interface { index: 2, flags: 0, mtu: 1500, mac: Some(MacAddress([2; 6])) };
    says(usable("eth7", &down).unwrap_err(), ErrorKind::NetworkDown, "`ip link set eth7 up`");
    says(explain_refusal(io::Error::from_raw_os_error(libc::EPERM)), ErrorKind::PermissionDenied, "CAP_NET_RAW");
}
