//! Gets and acknowledges events. As in librdmacm, getting one is what moves an id's queue pair.

use verbcore::Device;
use verbcore::connect::cm::RejectReason;

use super::{devices, multicast, queues, with_ids};
use crate::abi::cm::{Event, EventChannel, EventKind, Id};
use crate::boundary::{Failure, Next, Ptr, Result, Status, block, call, explain, system};
use crate::ids::Ids;

/// Takes the queue pair to RTS, and tells the listener either way.
fn finish_connecting(id: Ptr<Id>) -> Result<()> {
    let finished = queues::connect(id).and_then(|()| with_ids(|ids, device| ids.establish(device, id)));
    if finished.is_err() {
        _ = with_ids(|ids, device| ids.reject(device, id, RejectReason::APPLICATION, &[]));
        _ = queues::fail(id.get()?);
    }
    finished
}

fn act_on(event: &Event) -> Result<()> {
    let id = event.id.get()?;
    let (outcome, if_failed) = match event.event.get() {
        EventKind::AddrResolved => (devices::attach(id), EventKind::AddrError),
        EventKind::ConnectRequest => {
            if event.listen_id.get()?.is_synchronous.get() {
                id.channel.set(EventChannel::create()?);
                id.is_synchronous.set(true);
            }
            return devices::attach(id);
        }
        // A program that moves its own queue pair gets the response as it is.
        EventKind::ConnectResponse if !id.qp.get().is_null() => {
            event.event.set(EventKind::Established);
            (finish_connecting(event.id), EventKind::ConnectError)
        }
        EventKind::MulticastJoin => (multicast::attach(event), EventKind::MulticastError),
        EventKind::Rejected => {
            _ = queues::fail(id);
            return Ok(());
        }
        _ => return Ok(()),
    };
    if let Err(failure) = outcome {
        explain(format_args!("an id gets the event {if_failed:?}: {failure}"));
        event.event.set(if_failed);
        event.status.set(-failure.errno);
    }
    Ok(())
}

pub fn next(channel: &EventChannel) -> Result<Option<Ptr<Event>>> {
    let taken =
        channel.events.pop(|event| event.get()?.owner().get().map(|owner| owner.unacknowledged.add()).map(|()| event));
    let Some(event) = taken.transpose()? else { return Ok(None) };
    act_on(event.get()?).map(|()| Some(event)).inspect_err(|_| {
        // Only a request fails so, when descriptors have run out.
        event.optional().into_iter().for_each(|request| discard_request(request.id));
        acknowledge(event);
    })
}

/// Rejects a request that the program has not seen.
pub fn discard_request(id: Ptr<Id>) {
    _ = with_ids(|ids, device| Ok(ids.remove(device, id)));
    id.free();
}

/// NULL is ignored.
pub fn acknowledge(event: Ptr<Event>) {
    event
        .optional()
        .and_then(|event| event.owner().optional())
        .into_iter()
        .for_each(|owner| owner.unacknowledged.acknowledge(1));
    event.free();
}

fn check_status(event: &Event) -> Result<()> {
    match event.status.get() {
        0 => Ok(()),
        // The reason of a rejection.
        1.. => Err(Failure::usual(libc::ECONNREFUSED)),
        status => Err(Failure::usual(-status)),
    }
}

/// Runs a step that earns an event, for which a synchronous id waits. Any other may be destroyed as soon as that is out.
pub fn step(id: Ptr<Id>, work: impl FnOnce(&mut Ids, &mut dyn Device) -> Result<()>) -> Result<()> {
    let is_synchronous = id.get()?.is_synchronous.get();
    with_ids(work)?;
    if is_synchronous { complete(id.get()?) } else { Ok(()) }
}

/// Waits for the next event of a synchronous id. The connection manager's timers bound that.
pub fn complete(id: &Id) -> Result<()> {
    acknowledge(id.event.take());
    let channel = id.channel.get().get()?;
    loop {
        if let Some(event) = next(channel)? {
            id.event.set(event);
            return check_status(event.get()?);
        }
        system::await_input(channel.fd)?;
    }
}

#[unsafe(no_mangle)]
extern "C-unwind" fn rdma_get_cm_event(channel: Ptr<EventChannel>, event: Ptr<Ptr<Event>>) -> Status {
    block("rdma_get_cm_event", || {
        let channel = event.get().and(channel.get())?;
        next(channel)?.map_or(Ok(Next::WaitFor(channel.fd)), |next| event.write(next).map(|()| Next::Done))
    })
}

#[unsafe(no_mangle)]
extern "C" fn rdma_ack_cm_event(event: Ptr<Event>) -> Status {
    call("rdma_ack_cm_event", || {
        let owner = event.get()?.owner().get()?;
        // A program may acknowledge what a synchronous call has left.
        if owner.event.get() == event {
            owner.event.take();
        }
        acknowledge(event);
        Ok(())
    })
}
