//! What a program must not do, and the record of who did.

use std::fmt;

macro_rules! rules {
    ($($rule:ident: $text:literal,)*) => {
        /// A limit of Apple's library, or something that no report shows to be safe.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        #[non_exhaustive]
        pub enum Rule {
            $(#[doc = $text] $rule,)*
        }

        impl Rule {
            /// Every rule.
            pub const ALL: &[Self] = &[$(Self::$rule),*];
        }

        impl fmt::Display for Rule {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(match self { $(Self::$rule => $text,)* })
            }
        }
    };
}

rules! {
    LiveObjects: "A call may name only objects that exist, on one device.",
    OneContext: "A process opens each device once at a time.",
    OneDomain: "A process allocates one protection domain on each device, ever.",
    QpLimit: "A device has 10 queue pairs, and 3 on macOS 27.",
    CqLimit: "A device has 11 completion queues.",
    RegionLimit: "A device has 100 regions.",
    RegionAlignment: "A region starts at a multiple of 16 KiB.",
    RegionBoundary: "A region does not cross a multiple of 4 GiB.",
    RegionAccess: "A region's access flags are 1 or 7.",
    UcOnly: "A queue pair is UC, with no shared receive queue.",
    Depth: "A queue holds at most 4,095 frames, and a completion queue 4,096 entries.",
    ExactSteps: "A queue pair takes the steps to INIT, RTR and RTS, each with exactly its attributes.",
    NoErrorState: "A queue pair is never moved to ERR.",
    OneRtr: "RTR is tried once on a queue pair.",
    SourceSlot: "The source's GID index names a slot that is filled.",
    PeerGid: "The peer's GID is not empty.",
    PostInRts: "Requests are posted only in RTS.",
    OneRequest: "A post has one request, and a place for the refused one.",
    OneEntry: "A request has one scatter entry.",
    PlainSend: "A send is a SEND, with no immediate or inline data.",
    Signalled: "Every send is signalled.",
    NotEmpty: "A request has at least one byte.",
    InsideRegion: "An entry lies inside the region of its key.",
    FrameCount: "The requests in a queue take no more frames than it was granted.",
    EqualFrames: "A send and its receive span the same number of frames.",
    StableBytes: "A send's bytes stay the same until its completion is polled.",
    CqOverflow: "A completion queue holds all that has completed on it.",
    NoPostDuringChange: "Nothing is posted on a device while one of its queue pairs is created, modified or destroyed.",
    TeardownOrder: "A queue pair goes before its regions and queues, those before the domain, and that before the context.",
    Unproven: "Events, extended calls and queries of a queue pair's state are not known to work.",
}

/// A rule that a process broke. The call was refused, where it could be.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Violation {
    /// Which rule.
    pub rule: Rule,
    /// Which Mac, process and call.
    pub place: String,
}

impl Violation {
    pub(crate) fn to_line(&self) -> String {
        format!("{:?} {}\n", self.rule, self.place)
    }

    pub(crate) fn from_line(line: &str) -> Option<Self> {
        let (name, place) = line.split_once(' ')?;
        Some(Self { rule: *Rule::ALL.iter().find(|rule| format!("{rule:?}") == name)?, place: place.into() })
    }
}
