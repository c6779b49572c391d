// verbcore: RDMA verbs that connect by themselves, explain their failures, and run without RDMA hardware.
// SPDX-License-Identifier: MIT OR Apache-2.0
// cbindgen wrote this file. Change ffi/src, and run ffi/write-header.
//
// These rules hold for every function:
//
// - A result below zero is a failure. Then `error`, unless it is NULL, says why, and no other output is written,
//   unless the function says so. A refused call changes nothing.
// - A struct that starts with `size` may grow. Zero it and set `size` to its sizeof, also for an output:
//   `verbcore_port port = VERBCORE_INIT(verbcore_port);`. A field that is 0 or NULL has its default.
// - No other struct ever changes its size. Zero it too, and leave a field named `reserved` alone.
// - A later release may add constants to any family, so expect results, events and statuses that you do not know.
// - A handle whose object is gone is an error, and so is a handle of zeros. So is a pointer to an object that was
//   closed, for as long as any storage that it was lent can still be read.
// - Lent storage may have any alignment and any contents. Leave it alone while its object is open.
// - A pointer may be NULL if its length is 0. What a call writes must not overlap its other arguments.
// - Times are nanoseconds. `now` comes from any one monotonic clock. Text is UTF-8, and ends with a NUL.
// - No callback may unwind or longjmp through verbcore.


#ifndef VERBCORE_H
#define VERBCORE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// The freestanding library lacks the parts that need an operating system.
#if __STDC_HOSTED__ && !defined(VERBCORE_FREESTANDING)
#define VERBCORE_HOSTED
#endif

// Initialises a struct that starts with `size`.
#ifdef __cplusplus
#define VERBCORE_INIT(type) [] { type value{}; value.size = sizeof value; return value; }()
#else
#define VERBCORE_INIT(type) {.size = sizeof(type)}
#endif

// Initialises a `verbcore_gid` with an IPv4 address.
#define VERBCORE_IPV4(a, b, c, d) {{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, a, b, c, d}}

// Milliseconds, as nanoseconds.
#define VERBCORE_MS(count) ((uint64_t)(count) * 1000000u)

// Trouble that no call returns.
#define VERBCORE_LOG_WARN 1

// Also devices and connections.
#define VERBCORE_LOG_INFO 2

// Also each call that fails.
#define VERBCORE_LOG_DEBUG 3

// The bytes of a message, with its NUL.
#define VERBCORE_MESSAGE_SIZE 504

// A time that never comes.
#define VERBCORE_NEVER 18446744073709551615ull

// RoCE straight on Ethernet.
#define VERBCORE_ROCE_V1 1

// RoCE in UDP.
#define VERBCORE_ROCE_V2 2

// New or cleared: it takes no requests. The states of a queue pair have libibverbs' numbers.
#define VERBCORE_QP_RESET 0

// It takes receives, but no packets.
#define VERBCORE_QP_INIT 1

// Ready to receive.
#define VERBCORE_QP_RTR 2

// Ready to send.
#define VERBCORE_QP_RTS 3

// Send queue drained: sends that have started finish, and the others wait.
#define VERBCORE_QP_SQD 4

// A UC or UD send failed. Sends are flushed, and receives still work.
#define VERBCORE_QP_SQE 5

// It has failed, and every request is flushed.
#define VERBCORE_QP_ERROR 6

// The device may write to the region: for receives, READs and atomics' results.
#define VERBCORE_ACCESS_LOCAL_WRITE 1

// A peer may WRITE. A region with it needs `VERBCORE_ACCESS_LOCAL_WRITE` too.
#define VERBCORE_ACCESS_REMOTE_WRITE 2

// A peer may READ.
#define VERBCORE_ACCESS_REMOTE_READ 4

// A peer may run atomics. A region with it needs `VERBCORE_ACCESS_LOCAL_WRITE` too.
#define VERBCORE_ACCESS_REMOTE_ATOMIC 8

// In the mask of a `verbcore_qp_attrs`: `state` is set. These names and bits are libibverbs'.
#define VERBCORE_ATTR_STATE 1

// `current_state` is set.
#define VERBCORE_ATTR_CUR_STATE 2

// `notify_drained` is set.
#define VERBCORE_ATTR_EN_SQD_ASYNC_NOTIFY 4

// `access` is set.
#define VERBCORE_ATTR_ACCESS_FLAGS 8

// `pkey_index` is set.
#define VERBCORE_ATTR_PKEY_INDEX 16

// `port` is set.
#define VERBCORE_ATTR_PORT 32

// `qkey` is set.
#define VERBCORE_ATTR_QKEY 64

// `path` is set.
#define VERBCORE_ATTR_AV 128

// `path_mtu` is set.
#define VERBCORE_ATTR_PATH_MTU 256

// `timeout` is set.
#define VERBCORE_ATTR_TIMEOUT 512

// `retry_count` is set.
#define VERBCORE_ATTR_RETRY_CNT 1024

// `rnr_retry` is set.
#define VERBCORE_ATTR_RNR_RETRY 2048

// `rq_psn` is set.
#define VERBCORE_ATTR_RQ_PSN 4096

// `max_rd_atomic` is set.
#define VERBCORE_ATTR_MAX_QP_RD_ATOMIC 8192

// `min_rnr_timer` is set.
#define VERBCORE_ATTR_MIN_RNR_TIMER 32768

// `sq_psn` is set.
#define VERBCORE_ATTR_SQ_PSN 65536

// `max_dest_rd_atomic` is set.
#define VERBCORE_ATTR_MAX_DEST_RD_ATOMIC 131072

// `dest_qpn` is set.
#define VERBCORE_ATTR_DEST_QPN 1048576

// An element of one byte. A sum, an average and a maximum are OR, and a product and a minimum are AND.
#define VERBCORE_TYPE_BOOL 1

// `int8_t`.
#define VERBCORE_TYPE_I8 2

// `int16_t`.
#define VERBCORE_TYPE_I16 3

// `int32_t`.
#define VERBCORE_TYPE_I32 4

// `int64_t`.
#define VERBCORE_TYPE_I64 5

// `uint8_t`.
#define VERBCORE_TYPE_U8 6

// `uint16_t`.
#define VERBCORE_TYPE_U16 7

// `uint32_t`.
#define VERBCORE_TYPE_U32 8

// `uint64_t`.
#define VERBCORE_TYPE_U64 9

// IEEE 754 half precision.
#define VERBCORE_TYPE_F16 10

// bfloat16: the upper half of a `float`.
#define VERBCORE_TYPE_BF16 11

// `float`.
#define VERBCORE_TYPE_F32 12

// `double`.
#define VERBCORE_TYPE_F64 13

// Two `float`s. They are ordered by the real part, and then by the imaginary one.
#define VERBCORE_TYPE_COMPLEX64 14

// The sum. Integers wrap.
#define VERBCORE_REDUCTION_SUM 1

// The least. A NaN in any input gives a NaN, and -0 is below +0.
#define VERBCORE_REDUCTION_MIN 2

// The greatest, by the same rules.
#define VERBCORE_REDUCTION_MAX 3

// The product. Integers wrap.
#define VERBCORE_REDUCTION_PRODUCT 4

// The sum, divided by the number of ranks. Integers are rounded towards zero, or fail if a partial sum overflows.
#define VERBCORE_REDUCTION_AVERAGE 5

// Every rank is linked to every other.
#define VERBCORE_TOPOLOGY_MESH 1

// Each rank is linked to two neighbours.
#define VERBCORE_TOPOLOGY_RING 2

// A ring on a network that lets any two ranks connect, with further links made on demand. A team cannot have it.
#define VERBCORE_TOPOLOGY_SWITCHED 3

// Ends when every rank has begun it.
#define VERBCORE_COLLECTIVE_BARRIER 1

// Every output gets the reduction of all inputs.
#define VERBCORE_COLLECTIVE_ALL_REDUCE 2

// Each rank's output gets the reduction of that rank's block of all inputs.
#define VERBCORE_COLLECTIVE_REDUCE_SCATTER 3

// Each rank's input becomes that rank's block of every output.
#define VERBCORE_COLLECTIVE_ALL_GATHER 4

// Block `j` of rank `i`'s input becomes block `i` of rank `j`'s output.
#define VERBCORE_COLLECTIVE_ALL_TO_ALL 5

// Every output gets the root's input.
#define VERBCORE_COLLECTIVE_BROADCAST 6

// Sends the input to another rank, and ends once that has begun to receive it.
#define VERBCORE_COLLECTIVE_SEND 7

// Fills the output with what another rank sends.
#define VERBCORE_COLLECTIVE_RECEIVE 8

// The root's output gets the reduction of all inputs.
#define VERBCORE_COLLECTIVE_REDUCE 9

// Each rank's input becomes that rank's block of the root's output.
#define VERBCORE_COLLECTIVE_GATHER 10

// Each rank's output gets its block of the root's input.
#define VERBCORE_COLLECTIVE_SCATTER 11

// An all-gather whose blocks have the lengths in `output_counts`.
#define VERBCORE_COLLECTIVE_ALL_GATHER_V 12

// An all-to-all whose blocks have the lengths in `input_counts` and `output_counts`.
#define VERBCORE_COLLECTIVE_ALL_TO_ALL_V 13

// The request succeeded. The statuses have libibverbs' names and numbers, and a NIC may give others.
#define VERBCORE_STATUS_SUCCESS 0

// The message is longer than the receive.
#define VERBCORE_STATUS_LOC_LEN_ERR 1

// The device could not run the request as it was posted.
#define VERBCORE_STATUS_LOC_QP_OP_ERR 2

// A local region is gone.
#define VERBCORE_STATUS_LOC_PROT_ERR 4

// The queue pair had already failed. The first failed completion or event says why.
#define VERBCORE_STATUS_WR_FLUSH_ERR 5

// The peer's answer does not fit the request.
#define VERBCORE_STATUS_BAD_RESP_ERR 7

// The peer wrote with a wrong key or range.
#define VERBCORE_STATUS_LOC_ACCESS_ERR 8

// The peer refused the request: its receive's size, its access, the alignment or an MTU is wrong.
#define VERBCORE_STATUS_REM_INV_REQ_ERR 9

// The peer's region refused the key, the range or the kind of access.
#define VERBCORE_STATUS_REM_ACCESS_ERR 10

// The peer could not use its own receive.
#define VERBCORE_STATUS_REM_OP_ERR 11

// The peer does not answer.
#define VERBCORE_STATUS_RETRY_EXC_ERR 12

// The peer has no receive posted.
#define VERBCORE_STATUS_RNR_RETRY_EXC_ERR 13

// In a completion: a receive that a SEND filled.
#define VERBCORE_OP_RECV 6

// In a completion: a receive that a WRITE with immediate data used up. Its own bytes are untouched.
#define VERBCORE_OP_RECV_WRITE 7

// An armed `cq` got a completion, and is no longer armed.
#define VERBCORE_EVENT_COMPLETION 1

// A completion found `cq` full. It takes no more.
#define VERBCORE_EVENT_CQ_OVERRUN 2

// `qp`, in RTR, got its first packet.
#define VERBCORE_EVENT_ESTABLISHED 3

// `qp`, in SQD, has finished the sends that it had started.
#define VERBCORE_EVENT_DRAINED 4

// `qp` failed, and no completion says why.
#define VERBCORE_EVENT_QP_FATAL 5

// `qp` failed because its peer sent an invalid request.
#define VERBCORE_EVENT_QP_INVALID_REQUEST 6

// `qp` failed because its peer used a wrong key or range.
#define VERBCORE_EVENT_QP_ACCESS_VIOLATION 7

// `qp`, in ERR, will take no more receives from its shared queue.
#define VERBCORE_EVENT_LAST_RECEIVE 8

// An armed `srq` has fallen below its limit, and is no longer armed.
#define VERBCORE_EVENT_SRQ_LIMIT 9

// `srq` has failed, and with it the queue pairs that use it.
#define VERBCORE_EVENT_SRQ_FATAL 10

// `port` can carry traffic again.
#define VERBCORE_EVENT_PORT_UP 11

// `port` has lost its link.
#define VERBCORE_EVENT_PORT_DOWN 12

// The GID table of `port` has changed.
#define VERBCORE_EVENT_GID_CHANGED 13

// The LID, partitions or subnet manager of `port` have changed.
#define VERBCORE_EVENT_PORT_CHANGED 14

// The device has failed or was removed. Close it, and open it again.
#define VERBCORE_EVENT_DEVICE_FATAL 15

// Reliable connections. Every device can SEND on the transports that it has.
#define VERBCORE_FEATURE_RC 1

// Unreliable connections.
#define VERBCORE_FEATURE_UC 2

// Unreliable datagrams.
#define VERBCORE_FEATURE_UD 4

// RDMA WRITE.
#define VERBCORE_FEATURE_WRITE 8

// RDMA READ.
#define VERBCORE_FEATURE_READ 16

// Fetch-and-add and compare-and-swap.
#define VERBCORE_FEATURE_ATOMICS 32

// Immediate data.
#define VERBCORE_FEATURE_IMMEDIATE 64

// Messages of no bytes.
#define VERBCORE_FEATURE_EMPTY_MESSAGES 128

// Shared receive queues.
#define VERBCORE_FEATURE_SRQ 256

// The program may create QP1.
#define VERBCORE_FEATURE_MANAGEMENT_QP 512

// It reaches peers on any UDP port, not only 4791.
#define VERBCORE_FEATURE_ANY_UDP_PORT 1024

// A queue pair that has connected or failed can go back to RESET, and connect again.
#define VERBCORE_FEATURE_RECONNECT 2048

// A region can have an `iova`.
#define VERBCORE_REGION_IOVA 1

// The device registers `VERBCORE_MEMORY_FOREIGN`.
#define VERBCORE_REGION_FOREIGN 2

// The device registers `VERBCORE_MEMORY_READ_ONLY`.
#define VERBCORE_REGION_READ_ONLY 4

// The device registers `VERBCORE_MEMORY_SHARED`.
#define VERBCORE_REGION_SHARED 8

// The device registers `VERBCORE_MEMORY_DMABUF`.
#define VERBCORE_REGION_DMABUF 16

// The device registers `VERBCORE_MEMORY_PEER`, if the kernel has a module that knows the address.
#define VERBCORE_REGION_PEER_MEMORY 64

// The bytes of a device's or an interface's name, with its NUL.
#define VERBCORE_NAME_SIZE 64

// There is no link.
#define VERBCORE_PORT_DOWN 1

// No subnet manager has configured the port.
#define VERBCORE_PORT_INIT 2

// The port is about to become active.
#define VERBCORE_PORT_ARMED 3

// The port carries traffic.
#define VERBCORE_PORT_ACTIVE 4

// RoCE.
#define VERBCORE_LINK_ETHERNET 1

// An InfiniBand fabric.
#define VERBCORE_LINK_INFINIBAND 2

// RDMA over TCP.
#define VERBCORE_LINK_IWARP 3

// A Thunderbolt cable.
#define VERBCORE_LINK_THUNDERBOLT 4

// Amazon's Elastic Fabric Adapter, which has no RC or UC queue pairs.
#define VERBCORE_LINK_EFA 5

// Memory that is lent to one region alone, as by `verbcore_mr_register`.
#define VERBCORE_MEMORY_OWNED 0

// Writable memory that other regions may overlap.
#define VERBCORE_MEMORY_FOREIGN 1

// The same, in pages that may not be writable. Its only right can be `VERBCORE_ACCESS_REMOTE_READ`.
#define VERBCORE_MEMORY_READ_ONLY 2

// A shared mapping of a file, through which other processes only read it.
#define VERBCORE_MEMORY_SHARED 3

// Part of a dmabuf, which the processor cannot touch.
#define VERBCORE_MEMORY_DMABUF 4

// Memory that the processor cannot touch, at an address that a peer-memory module knows, such as one from `cudaMalloc`.
#define VERBCORE_MEMORY_PEER 5

// A NIC may reorder its PCIe writes to the region, so do not poll its bytes. A device that cannot ignores it.
#define VERBCORE_MR_RELAXED_ORDERING 1

// Fills the peer's next receive.
#define VERBCORE_OP_SEND 1

// Writes to `remote`. With immediate data it also completes a receive there.
#define VERBCORE_OP_WRITE 2

// Reads from `remote`.
#define VERBCORE_OP_READ 3

// Adds `operand` to the `uint64_t` at `remote`, and fetches the old value.
#define VERBCORE_OP_FETCH_ADD 4

// Replaces the `uint64_t` at `remote` with `operand` if it equals `compare`, and fetches the old value.
#define VERBCORE_OP_COMPARE_SWAP 5

// The request starts only when all earlier READs and atomics have completed.
#define VERBCORE_FLAG_FENCE 1

// It gets a completion only if it fails. Its slot stays taken until a later one is polled.
#define VERBCORE_FLAG_UNSIGNALLED 2

// Its receive wakes a peer that waits for solicited completions.
#define VERBCORE_FLAG_SOLICITED 4

// It has immediate data.
#define VERBCORE_FLAG_IMMEDIATE 8

// Reliable connection: every operation, exactly once and in order.
#define VERBCORE_RC 1

// Unreliable connection: SEND and WRITE. A message that loses a packet is dropped.
#define VERBCORE_UC 2

// Unreliable datagram: SENDs of one packet, to any peer.
#define VERBCORE_UD 3

// A figure that the device does not know.
#define VERBCORE_UNKNOWN 18446744073709551615ull

// The packets take an RDMA device's own wire.
#define VERBCORE_OVER_RDMA 1

// They are RoCEv2 from the software device's UDP socket.
#define VERBCORE_OVER_UDP 2

// They take the handshake's stream, to a peer that UDP does not reach.
#define VERBCORE_OVER_TCP 3

// They are RoCEv2 in the software device's raw Ethernet frames.
#define VERBCORE_OVER_ETHERNET 4

// They cross memory that is shared with a process on the same host.
#define VERBCORE_OVER_SHM 5

// The program has given the sender nothing more.
#define VERBCORE_LIMIT_PROGRAM 1

// The congestion window, or the pace that follows from it.
#define VERBCORE_LIMIT_CONGESTION_WINDOW 2

// The socket buffer that the data goes to.
#define VERBCORE_LIMIT_SOCKET_BUFFER 3

// `max_rd_atomic` READs or atomics are outstanding.
#define VERBCORE_LIMIT_READ_DEPTH 4

// The peer has no receive posted.
#define VERBCORE_LIMIT_RECEIVER_NOT_READY 5

// An answer is overdue, and it resends the oldest packet.
#define VERBCORE_LIMIT_SILENCE 6

// The peer has its channel's frames, and its program has not read them.
#define VERBCORE_LIMIT_READER 7

// All of its channel's frames are on their way.
#define VERBCORE_LIMIT_CHANNEL_WINDOW 8

// A caller waits for `verbcore_cm_accept` or `verbcore_cm_reject`.
#define VERBCORE_CM_REQUEST 1

// Both queue pairs are in RTS.
#define VERBCORE_CM_CONNECTED 2

// The connection is over, or it never came about.
#define VERBCORE_CM_ENDED 3

// The device did what the check expects.
#define VERBCORE_CHECK_PASSED 1

// The device did something else.
#define VERBCORE_CHECK_FAILED 2

// The device lacks what the check needs.
#define VERBCORE_CHECK_NOT_SUPPORTED 3

// The least memory that an end needs. With more, up to 1 MiB, the longest messages grow.
#define VERBCORE_CONFORMANCE_MEMORY 32768

// A GID of the form ::ffff:a.b.c.d.
#define VERBCORE_FAMILY_IPV4 4

// Any other GID.
#define VERBCORE_FAMILY_IPV6 6

#if defined(VERBCORE_HOSTED)
// The peer has lately sent or taken data.
#define VERBCORE_LIVENESS_ACTIVE 1

// It answers, but has neither sent nor taken data for a keep-alive interval.
#define VERBCORE_LIVENESS_STALLED 2

// A keep-alive has gone unanswered for an interval. It may only be paused.
#define VERBCORE_LIVENESS_SILENT 3

// The connection has failed.
#define VERBCORE_LIVENESS_DEAD 4

// No option comes from a `VERBCORE_*` variable.
#define VERBCORE_NO_ENVIRONMENT 1

// The default reactor of a device, a connection, an acceptor, a node or a group has no thread, so peers get answers
// only while the program waits or polls. An event loop needs `verbcore_reactor_descriptor`, or for a device
// `verbcore_device_descriptor`.
#define VERBCORE_NO_THREAD 2

// Connections and nodes meet through the connection manager, not TCP. It is the only way on iWARP.
#define VERBCORE_VIA_CM 4

// No ACK waits for the program's answer. `exit` sends those that are held, so set it only if the process
// may end by `_exit` or a signal with the device open.
#define VERBCORE_NO_HELD_ACKS 8

// Room for any address as text.
#define VERBCORE_ADDRESS_SIZE 64

// The most bytes in a notice.
#define VERBCORE_NOTICE_SIZE 4096

// The pieces move from the peer's region to the local one.
#define VERBCORE_TRANSFER_READ 1

// The pieces move from the local region to the peer's.
#define VERBCORE_TRANSFER_WRITE 2

// The peer has come: either side has connected to the other.
#define VERBCORE_NODE_EVENT_CONNECTED 1

// The peer has gone, because a program has ended the connection. Its last messages may still be unread.
#define VERBCORE_NODE_EVENT_CLOSED 2

// The same, but it has died, has restarted or cannot be reached.
#define VERBCORE_NODE_EVENT_LOST 3

// All pieces of one of the peer's batches have been moved, and this is its notice.
#define VERBCORE_NODE_EVENT_NOTICE 4

// So many events were unread that some comings and goings are left out here. Notices never are.
#define VERBCORE_NODE_EVENT_OVERFLOW 5
#endif

// The peer's reader has taken the whole of the message `id`.
#define VERBCORE_PEER_DELIVERED 1

// The message `id` may not have been taken, and is not sent again. The poll's `error` says why.
#define VERBCORE_PEER_FAILED 2

// The peer's channel is new, or may have more to read.
#define VERBCORE_PEER_ACTIVE 3

// The peer's channel is over. Read what is left in it, and then disconnect.
#define VERBCORE_PEER_CLOSED 4

// The peer's channel is gone, or the attempts to make one have ended. The poll's `error` says why.
#define VERBCORE_PEER_DISCONNECTED 5

// What a frame has beyond its IP packet: the Ethernet header and a VLAN tag.
#define VERBCORE_FRAME_OVERHEAD 18

// The bytes of a team's offer. They are the same on any processor.
#define VERBCORE_OFFER_SIZE 128

#if defined(VERBCORE_HOSTED)
// Waits for connections. Its reactor connects callers while the program does something else. A stranger, a silent
// caller or one that fails neither ends the wait nor delays a real peer.
typedef struct verbcore_acceptor verbcore_acceptor;
#endif

// A connection manager on QP1 of a software device, which speaks to unmodified rdma_cm programs. It connects
// RC queue pairs, and does not touch them again. Its calls may post messages, which the device's next
// progress sends.
typedef struct verbcore_cm verbcore_cm;

#if defined(VERBCORE_HOSTED)
// A connection on its way, for an event loop.
typedef struct verbcore_connecting verbcore_connecting;

// Ordered messages of any length to and from one peer. Its reactor answers the peer while the program
// computes. A wait on a live peer ends with `VERBCORE_ERROR_TIMEOUT` and can be repeated. One on a dead peer
// ends with `VERBCORE_ERROR_DISCONNECTED`.
//
// A process may exit right after its last receive: `exit` waits up to a second for receipts and held ACKs to
// leave. `_exit` and a signal do not.
typedef struct verbcore_connection verbcore_connection;
#endif

// An open device.
//
// Any threads may use one from `verbcore_device_open` or `verbcore_peer_open_device` at once. One in lent
// storage takes one call at a time, from any thread, and refuses a second with `VERBCORE_ERROR_BUSY`.
//
// Close a connection manager, a peer table or a team before its device. If it outlives the device, it can only be
// closed, and only while any storage that the device was lent can still be read.
typedef struct verbcore_device verbcore_device;

#if defined(VERBCORE_HOSTED)
// One rank of a job. All ranks make the same collective calls in the same order, and get the same bits. A
// failure ends the group on every rank, with its first cause. So does an operation that is refused for its arguments.
//
// A block is `count` elements. An operation is in place if its input is NULL, or is where it would be in place.
// Otherwise input and output must not overlap.
typedef struct verbcore_group verbcore_group;

// Waits for peers on a TCP port.
typedef struct verbcore_listener verbcore_listener;

// Ordered messages to and from any number of peers. Sending to one connects to it if needed, and its
// reactor accepts peers. No message is repeated, and each that may not have been received comes back once from
// `verbcore_node_receive`.
typedef struct verbcore_node verbcore_node;

// A stream to another verbcore program with the job's key, which connects queue pairs and carries small
// messages. Both sides make the same calls in the same order. Each waits at most the options' timeout.
typedef struct verbcore_peer verbcore_peer;
#endif

// Ordered messages of any length to and from any number of peers, on any device and in lent storage. A peer is
// connected when it is first used. The program carries the handshake's letters. No call blocks.
//
// Drive it in a loop: give it the letters that have come, run the device's progress and its own, and take its
// events. A hosted program may prefer `verbcore_node`, which does all that itself.
typedef struct verbcore_peer_table verbcore_peer_table;

#if defined(VERBCORE_HOSTED)
// An operation of a group that goes on while the program does other work.
typedef struct verbcore_pending verbcore_pending;

// Moves the packets of any number of devices, connections, acceptors, nodes and groups, behind one lock. A thread
// that waits on one of them does that work for all, and a progress thread stands in while none does.
//
// By default connections and acceptors share one for the whole process, and every other object has its own. The
// options' `reactor` chooses another, such as one for each busy thread, or one for an event loop.
typedef struct verbcore_reactor verbcore_reactor;
#endif

// One rank of a group, on any device and in lent storage. No call blocks. A hosted program may prefer
// `verbcore_group`, which finds its ranks and its devices by itself.
//
// Open it, carry an offer to each neighbour and accept theirs, and start it when every rank has done that.
// Then begin one operation at a time, and call its progress after the device's, also between operations.
//
// It forwards nothing. So in a ring, a send and a receive reach only neighbours, and an all-to-all-v at most three ranks.
typedef struct verbcore_team verbcore_team;

#if defined(VERBCORE_HOSTED)
// A transfer that has been started.
typedef struct verbcore_transfer verbcore_transfer;
#endif

// `VERBCORE_OK`, `VERBCORE_NOTHING`, `VERBCORE_END`, or below zero a `VERBCORE_ERROR_*`. A later release may add errors.
typedef int verbcore_result;

// Where the library's words go. A line is valid only during its callback, which must not call verbcore.
typedef struct verbcore_hooks {
    // This struct's sizeof, which `VERBCORE_INIT` sets.
    size_t size;
    // Passed to each callback.
    void *context;
    // The most talkative `VERBCORE_LOG_*` that `log` gets.
    uint32_t log_level;
    // Optional. It runs on any thread, and on several at once.
    void (*log)(void *context, uint32_t level, const char *line);
    // Optional. It hears of a bug in verbcore. In the freestanding library it must not return, or the
    // processor spins for ever. In the hosted one it may, and the call then fails with `VERBCORE_ERROR_BUG`.
    void (*fatal)(void *context, const char *line);
} verbcore_hooks;

// Why a call failed.
typedef struct verbcore_error {
    // What the call returned.
    verbcore_result code;
    // The operating system's number, or 0.
    int os_error;
    // One line of UTF-8 with the cause and the cure. It is cut to fit.
    char message[VERBCORE_MESSAGE_SIZE];
} verbcore_error;

// The settings of a connection manager.
typedef struct verbcore_cm_config {
    // This struct's sizeof, which `VERBCORE_INIT` sets.
    size_t size;
    // The deadline of a call, and of each answer. Default: 10 s.
    uint64_t timeout;
    // Random bytes, from which ids and first PSNs come. They must differ at each start.
    uint8_t seed[16];
    // How many connections there can be: at most 2^20.
    uint32_t connections;
    // How many of them may be unanswered requests. One more displaces the oldest. Default: all.
    uint32_t backlog;
    // How many messages can wait each way. The device needs a queue pair, that many send slots, receive
    // slots and address handles, and twice as many completions. Default: 4.
    uint32_t depth;
    // The port to listen on, in rdma_cm's TCP port space, or 0.
    uint16_t port;
} verbcore_cm_config;

// An IPv6 address, or an IPv4 address as `VERBCORE_IPV4` writes it.
typedef struct verbcore_gid {
    // In network order.
    uint8_t bytes[16];
} verbcore_gid;

// A queue pair.
typedef struct verbcore_qp {
    // Its slot among the objects of its kind.
    uint32_t index;
    // Tells it from earlier objects in that slot.
    uint32_t generation;
} verbcore_qp;

// The choices for one side of a connection. NULL is all the defaults.
typedef struct verbcore_connect_options {
    // This struct's sizeof, which `VERBCORE_INIT` sets.
    size_t size;
    // The `VERBCORE_ACCESS_*` bits that the peer does not get, whatever a region allows.
    uint32_t denied;
    // In bytes. Default: the largest that both ports have, or for a hosted object `VERBCORE_MTU` or what passes.
    uint32_t max_mtu;
    // The most READs and atomics outstanding, each way. Default: 16, or what the devices allow.
    uint8_t max_rd_atomic;
    // As in `verbcore_qp_attrs`. Default: 20, which is 4.3 s. For a hosted object it is the least with which
    // the retries last for the peer timeout.
    uint8_t timeout;
    // The resends after a timeout. Default: 6, so it gives up after 30 s of silence. For a hosted object whose
    // `timeout` is set, it is as many as last for the peer timeout, from 1 to 7.
    uint8_t retry_count;
    // The resends when the peer has no receive posted. Default: 7, which is endless.
    uint8_t rnr_retry;
    // As in `verbcore_qp_attrs`. Default: 12, which is 0.64 ms.
    uint8_t min_rnr_timer;
    // DSCP and ECN. Default for a hosted object: `VERBCORE_TRAFFIC_CLASS`.
    uint8_t traffic_class;
    // The InfiniBand service level, from 0 to 15. Default for a hosted object: `VERBCORE_SERVICE_LEVEL`.
    uint32_t service_level;
    // The partition's key. Default: 0xffff, or for a hosted object `VERBCORE_PKEY`.
    uint32_t pkey;
} verbcore_connect_options;

// Names a connection from its request to its end.
typedef uint64_t verbcore_cm_id;

// A step in the life of a connection. Each happens at most once.
typedef struct verbcore_cm_event {
    // This struct's sizeof, which `VERBCORE_INIT` sets.
    size_t size;
    // The connection that it is about.
    verbcore_cm_id id;
    // The peer's private data, padded with zeros. It is valid until the next call on the manager.
    const uint8_t *data;
    // The bytes at `data`, with the padding.
    size_t data_length;
    // A `VERBCORE_CM_*`.
    uint32_t kind;
    // At the end: `VERBCORE_OK` if the peer disconnected. Any other is explained in the poll's `error`.
    verbcore_result result;
    // The other side's address.
    struct verbcore_gid peer;
    // Its port, in rdma_cm's TCP port space.
    uint16_t peer_port;
    // At the end: InfiniBand's code, if the peer rejected the call.
    uint16_t reject_reason;
} verbcore_cm_event;

// The system that the suite runs on. No callback may call a device under test.
typedef struct verbcore_conformance_suite {
    // This struct's sizeof, which `VERBCORE_INIT` sets.
    size_t size;
    // Passed to each callback.
    void *context;
    // A monotonic clock. The devices get the same time.
    uint64_t (*now)(void *context);
    // Optional. It runs on each turn of a wait, and may sleep for a moment or advance a virtual clock.
    void (*idle)(void *context);
    // Optional. It gets each check's `VERBCORE_CHECK_*`, and a line with its name and what went wrong.
    void (*report)(void *context, uint32_t outcome, const char *line);
    // With a far end in another process: takes the bytes that have arrived on a reliable stream, and returns how
    // many. That is 0 if there are none yet, and below 0 if the stream has ended.
    ptrdiff_t (*read)(void *context, uint8_t *into, size_t capacity);
    // Its other direction: sends as many bytes as there is room for, and returns as `read` does.
    ptrdiff_t (*write)(void *context, const uint8_t *from, size_t length);
    // Optional. Only the checks whose names contain this run.
    const char *only;
    // How long to wait for what must happen. Default: 5 s.
    uint64_t patience;
    // How long to watch for what must not happen. Default: 20 ms.
    uint64_t quiet;
    // First PSNs and the bytes that are moved come from it.
    uint32_t seed;
    // Of two processes, exactly one sets it.
    uint8_t goes_second;
} verbcore_conformance_suite;

// An address, and where it is in a port's GID table.
typedef struct verbcore_gid_slot {
    // The address.
    struct verbcore_gid gid;
    // Its place in the port's table.
    uint8_t index;
    // A `VERBCORE_ROCE_*`, or 0 if it is not known.
    uint8_t version;
} verbcore_gid_slot;

// One end of the checks.
typedef struct verbcore_conformance_end {
    // This struct's sizeof, which `VERBCORE_INIT` sets.
    size_t size;
    // The device that it is on.
    struct verbcore_device *device;
    // Aligned to 8 bytes, and as the device asks.
    void *memory;
    // Of `memory`: at least `VERBCORE_CONFORMANCE_MEMORY`.
    size_t length;
    // The address that it sends from, from `verbcore_device_query_gid`.
    struct verbcore_gid_slot source;
    // Default: 1.
    uint8_t port;
} verbcore_conformance_end;

// How many checks ended in each way.
typedef struct verbcore_conformance_summary {
    // This struct's sizeof, which `VERBCORE_INIT` sets.
    size_t size;
    // The checks that passed. The three counts add up to those that ran.
    uint32_t passed;
    // The checks that failed.
    uint32_t failed;
    // The checks that need what the device lacks.
    uint32_t not_supported;
} verbcore_conformance_summary;

// What a device is, and what it can do.
typedef struct verbcore_device_info {
    // This struct's sizeof, which `VERBCORE_INIT` sets.
    size_t size;
    // Such as "mlx5_0".
    char name[VERBCORE_NAME_SIZE];
    // Tells this device from all others.
    uint64_t node_guid;
    // `VERBCORE_FEATURE_*` bits.
    uint32_t features;
    // How many protection domains there can be.
    uint32_t max_pds;
    // How many memory regions.
    uint32_t max_regions;
    // How many completion queues.
    uint32_t max_cqs;
    // How many shared receive queues.
    uint32_t max_srqs;
    // How many queue pairs.
    uint32_t max_qps;
    // How many address handles.
    uint32_t max_ahs;
    // Of one send or receive queue.
    uint32_t max_queue_depth;
    // The completions in one queue.
    uint32_t max_cq_depth;
    // The entries in one scatter list.
    uint32_t max_sges;
    // The bytes of one inline send.
    uint32_t max_inline;
    // The bytes of one message.
    uint32_t max_message;
    // If queue depths count frames instead of requests, as on Thunderbolt, the bytes in a frame. Else 0.
    uint32_t frame_size;
    // If memory must be aligned to be registered, to how many bytes. Else 0.
    uint32_t region_alignment;
    // How many ports it has. They count from 1.
    uint8_t ports;
    // The READs and atomics that a queue pair may have outstanding.
    uint8_t max_rd_atomic;
    // Those that its peer may.
    uint8_t max_dest_rd_atomic;
    // `VERBCORE_REGION_*` bits. A driver can claim `FOREIGN`, `READ_ONLY` and `SHARED`, which reach its `mr_register`.
    uint64_t region_features;
} verbcore_device_info;

// The state of a port.
typedef struct verbcore_port {
    // This struct's sizeof, which `VERBCORE_INIT` sets.
    size_t size;
    // A `VERBCORE_PORT_*`.
    uint32_t state;
    // A `VERBCORE_LINK_*`.
    uint32_t link_layer;
    // The largest path MTU that it can use now, in bytes.
    uint32_t mtu;
    // How many bytes of packets it holds before it drops some, or 0 if it has no such limit.
    uint32_t receive_buffer;
    // Its address in an InfiniBand subnet.
    uint16_t lid;
    // The length of its GID table, empty slots included: at most 256. Default: 1.
    uint16_t gid_slots;
    // The length of its partition table. Default: 1.
    uint16_t pkey_slots;
    // Where it receives RoCEv2. Default: 4791.
    uint16_t udp_port;
    // How fast its link is, in Mb/s, or 0 if that is not known.
    uint32_t rate_megabits;
} verbcore_port;

// One entry of a port's GID table.
typedef struct verbcore_gid_entry {
    // The address, its index and its RoCE version.
    struct verbcore_gid_slot slot;
    // As in `verbcore_cidr`, or 0 if it is not known.
    uint8_t prefix_length;
    // The network interface that has the address, or empty.
    char netdev[VERBCORE_NAME_SIZE];
    // Zeros. A later release may give them a meaning.
    uint8_t reserved[13];
} verbcore_gid_entry;

// Totals since the device was opened.
typedef struct verbcore_counters {
    // This struct's sizeof, which `VERBCORE_INIT` sets.
    size_t size;
    // Every packet, resends and ACKs included.
    uint64_t packets_sent;
    // Every packet, dropped ones included.
    uint64_t packets_received;
    // Request packets that were sent again.
    uint64_t retransmits;
    // How often the early timer ran out, which spends no retry.
    uint64_t early_resends;
    // How often the ACK timeout ran out.
    uint64_t timeouts;
    // Request packets that came again.
    uint64_t duplicates;
    // The NAKs that it sent, but for RNR NAKs.
    uint64_t naks_sent;
    // The NAKs that it got, but for RNR NAKs.
    uint64_t naks_received;
    // How often it had no receive posted, and said so.
    uint64_t rnr_naks_sent;
    // How often a peer said so.
    uint64_t rnr_naks_received;
    // Congestion notifications.
    uint64_t cnps_received;
    // Packets that the link could not send, and failures to receive.
    uint64_t link_errors;
    // Received packets that were dropped, for any reason.
    uint64_t dropped;
} verbcore_counters;

// One of a device's counters.
typedef struct verbcore_counter {
    // This struct's sizeof, which `VERBCORE_INIT` sets.
    size_t size;
    // That of a field of `verbcore_counters`, or one for each reason to drop a packet, such as "dropped_bad_icrc".
    char name[VERBCORE_NAME_SIZE];
    // The total since the device was opened.
    uint64_t value;
} verbcore_counter;

// A completion queue.
typedef struct verbcore_cq {
    // Its slot among the objects of its kind.
    uint32_t index;
    // Tells it from earlier objects in that slot.
    uint32_t generation;
} verbcore_cq;

// A shared receive queue.
typedef struct verbcore_srq {
    // Its slot among the objects of its kind.
    uint32_t index;
    // Tells it from earlier objects in that slot.
    uint32_t generation;
} verbcore_srq;

// An asynchronous event.
typedef struct verbcore_event {
    // This struct's sizeof, which `VERBCORE_INIT` sets.
    size_t size;
    // A `VERBCORE_EVENT_*`, which says which other field is set. Ignore one that you do not know.
    uint32_t kind;
    // The port's number, for an event of a port.
    uint8_t port;
    // For an event of a completion queue.
    struct verbcore_cq cq;
    // For an event of a queue pair.
    struct verbcore_qp qp;
    // For an event of a shared receive queue.
    struct verbcore_srq srq;
} verbcore_event;

// A port and its GID table.
typedef struct verbcore_port_table {
    // The device's name.
    const char *device;
    // The device's, or 0 if it is not known.
    uint64_t node_guid;
    // Its state, from `verbcore_device_query_port`.
    const struct verbcore_port *port;
    // In any order. Empty slots may be listed or not.
    const struct verbcore_gid_entry *entries;
    // How many `entries` there are.
    size_t entry_count;
    // Which of the device's ports this is.
    uint8_t number;
    // Zeros. A later release may give them a meaning.
    uint8_t reserved[7];
} verbcore_port_table;

// An address and its subnet. All zeros is none.
typedef struct verbcore_cidr {
    // Any address in the subnet.
    struct verbcore_gid address;
    // In the address's own family: 24, not 120, for IPv4.
    uint8_t prefix_length;
} verbcore_cidr;

// Narrows the policy's choice among the local entries, which is rarely needed. An entry must match every
// field that is not 0. NULL admits all.
typedef struct verbcore_gid_filter {
    // This struct's sizeof, which `VERBCORE_INIT` sets.
    size_t size;
    // A device, a port or an interface in any letter case, or a list of them: "mlx5_0,mlx5_1:1,eth4".
    const char *device;
    // The network interface's name.
    const char *netdev;
    // The address must be in it.
    struct verbcore_cidr subnet;
    // The port's number.
    uint8_t port;
    // If not 0, only the GID index `index`.
    uint8_t has_index;
    // Read only with `has_index`, because 0 is an index too.
    uint8_t index;
    // A `VERBCORE_ROCE_*`.
    uint8_t version;
    // A `VERBCORE_FAMILY_*`.
    uint8_t family;
} verbcore_gid_filter;

// Two entries that can reach each other, as far as tables show.
typedef struct verbcore_gid_pair {
    // An index into the local tables.
    size_t local_table;
    // An index into the peer's. This and `peer` are 0 if those were not given.
    size_t peer_table;
    // The address to send from.
    struct verbcore_gid_slot local;
    // The address to send to.
    struct verbcore_gid_slot peer;
    // Zeros. A later release may give them a meaning.
    uint8_t reserved[4];
} verbcore_gid_pair;

// How many of each thing a software device has room for. The queues draw their depths from shared totals.
typedef struct verbcore_limits {
    // This struct's sizeof, which `VERBCORE_INIT` sets.
    size_t size;
    // Queue pairs: at most 2^20. For `verbcore_soft_open`, this and `depth` have no default.
    uint32_t qps;
    // The usual depth of a queue. It only sets the defaults below.
    uint32_t depth;
    // Default: `qps`.
    uint32_t pds;
    // At most 2^20. Default: four for each queue pair.
    uint32_t regions;
    // Default: two for each queue pair.
    uint32_t cqs;
    // Default: `qps`.
    uint32_t srqs;
    // Default: `qps`.
    uint32_t ahs;
    // The depths of all send queues together. Default: `qps` times `depth`.
    uint32_t sends;
    // The same for all receive queues, shared ones included.
    uint32_t receives;
    // The depths of all completion queues together. Default: twice `qps` times `depth`.
    uint32_t completions;
    // The `max_dest_rd_atomic` of all queue pairs together. Default: four for each.
    uint32_t reads;
    // How many destroyed queue pairs can still repeat their last ACK: at most 32. Default: `qps`, up to that.
    uint32_t last_acks;
    // The entries in one scatter list: at most 255. Default: 2.
    uint32_t max_sges;
    // The bytes in one inline send: at most 4,096. Default: 64.
    uint32_t max_inline;
} verbcore_limits;

// The size and the keep-alives of a channel. The two sides may differ. NULL is all the defaults.
typedef struct verbcore_channel_options {
    // This struct's sizeof, which `VERBCORE_INIT` sets.
    size_t size;
    // The time between keep-alives. Default: 1 s. A hosted object takes at most a third of `timeout`.
    uint64_t keep_alive;
    // How long one may go unanswered before the peer is dead. Default: 30 s. In a `verbcore_options` it
    // takes the place of `peer_timeout`, which is its default there.
    uint64_t timeout;
    // The bytes in a frame: a power of two from 128 to 1 MiB. Default: 16 KiB.
    uint32_t frame_size;
    // How many frames may be unread, each way: at most 128. Default: 32.
    uint32_t frames;
} verbcore_channel_options;

#if defined(VERBCORE_HOSTED)
// The settings of a hosted object. A field that is set overrides its variable. NULL is all the defaults.
typedef struct verbcore_options {
    // This struct's sizeof, which `VERBCORE_INIT` sets.
    size_t size;
    // "auto", "soft", or a device, a port, an interface or a list of them, such as "mlx5_0,mlx5_1:1,eth4", in any
    // letter case. Default: `VERBCORE_DEVICE`, or the best RDMA port, or else the software device.
    const char *device;
    // The software device's own IP address, with or without a UDP port. Default: the one that reaches the
    // peer, or loopback.
    const char *address;
    // A file for the software device's packets. Default: `VERBCORE_PCAP`.
    const char *pcap;
    // The job's key. A peer with another is refused. Default: `VERBCORE_KEY`.
    const void *key;
    // The bytes at `key`.
    size_t key_length;
    // Optional. Default: `VERBCORE_GID_INDEX`, or the policy's choice.
    const struct verbcore_gid_filter *gid_filter;
    // The software device's. Here `qps` has the default 16,384, and `depth` 8. That of connections and acceptors
    // grows to fit `max_connections` and their channels.
    const struct verbcore_limits *limits;
    // Optional: for connections, nodes and groups.
    const struct verbcore_channel_options *channel;
    // Optional: for the queue pairs of connections, nodes and groups.
    const struct verbcore_connect_options *connect;
    // The deadline of each step of a handshake, and the first timeout of each object. Default:
    // `VERBCORE_TIMEOUT`, or else 10 s, and 10 minutes for the first meeting of a group's ranks.
    uint64_t timeout;
    // `VERBCORE_NO_ENVIRONMENT`, `VERBCORE_NO_THREAD`, `VERBCORE_VIA_CM` and `VERBCORE_NO_HELD_ACKS`.
    uint32_t flags;
    // How many peers a node can know. Default: 65,536.
    uint32_t max_peers;
    // How many of those, or of an acceptor's callers, can be connected at once. Default: 16,384, or what the
    // device allows.
    uint32_t max_connections;
    // Optional: the reactor to use in place of the default one. It then decides whether there is a thread.
    struct verbcore_reactor *reactor;
    // How long a peer may be silent before it counts as dead. Default: `VERBCORE_PEER_TIMEOUT`, or else 30 s. A
    // `timeout` or a `retry_count` that is set in `channel` or in connect options wins.
    uint64_t peer_timeout;
    // The first UDP port that the software device may take, if `address` names none. Default: `VERBCORE_UDP_PORT`,
    // or else 4791 if that is free, or else any.
    uint16_t first_udp_port;
    // The last one. Default: `first_udp_port`.
    uint16_t last_udp_port;
    // The links that the software device may use: a list of "shm", "udp" and "tcp". Default: `VERBCORE_LINKS`, or all.
    const char *links;
} verbcore_options;
#endif

// The state of a queue pair, or of a channel on one. Times are in nanoseconds. Each `uint64_t` may be `VERBCORE_UNKNOWN`.
typedef struct verbcore_statistics {
    // This struct's sizeof, which `VERBCORE_INIT` sets.
    size_t size;
    // The device's name.
    char device[VERBCORE_NAME_SIZE];
    // All of it as one line, for a log.
    char text[VERBCORE_MESSAGE_SIZE];
    // A `VERBCORE_OVER_*`.
    uint32_t link;
    // The path MTU, in bytes.
    uint32_t mtu;
    // The `VERBCORE_LIMIT_*` that holds the sender back, or 0 if that is not known.
    uint32_t limited_by;
    // In a group, the rank that the link leads to. Else 0.
    uint32_t rank;
    // The bytes of payload that have left, each counted once. For a channel, those of its messages.
    uint64_t bytes_sent;
    // Those that have arrived.
    uint64_t bytes_received;
    // The send requests that have not been acknowledged. For a channel, the frames that its peer has not read.
    uint64_t outstanding;
    // The bytes of send requests that have not been acknowledged.
    uint64_t outstanding_bytes;
    // The request packets that have left, each counted once. A READ counts those that it asks for.
    uint64_t packets;
    // The request packets that were sent again.
    uint64_t retransmits;
    // How often the peer had no receive posted.
    uint64_t rnr_naks;
    // The smoothed round-trip time.
    uint64_t rtt;
    // The shortest round trip to this peer. What `rtt` has above it is spent in queues.
    uint64_t min_rtt;
    // How many bytes may be unacknowledged.
    uint64_t window;
    // The time since anything was acknowledged or delivered. For a channel, since a message's bytes moved.
    uint64_t since_moved;
    // The time since one of its own requests got further.
    uint64_t since_acknowledged;
    // The time since any packet came from the peer.
    uint64_t since_heard;
} verbcore_statistics;

// The end of a request. After a failure, only `id`, `status` and `qpn` are valid.
typedef struct verbcore_completion {
    // The request's.
    uint64_t id;
    // The local queue pair.
    uint32_t qpn;
    // The bytes received, written here or fetched. On UD it includes a header of 40.
    uint32_t length;
    // The sender's number, in the processor's byte order.
    uint32_t immediate;
    // The queue pair that sent a UD message, or 0.
    uint32_t source_qpn;
    // The UDP port that a UD message came from, or 0 if the device does not tell.
    uint16_t source_udp_port;
    // A `VERBCORE_STATUS_*`.
    uint8_t status;
    // A `VERBCORE_OP_*`.
    uint8_t opcode;
    // `VERBCORE_FLAG_IMMEDIATE` if `immediate` is valid.
    uint8_t flags;
    // Zeros. A later release may give them a meaning, with a flag.
    uint8_t reserved[11];
} verbcore_completion;

#if defined(VERBCORE_HOSTED)
// What a launcher tells a rank. All but `rank` must be the same on every rank.
typedef struct verbcore_launch {
    // This struct's sizeof, which `VERBCORE_INIT` sets.
    size_t size;
    // "HOST[:PORT]", where rank 0 listens.
    const char *coordinator;
    // Optional: the path of a device file in JACCL's format.
    const char *device_file;
    // From 0.
    uint32_t rank;
    // At most 1,024.
    uint32_t ranks;
    // A `VERBCORE_TOPOLOGY_*`. Default: a mesh if the cables allow one and the ranks are few, else switched or a ring.
    uint32_t topology;
    // Optional: the job's name. A rank with another is never admitted. Default: `VERBCORE_JOB`, or else the
    // launcher's job that this process is in, even with `VERBCORE_NO_ENVIRONMENT`.
    const char *job;
} verbcore_launch;
#endif

// Bytes that name one program of a job, such as a rank or a UUID. It outlasts a restart.
typedef struct verbcore_identity {
    // At most 20.
    uint8_t length;
    // The first `length` count.
    uint8_t bytes[20];
} verbcore_identity;

#if defined(VERBCORE_HOSTED)
// Decides on a caller that has the job's key and is not known. It runs on any thread with the node locked, so it must
// neither wait nor call verbcore.
typedef bool (*verbcore_admit)(void *context, const struct verbcore_identity *caller);
#endif

// A region to register.
typedef struct verbcore_mr_spec {
    // This struct's sizeof, which `VERBCORE_INIT` sets.
    size_t size;
    // The first byte. A dmabuf has none.
    const void *start;
    // In bytes.
    size_t length;
    // If `has_iova` is set, what a peer calls the first byte. A NIC needs the same offset in the page.
    uint64_t iova;
    // Where shared memory or a dmabuf starts in its file.
    uint64_t offset;
    // That file, which stays open until the region is deregistered.
    int descriptor;
    // A `VERBCORE_MEMORY_*`.
    uint32_t kind;
    // `VERBCORE_ACCESS_*` bits.
    uint32_t access;
    // If it is 0, the device chooses the address.
    uint8_t has_iova;
    // `VERBCORE_MR_*` bits.
    uint64_t flags;
} verbcore_mr_spec;

// A memory region.
typedef struct verbcore_mr {
    // Its slot among the objects of its kind.
    uint32_t index;
    // Tells it from earlier objects in that slot.
    uint32_t generation;
} verbcore_mr;

// A range of a registered region. Unlike a `verbcore_sge`, it may exceed 4 GiB.
typedef struct verbcore_buffer {
    // The region that it lies in.
    struct verbcore_mr mr;
    // In bytes, from the region's start.
    size_t offset;
    // In bytes.
    size_t length;
} verbcore_buffer;

// An operation for `verbcore_team_begin` or `verbcore_group_start`. Its buffers are as for the group's function of that name.
typedef struct verbcore_collective {
    // This struct's sizeof, which `VERBCORE_INIT` sets.
    size_t size;
    // NULL if the operation is in place, or has no input.
    const void *input;
    // NULL if it has no output.
    void *output;
    // The elements in a block.
    size_t count;
    // A `VERBCORE_COLLECTIVE_*`.
    uint32_t operation;
    // A `VERBCORE_TYPE_*`. A barrier needs none.
    uint32_t data_type;
    // For the three that reduce: a `VERBCORE_REDUCTION_*`.
    uint32_t reduction;
    // The root, or the other side of a send or a receive.
    uint32_t rank;
    // For an all-to-all-v: the elements in each rank's block of the input.
    const size_t *input_counts;
    // For an all-gather-v or an all-to-all-v: the same of the output.
    const size_t *output_counts;
} verbcore_collective;

// What a receiver knows of a message before it takes any of its bytes.
typedef struct verbcore_label {
    // In bytes.
    uint64_t length;
    // What the sender chose, or 0.
    uint64_t tag;
} verbcore_label;

#if defined(VERBCORE_HOSTED)
// Names a region that this side or a peer has exposed. Send its bytes to a peer as they are. They hold no address
// and no key, and forged ones gain nothing.
typedef struct verbcore_region {
    // The same on any processor.
    uint8_t description[24];
} verbcore_region;

// A range of the local region, and its place in the remote one.
typedef struct verbcore_piece {
    // Its offset in the local region.
    uint64_t local;
    // Its offset in the remote region.
    uint64_t remote;
    // In bytes.
    uint64_t length;
} verbcore_piece;

// Any number of pieces to move between a local region and a peer's, in any order.
typedef struct verbcore_batch {
    // This struct's sizeof, which `VERBCORE_INIT` sets.
    size_t size;
    // One that this node or connection has exposed.
    struct verbcore_region local;
    // One that the peer has.
    struct verbcore_region remote;
    // They are copied during the call.
    const struct verbcore_piece *pieces;
    // How many there are.
    size_t piece_count;
    // Optional. The peer gets a copy once all pieces have been moved, and never if one has not.
    const void *notice;
    // At most `VERBCORE_NOTICE_SIZE`.
    size_t notice_length;
    // A `VERBCORE_TRANSFER_*`.
    uint32_t direction;
} verbcore_batch;

// Something that one of a node's peers has done.
typedef struct verbcore_node_event {
    // This struct's sizeof, which `VERBCORE_INIT` sets.
    size_t size;
    // A `VERBCORE_NODE_EVENT_*`.
    uint32_t kind;
    // Which peer. It is empty for an overflow.
    struct verbcore_identity peer;
    // The bytes of a notice, and else 0.
    size_t notice_length;
    // The first `notice_length` count.
    uint8_t notice[VERBCORE_NOTICE_SIZE];
} verbcore_node_event;
#endif

// A known peer. No peer is 0.
typedef uint64_t verbcore_peer_id;

// Stands for a receive that goes on after its call. It lasts until the channel after its own is gone.
typedef uint64_t verbcore_ticket;

// A message for `verbcore_peer_table_send`.
typedef struct verbcore_message {
    // This struct's sizeof, which `VERBCORE_INIT` sets.
    size_t size;
    // Comes back in its event.
    uint64_t id;
    // The receiver sees it in the message's label.
    uint64_t tag;
    // Plain bytes, which are copied into frames as room appears.
    const void *data;
    // The bytes at `data`.
    size_t length;
    // Instead of `data`. On RC it is not copied, and the peer can then read all of its region. The region needs no
    // remote right: `VERBCORE_ACCESS_REMOTE_READ` opens it to every peer of the table. On a vendor's driver, a
    // region without that right is copied.
    struct verbcore_buffer buffer;
} verbcore_message;

// What a peer table reports. Each message comes back exactly once, and those to one peer in order.
typedef struct verbcore_peer_event {
    // This struct's sizeof, which `VERBCORE_INIT` sets.
    size_t size;
    // Whom it is about.
    verbcore_peer_id peer;
    // For a message: the id that it was sent with.
    uint64_t id;
    // A `VERBCORE_PEER_*`. Ignore one that you do not know.
    uint32_t kind;
    // The peer's.
    struct verbcore_identity identity;
    // For a message that failed: if 0, none of it has left, so it is safe to send again.
    uint8_t may_have_arrived;
} verbcore_peer_event;

// The settings of a peer table. No callback may block, or call the table or its device.
typedef struct verbcore_peer_table_config {
    // This struct's sizeof, which `VERBCORE_INIT` sets.
    size_t size;
    // Passed to each callback.
    void *context;
    // Sends a letter of the handshake, for the other side's `verbcore_peer_table_handle`. It may be lost,
    // repeated or late. If `to` is NULL, it is for the sender of the letter that is being handled.
    void (*send)(void *context, const struct verbcore_identity *to, const uint8_t *letter, size_t length);
    // Optional. Decides on a caller that has the job's key and is not known. Default: all are admitted.
    bool (*admit)(void *context, const struct verbcore_identity *caller);
    // The job's key. A peer with another is refused.
    const void *key;
    // The bytes at `key`.
    size_t key_length;
    // Optional: for each peer's channel.
    const struct verbcore_channel_options *channel;
    // Optional: for each peer's queue pair.
    const struct verbcore_connect_options *connect;
    // Optional: narrows the choice of the local address.
    const struct verbcore_gid_filter *gid_filter;
    // Tells this run from earlier ones. Best is the time of day at its start.
    uint64_t incarnation;
    // How long it makes attempts for one connection. Default: 10 s.
    uint64_t timeout;
    // Random bytes, from which attempt numbers and first PSNs come.
    uint8_t seed[16];
    // How many peers it can know.
    uint32_t peers;
    // How many can be connected or connecting at once. Each takes a block of frames. Default: `peers`.
    uint32_t connections;
    // How many messages can wait for their outcome, to all peers together. Default: 16.
    uint32_t messages;
    // This program's name.
    struct verbcore_identity identity;
} verbcore_peer_table_config;

// A protection domain. Objects work together only inside one.
typedef struct verbcore_pd {
    // Its slot among the objects of its kind.
    uint32_t index;
    // Tells it from earlier objects in that slot.
    uint32_t generation;
} verbcore_pd;

// Continues a CRC-32 as zlib's `crc32` does: from the CRC so far, or 0, over more bytes at any alignment.
typedef uint32_t (*verbcore_crc32)(uint32_t so_far, const uint8_t *bytes, size_t length);

// A place in a peer's memory.
typedef struct verbcore_remote {
    // What the peer's device calls the byte. It need not be a pointer.
    uint64_t address;
    // The key of the region.
    uint32_t key;
} verbcore_remote;

// A shared receive queue to create.
typedef struct verbcore_srq_spec {
    // This struct's sizeof, which `VERBCORE_INIT` sets.
    size_t size;
    // The domain of the regions that its receives name.
    struct verbcore_pd pd;
    // How many receives it holds.
    uint32_t depth;
    // Default: 1.
    uint32_t max_sges;
} verbcore_srq_spec;

// A range of a local region: one entry of a scatter or gather list.
typedef struct verbcore_sge {
    // The region that it lies in.
    struct verbcore_mr mr;
    // In bytes, from the region's start.
    size_t offset;
    // In bytes.
    uint32_t length;
} verbcore_sge;

// A request for a receive queue.
typedef struct verbcore_recv {
    // Comes back in the completion.
    uint64_t id;
    // The place for the message.
    const struct verbcore_sge *sges;
    // How many `sges` there are.
    size_t sge_count;
} verbcore_recv;

// An address handle: the way to a UD peer.
typedef struct verbcore_ah {
    // Its slot among the objects of its kind.
    uint32_t index;
    // Tells it from earlier objects in that slot.
    uint32_t generation;
} verbcore_ah;

// The way to a peer: what verbs calls an address vector.
typedef struct verbcore_path {
    // This struct's sizeof, which `VERBCORE_INIT` sets.
    size_t size;
    // The device looks it up again, in case its slot has moved.
    struct verbcore_gid_slot source;
    // The peer's address.
    struct verbcore_gid destination;
    // The local port. Default: 1.
    uint8_t port;
    // Default: 64.
    uint8_t hop_limit;
    // DSCP and ECN.
    uint8_t traffic_class;
    // InfiniBand's, from 0 to 15.
    uint8_t service_level;
    // The peer's, on InfiniBand.
    uint16_t lid;
    // The peer's. Default: 4791.
    uint16_t udp_port;
    // IPv6's: 20 bits.
    uint32_t flow_label;
    // The peer's `verbcore_port.receive_buffer`.
    uint32_t receive_buffer;
} verbcore_path;

// A queue pair to create.
typedef struct verbcore_qp_spec {
    // This struct's sizeof, which `VERBCORE_INIT` sets.
    size_t size;
    // `VERBCORE_RC`, `VERBCORE_UC` or `VERBCORE_UD`.
    uint32_t transport;
    // The domain of the regions that its requests name.
    struct verbcore_pd pd;
    // Where its sends complete.
    struct verbcore_cq send_cq;
    // Default: `send_cq`.
    struct verbcore_cq recv_cq;
    // If it is set, receives come from there, and `recv_depth` and `max_recv_sges` are ignored.
    struct verbcore_srq srq;
    // A slot is free when its completion, or a later one, is polled.
    uint32_t send_depth;
    // How many receives it holds.
    uint32_t recv_depth;
    // Default: 1.
    uint32_t max_send_sges;
    // Default: 1.
    uint32_t max_recv_sges;
    // The most bytes in an inline send.
    uint32_t max_inline;
    // If not 0, it is QP1, which must be UD.
    uint8_t management;
} verbcore_qp_spec;

// One step of a queue pair. Only the fields in `mask` are read, and 0 is a value like any other.
typedef struct verbcore_qp_attrs {
    // This struct's sizeof, which `VERBCORE_INIT` sets.
    size_t size;
    // `VERBCORE_ATTR_*` bits.
    uint32_t mask;
    // STATE: the `VERBCORE_QP_*` to go to.
    uint32_t state;
    // CUR_STATE: the step is refused unless the queue pair is in this state.
    uint32_t current_state;
    // ACCESS_FLAGS: what the peer may do, as `VERBCORE_ACCESS_*` bits.
    uint32_t access;
    // AV: the way to the peer.
    const struct verbcore_path *path;
    // PATH_MTU: the most bytes of payload in a packet.
    uint32_t path_mtu;
    // QKEY: the key that datagrams must present.
    uint32_t qkey;
    // DEST_QPN: the peer's queue pair.
    uint32_t dest_qpn;
    // RQ_PSN: the first PSN to expect.
    uint32_t rq_psn;
    // SQ_PSN: the first PSN to send.
    uint32_t sq_psn;
    // PKEY_INDEX: the slot in the port's partition table.
    uint16_t pkey_index;
    // PORT: the local port, from 1.
    uint8_t port;
    // EN_SQD_ASYNC_NOTIFY: if not 0, `VERBCORE_EVENT_DRAINED` follows.
    uint8_t notify_drained;
    // TIMEOUT: 4.096 us times 2 to this power, up to 31. With 0 it waits for ever.
    uint8_t timeout;
    // RETRY_CNT: how often to resend after a timeout, up to 7.
    uint8_t retry_count;
    // RNR_RETRY: how often to resend when the peer has no receive posted, up to 7, which is endless.
    uint8_t rnr_retry;
    // MIN_RNR_TIMER: how long the peer waits before such a resend, as InfiniBand's code, up to 31.
    uint8_t min_rnr_timer;
    // MAX_QP_RD_ATOMIC: the READs and atomics that may be outstanding. At most the peer's `max_dest_rd_atomic`.
    uint8_t max_rd_atomic;
    // MAX_DEST_RD_ATOMIC: those that the peer may have outstanding.
    uint8_t max_dest_rd_atomic;
} verbcore_qp_attrs;

// A request for a send queue.
typedef struct verbcore_send {
    // Comes back in the completion.
    uint64_t id;
    // The bytes to send, or the place for those that are fetched.
    const struct verbcore_sge *sges;
    // How many `sges` there are.
    size_t sge_count;
    // Instead of `sges`: unregistered bytes, which are copied when a SEND or a WRITE is posted.
    const void *inline_data;
    // The bytes at `inline_data`.
    size_t inline_length;
    // For a WRITE, a READ or an atomic. An atomic needs eight aligned bytes.
    struct verbcore_remote remote;
    // What an atomic adds, or swaps in.
    uint64_t operand;
    // What a compare-and-swap expects.
    uint64_t compare;
    // Only for UD: the way to the peer.
    struct verbcore_ah ah;
    // Only for UD: the peer's queue pair.
    uint32_t dest_qpn;
    // Only for UD: that queue pair's key.
    uint32_t qkey;
    // With `VERBCORE_FLAG_IMMEDIATE`: a number for the peer's completion, in the processor's byte order.
    uint32_t immediate;
    // A `VERBCORE_OP_*`.
    uint8_t opcode;
    // `VERBCORE_FLAG_*` bits.
    uint8_t flags;
    // Ignored. A later release may give them a meaning, with a flag or an opcode.
    uint8_t reserved[10];
} verbcore_send;

// The driver of an RDMA device. No callback may block, and one that fails must change nothing. Pointers
// that it is given are valid only during the call, except for registered memory. Any result but `VERBCORE_OK` is a
// failure, except `VERBCORE_NOTHING` from the three that look for something.
//
// Each object comes with its handle, whose `index` is below the limit in `info`, so a driver can keep its
// objects in arrays. It never sees a stale handle, a range outside its region, a missing local right, a
// size above its limits or an illegal transition, and it is never asked to destroy an object that another
// object uses. The peers' keys and ranges are the hardware's to check.
typedef struct verbcore_driver {
    // This struct's sizeof, which `VERBCORE_INIT` sets.
    size_t size;
    // Passed to each callback.
    void *context;
    // What the device is. Its limits size the storage.
    const struct verbcore_device_info *info;
    // If it differs between devices, the handles of one are stale on the other. It need not be secret.
    uint32_t seed;
    // The state of a port now. `port->size` is set, and the rest is 0.
    verbcore_result (*query_port)(void *context, uint8_t number, struct verbcore_port *port);
    // One slot of a port's GID table, or `VERBCORE_NOTHING`. `entry` is all 0, but for its index.
    verbcore_result (*query_gid)(void *context, uint8_t port, uint8_t index, struct verbcore_gid_entry *entry);
    // Optional.
    verbcore_result (*pd_create)(void *context, struct verbcore_pd pd);
    // Optional.
    verbcore_result (*pd_destroy)(void *context, struct verbcore_pd pd);
    // Maps the memory, and says what a peer calls its first byte.
    verbcore_result (*mr_register)(void *context,
                                   struct verbcore_mr mr,
                                   struct verbcore_pd pd,
                                   void *start,
                                   size_t length,
                                   uint32_t access,
                                   struct verbcore_remote *remote);
    // Requests may still name the region. Either they fail without touching it, or this returns
    // `VERBCORE_ERROR_IN_USE`.
    verbcore_result (*mr_deregister)(void *context, struct verbcore_mr mr);
    // Creates a queue that holds at least `depth` completions.
    verbcore_result (*cq_create)(void *context, struct verbcore_cq cq, uint32_t depth);
    // Optional.
    verbcore_result (*cq_destroy)(void *context, struct verbcore_cq cq);
    // Takes the oldest completion, or returns `VERBCORE_NOTHING`. `completion` is all 0. After an overflow,
    // once the queue is empty, it returns `VERBCORE_ERROR_OVERRUN`.
    verbcore_result (*cq_poll)(void *context, struct verbcore_cq cq, struct verbcore_completion *completion);
    // Optional.
    verbcore_result (*cq_arm)(void *context, struct verbcore_cq cq, bool solicited_only);
    // It comes with `VERBCORE_FEATURE_SRQ`.
    verbcore_result (*srq_create)(void *context, struct verbcore_srq srq, const struct verbcore_srq_spec *spec);
    // It comes with `VERBCORE_FEATURE_SRQ`.
    verbcore_result (*srq_destroy)(void *context, struct verbcore_srq srq);
    // Queues a receive, or returns `VERBCORE_ERROR_FULL`. It comes with `VERBCORE_FEATURE_SRQ`.
    verbcore_result (*srq_post_recv)(void *context, struct verbcore_srq srq, const struct verbcore_recv *request);
    // Optional.
    verbcore_result (*srq_arm)(void *context, struct verbcore_srq srq, uint32_t limit);
    // It comes with `VERBCORE_FEATURE_UD`.
    verbcore_result (*ah_create)(void *context,
                                 struct verbcore_ah ah,
                                 struct verbcore_pd pd,
                                 const struct verbcore_path *path);
    // Optional. A queued send may still name it, so copy its path when the send is posted.
    verbcore_result (*ah_destroy)(void *context, struct verbcore_ah ah);
    // Creates a queue pair in RESET, and gives it a number of 24 bits. The defaults in `spec` are filled in.
    // It has no shared queue if `spec->srq.generation` is 0.
    verbcore_result (*qp_create)(void *context,
                                 struct verbcore_qp qp,
                                 const struct verbcore_qp_spec *spec,
                                 uint32_t *qpn);
    // Its requests do not complete.
    verbcore_result (*qp_destroy)(void *context, struct verbcore_qp qp);
    // Takes a legal step. `attrs->state` is always set.
    verbcore_result (*qp_modify)(void *context, struct verbcore_qp qp, const struct verbcore_qp_attrs *attrs);
    // The `VERBCORE_QP_*` now, which a failure may have changed.
    verbcore_result (*qp_state)(void *context, struct verbcore_qp qp, uint32_t *state);
    // Queues a send, or returns `VERBCORE_ERROR_FULL`. In SQE and ERR it completes as flushed.
    verbcore_result (*qp_post_send)(void *context, struct verbcore_qp qp, const struct verbcore_send *request);
    // Queues a receive, or returns `VERBCORE_ERROR_FULL`. In ERR it completes as flushed.
    verbcore_result (*qp_post_recv)(void *context, struct verbcore_qp qp, const struct verbcore_recv *request);
    // Takes the next event, or returns `VERBCORE_NOTHING`. `event->size` is set, and the rest is 0. It comes with
    // `cq_arm`, with shared queues and with SQD.
    verbcore_result (*poll_event)(void *context, struct verbcore_event *event);
    // Optional. It follows each batch of sends, for a driver that rings its doorbell once.
    void (*qp_start_sends)(void *context, struct verbcore_qp qp);
    // Optional. It runs in `verbcore_device_progress`, and returns that call's deadline.
    uint64_t (*progress)(void *context, uint64_t now);
    // Optional, for hardware whose DMA does not see the cache. It comes before each copy out of a region, to
    // invalidate, and with `for_hardware` after each copy into one, to clean.
    void (*synchronise)(void *context, const struct verbcore_sge *range, bool for_hardware);
    // Optional. It follows a failure, and returns static UTF-8 with the cause and the cure, or NULL.
    const char *(*explain)(void *context, verbcore_result code);
} verbcore_driver;

// An Ethernet driver. No callback may block.
//
// A frame runs from the destination address to the end of the payload, with its VLAN tag in place. The
// device uses one frame at a time, so a driver may have one buffer for both directions.
typedef struct verbcore_link {
    // This struct's sizeof, which `VERBCORE_INIT` sets.
    size_t size;
    // Passed to each callback.
    void *context;
    // The longest IP packet that fits a frame: from 340 to 65,535. It is 1,500 on standard Ethernet.
    uint32_t mtu;
    // How many bytes of frames it holds before it drops some, or 0. Peers fit their send windows to it.
    // For a ring, give the number of descriptors times `mtu`.
    uint32_t receive_capacity;
    // Returns the next frame that has arrived and sets its length, or returns NULL. The bytes must stay as they
    // are until the next callback. Bytes after its payload, such as a checksum, do no harm.
    const uint8_t *(*receive)(void *context, size_t *length);
    // Returns room for `mtu + VERBCORE_FRAME_OVERHEAD` bytes, or NULL while it cannot take a frame. The device
    // may ask and then send nothing.
    uint8_t *(*send_buffer)(void *context);
    // Sends the start of the buffer that `send_buffer` has just returned. Short frames are already padded.
    void (*send)(void *context, size_t length);
    // Optional. Ends a batch of sends, and returns false if frames still wait for another call.
    bool (*flush)(void *context);
    // Optional. Lets frames to these six bytes, the device's own address or a group's, through the
    // hardware's filter. Broadcasts must always pass.
    void (*accept)(void *context, const uint8_t *address);
    // Optional. Says whether there is a carrier.
    bool (*is_up)(void *context);
    // Set it if an IP stack has the same controller, MAC address and IP addresses. It gets each frame from `receive`
    // but RoCEv2 to the device, and may use the controller. That stack must answer ARP and neighbour solicitations.
    void (*pass_on)(void *context, const uint8_t *frame, size_t length);
} verbcore_link;

// A software device on raw Ethernet. It answers ARP and neighbour discovery itself, unless its link has `pass_on`.
typedef struct verbcore_soft_config {
    // This struct's sizeof, which `VERBCORE_INIT` sets.
    size_t size;
    // How many objects it has room for.
    const struct verbcore_limits *limits;
    // The Ethernet driver.
    const struct verbcore_link *link;
    // Random bytes, from which keys, addresses and QPNs come. They must differ at each start, and a peer must not be
    // able to guess them.
    uint8_t seed[16];
    // The source of its frames.
    uint8_t mac[6];
    // From 1 to 4094, or 0 for untagged frames.
    uint16_t vlan;
    // GID 0, or zeros until `verbcore_soft_set_addresses`. Another network stack may have this address only if the link
    // has `pass_on`.
    struct verbcore_cidr address;
    // Optional: GID 1, of the other IP family.
    struct verbcore_cidr second_address;
    // Optional: the router to other subnets. Without one, every peer is sought on the link.
    struct verbcore_gid gateway;
    // How many frames can wait while their next hop is being found. Default: 1.
    uint8_t held_frames;
} verbcore_soft_config;

// The settings of a team. `ranks`, `topology` and `scratch` must be the same on every rank.
typedef struct verbcore_team_config {
    // This struct's sizeof, which `VERBCORE_INIT` sets.
    size_t size;
    // A rank that calls `verbcore_team_progress` less often than their `timeout` is taken for dead.
    const struct verbcore_channel_options *channel;
    // Optional. Its `denied` is ignored: nothing is open to a peer.
    const struct verbcore_connect_options *connect;
    // How long an operation waits for live ranks while no byte moves. Default: 10 minutes.
    uint64_t timeout;
    // The bytes through which large operations are pipelined: at least 320. Default: 80 KiB.
    uint32_t scratch;
    // From 0.
    uint32_t rank;
    // At most 1,024.
    uint32_t ranks;
    // `VERBCORE_TOPOLOGY_MESH` or `VERBCORE_TOPOLOGY_RING`. A ring has the order of the ranks. Default: a mesh.
    uint32_t topology;
    // The first PSN of its queue pairs. Draw it at random.
    uint32_t psn;
    // The address that it sends from, from `verbcore_device_query_gid` or `verbcore_gid_rank`.
    struct verbcore_gid_slot source;
    // Default: 1.
    uint8_t port;
} verbcore_team_config;

// All that a peer needs to know to connect to a queue pair. Its numbers are in the processor's byte order.
typedef struct verbcore_endpoint {
    // This struct's sizeof, which `VERBCORE_INIT` sets.
    size_t size;
    // `VERBCORE_RC` or `VERBCORE_UC`.
    uint32_t transport;
    // The queue pair's number.
    uint32_t qpn;
    // The first that it will send.
    uint32_t psn;
    // The largest path MTU that it accepts, in bytes.
    uint32_t mtu;
    // The bytes of packets that its port holds, as in `verbcore_port`.
    uint32_t receive_buffer;
    // Its port's address in an InfiniBand subnet.
    uint16_t lid;
    // Where its port receives RoCEv2.
    uint16_t udp_port;
    // The address that it sends from.
    struct verbcore_gid_slot source;
    // The number of its port.
    uint8_t port;
    // The READs and atomics that it may have outstanding.
    uint8_t max_rd_atomic;
    // Those that its peer may.
    uint8_t max_dest_rd_atomic;
} verbcore_endpoint;

// A queue pair as it is now.
typedef struct verbcore_qp_info {
    // This struct's sizeof, which `VERBCORE_INIT` sets.
    size_t size;
    // Its number, which a peer needs.
    uint32_t qpn;
    // A `VERBCORE_QP_*`.
    uint32_t state;
    // In bytes. It is valid from RTR on.
    uint32_t path_mtu;
    // It is valid from RTR on.
    uint32_t dest_qpn;
} verbcore_qp_info;

// The call has done its work.
#define VERBCORE_OK 0

// There is nothing to take, or nothing yet. It is no error.
#define VERBCORE_NOTHING 1

// The peer has finished, and all that it sent has been received. It is no error.
#define VERBCORE_END 2

// A pointer that is needed is NULL.
#define VERBCORE_ERROR_NULL -1

// An argument is wrong.
#define VERBCORE_ERROR_INVALID -2

// The object was destroyed or closed, or belongs to another device.
#define VERBCORE_ERROR_STALE -3

// The storage is too small.
#define VERBCORE_ERROR_STORAGE -4

// The object is in another call, on another thread or below an interrupt or a callback.
#define VERBCORE_ERROR_BUSY -5

// Other objects or requests still use the object.
#define VERBCORE_ERROR_IN_USE -6

// A limit has been reached.
#define VERBCORE_ERROR_LIMIT -7

// A queue has no free slot now.
#define VERBCORE_ERROR_FULL -8

// The queue pair's state does not allow it.
#define VERBCORE_ERROR_STATE -9

// A range leaves its region, or the region lacks a right or is in another domain.
#define VERBCORE_ERROR_ACCESS -10

// The device lacks a feature.
#define VERBCORE_ERROR_UNSUPPORTED -11

// A completion queue has overflowed.
#define VERBCORE_ERROR_OVERRUN -12

// No address of this host reaches the peer, or the port is down.
#define VERBCORE_ERROR_NO_PATH -13

// The device cannot be opened, or its driver refused.
#define VERBCORE_ERROR_DEVICE -14

// The operating system refused.
#define VERBCORE_ERROR_SYSTEM -15

// A wait reached its deadline.
#define VERBCORE_ERROR_TIMEOUT -16

// Another thread ended the wait.
#define VERBCORE_ERROR_CANCELLED -17

// The connection or the group could not be made, or is over.
#define VERBCORE_ERROR_DISCONNECTED -18

// The next message does not fit the buffer. It is still next.
#define VERBCORE_ERROR_TOO_LONG -19

// A message that was sent earlier may not have been received.
#define VERBCORE_ERROR_UNDELIVERED -20

// The object was opened before a fork.
#define VERBCORE_ERROR_FORKED -21

// verbcore has a bug. Close the object, and please report the message.
#define VERBCORE_ERROR_BUG -22

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// Sets the hooks, once. Without them the library is silent.
//
// Ownership: it copies `hooks`, whose context must stay valid for good. Threads: any.
verbcore_result verbcore_set_hooks(const struct verbcore_hooks *hooks, struct verbcore_error *error);

// The library's version, such as "0.1.0".
//
// Ownership: the text is static. Threads: any.
const char *verbcore_version(void);

// The bytes of storage that `verbcore_cm_open` needs, at any alignment.
//
// Ownership: it keeps nothing. Threads: any.
verbcore_result verbcore_cm_storage_size(const struct verbcore_cm_config *config,
                                         size_t *size,
                                         struct verbcore_error *error);

// Opens a connection manager on the first port of a device that has `VERBCORE_FEATURE_MANAGEMENT_QP`.
//
// Ownership: the caller lends the storage until `verbcore_cm_close`. Threads: as the device.
verbcore_result verbcore_cm_open(void *storage,
                                 size_t storage_size,
                                 struct verbcore_device *device,
                                 const struct verbcore_cm_config *config,
                                 struct verbcore_cm **cm,
                                 struct verbcore_error *error);

// Closes a connection manager without a word to any peer.
//
// Ownership: the caller has the storage back. If the device refuses, the manager closes all the same, but the
// storage stays lent until the device closes. Threads: one call at a time, and as its device.
verbcore_result verbcore_cm_close(struct verbcore_cm *cm, struct verbcore_error *error);

// Starts a call for an RC queue pair in RESET, or in INIT with its receives posted. The private data has at
// most 56 bytes.
//
// Ownership: it keeps nothing. Threads: one call at a time, and as its device.
verbcore_result verbcore_cm_connect(struct verbcore_cm *cm,
                                    uint64_t now,
                                    const struct verbcore_gid *address,
                                    uint16_t port,
                                    struct verbcore_qp qp,
                                    const void *data,
                                    size_t data_length,
                                    const struct verbcore_connect_options *options,
                                    verbcore_cm_id *id,
                                    struct verbcore_error *error);

// Walks an RC queue pair to RTS, and answers a request with at most 196 bytes of private data. Send only once
// it is connected. After an error the request still waits, unless its MTU was above `options->max_mtu`.
//
// Ownership: it keeps nothing. Threads: one call at a time, and as its device.
verbcore_result verbcore_cm_accept(struct verbcore_cm *cm,
                                   uint64_t now,
                                   verbcore_cm_id id,
                                   struct verbcore_qp qp,
                                   const void *data,
                                   size_t data_length,
                                   const struct verbcore_connect_options *options,
                                   struct verbcore_error *error);

// Refuses a request, with at most 148 bytes as the reason. No event follows.
//
// Ownership: it keeps nothing. Threads: one call at a time, and as its device.
verbcore_result verbcore_cm_reject(struct verbcore_cm *cm,
                                   uint64_t now,
                                   verbcore_cm_id id,
                                   const void *data,
                                   size_t data_length,
                                   struct verbcore_error *error);

// Says that a receive has completed on an accepted queue pair, which proves the connection even if the
// caller's last message was lost. If it returns `VERBCORE_OK` and not `VERBCORE_NOTHING`, that stands for the
// `VERBCORE_CM_CONNECTED` that was still to come.
//
// Ownership: it keeps nothing. Threads: one call at a time.
verbcore_result verbcore_cm_confirm(struct verbcore_cm *cm, verbcore_cm_id id, struct verbcore_error *error);

// Ends a connection, a call or a request, and tells the peer. No event follows. A stale id is ignored.
//
// Ownership: it keeps nothing. Threads: one call at a time, and as its device.
verbcore_result verbcore_cm_disconnect(struct verbcore_cm *cm,
                                       uint64_t now,
                                       verbcore_cm_id id,
                                       struct verbcore_error *error);

// Handles a bounded number of messages and timers, and takes the next event or returns `VERBCORE_NOTHING`.
// Call it after the device's progress. `deadline`, unless it is NULL, gets the time of the next call at the
// latest.
//
// Ownership: it keeps nothing. Threads: one call at a time, and as its device.
verbcore_result verbcore_cm_poll(struct verbcore_cm *cm,
                                 uint64_t now,
                                 struct verbcore_cm_event *event,
                                 uint64_t *deadline,
                                 struct verbcore_error *error);

// Runs every check that applies to the device of `near_end`. `far_end` may be on the same device or on
// another. If it is NULL, another process makes the same call at the other end of the suite's stream, and may
// read and write this end's memory.
//
// The devices must hold no other objects, or the checks of their limits fail. It blocks until the checks are
// over. `VERBCORE_OK` says that they ran, and `summary` how they ended.
//
// Ownership: it uses the memory during the call, or until a device closes that refused to deregister it.
// Threads: nothing else may use the devices meanwhile.
verbcore_result verbcore_conformance_run(const struct verbcore_conformance_suite *suite,
                                         const struct verbcore_conformance_end *near_end,
                                         const struct verbcore_conformance_end *far_end,
                                         struct verbcore_conformance_summary *summary,
                                         struct verbcore_error *error);

// Closes a device, and destroys the objects that are left on it.
//
// Ownership: the caller has the storage back, and all registered memory that a driver does not refuse to
// deregister. Threads: any, with no other call on the device under way.
verbcore_result verbcore_device_close(struct verbcore_device *device, struct verbcore_error *error);

// Says what the device is, and what it can do.
//
// Ownership: it keeps nothing. Threads: as the device.
verbcore_result verbcore_device_query(struct verbcore_device *device,
                                      struct verbcore_device_info *info,
                                      struct verbcore_error *error);

// The state of a port now.
//
// Ownership: it keeps nothing. Threads: as the device.
verbcore_result verbcore_device_query_port(struct verbcore_device *device,
                                           uint8_t number,
                                           struct verbcore_port *port,
                                           struct verbcore_error *error);

// One slot of a port's GID table now, or `VERBCORE_NOTHING`. An empty slot is a hole, not the end of the
// table.
//
// Ownership: it keeps nothing. Threads: as the device.
verbcore_result verbcore_device_query_gid(struct verbcore_device *device,
                                          uint8_t port,
                                          uint8_t index,
                                          struct verbcore_gid_entry *entry,
                                          struct verbcore_error *error);

// Packet counts. Only the software device keeps them.
//
// Ownership: it keeps nothing. Threads: as the device.
verbcore_result verbcore_device_counters(struct verbcore_device *device,
                                         struct verbcore_counters *counters,
                                         struct verbcore_error *error);

// Each counter with its name. They count from 0, and after the last it returns `VERBCORE_NOTHING`, as it does at
// once on a device that keeps none.
//
// Ownership: it keeps nothing. Threads: as the device.
verbcore_result verbcore_device_counter(struct verbcore_device *device,
                                        uint32_t index,
                                        struct verbcore_counter *counter,
                                        struct verbcore_error *error);

// Does a bounded amount of work. `deadline`, unless it is NULL, gets the time of the next call at the latest,
// or `VERBCORE_NEVER`.
//
// A device in lent storage moves packets only here, so call it also after posting and when frames arrive. A
// hosted one needs it only if its thread is off.
//
// Ownership: it keeps nothing. Threads: as the device.
verbcore_result verbcore_device_progress(struct verbcore_device *device,
                                         uint64_t now,
                                         uint64_t *deadline,
                                         struct verbcore_error *error);

// Takes the next asynchronous event, or returns `VERBCORE_NOTHING`.
//
// Ownership: it keeps nothing. Threads: as the device.
verbcore_result verbcore_device_poll_event(struct verbcore_device *device,
                                           struct verbcore_event *event,
                                           struct verbcore_error *error);

// The bytes that `verbcore_gid_rank` needs, for this many tables and entries at both ends together.
//
// Ownership: it keeps nothing. Threads: any.
size_t verbcore_gid_storage_size(size_t tables, size_t entries);

// Orders the pairs of a local entry and a peer's entry that could work, best first. Two ends that hold the
// same tables choose the same pair. If `peer` is NULL, it ranks the local entries alone.
//
// `count` gets how many it stored. With no pair at all it fails, and says why. Each end may list 4,096
// entries.
//
// Ownership: it uses the storage only during the call. Threads: any.
verbcore_result verbcore_gid_rank(void *storage,
                                  size_t storage_size,
                                  const struct verbcore_port_table *local,
                                  size_t local_count,
                                  const struct verbcore_port_table *peer,
                                  size_t peer_count,
                                  const struct verbcore_gid_filter *filter,
                                  struct verbcore_gid_pair *pairs,
                                  size_t capacity,
                                  size_t *count,
                                  struct verbcore_error *error);

#if defined(VERBCORE_HOSTED)
// Listens on "HOST[:PORT]". Port 0 takes any free one.
//
// Ownership: the caller closes it. Threads: any.
verbcore_result verbcore_acceptor_bind(const char *address,
                                       const struct verbcore_options *options,
                                       struct verbcore_acceptor **acceptor,
                                       struct verbcore_error *error);

// The address that it listens on, as text of at most `VERBCORE_ADDRESS_SIZE` bytes.
//
// Ownership: it keeps nothing. Threads: any, and several at once.
verbcore_result verbcore_acceptor_address(struct verbcore_acceptor *acceptor,
                                          char *address,
                                          size_t capacity,
                                          struct verbcore_error *error);

// Waits for a connection from a peer with the job's key. After a timeout the callers that are on their way go on.
//
// Ownership: the caller closes the connection. Threads: one call at a time.
verbcore_result verbcore_acceptor_accept(struct verbcore_acceptor *acceptor,
                                         struct verbcore_connection **connection,
                                         struct verbcore_error *error);

// For an event loop, with a timeout of 0. It is readable when `verbcore_acceptor_accept` is worth calling.
//
// Ownership: the acceptor owns the descriptor. Threads: one call at a time.
verbcore_result verbcore_acceptor_descriptor(struct verbcore_acceptor *acceptor,
                                             int *descriptor,
                                             struct verbcore_error *error);

// Sets how long an accept may wait. With 0 none waits.
//
// Ownership: it keeps nothing. Threads: any, with no other call on it under way.
verbcore_result verbcore_acceptor_set_timeout(struct verbcore_acceptor *acceptor,
                                              uint64_t timeout,
                                              struct verbcore_error *error);

// Ends a wait on another thread, or else the next one, with `VERBCORE_ERROR_CANCELLED`. Nothing is lost.
//
// Ownership: it keeps nothing. Threads: any, and several at once.
verbcore_result verbcore_acceptor_cancel(struct verbcore_acceptor *acceptor, struct verbcore_error *error);

// Stops listening. Its connections stay open.
//
// Ownership: the pointer is stale afterwards. Threads: any, with no other call on it under way.
verbcore_result verbcore_acceptor_close(struct verbcore_acceptor *acceptor, struct verbcore_error *error);

// Waits until every rank has called it.
//
// Ownership: it keeps nothing. Threads: one call at a time.
verbcore_result verbcore_group_barrier(struct verbcore_group *group, struct verbcore_error *error);

// Every rank's output gets the reduction of all inputs. Each is one block.
//
// Ownership: it keeps nothing. Threads: one call at a time.
verbcore_result verbcore_group_all_reduce(struct verbcore_group *group,
                                          const void *input,
                                          void *output,
                                          size_t count,
                                          uint32_t data_type,
                                          uint32_t reduction,
                                          struct verbcore_error *error);

// The input has a block for each rank, and the output gets the reduction of this rank's. With a NULL input,
// `output` has all the blocks, and the result replaces this rank's.
//
// Ownership: it keeps nothing. Threads: one call at a time.
verbcore_result verbcore_group_reduce_scatter(struct verbcore_group *group,
                                              const void *input,
                                              void *output,
                                              size_t count,
                                              uint32_t data_type,
                                              uint32_t reduction,
                                              struct verbcore_error *error);

// The input is one block, and becomes this rank's block of every output.
//
// Ownership: it keeps nothing. Threads: one call at a time.
verbcore_result verbcore_group_all_gather(struct verbcore_group *group,
                                          const void *input,
                                          void *output,
                                          size_t count,
                                          uint32_t data_type,
                                          struct verbcore_error *error);

// Block `j` of rank `i`'s input becomes block `i` of rank `j`'s output.
//
// Ownership: it keeps nothing. Threads: one call at a time.
verbcore_result verbcore_group_all_to_all(struct verbcore_group *group,
                                          const void *input,
                                          void *output,
                                          size_t count,
                                          uint32_t data_type,
                                          struct verbcore_error *error);

// Every rank's output gets the root's input. Each is one block.
//
// Ownership: it keeps nothing. Threads: one call at a time.
verbcore_result verbcore_group_broadcast(struct verbcore_group *group,
                                         const void *input,
                                         void *output,
                                         size_t count,
                                         uint32_t data_type,
                                         uint32_t root,
                                         struct verbcore_error *error);

// Sends one block to any other rank. It returns once that has begun to receive it.
//
// Ownership: it keeps nothing. Threads: one call at a time.
verbcore_result verbcore_group_send(struct verbcore_group *group,
                                    const void *input,
                                    size_t count,
                                    uint32_t data_type,
                                    uint32_t to,
                                    struct verbcore_error *error);

// Fills one block with what another rank sends, which must have the same type and count.
//
// Ownership: it keeps nothing. Threads: one call at a time.
verbcore_result verbcore_group_receive(struct verbcore_group *group,
                                       void *output,
                                       size_t count,
                                       uint32_t data_type,
                                       uint32_t from,
                                       struct verbcore_error *error);

// The root's output gets the reduction of all inputs. Each is one block. Any other rank's output is not written, and
// may be NULL unless it is the input.
//
// Ownership: it keeps nothing. Threads: one call at a time.
verbcore_result verbcore_group_reduce(struct verbcore_group *group,
                                      const void *input,
                                      void *output,
                                      size_t count,
                                      uint32_t data_type,
                                      uint32_t reduction,
                                      uint32_t root,
                                      struct verbcore_error *error);

// The input is one block, and becomes this rank's block of the root's output. Any other rank's output is not written,
// and may be NULL unless it holds the input.
//
// Ownership: it keeps nothing. Threads: one call at a time.
verbcore_result verbcore_group_gather(struct verbcore_group *group,
                                      const void *input,
                                      void *output,
                                      size_t count,
                                      uint32_t data_type,
                                      uint32_t root,
                                      struct verbcore_error *error);

// The root's input has a block for each rank, and the output gets this rank's. Any other rank's input is ignored.
// With a NULL input, the root's output has all the blocks, and does not change.
//
// Ownership: it keeps nothing. Threads: one call at a time.
verbcore_result verbcore_group_scatter(struct verbcore_group *group,
                                       const void *input,
                                       void *output,
                                       size_t count,
                                       uint32_t data_type,
                                       uint32_t root,
                                       struct verbcore_error *error);

// An all-gather in which the input of rank `i` has `counts[i]` elements. All ranks give the same counts.
//
// Ownership: it keeps nothing. Threads: one call at a time.
verbcore_result verbcore_group_all_gather_v(struct verbcore_group *group,
                                            const void *input,
                                            void *output,
                                            const size_t *counts,
                                            uint32_t data_type,
                                            struct verbcore_error *error);

// An all-to-all in which this rank sends `input_counts[j]` elements to rank `j`, and gets `output_counts[j]` from it.
// The blocks lie end to end. It is never in place.
//
// Ownership: it keeps nothing. Threads: one call at a time.
verbcore_result verbcore_group_all_to_all_v(struct verbcore_group *group,
                                            const void *input,
                                            const size_t *input_counts,
                                            void *output,
                                            const size_t *output_counts,
                                            uint32_t data_type,
                                            struct verbcore_error *error);

// A send and a receive at once, so ranks that all call it do not wait for each other. The buffers must not overlap.
//
// Ownership: it keeps nothing. Threads: one call at a time.
verbcore_result verbcore_group_send_receive(struct verbcore_group *group,
                                            const void *input,
                                            size_t input_count,
                                            uint32_t to,
                                            void *output,
                                            size_t output_count,
                                            uint32_t from,
                                            uint32_t data_type,
                                            struct verbcore_error *error);

// As `verbcore_connection_connect`, but it does not wait. A host's name is looked up on a short-lived thread,
// even with `VERBCORE_NO_THREAD`.
//
// Ownership: the caller closes it, whatever its outcome. Threads: any.
verbcore_result verbcore_connecting_start(const char *address,
                                          const struct verbcore_options *options,
                                          struct verbcore_connecting **connecting,
                                          struct verbcore_error *error);

// Gives the connection or the failure, once, and returns `VERBCORE_NOTHING` before that. It does not wait.
//
// Ownership: the caller closes the connection. Threads: one call at a time.
verbcore_result verbcore_connecting_poll(struct verbcore_connecting *connecting,
                                         struct verbcore_connection **connection,
                                         struct verbcore_error *error);

// It is readable once `verbcore_connecting_poll` has an outcome.
//
// Ownership: `connecting` owns the descriptor. Threads: one call at a time.
verbcore_result verbcore_connecting_descriptor(struct verbcore_connecting *connecting,
                                               int *descriptor,
                                               struct verbcore_error *error);

// Ends the attempt, if it still goes on. A connection that it has given stays open.
//
// Ownership: the pointer is stale afterwards. Threads: any, with no other call on it under way.
verbcore_result verbcore_connecting_close(struct verbcore_connecting *connecting, struct verbcore_error *error);

// Calls the acceptor at "HOST[:PORT]". It retries a refusal, so the two may start in either order.
//
// Ownership: the caller closes it. Threads: any.
verbcore_result verbcore_connection_connect(const char *address,
                                            const struct verbcore_options *options,
                                            struct verbcore_connection **connection,
                                            struct verbcore_error *error);

// Sends a copy of a message. It waits only while too much is not yet delivered: 4 MiB or 1,024 messages.
// If there is no room for the copy, it fails with `VERBCORE_ERROR_SYSTEM` and sends nothing.
//
// Ownership: it keeps nothing. Threads: any, and several at once.
verbcore_result verbcore_connection_send(struct verbcore_connection *connection,
                                         const void *message,
                                         size_t length,
                                         struct verbcore_error *error);

// Waits for the next message, or returns `VERBCORE_END`. `length` gets its length, even with
// `VERBCORE_ERROR_TOO_LONG`. That message is then still next, and its sender has not heard that it arrived.
//
// The library holds the message until it is whole, so that a failure leaves `into` alone.
// `verbcore_connection_receive_into` needs no such copy.
//
// Ownership: it keeps nothing. Threads: one receive at a time, beside any other calls.
verbcore_result verbcore_connection_receive(struct verbcore_connection *connection,
                                            void *into,
                                            size_t capacity,
                                            size_t *length,
                                            struct verbcore_error *error);

// Waits until the peer's program has received all that was sent.
//
// Ownership: it keeps nothing. Threads: any, and several at once.
verbcore_result verbcore_connection_drain(struct verbcore_connection *connection, struct verbcore_error *error);

// Waits until the receipts for all that this side has received have left. Only a process that may end by `_exit` or
// a signal needs this.
//
// Ownership: it keeps nothing. Threads: any, and several at once.
verbcore_result verbcore_connection_flush_receipts(struct verbcore_connection *connection,
                                                   struct verbcore_error *error);

// The other side's address, as text of at most `VERBCORE_ADDRESS_SIZE` bytes, or `VERBCORE_NOTHING` unless the two
// met over TCP.
//
// Ownership: it keeps nothing. Threads: any, and several at once.
verbcore_result verbcore_connection_peer_address(struct verbcore_connection *connection,
                                                 char *address,
                                                 size_t capacity,
                                                 struct verbcore_error *error);

// Says that this side will send no more, so that the peer's receive returns `VERBCORE_END`. It does not wait.
//
// Ownership: it keeps nothing. Threads: any, and several at once.
verbcore_result verbcore_connection_finish(struct verbcore_connection *connection, struct verbcore_error *error);

// For an event loop, with a timeout of 0. It is readable from when anything happens until a receive finds
// nothing. So receive first, and then repeat any other call that timed out.
//
// Ownership: the connection owns the descriptor. Threads: any, and several at once.
verbcore_result verbcore_connection_descriptor(struct verbcore_connection *connection,
                                               int *descriptor,
                                               struct verbcore_error *error);

// How it is doing: its link, its bytes, its round trip and window, and what holds it back.
//
// Ownership: it keeps nothing. Threads: any, and several at once.
verbcore_result verbcore_connection_statistics(struct verbcore_connection *connection,
                                               struct verbcore_statistics *statistics,
                                               struct verbcore_error *error);

// Sets how long each call may wait. With 0 none waits.
//
// Ownership: it keeps nothing. Threads: any, with no other call on it under way.
verbcore_result verbcore_connection_set_timeout(struct verbcore_connection *connection,
                                                uint64_t timeout,
                                                struct verbcore_error *error);

// Ends a wait on another thread, or else the next one, with `VERBCORE_ERROR_CANCELLED`. Nothing is lost.
//
// Ownership: it keeps nothing. Threads: any, and several at once.
verbcore_result verbcore_connection_cancel(struct verbcore_connection *connection, struct verbcore_error *error);

// Fails the connection, and waits up to a second to tell the peer the first 63 bytes of `reason`. It must
// still be closed.
//
// Ownership: it keeps nothing. Threads: any, and several at once.
verbcore_result verbcore_connection_abort(struct verbcore_connection *connection,
                                          const char *reason,
                                          struct verbcore_error *error);

// The same, with a number that the peer's program gets from `verbcore_connection_abort_code`.
//
// Ownership: it keeps nothing. Threads: any, and several at once.
verbcore_result verbcore_connection_abort_with_code(struct verbcore_connection *connection,
                                                    uint16_t code,
                                                    const char *reason,
                                                    struct verbcore_error *error);

// Finishes, waits until the peer has too, and frees the connection. If it succeeds, each side has received all
// that the other sent. If it fails, the connection is aborted. So an event loop finishes, receives to the end, and
// then closes with a timeout that allows for a round trip.
//
// Ownership: whatever it returns, the pointer is stale and the caller has all registered memory back. Threads:
// any, with no other call on it under way.
verbcore_result verbcore_connection_close(struct verbcore_connection *connection, struct verbcore_error *error);

// Opens an RDMA NIC, a Thunderbolt port or the software device on a UDP socket. Posting a send starts it, and
// polling moves packets. To meet a peer, `verbcore_peer_open_device` makes a better choice.
//
// Ownership: the caller closes it with `verbcore_device_close`. Threads: any.
verbcore_result verbcore_device_open(const struct verbcore_options *options,
                                     struct verbcore_device **device,
                                     struct verbcore_error *error);

// Waits for completions. `count` gets how many it stored: 0 if `timeout` passed first. It spins for a moment,
// and then sleeps.
//
// Ownership: it keeps nothing. Threads: any, and several at once.
verbcore_result verbcore_cq_wait(struct verbcore_device *device,
                                 struct verbcore_cq cq,
                                 uint64_t timeout,
                                 struct verbcore_completion *completions,
                                 size_t capacity,
                                 size_t *count,
                                 struct verbcore_error *error);

// Waits for an asynchronous event, or returns `VERBCORE_NOTHING` after `timeout`.
//
// Ownership: it keeps nothing. Threads: any, and several at once.
verbcore_result verbcore_device_wait_event(struct verbcore_device *device,
                                           uint64_t timeout,
                                           struct verbcore_event *event,
                                           struct verbcore_error *error);

// For an event loop. It is readable when an event waits, so arm the queues.
//
// On a software device with no thread it is readable when packets wait. Call `verbcore_device_progress` then, after
// posting, and at its last deadline, and poll the queues after each call.
//
// Ownership: the device owns the descriptor. Threads: any, and several at once.
verbcore_result verbcore_device_descriptor(struct verbcore_device *device,
                                           int *descriptor,
                                           struct verbcore_error *error);

// Meets the other ranks, and connects to its neighbours. If `launch` is NULL, it reads the variables of JACCL,
// torchrun, mpirun or Slurm, `VERBCORE_COORDINATOR` and `VERBCORE_JOB`.
//
// Ownership: the caller closes it, before the process exits. Threads: any.
verbcore_result verbcore_group_join(const struct verbcore_launch *launch,
                                    const struct verbcore_options *options,
                                    struct verbcore_group **group,
                                    struct verbcore_error *error);

// Which rank this is, and how many there are.
//
// Ownership: it keeps nothing. Threads: one call at a time.
verbcore_result verbcore_group_query(struct verbcore_group *group,
                                     uint32_t *rank,
                                     uint32_t *ranks,
                                     struct verbcore_error *error);

// Makes a group of the ranks that give the same `color`, in the order of their keys and then of their ranks here.
// Every rank calls it. One that gives a negative colour gets `VERBCORE_NOTHING`, and no group.
//
// The new group shares this one's devices, links and faults. Each may be used by a thread of its own.
//
// Ownership: the caller closes it, before or after this one. Threads: one call at a time.
verbcore_result verbcore_group_split(struct verbcore_group *group,
                                     int32_t color,
                                     int64_t key,
                                     struct verbcore_group **part,
                                     struct verbcore_error *error);

// Sets how long an operation waits for live ranks while no byte moves. Default: 10 minutes.
//
// Ownership: it keeps nothing. Threads: one call at a time.
verbcore_result verbcore_group_set_timeout(struct verbcore_group *group,
                                           uint64_t timeout,
                                           struct verbcore_error *error);

// For an event loop between operations. It is readable once the group has failed, as the next operation then says.
//
// Ownership: the group owns the descriptor. Threads: one call at a time.
verbcore_result verbcore_group_descriptor(struct verbcore_group *group, int *descriptor, struct verbcore_error *error);

// How one of this rank's links is doing. They count from 0, and after the last it returns `VERBCORE_NOTHING`.
//
// Ownership: it keeps nothing. Threads: any, also during an operation.
verbcore_result verbcore_group_statistics(struct verbcore_group *group,
                                          uint32_t link,
                                          struct verbcore_statistics *statistics,
                                          struct verbcore_error *error);

// Ends an operation on another thread, or else the next one. That ends the group.
//
// Ownership: it keeps nothing. Threads: any, and several at once.
verbcore_result verbcore_group_cancel(struct verbcore_group *group, struct verbcore_error *error);

// Leaves the group, once the operations that it has started have ended. It succeeds when the neighbours have all that
// this rank sent. Groups that were split from each other close their links with the last of them.
//
// Ownership: whatever it returns, the pointer is stale. Threads: any, with no other call on it under way.
verbcore_result verbcore_group_close(struct verbcore_group *group, struct verbcore_error *error);

// Gives a `VERBCORE_LIVENESS_*`, or the failure if the connection has failed.
//
// Ownership: it keeps nothing. Threads: any, and several at once.
verbcore_result verbcore_connection_liveness(struct verbcore_connection *connection,
                                             uint32_t *liveness,
                                             struct verbcore_error *error);

// The number with which the peer's program has aborted the connection, or `VERBCORE_NOTHING` if it has not.
//
// Ownership: it keeps nothing. Threads: any, and several at once.
verbcore_result verbcore_connection_abort_code(struct verbcore_connection *connection,
                                               uint16_t *code,
                                               struct verbcore_error *error);

// Gives a `VERBCORE_LIVENESS_*`, or `VERBCORE_NOTHING` if the peer is not connected.
//
// Ownership: it keeps nothing. Threads: any, and several at once.
verbcore_result verbcore_node_liveness(struct verbcore_node *node,
                                       const struct verbcore_identity *peer,
                                       uint32_t *liveness,
                                       struct verbcore_error *error);

// Stores the first `capacity` of the peers that are connected now. `count` gets how many there are, which may be more.
//
// Ownership: it keeps nothing. Threads: any, and several at once.
verbcore_result verbcore_node_connected_peers(struct verbcore_node *node,
                                              struct verbcore_identity *peers,
                                              size_t capacity,
                                              size_t *count,
                                              struct verbcore_error *error);

// Listens on "HOST[:PORT]" for any peer with the job's key. Port 0 takes any free one.
//
// Ownership: the caller closes it. Threads: any.
verbcore_result verbcore_node_bind(const char *address,
                                   const struct verbcore_identity *name,
                                   const struct verbcore_options *options,
                                   struct verbcore_node **node,
                                   struct verbcore_error *error);

// The same, but `admit` decides on each caller that is not known.
//
// Ownership: the caller closes it, and keeps `context` valid until then. Threads: any.
verbcore_result verbcore_node_bind_admitting(const char *address,
                                             const struct verbcore_identity *name,
                                             const struct verbcore_options *options,
                                             verbcore_admit admit,
                                             void *context,
                                             struct verbcore_node **node,
                                             struct verbcore_error *error);

// The address that it listens on, as text of at most `VERBCORE_ADDRESS_SIZE` bytes.
//
// Ownership: it keeps nothing. Threads: any, and several at once.
verbcore_result verbcore_node_address(struct verbcore_node *node,
                                      char *address,
                                      size_t capacity,
                                      struct verbcore_error *error);

// Says at which "IP[:PORT]" a peer listens, or does now. Nothing is sent.
//
// Ownership: it keeps nothing. Threads: any, and several at once.
verbcore_result verbcore_node_add_peer(struct verbcore_node *node,
                                       const struct verbcore_identity *peer,
                                       const char *address,
                                       struct verbcore_error *error);

// How the connection to a peer is doing, or `VERBCORE_NOTHING` if there is none.
//
// Ownership: it keeps nothing. Threads: any, and several at once.
verbcore_result verbcore_node_statistics(struct verbcore_node *node,
                                         const struct verbcore_identity *peer,
                                         struct verbcore_statistics *statistics,
                                         struct verbcore_error *error);

// Connects to a peer now. After a timeout the attempts go on, so with a timeout of 0, call again until there is an
// outcome.
//
// Ownership: it keeps nothing. Threads: any, and several at once.
verbcore_result verbcore_node_connect(struct verbcore_node *node,
                                      const struct verbcore_identity *peer,
                                      struct verbcore_error *error);

// Ends the connection to a peer, and frees its queue pair. The peer stays known.
//
// Ownership: it keeps nothing. Threads: any, and several at once.
verbcore_result verbcore_node_disconnect(struct verbcore_node *node,
                                         const struct verbcore_identity *peer,
                                         struct verbcore_error *error);

// Disconnects a peer, and forgets it.
//
// Ownership: it keeps nothing. Threads: any, and several at once.
verbcore_result verbcore_node_remove_peer(struct verbcore_node *node,
                                          const struct verbcore_identity *peer,
                                          struct verbcore_error *error);

// Sends a copy of a message to a peer that was added, or that has called. It waits only while too much is not
// yet delivered: 4 MiB or 1,024 messages to that peer. After an error the message is not sent.
//
// Ownership: it keeps nothing. Threads: any, and several at once.
verbcore_result verbcore_node_send(struct verbcore_node *node,
                                   const struct verbcore_identity *peer,
                                   const void *message,
                                   size_t length,
                                   struct verbcore_error *error);

// Waits for the next message from any peer. `peer` and `length` are set even with `VERBCORE_ERROR_TOO_LONG`.
// That message is then still next, and its sender has not heard that it arrived.
//
// With `VERBCORE_ERROR_UNDELIVERED` it gives back a message that was sent to `peer`, and may not have arrived.
//
// Ownership: it keeps nothing. Threads: any, and several at once.
verbcore_result verbcore_node_receive(struct verbcore_node *node,
                                      struct verbcore_identity *peer,
                                      void *into,
                                      size_t capacity,
                                      size_t *length,
                                      struct verbcore_error *error);

// Waits until the peers' programs have received every message. It fails with `VERBCORE_ERROR_UNDELIVERED` once for
// each that may not have arrived, and `verbcore_node_receive` then gives that message back.
//
// Ownership: it keeps nothing. Threads: any, and several at once.
verbcore_result verbcore_node_drain(struct verbcore_node *node, struct verbcore_error *error);

// For an event loop, with a timeout of 0. It is readable from when anything happens until a receive finds
// nothing. So receive first, and then repeat any other call that timed out.
//
// Ownership: the node owns the descriptor. Threads: any, and several at once.
verbcore_result verbcore_node_descriptor(struct verbcore_node *node, int *descriptor, struct verbcore_error *error);

// Sets how long each call may wait. With 0 none waits.
//
// Ownership: it keeps nothing. Threads: any, with no other call on it under way.
verbcore_result verbcore_node_set_timeout(struct verbcore_node *node, uint64_t timeout, struct verbcore_error *error);

// Ends a wait on another thread, or else the next one, with `VERBCORE_ERROR_CANCELLED`. Nothing is lost.
//
// Ownership: it keeps nothing. Threads: any, and several at once.
verbcore_result verbcore_node_cancel(struct verbcore_node *node, struct verbcore_error *error);

// Waits up to a second for the peers to receive what is left, as long to tell them, and closes the node. It fails if a
// message may not have arrived, and no call has said so. To wait longer, or to get such messages back, drain first.
//
// Ownership: whatever it returns, the pointer is stale and the caller has all its memory back. Threads: any, with
// no other call on it under way.
verbcore_result verbcore_node_close(struct verbcore_node *node, struct verbcore_error *error);

// Connects, and registers memory for messages to and from this peer, and any other on the same device. `spec->access`
// is ignored. No peer can read it until part of it is sent, and the receiver can then read all of it.
//
// Ownership: the caller lends the memory until it is deregistered or the node is closed. Threads: any, and several
// at once.
verbcore_result verbcore_node_register(struct verbcore_node *node,
                                       const struct verbcore_identity *peer,
                                       const struct verbcore_mr_spec *spec,
                                       struct verbcore_mr *mr,
                                       struct verbcore_error *error);

// Ends a registration that was made for this peer, who need not be connected.
//
// Ownership: the caller has the memory back. Threads: any, and several at once.
verbcore_result verbcore_node_deregister(struct verbcore_node *node,
                                         const struct verbcore_identity *peer,
                                         struct verbcore_mr mr,
                                         struct verbcore_error *error);

// Sends a registered buffer as one message. If it comes back as undelivered, it has no bytes.
//
// Ownership: the buffer's bytes are the node's until `verbcore_node_drain` has succeeded. Threads: any, and several
// at once.
verbcore_result verbcore_node_send_from(struct verbcore_node *node,
                                        const struct verbcore_identity *peer,
                                        const struct verbcore_buffer *buffer,
                                        struct verbcore_error *error);

// Waits for one peer's next message to be in a registered buffer. The message counts as delivered only once a call
// has returned it. `length` is set even with `VERBCORE_ERROR_TOO_LONG`.
//
// Ownership: after a timeout or a cancellation the buffer's bytes are still the node's, so call again with it.
// Threads: one receive from each peer at a time, beside any other calls.
verbcore_result verbcore_node_receive_into(struct verbcore_node *node,
                                           const struct verbcore_identity *peer,
                                           const struct verbcore_buffer *buffer,
                                           size_t *length,
                                           struct verbcore_error *error);

// Listens on "HOST[:PORT]". Port 0 takes any free one.
//
// Ownership: the caller closes it. Threads: any.
verbcore_result verbcore_listener_bind(const char *address,
                                       const struct verbcore_options *options,
                                       struct verbcore_listener **listener,
                                       struct verbcore_error *error);

// The address that it listens on, as text of at most `VERBCORE_ADDRESS_SIZE` bytes.
//
// Ownership: it keeps nothing. Threads: one call at a time.
verbcore_result verbcore_listener_address(struct verbcore_listener *listener,
                                          char *address,
                                          size_t capacity,
                                          struct verbcore_error *error);

// Waits for a peer with the job's key. A stranger neither ends the wait nor delays a real peer.
//
// Ownership: the caller closes the peer. Threads: one call at a time.
verbcore_result verbcore_listener_accept(struct verbcore_listener *listener,
                                         struct verbcore_peer **peer,
                                         struct verbcore_error *error);

// For an event loop, with a timeout of 0. It is readable when `verbcore_listener_accept` is worth calling.
//
// Ownership: the listener owns the descriptor. Threads: one call at a time.
verbcore_result verbcore_listener_descriptor(struct verbcore_listener *listener,
                                             int *descriptor,
                                             struct verbcore_error *error);

// Sets how long an accept may wait. With 0 none waits. Its peers keep the options' timeout.
//
// Ownership: it keeps nothing. Threads: one call at a time.
verbcore_result verbcore_listener_set_timeout(struct verbcore_listener *listener,
                                              uint64_t timeout,
                                              struct verbcore_error *error);

// Stops listening. Its peers stay open.
//
// Ownership: the pointer is stale afterwards. Threads: any, with no other call on it under way.
verbcore_result verbcore_listener_close(struct verbcore_listener *listener, struct verbcore_error *error);

// Calls the listener at "HOST[:PORT]". It retries a refusal, so the two may start in either order.
//
// Ownership: the caller closes it. Threads: any.
verbcore_result verbcore_peer_connect(const char *address,
                                      const struct verbcore_options *options,
                                      struct verbcore_peer **peer,
                                      struct verbcore_error *error);

// Opens the device that best reaches this peer.
//
// Ownership: the caller closes it with `verbcore_device_close`. Threads: one call at a time.
verbcore_result verbcore_peer_open_device(struct verbcore_peer *peer,
                                          struct verbcore_device **device,
                                          struct verbcore_error *error);

// Connects an RC or UC queue pair, in RESET or INIT, to the one that the other side passes, with the best pair
// of GIDs. When it returns, both are in RTS. If one side fails, the other gets its reason.
//
// Ownership: it keeps nothing. Threads: one call at a time, and as the device.
verbcore_result verbcore_peer_connect_qp(struct verbcore_peer *peer,
                                         struct verbcore_device *device,
                                         struct verbcore_qp qp,
                                         const struct verbcore_connect_options *options,
                                         struct verbcore_error *error);

// Sends a message of at most 1 MiB, such as a region's address.
//
// Ownership: it keeps nothing. Threads: one call at a time.
verbcore_result verbcore_peer_send(struct verbcore_peer *peer,
                                   const void *message,
                                   size_t length,
                                   struct verbcore_error *error);

// Waits for the other side's next message. `length` gets its length, even with `VERBCORE_ERROR_TOO_LONG`.
//
// Ownership: it keeps nothing. Threads: one call at a time.
verbcore_result verbcore_peer_receive(struct verbcore_peer *peer,
                                      void *into,
                                      size_t capacity,
                                      size_t *length,
                                      struct verbcore_error *error);

// For an event loop, with a receive timeout of 0. Once a receive has timed out, it is readable when another is
// worth making.
//
// Ownership: the peer owns the descriptor, which the program must not read. Threads: one call at a time.
verbcore_result verbcore_peer_descriptor(struct verbcore_peer *peer, int *descriptor, struct verbcore_error *error);

// Sets how long a receive may wait. With 0 none waits. The other calls cannot be resumed, so they keep the options'
// timeout.
//
// Ownership: it keeps nothing. Threads: one call at a time.
verbcore_result verbcore_peer_set_receive_timeout(struct verbcore_peer *peer,
                                                  uint64_t timeout,
                                                  struct verbcore_error *error);

// Closes the stream. Its device and its queue pairs go on.
//
// Ownership: the pointer is stale afterwards. Threads: any, with no other call on it under way.
verbcore_result verbcore_peer_close(struct verbcore_peer *peer, struct verbcore_error *error);

// Starts an operation. The reactor's thread does its work while the program does its own.
//
// A group's collectives run in the order in which they were started, and so do its sends to one rank and its receives
// from one. All else runs at once. It matches the other ranks' calls whether or not those wait.
//
// Ownership: it copies `collective` and its counts. The caller lends the buffers until `verbcore_pending_wait` has
// returned anything but `VERBCORE_NOTHING`, even if it closes the group before. Threads: one call at a time.
verbcore_result verbcore_group_start(struct verbcore_group *group,
                                     const struct verbcore_collective *collective,
                                     struct verbcore_pending **pending,
                                     struct verbcore_error *error);

// Waits for the operation's end. If `timeout` passes first, it returns `VERBCORE_NOTHING`, and the operation goes on.
// That may be 0 or `VERBCORE_NEVER`. The group's own timeout and `verbcore_group_cancel` end the group as usual.
//
// Ownership: after any other result of the operation, the pointer is stale and the caller has the buffers back.
// Threads: one call at a time, beside any call on its group.
verbcore_result verbcore_pending_wait(struct verbcore_pending *pending, uint64_t timeout, struct verbcore_error *error);

// Creates a reactor. `flags` is 0 for one whose progress thread starts with its first object, or `VERBCORE_NO_THREAD`
// for one that moves only during waits and `verbcore_reactor_progress`.
//
// Ownership: the caller closes it. Threads: any.
verbcore_result verbcore_reactor_create(uint32_t flags,
                                        struct verbcore_reactor **reactor,
                                        struct verbcore_error *error);

// For an event loop. Call `verbcore_reactor_progress` once, and then whenever this is readable and when its last
// `timeout` has passed. The objects' own descriptors then work with no thread.
//
// Ownership: the reactor owns the descriptor. Threads: any, and several at once.
verbcore_result verbcore_reactor_descriptor(struct verbcore_reactor *reactor,
                                            int *descriptor,
                                            struct verbcore_error *error);

// Does a bounded amount of work, and does not wait. `timeout`, unless it is NULL, gets the longest time until the
// next call, or `VERBCORE_NEVER`.
//
// Ownership: it keeps nothing. Threads: any, and several at once.
verbcore_result verbcore_reactor_progress(struct verbcore_reactor *reactor,
                                          uint64_t *timeout,
                                          struct verbcore_error *error);

// Gives up the pointer. The objects that use the reactor go on, and it ends with the last of them.
//
// Ownership: the pointer and the descriptor are stale afterwards. Threads: any, with no other call on it under way.
verbcore_result verbcore_reactor_close(struct verbcore_reactor *reactor, struct verbcore_error *error);

// Registers memory, so that on RC its messages are not copied. The peer cannot read it until part of it is sent,
// and can then read all of it. On iWARP the peer can write it.
//
// Ownership: the caller lends the memory until it is deregistered or the connection is closed. Threads: any,
// and several at once.
verbcore_result verbcore_connection_register(struct verbcore_connection *connection,
                                             void *start,
                                             size_t length,
                                             struct verbcore_mr *mr,
                                             struct verbcore_error *error);

// Ends a registration.
//
// Ownership: the caller has the memory back. Threads: any, and several at once.
verbcore_result verbcore_connection_deregister(struct verbcore_connection *connection,
                                               struct verbcore_mr mr,
                                               struct verbcore_error *error);

// Sends a registered buffer as one message.
//
// Ownership: the buffer's bytes are the connection's until `verbcore_connection_drain` has succeeded. Threads:
// any, and several at once.
verbcore_result verbcore_connection_send_from(struct verbcore_connection *connection,
                                              const struct verbcore_buffer *buffer,
                                              struct verbcore_error *error);

// Waits for the next message to be in a registered buffer, or returns `VERBCORE_END`. The message counts as
// delivered only once a call has returned it. `length` is set even with `VERBCORE_ERROR_TOO_LONG`.
//
// Ownership: after a timeout or a cancellation the buffer's bytes are still the connection's, so call again
// with it. Threads: one receive at a time, beside any other calls.
verbcore_result verbcore_connection_receive_into(struct verbcore_connection *connection,
                                                 const struct verbcore_buffer *buffer,
                                                 size_t *length,
                                                 struct verbcore_error *error);

// As `verbcore_connection_register`, for any kind of memory. `spec->access` is ignored. Memory that the processor
// cannot touch, such as a dmabuf, is never copied: each message from it or into it goes by READ, or is refused.
//
// Ownership: as `verbcore_connection_register`. Threads: any, and several at once.
verbcore_result verbcore_connection_register_with(struct verbcore_connection *connection,
                                                  const struct verbcore_mr_spec *spec,
                                                  struct verbcore_mr *mr,
                                                  struct verbcore_error *error);

// Waits for the next message's length and tag, and leaves it there, or returns `VERBCORE_END`.
//
// Ownership: it keeps nothing. Threads: one receive at a time, beside any other calls.
verbcore_result verbcore_connection_peek(struct verbcore_connection *connection,
                                         struct verbcore_label *label,
                                         struct verbcore_error *error);

// Sends a registered buffer as one message, with a tag for the peer's `verbcore_connection_peek`. It waits only as
// `verbcore_connection_send` does. `ticket` is complete when the peer's program has received the message.
//
// Ownership: the buffer's bytes are the connection's until then. Threads: any, and several at once.
verbcore_result verbcore_connection_start_send(struct verbcore_connection *connection,
                                               const struct verbcore_buffer *buffer,
                                               uint64_t tag,
                                               uint64_t *ticket,
                                               struct verbcore_error *error);

// Waits for the next message to begin, and lets it go on into a registered buffer, or returns `VERBCORE_END`. The
// next can be started before `ticket` is complete.
//
// Ownership: the buffer's bytes are the connection's until then. Threads: one receive at a time, beside any other
// calls.
verbcore_result verbcore_connection_start_receive(struct verbcore_connection *connection,
                                                  const struct verbcore_buffer *buffer,
                                                  struct verbcore_label *label,
                                                  uint64_t *ticket,
                                                  struct verbcore_error *error);

// Waits until a send or a receive that this connection has started is complete. Those of one direction complete in
// order.
//
// Ownership: if it succeeds, the caller has the buffer's bytes back. Threads: any, and several at once.
verbcore_result verbcore_connection_complete(struct verbcore_connection *connection,
                                             uint64_t ticket,
                                             struct verbcore_error *error);

// Reads a region's description: its length, and the `VERBCORE_ACCESS_*` bits that peers have.
//
// Ownership: it keeps nothing. Threads: any.
verbcore_result verbcore_region_query(const struct verbcore_region *region,
                                      uint64_t *length,
                                      uint32_t *access,
                                      struct verbcore_error *error);

// Makes memory a region for transfers. It connects to nobody. `spec->access` has what peers may do to it:
// `VERBCORE_ACCESS_REMOTE_READ`, `VERBCORE_ACCESS_REMOTE_WRITE` or both. With neither, it serves only this side's own
// transfers. If `peer` is NULL, each peer that has the description may use it, and else only that one.
//
// Ownership: the caller lends the memory until it is withdrawn or the node is closed, and may use the bytes that no
// transfer is moving. Threads: any, and several at once.
verbcore_result verbcore_node_expose(struct verbcore_node *node,
                                     const struct verbcore_mr_spec *spec,
                                     const struct verbcore_identity *peer,
                                     struct verbcore_region *region,
                                     struct verbcore_error *error);

// Ends a region. Transfers of either side that have pieces of it left fail with `VERBCORE_ERROR_STALE`, and all else
// goes on. It waits for each peer that has used the region to say that it has stopped, but for no longer than the
// peer timeout. After `VERBCORE_ERROR_TIMEOUT` or `VERBCORE_ERROR_CANCELLED`, call again.
//
// Ownership: if it succeeds, the caller has the memory back. Threads: any, and several at once.
verbcore_result verbcore_node_withdraw(struct verbcore_node *node,
                                       const struct verbcore_region *region,
                                       struct verbcore_error *error);

// Starts a transfer between one of its regions and one of a peer's, and connects if that is needed. It does not wait.
//
// Ownership: the caller closes the transfer. Its pieces are in use until it has an outcome. Threads: any, and
// several at once.
verbcore_result verbcore_node_start_transfer(struct verbcore_node *node,
                                             const struct verbcore_identity *peer,
                                             const struct verbcore_batch *batch,
                                             struct verbcore_transfer **transfer,
                                             struct verbcore_error *error);

// Waits until a peer has come or gone, or one of its transfers has brought a notice. Comings and goings are kept from
// the first call of this or of `verbcore_node_expose` on. The peers that are connected then count as having come.
//
// Ownership: it keeps nothing. Threads: any, and several at once.
verbcore_result verbcore_node_next_event(struct verbcore_node *node,
                                         struct verbcore_node_event *event,
                                         struct verbcore_error *error);

// As `verbcore_node_expose`, for this connection's peer.
//
// Ownership: the caller lends the memory until it is withdrawn or the connection is closed, and may use the bytes
// that no transfer is moving. Threads: any, and several at once.
verbcore_result verbcore_connection_expose(struct verbcore_connection *connection,
                                           const struct verbcore_mr_spec *spec,
                                           struct verbcore_region *region,
                                           struct verbcore_error *error);

// As `verbcore_node_withdraw`. It also works after the connection has failed.
//
// Ownership: if it succeeds, the caller has the memory back. Threads: any, and several at once.
verbcore_result verbcore_connection_withdraw(struct verbcore_connection *connection,
                                             const struct verbcore_region *region,
                                             struct verbcore_error *error);

// Starts a transfer between one of its regions and one of the peer's. It does not wait. `verbcore_connection_close`
// does not wait for transfers, and fails those that are left.
//
// Ownership: the caller closes the transfer. Its pieces are in use until it has an outcome. Threads: any, and
// several at once.
verbcore_result verbcore_connection_start_transfer(struct verbcore_connection *connection,
                                                   const struct verbcore_batch *batch,
                                                   struct verbcore_transfer **transfer,
                                                   struct verbcore_error *error);

// Waits for the notice of one of the peer's transfers. `capacity` is at least `VERBCORE_NOTICE_SIZE`. Once the
// connection has ended and none is left, it fails with `VERBCORE_ERROR_DISCONNECTED`.
//
// Ownership: it keeps nothing. Threads: any, and several at once.
verbcore_result verbcore_connection_next_notice(struct verbcore_connection *connection,
                                                void *into,
                                                size_t capacity,
                                                size_t *length,
                                                struct verbcore_error *error);

// Waits until all pieces have been moved and the peer has the notice, or gives the failure. Each later call gives the
// same. After a failure any of the pieces may have been moved. After `VERBCORE_ERROR_TIMEOUT` the transfer goes on,
// so a timeout of 0 polls it. The descriptor of its node or connection becomes readable when it has an outcome.
//
// Ownership: with any outcome, the caller has its pieces back. Threads: any, and several at once.
verbcore_result verbcore_transfer_wait(struct verbcore_transfer *transfer,
                                       uint64_t timeout,
                                       struct verbcore_error *error);

// Frees the handle. A transfer that has no outcome yet goes on.
//
// Ownership: the pointer is stale. Threads: any.
verbcore_result verbcore_transfer_close(struct verbcore_transfer *transfer, struct verbcore_error *error);
#endif

// The label of the message that the next read or receive will take from. Like those two, it may return
// `VERBCORE_NOTHING` until the peer's next `VERBCORE_PEER_ACTIVE`, or `VERBCORE_END`.
//
// Ownership: it keeps nothing. Threads: one call at a time, and as its device.
verbcore_result verbcore_channel_peek(struct verbcore_peer_table *table,
                                      verbcore_peer_id peer,
                                      struct verbcore_label *label,
                                      struct verbcore_error *error);

// Copies out what has come of the next message, as far as it fits. `length` gets how many bytes, and `is_last`
// whether the message ends with them.
//
// Ownership: it keeps nothing. Threads: one call at a time, and as its device.
verbcore_result verbcore_channel_read(struct verbcore_peer_table *table,
                                      verbcore_peer_id peer,
                                      void *into,
                                      size_t capacity,
                                      size_t *length,
                                      bool *is_last,
                                      struct verbcore_error *error);

// Starts to move the next message into a registered buffer, on RC with no copy. The region needs
// `VERBCORE_ACCESS_LOCAL_WRITE`. The next message can be started before this one is done.
//
// Ownership: the buffer's bytes are the channel's until the ticket is done or the peer is disconnected.
// Threads: one call at a time, and as its device.
verbcore_result verbcore_channel_receive_into(struct verbcore_peer_table *table,
                                              verbcore_peer_id peer,
                                              const struct verbcore_buffer *buffer,
                                              struct verbcore_label *label,
                                              verbcore_ticket *ticket,
                                              struct verbcore_error *error);

// Returns `VERBCORE_OK` if a receive is done, `VERBCORE_NOTHING` if it is not yet, and an error if it never
// will be. Ask after `VERBCORE_PEER_DISCONNECTED` too: the message may have been delivered just before.
//
// Ownership: it keeps nothing. Threads: one call at a time, and as its device.
verbcore_result verbcore_channel_is_done(struct verbcore_peer_table *table,
                                         verbcore_peer_id peer,
                                         verbcore_ticket ticket,
                                         struct verbcore_error *error);

// Sends a message behind those that wait, and connects if that is needed.
//
// Ownership: the caller lends the message's bytes until its `VERBCORE_PEER_DELIVERED` or
// `VERBCORE_PEER_FAILED`. Threads: one call at a time, and as its device.
verbcore_result verbcore_peer_table_send(struct verbcore_peer_table *table,
                                         uint64_t now,
                                         verbcore_peer_id peer,
                                         const struct verbcore_message *message,
                                         struct verbcore_error *error);

// Takes the next event, or returns `VERBCORE_NOTHING`.
//
// Ownership: it keeps nothing. Threads: one call at a time, and as its device.
verbcore_result verbcore_peer_table_poll(struct verbcore_peer_table *table,
                                         struct verbcore_peer_event *event,
                                         struct verbcore_error *error);

// The bytes of storage that `verbcore_peer_table_open` needs on this device, at any alignment.
//
// Ownership: it keeps nothing. Threads: as the device.
verbcore_result verbcore_peer_table_storage_size(struct verbcore_device *device,
                                                 const struct verbcore_peer_table_config *config,
                                                 size_t *size,
                                                 struct verbcore_error *error);

// Opens a table that knows nobody.
//
// Ownership: it copies `config`. The caller lends the storage and the context until
// `verbcore_peer_table_close`. Threads: as the device.
verbcore_result verbcore_peer_table_open(void *storage,
                                         size_t storage_size,
                                         struct verbcore_device *device,
                                         const struct verbcore_peer_table_config *config,
                                         struct verbcore_peer_table **table,
                                         struct verbcore_error *error);

// Closes a table. No peer is told, and waiting messages are dropped. Deregister the regions in its domain
// first.
//
// Ownership: the caller has the storage and every message back. If the device refuses, the table closes all the
// same, but the storage stays lent until the device closes. Threads: one call at a time, and as its device.
verbcore_result verbcore_peer_table_close(struct verbcore_peer_table *table, struct verbcore_error *error);

// The protection domain in which to register buffers for messages.
//
// Ownership: the table owns the domain. Threads: one call at a time, and as its device.
verbcore_result verbcore_peer_table_pd(struct verbcore_peer_table *table,
                                       struct verbcore_pd *pd,
                                       struct verbcore_error *error);

// Makes a peer known, if it is not, and gives its id. Nothing is sent.
//
// Ownership: it keeps nothing. Threads: one call at a time, and as its device.
verbcore_result verbcore_peer_table_add(struct verbcore_peer_table *table,
                                        const struct verbcore_identity *identity,
                                        verbcore_peer_id *peer,
                                        struct verbcore_error *error);

// Frees the place of a peer that has no connection and wants none.
//
// Ownership: the id is stale afterwards. Threads: one call at a time, and as its device.
verbcore_result verbcore_peer_table_forget(struct verbcore_peer_table *table,
                                           verbcore_peer_id peer,
                                           struct verbcore_error *error);

// Connects with no message to send. `VERBCORE_PEER_ACTIVE` or `VERBCORE_PEER_DISCONNECTED` follows, unless the
// peer is connected already.
//
// Ownership: it keeps nothing. Threads: one call at a time, and as its device.
verbcore_result verbcore_peer_table_connect(struct verbcore_peer_table *table,
                                            uint64_t now,
                                            verbcore_peer_id peer,
                                            struct verbcore_error *error);

// Ends the connection or the attempts, tells the peer, and fails what has not been delivered. The peer stays
// known.
//
// Ownership: it keeps nothing. Threads: one call at a time, and as its device.
verbcore_result verbcore_peer_table_disconnect(struct verbcore_peer_table *table,
                                               uint64_t now,
                                               verbcore_peer_id peer,
                                               struct verbcore_error *error);

// Takes another table's letter. Anything else is refused, and does no harm.
//
// Ownership: it keeps nothing. Threads: one call at a time, and as its device.
verbcore_result verbcore_peer_table_handle(struct verbcore_peer_table *table,
                                           uint64_t now,
                                           const void *letter,
                                           size_t length,
                                           struct verbcore_error *error);

// Does a bounded amount of work. Call it after the device's progress, and after any other call. `deadline`,
// unless it is NULL, gets the time of the next call at the latest.
//
// Ownership: it keeps nothing. Threads: one call at a time, and as its device.
verbcore_result verbcore_peer_table_progress(struct verbcore_peer_table *table,
                                             uint64_t now,
                                             uint64_t *deadline,
                                             struct verbcore_error *error);

// Has every device from `verbcore_soft_open` compute its ICRCs with `crc32`, such as a CRC unit's driver. It
// refuses a function that gets a sample wrong.
//
// Ownership: the function must stay valid for good. Threads: any. The function runs inside the devices' calls.
verbcore_result verbcore_set_crc32(verbcore_crc32 crc32, struct verbcore_error *error);

// The bytes of storage that `verbcore_driver_open` needs, at any alignment.
//
// Ownership: it keeps nothing. Threads: any.
verbcore_result verbcore_driver_storage_size(const struct verbcore_driver *driver,
                                             size_t *size,
                                             struct verbcore_error *error);

// Opens a device on a driver of your own.
//
// Ownership: it copies `driver`. The caller lends the storage and the driver's context until
// `verbcore_device_close`. Threads: any.
verbcore_result verbcore_driver_open(void *storage,
                                     size_t storage_size,
                                     const struct verbcore_driver *driver,
                                     struct verbcore_device **device,
                                     struct verbcore_error *error);

// The bytes of storage that `verbcore_soft_open` needs, at any alignment.
//
// Ownership: it keeps nothing. Threads: any.
verbcore_result verbcore_soft_storage_size(const struct verbcore_soft_config *config,
                                           size_t *size,
                                           struct verbcore_error *error);

// Opens the software RoCEv2 device on an Ethernet driver. Packets move in `verbcore_device_progress`.
//
// Ownership: it copies `config`. The caller lends the storage and the link's context until
// `verbcore_device_close`. Threads: any.
verbcore_result verbcore_soft_open(void *storage,
                                   size_t storage_size,
                                   const struct verbcore_soft_config *config,
                                   struct verbcore_device **device,
                                   struct verbcore_error *error);

// Gives a device from `verbcore_soft_open` these addresses in place of those that it has: none, one, or one of each
// IP family. `gateway` may be NULL. It is cheap if nothing changes.
//
// A change raises `VERBCORE_EVENT_GID_CHANGED`. Each connected queue pair whose address has gone goes to ERR, with
// `VERBCORE_EVENT_QP_FATAL`. Sends on such an address handle, and a connection manager's connections from that
// address, fail with `VERBCORE_ERROR_NO_PATH`.
//
// Ownership: it keeps nothing. Threads: as the device, so not from a link's callback.
verbcore_result verbcore_soft_set_addresses(struct verbcore_device *device,
                                            const struct verbcore_cidr *addresses,
                                            size_t count,
                                            const struct verbcore_gid *gateway,
                                            struct verbcore_error *error);

// The bytes of storage that `verbcore_team_open` needs on this device, at any alignment.
//
// Ownership: it keeps nothing. Threads: as the device.
verbcore_result verbcore_team_storage_size(struct verbcore_device *device,
                                           const struct verbcore_team_config *config,
                                           size_t *size,
                                           struct verbcore_error *error);

// Opens a team, with a queue pair and a region for each neighbour.
//
// Ownership: it copies `config`. The caller lends the storage until `verbcore_team_close`. Threads: as the device.
verbcore_result verbcore_team_open(void *storage,
                                   size_t storage_size,
                                   struct verbcore_device *device,
                                   const struct verbcore_team_config *config,
                                   struct verbcore_team **team,
                                   struct verbcore_error *error);

// Writes the `VERBCORE_OFFER_SIZE` bytes that `rank` must accept. It returns `VERBCORE_NOTHING` if that is no
// neighbour, or the team has started.
//
// Ownership: it keeps nothing. Threads: one call at a time, and as its device.
verbcore_result verbcore_team_offer(struct verbcore_team *team,
                                    uint32_t rank,
                                    uint8_t *offer,
                                    struct verbcore_error *error);

// Connects to the neighbour that wrote these `VERBCORE_OFFER_SIZE` bytes, unless its settings disagree.
//
// Ownership: it keeps nothing. Threads: one call at a time, and as its device.
verbcore_result verbcore_team_accept(struct verbcore_team *team, const uint8_t *offer, struct verbcore_error *error);

// Starts the team. Every neighbour must have accepted this rank's offer by now.
//
// Ownership: it keeps nothing. Threads: one call at a time, and as its device.
verbcore_result verbcore_team_start(struct verbcore_team *team, uint64_t now, struct verbcore_error *error);

// Begins an operation. If it is refused, for its arguments or because the team has not started or another is running,
// that ends the team on every rank. Go on calling `verbcore_team_progress`, which tells them.
//
// Ownership: it copies the counts. The caller lends the buffers until `verbcore_team_progress` returns `VERBCORE_OK` or
// `VERBCORE_ERROR_DISCONNECTED`, or the rank leaves or closes. Threads: one call at a time, and as its device.
verbcore_result verbcore_team_begin(struct verbcore_team *team,
                                    const struct verbcore_collective *collective,
                                    struct verbcore_error *error);

// Does a bounded amount of work. It returns `VERBCORE_NOTHING` while an operation or the leaving goes on,
// `VERBCORE_OK` when none does, and `VERBCORE_END` when the rank has left. A failure on any rank is
// `VERBCORE_ERROR_DISCONNECTED`, with the first cause. Go on for a moment then, so that the neighbours hear of it.
//
// `deadline`, unless it is NULL, gets the time of the next call at the latest, even with that error.
//
// Ownership: it keeps nothing. Threads: one call at a time, and as its device.
verbcore_result verbcore_team_progress(struct verbcore_team *team,
                                       uint64_t now,
                                       uint64_t *deadline,
                                       struct verbcore_error *error);

// Says that this rank begins no more operations. If one is running, that ends the team on every rank.
//
// Ownership: the caller has that operation's buffers back. Threads: one call at a time, and as its device.
verbcore_result verbcore_team_leave(struct verbcore_team *team, struct verbcore_error *error);

// Closes a team without a word to any rank. Leave first, or they take this one for dead.
//
// Ownership: if it succeeds, the caller has the storage back. Threads: one call at a time, and as its device.
verbcore_result verbcore_team_close(struct verbcore_team *team, struct verbcore_error *error);

// Creates an address handle.
//
// Ownership: the device owns it until it is destroyed. Threads: as the device.
verbcore_result verbcore_ah_create(struct verbcore_device *device,
                                   struct verbcore_pd pd,
                                   const struct verbcore_path *path,
                                   struct verbcore_ah *ah,
                                   struct verbcore_error *error);

// Destroys an address handle. Wait for the sends that name it to complete first.
//
// Ownership: the handle is stale afterwards. Threads: as the device.
verbcore_result verbcore_ah_destroy(struct verbcore_device *device,
                                    struct verbcore_ah ah,
                                    struct verbcore_error *error);

// Describes an RC or UC queue pair that will send from `source` on `port`. Draw `psn` at random.
//
// Ownership: it keeps nothing. Threads: as the device.
verbcore_result verbcore_qp_describe(struct verbcore_device *device,
                                     struct verbcore_qp qp,
                                     uint8_t port,
                                     const struct verbcore_gid_slot *source,
                                     uint32_t psn,
                                     const struct verbcore_connect_options *options,
                                     struct verbcore_endpoint *endpoint,
                                     struct verbcore_error *error);

// Walks a queue pair from RESET, or from INIT with its receives posted, to RTS. Send only when the peer has
// done the same. If a step fails, the queue pair stays where it got to.
//
// Ownership: it keeps nothing. Threads: as the device.
verbcore_result verbcore_qp_connect(struct verbcore_device *device,
                                    struct verbcore_qp qp,
                                    const struct verbcore_endpoint *local,
                                    const struct verbcore_endpoint *peer,
                                    const struct verbcore_connect_options *options,
                                    struct verbcore_error *error);

// Creates a completion queue that holds at least `depth` completions.
//
// Ownership: the device owns it until it is destroyed. Threads: as the device.
verbcore_result verbcore_cq_create(struct verbcore_device *device,
                                   uint32_t depth,
                                   struct verbcore_cq *cq,
                                   struct verbcore_error *error);

// Destroys a completion queue that no queue pair uses, with what it holds.
//
// Ownership: the handle is stale afterwards. Threads: as the device.
verbcore_result verbcore_cq_destroy(struct verbcore_device *device,
                                    struct verbcore_cq cq,
                                    struct verbcore_error *error);

// Moves the oldest completions into `completions`. `count` gets how many, which may be 0.
//
// Ownership: it keeps nothing. Threads: as the device.
verbcore_result verbcore_cq_poll(struct verbcore_device *device,
                                 struct verbcore_cq cq,
                                 struct verbcore_completion *completions,
                                 size_t capacity,
                                 size_t *count,
                                 struct verbcore_error *error);

// Asks for one `VERBCORE_EVENT_COMPLETION`: for the next completion, or with `solicited_only` for the next
// that failed or was solicited. Those already queued raise none, so poll afterwards.
//
// Ownership: it keeps nothing. Threads: as the device.
verbcore_result verbcore_cq_arm(struct verbcore_device *device,
                                struct verbcore_cq cq,
                                bool solicited_only,
                                struct verbcore_error *error);

// Turns a completion's status into a result. A failure is `VERBCORE_ERROR_DEVICE`, with its cause and its cure
// in `error`.
//
// Ownership: it keeps nothing. Threads: any.
verbcore_result verbcore_status_check(uint8_t status, struct verbcore_error *error);

// Registers memory. `access` has `VERBCORE_ACCESS_*` bits.
//
// The program may touch a byte directly while no request and no peer uses it. `verbcore_mr_read` and
// `verbcore_mr_write` also work where the hardware's DMA does not see the cache.
//
// Ownership: the caller lends the memory until it is deregistered or the device is closed. Threads: as the
// device.
verbcore_result verbcore_mr_register(struct verbcore_device *device,
                                     struct verbcore_pd pd,
                                     void *start,
                                     size_t length,
                                     uint32_t access,
                                     struct verbcore_mr *mr,
                                     struct verbcore_error *error);

// Registers what `spec` describes. A device refuses what its `region_features` lack.
//
// Ownership: as `verbcore_mr_register`. Threads: as the device.
verbcore_result verbcore_mr_register_with(struct verbcore_device *device,
                                          struct verbcore_pd pd,
                                          const struct verbcore_mr_spec *spec,
                                          struct verbcore_mr *mr,
                                          struct verbcore_error *error);

// Ends a registration. Requests that still name the region fail, or on a NIC this is refused.
//
// Ownership: the caller has the memory back. Threads: as the device.
verbcore_result verbcore_mr_deregister(struct verbcore_device *device,
                                       struct verbcore_mr mr,
                                       struct verbcore_error *error);

// What a peer calls the region's first byte. Give this to the peer.
//
// Ownership: it keeps nothing. Threads: as the device.
verbcore_result verbcore_mr_remote(struct verbcore_device *device,
                                   struct verbcore_mr mr,
                                   struct verbcore_remote *remote,
                                   struct verbcore_error *error);

// Copies bytes out of a region.
//
// Ownership: it keeps nothing. Threads: as the device.
verbcore_result verbcore_mr_read(struct verbcore_device *device,
                                 struct verbcore_mr mr,
                                 size_t offset,
                                 void *into,
                                 size_t length,
                                 struct verbcore_error *error);

// Copies bytes into a region.
//
// Ownership: it keeps nothing. Threads: as the device.
verbcore_result verbcore_mr_write(struct verbcore_device *device,
                                  struct verbcore_mr mr,
                                  size_t offset,
                                  const void *from,
                                  size_t length,
                                  struct verbcore_error *error);

// Copies bytes from one region to another. They land in ascending order. Ranges that overlap are copied as by
// `memmove`.
//
// Ownership: it keeps nothing. Threads: as the device.
verbcore_result verbcore_mr_copy(struct verbcore_device *device,
                                 struct verbcore_mr from,
                                 size_t from_offset,
                                 struct verbcore_mr to,
                                 size_t to_offset,
                                 uint32_t length,
                                 struct verbcore_error *error);

// Creates a protection domain.
//
// Ownership: the device owns it until it is destroyed. Threads: as the device.
verbcore_result verbcore_pd_create(struct verbcore_device *device,
                                   struct verbcore_pd *pd,
                                   struct verbcore_error *error);

// Destroys a protection domain that holds no other object.
//
// Ownership: the handle is stale afterwards. Threads: as the device.
verbcore_result verbcore_pd_destroy(struct verbcore_device *device,
                                    struct verbcore_pd pd,
                                    struct verbcore_error *error);

// Posts sends, in order. `posted`, unless it is NULL, gets how many will run, even after an error.
//
// Ownership: it copies the requests, and uses their regions' bytes until they complete. Threads: as the
// device.
verbcore_result verbcore_qp_post_send(struct verbcore_device *device,
                                      struct verbcore_qp qp,
                                      const struct verbcore_send *requests,
                                      size_t count,
                                      size_t *posted,
                                      struct verbcore_error *error);

// Posts receives, in order. `posted`, unless it is NULL, gets how many will run, even after an error.
//
// Ownership: it copies the requests, and uses their regions' bytes until they complete. Threads: as the
// device.
verbcore_result verbcore_qp_post_recv(struct verbcore_device *device,
                                      struct verbcore_qp qp,
                                      const struct verbcore_recv *requests,
                                      size_t count,
                                      size_t *posted,
                                      struct verbcore_error *error);

// Posts receives to a shared queue, in order. `posted`, unless it is NULL, gets how many will run, even after
// an error.
//
// Ownership: it copies the requests, and uses their regions' bytes until they complete. Threads: as the
// device.
verbcore_result verbcore_srq_post_recv(struct verbcore_device *device,
                                       struct verbcore_srq srq,
                                       const struct verbcore_recv *requests,
                                       size_t count,
                                       size_t *posted,
                                       struct verbcore_error *error);

// Creates a queue pair in RESET.
//
// Ownership: the device owns it until it is destroyed. Threads: as the device.
verbcore_result verbcore_qp_create(struct verbcore_device *device,
                                   const struct verbcore_qp_spec *spec,
                                   struct verbcore_qp *qp,
                                   struct verbcore_error *error);

// Destroys a queue pair in any state. Its requests do not complete.
//
// Ownership: the handle is stale afterwards. Threads: as the device.
verbcore_result verbcore_qp_destroy(struct verbcore_device *device,
                                    struct verbcore_qp qp,
                                    struct verbcore_error *error);

// Takes one step of the state machine. A refusal names the missing and the forbidden attributes.
//
// Ownership: it keeps nothing. Threads: as the device.
verbcore_result verbcore_qp_modify(struct verbcore_device *device,
                                   struct verbcore_qp qp,
                                   const struct verbcore_qp_attrs *attrs,
                                   struct verbcore_error *error);

// How a queue pair is doing, as far as its device knows.
//
// Ownership: it keeps nothing. Threads: as the device.
verbcore_result verbcore_qp_statistics(struct verbcore_device *device,
                                       struct verbcore_qp qp,
                                       struct verbcore_statistics *statistics,
                                       struct verbcore_error *error);

// A queue pair's number and state.
//
// Ownership: it keeps nothing. Threads: as the device.
verbcore_result verbcore_qp_query(struct verbcore_device *device,
                                  struct verbcore_qp qp,
                                  struct verbcore_qp_info *info,
                                  struct verbcore_error *error);

// The state machine alone, with no device: checks a step from the state `from`. `to`, unless it is NULL, gets
// the state that it leads to.
//
// Ownership: it keeps nothing. Threads: any.
verbcore_result verbcore_qp_check(uint32_t transport,
                                  uint32_t from,
                                  const struct verbcore_qp_attrs *attrs,
                                  uint32_t *to,
                                  struct verbcore_error *error);

// Creates a shared receive queue.
//
// Ownership: the device owns it until it is destroyed. Threads: as the device.
verbcore_result verbcore_srq_create(struct verbcore_device *device,
                                    const struct verbcore_srq_spec *spec,
                                    struct verbcore_srq *srq,
                                    struct verbcore_error *error);

// Destroys a shared receive queue that no queue pair uses. Its receives do not complete.
//
// Ownership: the handle is stale afterwards. Threads: as the device.
verbcore_result verbcore_srq_destroy(struct verbcore_device *device,
                                     struct verbcore_srq srq,
                                     struct verbcore_error *error);

// Asks for one `VERBCORE_EVENT_SRQ_LIMIT` when a message leaves fewer than `limit` receives.
//
// Ownership: it keeps nothing. Threads: as the device.
verbcore_result verbcore_srq_arm(struct verbcore_device *device,
                                 struct verbcore_srq srq,
                                 uint32_t limit,
                                 struct verbcore_error *error);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* VERBCORE_H */
