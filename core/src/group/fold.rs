//! Combines incoming bytes with those that a rank already has.

use super::buffers::{Area, Buffers, Place};
use super::integer_average::overflows;
use super::reduce::{Operands, combine, divide};
use super::widened::{BATCH, Batch};
use super::{DataType, Reduction};

/// What incoming bytes are combined with.
#[derive(Clone, Copy, Debug)]
pub(super) struct Fold {
    /// In this order. Either may be the target itself. If the second is, the first is a relay, and is used up.
    /// With neither, 16-bit floats are only widened.
    pub first: Option<Place>,
    pub second: Option<Place>,
    /// How many ranks' inputs the incoming bytes hold, how many `first` does, and how many the result does.
    pub ranks: [usize; 3],
}

/// What all of an operation's folds have in common.
#[derive(Clone, Copy)]
pub(super) struct Rule {
    pub data_type: DataType,
    pub reduction: Reduction,
    /// That of the group.
    pub size: usize,
}

impl Rule {
    /// What a 16-bit partial sum for an average has been divided by. A power of two changes no digit, and keeps it finite.
    fn scale(self, ranks: usize) -> usize {
        if ranks == self.size { ranks } else { ranks.next_power_of_two() }
    }
}

impl Fold {
    /// `bytes` are this far into their transfer, which goes to `target`. Returns false if an average's sum overflows.
    #[inline]
    #[must_use]
    pub fn apply(&self, rule: Rule, buffers: &mut Buffers<'_>, target: Place, at: usize, bytes: &[u8]) -> bool {
        let Rule { data_type, reduction, size } = rule;
        let needs_widening = |first: &Place| {
            let is_one_rounding = self.second.is_none() && ![first.area, target.area].contains(&Area::WideRelay);
            reduction.widens(data_type) && (reduction == Reduction::Average || !is_one_rounding)
        };
        let Some(first) = self.first.filter(|first| !needs_widening(first)) else {
            self.apply_widened(rule, buffers, target, at, bytes);
            return true;
        };
        let (target, first, second) = (target.plus(at), first.plus(at), self.second.map(|it| it.plus(at)));
        let (sum, last) = if second == Some(target) { (first, Some(first)) } else { (target, second) };
        let (length, is_average) = (bytes.len(), reduction == Reduction::Average);
        if is_average && overflows(data_type, buffers.get(first, length), bytes) {
            return false;
        }
        if sum == first {
            combine(data_type, reduction, buffers.get_mut(sum, length), Operands::With(bytes));
        } else {
            let (into, first) = buffers.pair((sum, length), (first, length));
            combine(data_type, reduction, into, Operands::Both(first, bytes));
        }
        if let Some(last) = last {
            let (into, last) = buffers.pair((target, length), (last, length));
            if is_average && overflows(data_type, into, last) {
                return false;
            }
            combine(data_type, reduction, into, Operands::With(last));
        }
        if is_average && self.ranks[2] == size {
            divide(data_type, buffers.get_mut(target, length), size);
        }
        true
    }

    fn apply_widened(&self, rule: Rule, buffers: &mut Buffers<'_>, target: Place, at: usize, bytes: &[u8]) {
        let (mut result, mut next) = (Batch::new(rule.data_type), Batch::new(rule.data_type));
        let is_average = rule.reduction == Reduction::Average;
        let [incoming, first, all] = self.ranks.map(|ranks| if is_average { rule.scale(ranks) } else { 1 });
        for (bytes, at) in bytes.chunks(2 * BATCH).zip((at..).step_by(2 * BATCH)) {
            result.load(bytes);
            result.multiply(incoming);
            // The first two operands can be exchanged.
            for (place, scale) in self.first.zip(Some(first)).into_iter().chain(self.second.zip(Some(1))) {
                let own = buffers.get(place.plus(at), bytes.len());
                if place.area == Area::WideRelay {
                    next.load_wide(own);
                } else {
                    next.load(own);
                    next.multiply(scale);
                }
                result.combine(rule.reduction, &next);
            }
            let into = buffers.get_mut(target.plus(at), bytes.len());
            if target.area == Area::WideRelay {
                result.store_wide(into);
                continue;
            }
            if is_average {
                result.divide(all);
            }
            result.store(into);
        }
    }
}
