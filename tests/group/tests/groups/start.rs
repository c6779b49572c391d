//! A group that cannot start tells every rank the first cause.

use std::io::Write;
use std::net::TcpStream;
use std::time::Duration;

use verbcore::group::{Launch, Topology};
use verbcore::{DeviceChoice, Options};
use verbcore_group_tests::on_ranks;

#[track_caller]
pub fn all_fail_with(size: usize, words: &[&str], prepare: impl Fn(&mut Launch, &mut Options) + Sync) {
    for error in on_ranks(size, prepare, |group| group.unwrap_err().to_string()) {
        assert!(words.iter().all(|words| error.contains(words)), "not {words:?}: {error}");
    }
}

#[test]
fn one_ranks_missing_device_is_every_ranks_error() {
    all_fail_with(3, &["absent7"], |launch, options| {
        options.device = if launch.rank == 2 { "absent7".parse().unwrap() } else { DeviceChoice::Soft };
    });
}

#[test]
fn a_cell_that_cannot_be_used_is_named_on_every_rank() {
    let with = |text: &'static str| move |launch: &mut Launch, _: &mut Options| launch.devices = text.parse().ok();
    let absent = r#"[[null, "soft", "soft"], ["soft", null, "absent7"], ["soft", "soft", null]]"#;
    all_fail_with(3, &["rank 1 cannot use absent7 in cell [1][2]"], with(absent));
    let chain = r#"[[null, "soft", null], ["soft", null, "soft"], [null, "soft", null]]"#;
    all_fail_with(3, &["cell [0][2]", "neither a mesh nor a ring"], with(chain));
}

#[test]
fn ranks_with_different_settings_are_refused() {
    all_fail_with(3, &["rank 2 and rank 0 have different topologies"], |launch, _| {
        launch.topology = (launch.rank == 2).then_some(Topology::Ring);
    });
    all_fail_with(2, &["rank 1 and rank 0 have different device files"], |launch, _| {
        let cell = [r#""soft""#, r#"["soft", "soft"]"#][launch.rank];
        launch.devices = format!("[[null, {cell}], [{cell}, null]]").parse().ok();
    });
}

#[test]
fn a_rank_that_does_not_fit_is_told_why_and_the_others_miss_it() {
    type Change = fn(&mut Launch, &mut Options);
    let changes: [(Change, &str); 2] =
        [(|launch, _| launch.size = 4, "one size"), (|_, options| options.key = b"another".into(), "key")];
    std::thread::scope(|scope| {
        for (change, words) in changes {
            scope.spawn(move || {
                let prepare = |launch: &mut Launch, options: &mut Options| match launch.rank {
                    0 => options.timeout = Duration::from_secs(4),
                    2 => change(launch, options),
                    _ => {}
                };
                let errors = on_ranks(3, prepare, |group| group.unwrap_err().to_string());
                assert!(errors.iter().all(|error| error.contains(words)), "{errors:?}");
                assert!(errors[0].contains("rank 2 did not come"), "{errors:?}");
            });
        }
    });
}

#[test]
fn strangers_at_the_coordinator_delay_nobody() {
    let strangers = std::sync::Mutex::new(Vec::new());
    let prepare = |launch: &mut Launch, _: &mut Options| {
        for greeting in [&b""[..], b"GET / HTTP/1.1\r\n\r\n", &[1, 0, 0, 0]].into_iter().filter(|_| launch.rank > 0) {
            let mut stream = TcpStream::connect(&launch.coordinator).unwrap();
            stream.write_all(greeting).unwrap();
            strangers.lock().unwrap().push(stream);
        }
    };
    on_ranks(3, prepare, |group| group.unwrap().barrier().unwrap());
}

#[test]
fn a_ring_follows_the_device_files_cables() {
    let file = r#"[[null, "soft", "soft", null], ["soft", null, null, "soft"],
                   ["soft", null, null, "soft"], [null, "soft", "soft", null]]"#;
    let prepare = |launch: &mut Launch, _: &mut Options| launch.devices = file.parse().ok();
    let neighbours = on_ranks(4, prepare, |group| {
        let mut group = group.unwrap();
        verbcore_group_tests::pass_every_collective(&mut group, &[9001]);
        group.neighbours().collect::<Vec<_>>()
    });
    assert_eq!(neighbours, [[1, 2], [0, 3], [0, 3], [1, 2]]);
}
