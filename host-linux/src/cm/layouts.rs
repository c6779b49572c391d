//! Compares our C layouts and constants with those that rdma-sys has from the system's headers.

use std::mem::offset_of;

use rdma_sys as theirs;

use super::sys as ours;

macro_rules! same_offsets {
    ($name:ident: $($field:ident $(= $their_name:ident)?)*) => {
        // The pattern does not compile if a field is left out.
        let _ = |ours::$name { $($field: _),* }| ();
        $(same_offsets!(@one $name, $field, $($their_name)? $field);)*
        assert!(size_of::<ours::$name>() <= size_of::<theirs::$name>(), stringify!($name));
    };
    (@one $name:ident, $field:ident, $their_name:ident $($unused:ident)?) => {
        assert_eq!(offset_of!(ours::$name, $field), offset_of!(theirs::$name, $their_name), stringify!($name.$field));
    };
}

#[test]
fn the_structs_agree() {
    same_offsets!(rdma_event_channel: fd);
    same_offsets!(rdma_cm_id: verbs channel context qp route ps port_num);
    same_offsets!(rdma_route: addr path_rec num_paths);
    same_offsets!(rdma_addr: src = src_addr_union dst = dst_addr_union addr);
    same_offsets!(rdma_ib_addr: sgid dgid pkey);
    same_offsets!(rdma_cm_event: id listen_id event status param);
    same_offsets!(rdma_conn_param: private_data private_data_len responder_resources initiator_depth flow_control
        retry_count rnr_retry_count srq qp_num);
    assert_eq!(size_of::<ours::rdma_conn_param>(), size_of::<theirs::rdma_conn_param>());
}

#[test]
fn the_constants_agree() {
    macro_rules! same_events {
        ($($name:ident)*) => { $(assert_eq!(ours::$name, theirs::rdma_cm_event_type::$name, stringify!($name));)* };
    }
    same_events!(RDMA_CM_EVENT_ADDR_RESOLVED RDMA_CM_EVENT_ADDR_ERROR RDMA_CM_EVENT_ROUTE_RESOLVED
        RDMA_CM_EVENT_ROUTE_ERROR RDMA_CM_EVENT_CONNECT_REQUEST RDMA_CM_EVENT_CONNECT_RESPONSE
        RDMA_CM_EVENT_CONNECT_ERROR RDMA_CM_EVENT_UNREACHABLE RDMA_CM_EVENT_REJECTED RDMA_CM_EVENT_ESTABLISHED
        RDMA_CM_EVENT_DISCONNECTED RDMA_CM_EVENT_DEVICE_REMOVAL);
    assert_eq!(ours::RDMA_PS_TCP, theirs::rdma_port_space::RDMA_PS_TCP);
}
