//! The `VERBCORE_*` variables.

use std::time::Duration;

use verbcore::{ConnectOptions, DeviceChoice, Error, LogLevel, Options};

use crate::support::alone;

const SETTINGS: [(&str, &str); 12] = [
    ("VERBCORE_LINKS", "TCP"),
    ("VERBCORE_MTU", "1500"),
    ("VERBCORE_TRAFFIC_CLASS", "0x6a"),
    ("VERBCORE_SERVICE_LEVEL", "3"),
    ("VERBCORE_PKEY", "0x8001"),
    ("VERBCORE_PEER_TIMEOUT", "2 min"),
    ("VERBCORE_UDP_PORT", " 5000 - 5010"),
    ("VERBCORE_DEVICE", "soft"),
    ("VERBCORE_TIMEOUT", " 0.25 "),
    ("VERBCORE_KEY", " the key"),
    ("VERBCORE_LOG", "INFO"),
    ("VERBCORE_PCAP", "packets.pcap"),
];

fn assert_defaults(options: Options) {
    assert_eq!((options.device, options.timeout), (DeviceChoice::Auto, Duration::from_secs(10)));
    assert_eq!((options.key, options.log, options.pcap), (vec![], LogLevel::Off, None));
    assert_eq!((options.peer_timeout, options.udp_ports), (Duration::from_secs(30), None));
    assert_eq!((options.links, options.connect), Default::default());
}

#[test]
fn each_is_read_but_only_on_request() {
    alone(&SETTINGS, || {
        let options = Options::from_env().unwrap();
        assert!(!format!("{options:?}").contains("key"));
        assert_eq!((options.device, options.timeout), (DeviceChoice::Soft, Duration::from_millis(250)));
        assert_eq!((&options.key[..], options.log), (&b" the key"[..], LogLevel::Info));
        assert_eq!(options.pcap, Some("packets.pcap".into()));
        assert_eq!((options.peer_timeout, options.udp_ports), (Duration::from_secs(120), Some(5000..=5010)));
        let ConnectOptions { max_mtu, traffic_class, service_level, pkey, .. } = options.connect;
        assert_eq!((max_mtu.bytes(), traffic_class, service_level, pkey.0), (1024, 106, 3, 0x8001));
        assert!(options.links.tcp && !options.links.udp);
        assert_defaults(Options::default());
    });
}

#[test]
fn one_that_is_absent_or_empty_has_its_default() {
    for variables in [&[][..], &SETTINGS.map(|(name, _)| (name, ""))] {
        alone(variables, || assert_defaults(Options::from_env().unwrap()));
    }
}

#[test]
fn a_bad_value_is_named_on_one_line() {
    let timeouts = ["0", "-1", "nan", "inf", "1e300", "5x", "1\n2"].map(|value| ("VERBCORE_TIMEOUT", value));
    let ports = ["0", "65536", "5010-5000", "5000-", "1,2"].map(|value| ("VERBCORE_UDP_PORT", value));
    let others = [("VERBCORE_DEVICE", "soft:er"), ("VERBCORE_LOG", "loud"), ("VERBCORE_PEER_TIMEOUT", "0")];
    let network = [
        ("VERBCORE_LINKS", "ib"),
        ("VERBCORE_MTU", "100"),
        ("VERBCORE_TRAFFIC_CLASS", "256"),
        ("VERBCORE_SERVICE_LEVEL", "16"),
        ("VERBCORE_PKEY", "8001"),
        ("VERBCORE_PKEY", "0x8000"),
    ];
    for (name, value) in timeouts.into_iter().chain(ports).chain(others).chain(network) {
        alone(&[(name, value)], || {
            let error = Options::from_env().unwrap_err();
            assert!(matches!(error, Error::Setting { .. }));
            assert!(error.to_string().starts_with(&format!("{name} is {value:?}, but must be ")), "{error}");
        });
    }
}
