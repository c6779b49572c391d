//! The transition table, as Linux enforces it.

use core::fmt;

use super::{AttrMask, QpAttrs, QpState};
use crate::types::Transport;

/// What is wrong with a transition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Refusal {
    /// No attributes lead from the one state to the other.
    Illegal,
    /// The transition exists, but needs other attributes.
    Attributes {
        /// Those that it requires and did not get.
        missing: AttrMask,
        /// Those that it got and does not allow.
        forbidden: AttrMask,
    },
    /// The caller believed the queue pair to be in this other state.
    WrongCurrentState(QpState),
}

/// A refused transition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct TransitionError {
    /// The kind of queue pair.
    pub transport: Transport,
    /// The state that it is still in.
    pub from: QpState,
    /// The state that was asked for.
    pub to: QpState,
    /// What is wrong.
    pub refusal: Refusal,
}

/// Checks one step of a queue pair in state `from`, and returns the state that it leads to.
pub fn check(transport: Transport, from: QpState, attrs: &QpAttrs) -> Result<QpState, TransitionError> {
    let to = attrs.state.unwrap_or(from);
    let refuse = |refusal| Err(TransitionError { transport, from, to, refusal });
    let Some((required, optional)) = rule(transport, from, to) else { return refuse(Refusal::Illegal) };
    let given = attrs.mask() - AttrMask::STATE;
    let (missing, forbidden) = (required - given, given - required - optional);
    if !(missing | forbidden).is_empty() {
        return refuse(Refusal::Attributes { missing, forbidden });
    }
    match attrs.current_state {
        Some(believed) if believed != from => refuse(Refusal::WrongCurrentState(believed)),
        _ => Ok(to),
    }
}

/// The required and the optional attributes of a transition, if it exists.
fn rule(transport: Transport, from: QpState, to: QpState) -> Option<(AttrMask, AttrMask)> {
    use QpState::*;
    use Transport::*;
    macro_rules! set {
        ($($name:ident)*) => { AttrMask::empty()$(.union(AttrMask::$name))* };
    }
    let in_init = match transport {
        Rc | Uc => set!(PKEY_INDEX PORT ACCESS_FLAGS),
        Ud => set!(PKEY_INDEX PORT QKEY),
    };
    let into_rts = match transport {
        Rc => set!(CUR_STATE ALT_PATH ACCESS_FLAGS MIN_RNR_TIMER PATH_MIG_STATE),
        Uc => set!(CUR_STATE ALT_PATH ACCESS_FLAGS PATH_MIG_STATE),
        Ud => set!(CUR_STATE QKEY),
    };
    Some(match (from, to, transport) {
        (Reset, Error, _) => return None,
        (_, Reset | Error, _) => (set!(), set!()),
        (Reset, Init, _) => (in_init, set!()),
        (Init, Init, _) => (set!(), in_init),
        (Init, Rtr, Rc) => {
            (set!(AV PATH_MTU DEST_QPN RQ_PSN MAX_DEST_RD_ATOMIC MIN_RNR_TIMER), set!(ALT_PATH ACCESS_FLAGS PKEY_INDEX))
        }
        (Init, Rtr, Uc) => (set!(AV PATH_MTU DEST_QPN RQ_PSN), set!(ALT_PATH ACCESS_FLAGS PKEY_INDEX)),
        (Init, Rtr, Ud) | (Sqd, Sqd, Ud) => (set!(), set!(PKEY_INDEX QKEY)),
        (Rtr, Rts, Rc) => (set!(SQ_PSN TIMEOUT RETRY_CNT RNR_RETRY MAX_QP_RD_ATOMIC), into_rts),
        (Rtr, Rts, Uc | Ud) => (set!(SQ_PSN), into_rts),
        (Rts | Sqd, Rts, _) => (set!(), into_rts),
        (Rts, Sqd, _) => (set!(), set!(EN_SQD_ASYNC_NOTIFY)),
        (Sqd, Sqd, Rc) => (
            set!(),
            set!(PORT AV TIMEOUT RETRY_CNT RNR_RETRY MAX_QP_RD_ATOMIC MAX_DEST_RD_ATOMIC ALT_PATH ACCESS_FLAGS
                PKEY_INDEX MIN_RNR_TIMER PATH_MIG_STATE),
        ),
        (Sqd, Sqd, Uc) => (set!(), set!(AV ALT_PATH ACCESS_FLAGS PKEY_INDEX PATH_MIG_STATE)),
        // RC never reaches SQE, but Linux's table has the row.
        (Sqe, Rts, Rc) => (set!(), set!()),
        (Sqe, Rts, Uc) => (set!(), set!(CUR_STATE ACCESS_FLAGS)),
        (Sqe, Rts, Ud) => (set!(), set!(CUR_STATE QKEY)),
        _ => return None,
    })
}

impl fmt::Display for TransitionError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { transport, from, to, refusal } = *self;
        write!(f, "{transport} {from} to {to} ")?;
        match refusal {
            Refusal::Illegal => {
                write!(f, "is not a transition; from {from} go to")?;
                let mut legal = QpState::ALL.into_iter().filter(|to| rule(transport, from, *to).is_some());
                legal.next().map_or(Ok(()), |first| write!(f, " {first}"))?;
                legal.try_for_each(|state| write!(f, " or {state}"))
            }
            Refusal::Attributes { missing, forbidden } if forbidden.is_empty() => write!(f, "also needs {missing}"),
            Refusal::Attributes { missing, forbidden } if missing.is_empty() => write!(f, "does not allow {forbidden}"),
            Refusal::Attributes { missing, forbidden } => {
                write!(f, "also needs {missing}, and does not allow {forbidden}")
            }
            Refusal::WrongCurrentState(believed) => write!(f, "was asked with CUR_STATE {believed}; query it again"),
        }
    }
}

impl core::error::Error for TransitionError {}
