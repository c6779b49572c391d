//! The futures of the feature `tokio`.

use std::future::Future;
use std::pin::pin;
use std::task::{Context, Waker};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;
use verbcore::tokio::{Acceptor, Connection, Node, drive};
use verbcore::verbs::{Event, Notify, Payload};
use verbcore::{Completion, Device, Error, Options, Reactor, SendRequest, Via};

use crate::connection::{WAYS, meeting};
use crate::support::{MOMENT, PATIENCE, ipv4, options, pattern, rc_pair};

fn run(test: impl Future<Output = ()>) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async { timeout(PATIENCE, test).await.expect("a task was not woken") });
}

/// No keep-alive wakes a task that should have been woken before.
fn quiet(via: Via) -> Options {
    let mut options = meeting(via);
    (options.channel.keep_alive, options.channel.timeout) = (100 * PATIENCE, 200 * PATIENCE);
    options
}

async fn pair(options: &Options) -> (Connection, Connection) {
    let acceptor = Acceptor::bind(&options.address.to_string(), options).await.unwrap();
    let address = acceptor.address().to_string();
    tokio::try_join!(Connection::connect(&address, options), acceptor.accept()).unwrap()
}

/// Polls a future once, and drops it.
fn is_ready_at_once<T>(future: impl Future<Output = T>) -> Option<T> {
    match pin!(future).poll(&mut Context::from_waker(Waker::noop())) {
        std::task::Poll::Ready(value) => Some(value),
        std::task::Poll::Pending => None,
    }
}

async fn exchange(options: &Options) {
    let ((a, b), messages) = (pair(options).await, [0, 1, 70_000, 9 << 20, 5].map(|length| pattern(1, length)));
    let send = async {
        for message in &messages {
            a.send(message).await?;
        }
        a.drain().await?;
        a.close().await
    };
    let receive = async {
        for message in &messages {
            assert!(b.receive().await?.as_ref() == Some(message));
        }
        assert_eq!(b.receive().await?, None);
        b.close().await
    };
    tokio::try_join!(send, receive).unwrap();
}

#[test]
fn messages_pass_with_the_thread_and_with_a_task_in_its_place() {
    for via in WAYS {
        run(exchange(&quiet(via)));
        let (mut options, reactor) = (quiet(via), Reactor::without_thread().unwrap());
        options.reactor = Some(reactor.clone());
        run(async {
            tokio::spawn(drive(reactor));
            exchange(&options).await;
        });
    }
}

#[test]
fn a_cancelled_send_sends_nothing_and_a_cancelled_receive_loses_nothing() {
    run(async {
        let (a, b) = pair(&quiet(Via::Tcp)).await;
        let message = |number: u8| pattern(number, 1 << 20);
        let sent = (0..).take_while(|number| is_ready_at_once(a.send(&message(*number))).is_some()).count() as u8;
        assert!((4..8).contains(&sent));
        for number in 0..sent {
            let received = loop {
                match is_ready_at_once(b.receive()) {
                    Some(received) => break received.unwrap(),
                    None => tokio::task::yield_now().await,
                }
            };
            assert!(received == Some(message(number)));
        }
        a.send(b"next").await.unwrap();
        assert_eq!(b.receive().await.unwrap().unwrap(), b"next");
    });
}

#[test]
fn a_stream_that_was_shut_down_arrives_whole_though_it_is_dropped_and_any_other_fails() {
    for shuts_down in [true, false] {
        run(async {
            let ((mut a, mut b), bytes, mut read) = (pair(&quiet(Via::Tcp)).await, pattern(2, 5 << 20), Vec::new());
            let sent = bytes.clone();
            tokio::spawn(async move {
                a.write_all(&sent).await.unwrap();
                if shuts_down {
                    a.shutdown().await.unwrap();
                }
            });
            assert_eq!(b.read_to_end(&mut read).await.is_ok(), shuts_down);
            assert!(if shuts_down { read == bytes } else { bytes.starts_with(&read) });
        });
    }
}

#[test]
fn a_cancelled_connect_or_accept_leaves_the_acceptor_well_and_a_name_is_looked_up() {
    run(async {
        let options = quiet(Via::Tcp);
        let acceptor = Acceptor::bind("localhost:0", &options).await.unwrap();
        let address = acceptor.address().to_string();
        assert!(timeout(MOMENT, acceptor.accept()).await.is_err());
        // The progress thread may finish a call before its first poll looks.
        assert!((0..20).any(|_| is_ready_at_once(Connection::connect(&address, &options)).is_none()));
        let a = Connection::connect(&format!("localhost:{}", acceptor.address().port()), &options).await.unwrap();
        a.abort(7, "enough");
        // The cancelled call may have got through before it was dropped.
        while !matches!(
            acceptor.accept().await.unwrap().receive().await,
            Err(Error::Disconnected { abort_code: Some(7), .. })
        ) {}
    });
}

#[cfg(target_os = "linux")]
#[test]
fn a_thousand_callers_at_once_take_no_thread_of_their_own() {
    crate::support::alone(&[], || {
        let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile).maximum;
        rustix::process::setrlimit(
            rustix::process::Resource::Nofile,
            rustix::process::Rlimit { current: limit, maximum: limit },
        )
        .unwrap();
        run(async {
            let (threads, options) = (crate::process::count("task"), meeting(Via::Tcp));
            let acceptor = Acceptor::from(crate::connection::listen(&options));
            let call = |number: u16| {
                let (address, options) = (acceptor.address().to_string(), options.clone());
                tokio::spawn(async move {
                    let connection = Connection::connect(&address, &options).await?;
                    connection.send(&number.to_be_bytes()).await?;
                    connection.drain().await.map(|()| connection)
                })
            };
            let (calls, mut accepted, mut numbers) = ((0..1000).map(call).collect::<Vec<_>>(), Vec::new(), Vec::new());
            for _ in &calls {
                let connection = acceptor.accept().await.unwrap();
                numbers.push(connection.receive().await.unwrap().unwrap());
                accepted.push(connection);
            }
            assert_eq!(crate::process::count("task"), threads + 1);
            numbers.sort();
            assert!(numbers.into_iter().eq((0..1000u16).map(u16::to_be_bytes)));
            for call in calls {
                call.await.unwrap().unwrap();
            }
        });
    });
}

#[test]
fn nodes_and_completions_are_futures_too() {
    run(async {
        let own = quiet(Via::Tcp);
        let address = own.address.to_string();
        let (first, second) =
            tokio::try_join!(Node::bind(&address, 0.into(), &own), Node::bind(&address, 1.into(), &own)).unwrap();
        second.get_ref().add_peer(0.into(), first.get_ref().address()).unwrap();
        second.send(0.into(), b"ping").await.unwrap();
        assert_eq!(tokio::try_join!(first.receive(), second.drain()).unwrap().0, (1.into(), b"ping".to_vec()));
        second.close().await.unwrap();

        let (a, b) = rc_pair(&options(ipv4()), &options(ipv4()));
        let (mut context, mut done) = (verbcore::tokio::Context::from(a.context), [Completion::default()]);
        assert!(timeout(MOMENT, context.completions(a.cq, &mut done)).await.is_err());
        context.arm_cq(a.cq, Notify::Any).unwrap();
        context.post_send(a.qp, &[SendRequest::write(5, Payload::Inline(b"x"), b.remote)]).unwrap();
        assert_eq!(context.event().await.unwrap(), Event::Completion(a.cq));
        assert_eq!((context.completions(a.cq, &mut done).await.unwrap(), done[0].id), (1, 5));
    });
}
