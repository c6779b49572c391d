//! The connection manager between software devices. The lab runs it against rdma_cm.

use std::net::{SocketAddr, UdpSocket};
use std::thread;
use std::time::{Duration, Instant};

use verbcore::cm::{ACCEPT_DATA, Connected, Event, FirstSender, Manager, REJECT_DATA, REQUEST_DATA};
use verbcore::types::Mtu;
use verbcore::{
    Access, Completion, ConnectOptions, Cq, Device, DeviceChoice, Error, Mr, Options, Qp, QpSpec, RecvRequest,
    SendRequest, Status, Transport, allocate,
};

const PATIENCE: Duration = Duration::from_secs(20);

fn options(timeout: Duration) -> Options {
    let mut options = Options::default();
    (options.device, options.timeout) = (DeviceChoice::Soft, timeout);
    options
}

fn listen(host: &str) -> Manager {
    Manager::bind(host, 0, &options(PATIENCE)).unwrap()
}

fn towards(address: SocketAddr, timeout: Duration) -> Manager {
    Manager::open_towards(&address.to_string(), 0, &options(timeout)).unwrap().0
}

fn queue_pair(manager: &Manager) -> (Qp, Cq, Mr) {
    let mut context = manager.context().clone();
    let (pd, cq) = (context.create_pd().unwrap(), context.create_cq(4).unwrap());
    let mr = context.register(pd, allocate(64).unwrap(), Access::LOCAL_WRITE).unwrap();
    (context.create_qp(&QpSpec::new(Transport::Rc, pd, cq, 2)).unwrap(), cq, mr)
}

fn call(caller: &mut Manager, address: SocketAddr, data: &[u8]) -> verbcore::Result<Connected> {
    let id = caller.connect(address, queue_pair(caller).0, data, &ConnectOptions::default())?;
    caller.wait_connected(id)
}

fn answer(listener: &mut Manager) -> Connected {
    let id = listener.wait_request().unwrap().id;
    listener.accept(id, queue_pair(listener).0, b"", &ConnectOptions::default()).unwrap();
    listener.wait_connected(id).unwrap()
}

#[test]
fn private_data_a_message_and_the_disconnect_arrive_in_order() {
    for host in ["127.0.0.1", "::1"] {
        let mut listener = listen(host);
        let address = listener.address();
        let caller = thread::spawn(move || {
            let mut caller = towards(address, PATIENCE);
            let ((qp, cq, mr), mut context) = (queue_pair(&caller), caller.context().clone());
            let id = caller.connect(address, qp, &[1; REQUEST_DATA], &ConnectOptions::default()).unwrap();
            let connection = caller.wait_connected(id).unwrap();
            context.write_region(mr, 0, b"ping").unwrap();
            context.post_send(qp, &[SendRequest::send(0, mr.slice(0, 4))]).unwrap();
            let mut sent = [Completion::default()];
            assert_eq!(caller.wait_with(cq, &mut sent, PATIENCE).unwrap().0, 1);
            assert_eq!(sent[0].status, Status::Success);
            connection
        });

        let request = listener.wait_request().unwrap();
        assert_eq!((request.data.as_slice(), request.peer.ip()), (&[1; REQUEST_DATA][..], address.ip()));
        let ((qp, cq, mr), mut context) = (queue_pair(&listener), listener.context().clone());
        listener.accept(request.id, qp, &[2; ACCEPT_DATA], &ConnectOptions::default()).unwrap();
        context.post_recv(qp, &[RecvRequest::new(0, mr.slice(0, 64))]).unwrap();
        listener.wait_connected(request.id).unwrap();
        let connection = caller.join().unwrap();
        assert_eq!((connection.data.as_slice(), connection.peer), (&[2; ACCEPT_DATA][..], address));
        assert_eq!(connection.first_sender, FirstSender::Either);

        let mut received = [Completion::default()];
        assert_eq!(listener.wait_with(cq, &mut received, PATIENCE).unwrap().0, 1);
        assert_eq!((received[0].status, received[0].length), (Status::Success, 4));
        let (0, Some(Event::Ended(ended))) = listener.wait_with(cq, &mut received, PATIENCE).unwrap() else { panic!() };
        assert!(ended.id == request.id && matches!(ended.error, Error::Closed { .. }), "{ended:?}");
    }
}

#[test]
fn a_rejection_carries_its_reason() {
    let mut listener = listen("127.0.0.1");
    let address = listener.address();
    let caller = thread::spawn(move || call(&mut towards(address, PATIENCE), address, b"").unwrap_err());
    let id = listener.wait_request().unwrap().id;
    assert!(listener.reject(id, &[b'x'; REJECT_DATA + 1]).unwrap_err().to_string().contains("at most 148"));
    listener.reject(id, b"wrong job").unwrap();
    assert_eq!(caller.join().unwrap().to_string(), format!("the peer at {address} gave up: wrong job"));
}

#[test]
fn the_caller_may_start_first() {
    let placeholder = UdpSocket::bind("127.0.0.1:0").unwrap();
    let address = placeholder.local_addr().unwrap();
    let caller = thread::spawn(move || call(&mut towards(address, PATIENCE), address, b"").unwrap());
    placeholder.set_read_timeout(Some(PATIENCE)).unwrap();
    placeholder.recv(&mut [0; 512]).unwrap();
    drop(placeholder);
    let mut listener = listen(&address.to_string());
    assert_eq!(answer(&mut listener).agreement.local.qpn, caller.join().unwrap().agreement.peer.qpn);
}

#[test]
fn silence_ends_at_the_deadline_on_both_sides() {
    let (silent, timeout) = (UdpSocket::bind("127.0.0.1:0").unwrap(), Duration::from_millis(100));
    let (address, start) = (silent.local_addr().unwrap(), Instant::now());
    let error = call(&mut towards(address, timeout), address, b"").unwrap_err();
    assert!(matches!(error, Error::Timeout { .. }) && error.to_string().contains("does not answer"), "{error}");
    assert!(start.elapsed() >= timeout);
    let error = Manager::bind("127.0.0.1", 0, &options(timeout)).unwrap().wait_request().unwrap_err();
    assert!(error.to_string().contains("nobody connected to 127.0.0.1:"), "{error}");
}

#[test]
fn an_address_that_cannot_be_had_is_explained() {
    let first = listen("127.0.0.1");
    let refusal = |address: &str| Manager::bind(address, 0, &options(PATIENCE)).unwrap_err().to_string();
    assert!(refusal(&first.address().to_string()).contains("choose another port"));
    assert!(refusal("0.0.0.0").contains("one address of this machine"));
}

#[test]
fn one_thread_makes_many_connections_without_blocking() {
    const COUNT: usize = 300;
    let mut listener = listen("127.0.0.1");
    let mut caller = towards(listener.address(), PATIENCE);
    let mut narrow = ConnectOptions::default();
    narrow.max_mtu = Mtu::B512;
    for _ in 0..COUNT {
        caller.connect(listener.address(), queue_pair(&caller).0, b"", &narrow).unwrap();
    }
    assert!(caller.deadline().is_some() && listener.deadline().is_none());
    let (mut connected, mut ended, start) = (0, 0, Instant::now());
    while ended < COUNT {
        assert!(start.elapsed() < PATIENCE, "{connected} connected and {ended} ended");
        match listener.poll().unwrap() {
            Some(Event::Request(request)) => {
                listener.accept(request.id, queue_pair(&listener).0, b"", &narrow).unwrap()
            }
            Some(Event::Connected(connection)) => connected += usize::from(connection.agreement.mtu == Mtu::B512),
            Some(Event::Ended(end)) => ended += usize::from(matches!(end.error, Error::Closed { .. })),
            _ => {}
        }
        if let Some(Event::Connected(connection)) = caller.poll().unwrap() {
            caller.disconnect(connection.id);
        }
    }
    assert_eq!(connected, COUNT);
}
