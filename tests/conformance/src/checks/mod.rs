//! The checks, by subject.

mod access;
mod atomics;
mod datagrams;
mod deregistration;
mod events;
mod failures;
mod flush;
mod limits;
mod mistakes;
mod objects;
mod rdma;
mod regions;
mod send;
mod sequence;
mod shared;
mod timers;
mod transitions;

use verbcore_core::types::Transport;
use verbcore_core::verbs::Features;

use crate::rig::Rig;
use crate::verdict::Verdict;

/// What a check runs on. It is the first part of the check's name.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Scope {
    /// The transport does not matter, so it is the first that both ends have.
    Device,
    Rc,
    Uc,
    Ud,
}

const DEVICE: &[Scope] = &[Scope::Device];
const RC: &[Scope] = &[Scope::Rc];
const UC: &[Scope] = &[Scope::Uc];
const UD: &[Scope] = &[Scope::Ud];
const CONNECTED: &[Scope] = &[Scope::Rc, Scope::Uc];
const UNRELIABLE: &[Scope] = &[Scope::Uc, Scope::Ud];
const EACH: &[Scope] = &[Scope::Rc, Scope::Uc, Scope::Ud];

impl Scope {
    pub const fn name(self) -> &'static str {
        match self {
            Self::Device => "device",
            Self::Rc => "rc",
            Self::Uc => "uc",
            Self::Ud => "ud",
        }
    }

    pub fn transport(self, common: Features) -> (Transport, Features) {
        match self {
            Self::Device => {
                let mut each = EACH.iter().map(|scope| scope.transport(common));
                each.find(|(_, feature)| common.contains(*feature)).unwrap_or(Self::Rc.transport(common))
            }
            Self::Rc => (Transport::Rc, Features::RC),
            Self::Uc => (Transport::Uc, Features::UC),
            Self::Ud => (Transport::Ud, Features::UD),
        }
    }
}

pub(crate) struct Check {
    pub name: &'static str,
    scopes: &'static [Scope],
    /// What both ends need, apart from the transport.
    pub needs: Features,
    pub run: fn(&mut Rig<'_, '_>) -> Verdict,
}

impl Check {
    const fn new(name: &'static str, scopes: &'static [Scope], run: fn(&mut Rig<'_, '_>) -> Verdict) -> Self {
        Self { name, scopes, needs: Features::empty(), run }
    }

    const fn needs(self, features: Features) -> Self {
        Self { needs: self.needs.union(features), ..self }
    }
}

/// Simple subjects come first, so that the first failure is the nearest to its cause.
const SUBJECTS: &[&[Check]] = &[
    objects::CHECKS,
    transitions::CHECKS,
    send::CHECKS,
    rdma::CHECKS,
    atomics::CHECKS,
    regions::CHECKS,
    datagrams::CHECKS,
    shared::CHECKS,
    events::CHECKS,
    limits::CHECKS,
    mistakes::CHECKS,
    access::CHECKS,
    deregistration::CHECKS,
    failures::CHECKS,
    timers::CHECKS,
    sequence::CHECKS,
    flush::CHECKS,
];

pub(crate) fn all() -> impl Iterator<Item = (Scope, &'static Check)> {
    SUBJECTS.iter().copied().flatten().flat_map(|check| check.scopes.iter().map(move |scope| (*scope, check)))
}
