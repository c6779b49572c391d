//! A KV-cache service. Its clients look 400 keys up at a time, and READ those pages straight from its memory.
//!
//! `cargo run --release -p verbcore --features tokio --example kv_cache` starts the service and three clients, kills
//! one of them in the middle of its work, and then serves a fourth.

use std::collections::HashMap;
use std::process::{Child, Command};

use verbcore::connect::Reason;
use verbcore::tokio::Node;
use verbcore::transfer::{Audience, Batch, Event, Piece, Region};
use verbcore::{Access, Error, Identity, Options, allocate};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const PAGE: u64 = 64 << 10;
const CACHED: u32 = 500;
const BATCH: u32 = 400;
const SERVICE: u32 = 0;

fn page_of(key: u32) -> Vec<u8> {
    (key + 1).to_be_bytes().repeat(PAGE as usize / 4)
}

async fn serve(node: Node) -> Result<()> {
    let cache =
        node.get_ref().expose(allocate(CACHED as usize * PAGE as usize)?, Access::REMOTE_READ, Audience::All)?;
    let offsets: HashMap<u32, u64> = (0..CACHED).map(|key| (key, u64::from(key * 137 % CACHED) * PAGE)).collect();
    offsets.iter().try_for_each(|(key, offset)| node.get_ref().write_region(cache, *offset, &page_of(*key)))?;

    let start = |rank: u32, batches: u32| -> Result<(Identity, Child)> {
        let words = ["client".into(), node.get_ref().address().to_string(), rank.to_string(), batches.to_string()];
        Ok((rank.into(), Command::new(std::env::current_exe()?).args(words).spawn()?))
    };
    let (victim, mut served) = (Identity::from(3), 0);
    let mut clients = HashMap::from([start(1, 1)?, start(2, 1)?, start(3, 1000)?]);
    while !clients.is_empty() {
        tokio::select! {
            request = node.receive() => match request {
                // The answer is the cache's description, and then the offset of each key's page.
                Ok((client, keys)) => {
                    let found = keys.as_chunks().0.iter().map_while(|key| offsets.get(&u32::from_be_bytes(*key)));
                    let answer: Vec<_> = cache.to_bytes().into_iter().chain(found.flat_map(|at| at.to_be_bytes())).collect();
                    node.send(client, &answer).await.unwrap_or_else(|error| eprintln!("{error}"));
                }
                Err(error @ Error::Undelivered { .. }) => eprintln!("{error}"),
                Err(error) => return Err(error.into()),
            },
            event = node.next_event() => match event? {
                // The client has its pages, so they may be evicted now.
                Event::Notice(client, _) if client != victim => served += 1,
                Event::Notice(..) => clients.get_mut(&victim).map_or(Ok(()), Child::kill)?,
                Event::Disconnected(client, reason) => {
                    println!("client {client} has gone: {reason}");
                    let has_succeeded = clients.remove(&client).ok_or("a stranger")?.wait()?.success();
                    assert_eq!((has_succeeded, reason == Reason::Closed), (client != victim, client != victim));
                    clients.extend((client == victim).then(|| start(4, 1)).transpose()?);
                }
                _ => {}
            },
        }
    }
    assert_eq!(served, 3);
    node.withdraw(cache).await?;
    println!("served {served} batches of {BATCH} pages, and outlived a client");
    Ok(())
}

async fn fetch(node: Node, address: &str, batches: u32) -> Result<()> {
    node.get_ref().add_peer(SERVICE.into(), address.parse()?)?;
    let pages = node.get_ref().expose(allocate(BATCH as usize * PAGE as usize)?, Access::empty(), Audience::All)?;
    for batch in 0..batches {
        let keys: Vec<u32> = (0..BATCH).map(|place| (batch + 7 * place) % CACHED).collect();
        node.send(SERVICE.into(), &keys.iter().flat_map(|key| key.to_be_bytes()).collect::<Vec<_>>()).await?;
        let (_, answer) = node.receive().await?;
        let (description, offsets) = answer.split_at_checked(Region::DESCRIPTION_SIZE).ok_or("a short answer")?;
        let piece = |(place, offset): (u64, &[u8; 8])| Piece {
            local: place * PAGE,
            remote: u64::from_be_bytes(*offset),
            length: PAGE,
        };
        let pieces: Vec<_> = (0..).zip(offsets.as_chunks().0).map(piece).collect();
        let read = Batch::read(pages, Region::from_bytes(description)?, &pieces).with_notice(b"done");
        node.transfer(SERVICE.into(), &read).await?;

        let mut page = vec![0; PAGE as usize];
        for (place, key) in (0..).zip(keys) {
            node.get_ref().read_region(pages, place * PAGE, &mut page)?;
            assert!(page == page_of(key), "the page of key {key} differs");
        }
    }
    let link = node.get_ref().statistics(SERVICE.into())?.ok_or("the service has gone")?;
    println!("{batches} batches came whole on {}", link.device);
    Ok(node.close().await?)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let (options, words) = (Options::from_env()?, std::env::args().collect::<Vec<_>>());
    match &words[1..] {
        [role, address, rank, batches] if role == "client" => {
            let node = Node::bind("127.0.0.1:0", rank.parse::<u32>()?.into(), &options).await?;
            fetch(node, address, batches.parse()?).await
        }
        // A client that never connects would otherwise be awaited for ever.
        _ => {
            tokio::time::timeout(
                10 * options.timeout,
                serve(Node::bind("127.0.0.1:0", SERVICE.into(), &options).await?),
            )
            .await?
        }
    }
}
