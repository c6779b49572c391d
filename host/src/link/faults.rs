//! Loses, delays and reorders the packets that come to a software device, so that programs can test their error paths.

use std::collections::BTreeMap;
use std::time::Duration;

use verbcore_core::types::Instant;
use verbcore_core::wire::Datagram;

/// What [`parse_share`] takes.
pub const SHARE_FORMS: &str = "a share from 0 to 1, or a percentage such as 5%";
/// How much longer a reordered packet is held than the others.
const LATE: Duration = Duration::from_millis(1);
/// Beyond this many bytes, packets are lost as in a full queue.
const MOST_HELD: usize = 64 << 20;

/// What happens to the packets that come to a software device. By default nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Faults {
    /// The share that is lost, from 0 to 1. `VERBCORE_LOSS` sets it.
    pub loss: f64,
    /// How long each is held. `VERBCORE_DELAY` sets it.
    pub delay: Duration,
    /// The share that is held 1 ms longer, so that later ones pass it. `VERBCORE_REORDER` sets it.
    pub reorder: f64,
    /// With one seed, the same places in the order of arrival are hit. `VERBCORE_SEED` sets it. By default it is random.
    pub seed: Option<u64>,
}

/// Takes `0.05`, `5%` and `5 %`. A bare number above 1 may or may not be a percentage, and is refused.
pub fn parse_share(text: &str) -> Option<f64> {
    let (number, whole) = text.trim().strip_suffix('%').map_or((text, 1.0), |number| (number, 100.0));
    Some(number.trim().parse::<f64>().ok()? / whole).filter(|share| (0.0..=1.0).contains(share))
}

pub(crate) struct FaultInjector {
    faults: Faults,
    random: fastrand::Rng,
    /// By when they are due, and then by arrival. Each datagram's payload is beside it.
    held: BTreeMap<(Instant, u64), (Datagram<'static>, Vec<u8>)>,
    held_bytes: usize,
    arrivals: u64,
}

impl FaultInjector {
    /// `None` if there is nothing to inject.
    pub fn new(faults: Faults) -> Option<Self> {
        (faults.loss > 0.0 || faults.reorder > 0.0 || !faults.delay.is_zero()).then(|| {
            let seed = faults.seed.unwrap_or_else(|| fastrand::u64(..));
            note!(Info, "faults are injected with the seed {seed}");
            Self { faults, random: fastrand::Rng::with_seed(seed), held: BTreeMap::new(), held_bytes: 0, arrivals: 0 }
        })
    }

    pub fn pass(&mut self, now: Instant, datagram: &Datagram<'_>, deliver: &mut dyn FnMut(&Datagram<'_>)) {
        let (is_lost, is_late) = (self.random.f64() < self.faults.loss, self.random.f64() < self.faults.reorder);
        let delay = self.faults.delay.saturating_add(if is_late { LATE } else { Duration::ZERO });
        if is_lost || self.held_bytes > MOST_HELD {
            return;
        }
        if delay.is_zero() {
            return deliver(datagram);
        }
        let mut headers = Datagram::new(datagram.envelope, &[]);
        headers.header_known = datagram.header_known;
        self.arrivals += 1;
        self.held_bytes += datagram.payload.len() + size_of::<Datagram>();
        self.held.insert((now + delay, self.arrivals), (headers, datagram.payload.to_vec()));
    }

    pub fn release(&mut self, now: Instant, deliver: &mut dyn FnMut(&Datagram<'_>)) {
        while let Some(first) = self.held.first_entry().filter(|first| first.key().0 <= now) {
            let (mut datagram, payload): (Datagram<'_>, _) = first.remove();
            self.held_bytes -= payload.len() + size_of::<Datagram>();
            datagram.payload = &payload;
            deliver(&datagram);
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.held.first_key_value().map(|((due, _), _)| *due)
    }
}

#[cfg(test)]
mod tests {
    use verbcore_core::wire::Envelope;

    use super::*;

    #[test]
    fn takes_shares_as_people_type_them() {
        assert_eq!(["0.25", "25%", " 25 % ", ".25"].map(parse_share), [Some(0.25); 4]);
        assert_eq!(["5", "-1%", "101%", "nan", "0,05", ""].map(parse_share), [None; 6]);
    }

    /// The packets that come out by this many milliseconds, of 1,000 that went in at 0.
    fn survivors(faults: Faults, millis: u64) -> Vec<u16> {
        let (mut injector, mut numbers) = (FaultInjector::new(faults).unwrap(), Vec::new());
        let mut deliver =
            |datagram: &Datagram<'_>| numbers.push(u16::from_be_bytes(datagram.payload.try_into().unwrap()));
        for number in 0..1000u16 {
            let envelope = Envelope::new(Default::default(), Default::default());
            injector.pass(Instant::default(), &Datagram::new(envelope, &number.to_be_bytes()), &mut deliver);
        }
        injector.release(Instant::default() + Duration::from_millis(millis), &mut deliver);
        numbers
    }

    #[test]
    fn a_seed_decides_what_is_lost_and_what_is_late() {
        let lossy = Faults { loss: 0.2, seed: Some(1), ..Faults::default() };
        let left = survivors(lossy, 0);
        assert!((750..850).contains(&left.len()) && left.is_sorted() && left == survivors(lossy, 0));
        assert_ne!(left, survivors(Faults { seed: Some(2), ..lossy }, 0));
        let slow = Faults { loss: 0.0, reorder: 0.2, delay: Duration::from_millis(5), ..lossy };
        let [none, most, all] = [4, 5, 6].map(|millis| survivors(slow, millis));
        assert!(none.is_empty() && (750..850).contains(&most.len()) && all.len() == 1000 && !all.is_sorted());
    }
}
