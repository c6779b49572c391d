//! What a refused transition tells its caller.

use verbcore_core::qp::QpState::{self, *};
use verbcore_core::qp::check;
use verbcore_core::types::Transport::{self, *};

use super::attrs::step;

fn message(transport: Transport, from: QpState, to: QpState, names: &[&str]) -> String {
    check(transport, from, &step(from, to, names)).unwrap_err().to_string()
}

#[test]
fn missing_and_forbidden_attributes_are_named() {
    assert_eq!(message(Rc, Reset, Init, &["PORT"]), "RC RESET to INIT also needs ACCESS_FLAGS | PKEY_INDEX");
    assert_eq!(
        message(Uc, Rtr, Rts, &["SQ_PSN", "TIMEOUT", "RETRY_CNT"]),
        "UC RTR to RTS does not allow TIMEOUT | RETRY_CNT"
    );
    assert_eq!(
        message(Ud, Reset, Init, &["PORT", "PKEY_INDEX", "ACCESS_FLAGS"]),
        "UD RESET to INIT also needs QKEY, and does not allow ACCESS_FLAGS"
    );
}

#[test]
fn an_illegal_transition_lists_the_legal_ones() {
    assert_eq!(message(Rc, Reset, Rts, &[]), "RC RESET to RTS is not a transition; from RESET go to RESET or INIT");
    assert_eq!(message(Ud, Rtr, Rtr, &[]), "UD RTR to RTR is not a transition; from RTR go to RESET or RTS or ERR");
}

#[test]
fn a_wrong_current_state_is_shown_beside_the_real_one() {
    let error = check(Uc, Sqe, &step(Sqd, Rts, &["CUR_STATE"])).unwrap_err();
    assert_eq!(error.to_string(), "UC SQE to RTS was asked with CUR_STATE SQD; query it again");
}
