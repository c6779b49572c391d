//! The transition table of Linux's verbs layer, written out again so that it can judge the core's.

use std::sync::LazyLock;

use verbcore_core::qp::{AttrMask, QpState};
use verbcore_core::types::Transport;

/// From, to, transports, required attributes, optional attributes.
const ROWS: &str = "\
    RESET INIT RTR RTS SQD SQE ERR | RESET | RC UC UD | |
    INIT RTR RTS SQD SQE ERR | ERR | RC UC UD | |
    RESET | INIT | RC UC | PKEY_INDEX PORT ACCESS_FLAGS |
    RESET | INIT | UD | PKEY_INDEX PORT QKEY |
    INIT | INIT | RC UC | | PKEY_INDEX PORT ACCESS_FLAGS
    INIT | INIT | UD | | PKEY_INDEX PORT QKEY
    INIT | RTR | RC | AV PATH_MTU DEST_QPN RQ_PSN MAX_DEST_RD_ATOMIC MIN_RNR_TIMER | ALT_PATH ACCESS_FLAGS PKEY_INDEX
    INIT | RTR | UC | AV PATH_MTU DEST_QPN RQ_PSN | ALT_PATH ACCESS_FLAGS PKEY_INDEX
    INIT | RTR | UD | | PKEY_INDEX QKEY
    RTR | RTS | RC | SQ_PSN TIMEOUT RETRY_CNT RNR_RETRY MAX_QP_RD_ATOMIC \
        | CUR_STATE ALT_PATH ACCESS_FLAGS MIN_RNR_TIMER PATH_MIG_STATE
    RTR | RTS | UC | SQ_PSN | CUR_STATE ALT_PATH ACCESS_FLAGS PATH_MIG_STATE
    RTR | RTS | UD | SQ_PSN | CUR_STATE QKEY
    RTS SQD | RTS | RC | | CUR_STATE ALT_PATH ACCESS_FLAGS MIN_RNR_TIMER PATH_MIG_STATE
    RTS SQD | RTS | UC | | CUR_STATE ALT_PATH ACCESS_FLAGS PATH_MIG_STATE
    RTS SQD SQE | RTS | UD | | CUR_STATE QKEY
    SQE | RTS | UC | | CUR_STATE ACCESS_FLAGS
    RTS | SQD | RC UC UD | | EN_SQD_ASYNC_NOTIFY
    SQD | SQD | RC | | PORT AV TIMEOUT RETRY_CNT RNR_RETRY MAX_QP_RD_ATOMIC MAX_DEST_RD_ATOMIC ALT_PATH \
        ACCESS_FLAGS PKEY_INDEX MIN_RNR_TIMER PATH_MIG_STATE
    SQD | SQD | UC | | AV ALT_PATH ACCESS_FLAGS PKEY_INDEX PATH_MIG_STATE
    SQD | SQD | UD | | PKEY_INDEX QKEY";

#[derive(Clone, Copy)]
pub(super) struct Rule {
    pub required: AttrMask,
    optional: AttrMask,
}

impl Rule {
    pub fn missing(self, given: AttrMask) -> AttrMask {
        self.required - given
    }

    pub fn forbidden(self, given: AttrMask) -> AttrMask {
        given - self.required - self.optional
    }
}

type Transition = (Transport, QpState, QpState);

/// `None` if there is no such transition.
pub(super) fn rule(transport: Transport, from: QpState, to: QpState) -> Option<Rule> {
    static RULES: LazyLock<Vec<(Transition, Rule)>> = LazyLock::new(|| ROWS.lines().flat_map(parse_row).collect());
    RULES.iter().find(|(transition, _)| *transition == (transport, from, to)).map(|(_, rule)| *rule)
}

fn parse_row(row: &str) -> Vec<(Transition, Rule)> {
    let cells: Vec<Vec<_>> = row.split('|').map(|cell| cell.split_whitespace().collect()).collect();
    let lists = |column: usize, name: String| cells[column].contains(&name.as_str());
    let mask =
        |column: usize| cells[column].iter().map(|name| AttrMask::from_name(name).expect("an attribute")).collect();
    let states = |column| QpState::ALL.into_iter().filter(move |state| lists(column, state.to_string()));
    let transports =
        [Transport::Rc, Transport::Uc, Transport::Ud].into_iter().filter(|name| lists(2, name.to_string()));
    let transitions =
        transports.flat_map(|transport| states(0).flat_map(move |from| states(1).map(move |to| (transport, from, to))));
    transitions.map(|transition| (transition, Rule { required: mask(3), optional: mask(4) })).collect()
}
