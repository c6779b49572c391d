//! `verbcore group`, with ranks that are processes.

use std::net::TcpListener;
use std::process::Command;

use crate::support::{Running, run, verbcore};

/// JACCL's variables for each of three ranks, and the folder of their device file.
fn as_mlx_launches(arguments: &str, is_ring: bool) -> ([Command; 3], tempfile::TempDir) {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("devices.json");
    std::fs::write(&file, r#"[[null, "soft", "soft"], ["soft", null, "soft"], ["soft", "soft", null]]"#).unwrap();
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
    let ranks = ["0", "1", "2"].map(|rank| {
        let mut command = verbcore(arguments);
        command.env("MLX_RANK", rank).env("MLX_IBV_DEVICES", &file).env("MLX_JACCL_COORDINATOR", &address);
        command.env("VERBCORE_TIMEOUT", "60").envs(is_ring.then_some(("MLX_JACCL_RING", "1")));
        command
    });
    (ranks, folder)
}

#[test]
fn the_default_is_an_f32_sum() {
    let [result] = &run(&mut verbcore("group --local 2 --json --seconds 0.05")).results()[..] else { panic!() };
    let case = ["op", "dtype", "size", "ranks", "topology"].map(|field| result[field].to_string()).join(" ");
    assert_eq!(case, r#""all-reduce" "f32" 1048576 2 "mesh""#);
    let figure = |field: &str| result[field].as_f64().unwrap();
    assert!(0.0 < figure("latency_us_p50") && figure("latency_us_p50") <= figure("latency_us_p99"));
    assert!(figure("bytes_per_second") > 0.0);
}

#[test]
fn every_operation_and_type_on_local_ranks() {
    for (ranks, topology, size) in [(1, "mesh", 24), (3, "mesh", 0), (4, "ring", 40_008), (5, "switched", 808)] {
        let arguments =
            format!("group --local {ranks} --topology {topology} --size {size} --op all --dtype all --json");
        let results = run(verbcore(&arguments).args(["--seconds", "0.001"])).results();
        assert_eq!(results.len(), 16 * 14 + 1);
        for result in results {
            assert!(result["ranks"] == ranks && result["topology"] == topology, "{result}");
            let is_idle = result["size"] == 0 || (result["op"].as_str().unwrap().starts_with("send") && ranks == 1);
            assert_eq!(result["bytes_per_second"].is_null(), is_idle, "{result}");
        }
    }
}

#[test]
fn jaccls_variables_start_the_ranks_and_only_rank_0_prints() {
    let (mut ranks, _folder) = as_mlx_launches("group --json --op all-gather --size 4K --seconds 0.01", true);
    let [first, second, third] = ranks.each_mut().map(Running::start).map(Running::finish);
    assert!(first.results().iter().all(|result| result["ranks"] == 3 && result["topology"] == "ring"));
    assert!([second, third].iter().all(|ended| ended.status == Some(0) && ended.stdout.is_empty()));
}

#[test]
fn a_killed_rank_is_named_by_all_the_others() {
    std::thread::scope(|scope| {
        for victim in [0, 2] {
            scope.spawn(move || {
                let (mut ranks, _folder) = as_mlx_launches("group --size 64K --seconds 600", victim == 0);
                let mut ranks = Vec::from(ranks.each_mut().map(Running::start));
                ranks.iter_mut().for_each(|rank| drop(rank.skip_past("this is rank")));
                drop(ranks.remove(victim));
                let cause = format!("rank {victim} has stopped answering");
                ranks.into_iter().for_each(|rank| rank.finish().assert_failed(1, &cause));
            });
        }
    });
}

#[test]
fn a_rank_that_was_stopped_is_named_by_the_others_and_then_by_itself() {
    let (mut ranks, _folder) = as_mlx_launches("group --size 1MiB --seconds 600", false);
    let [mut first, mut stopped, mut third] = ranks.each_mut().map(Running::start);
    [&mut first, &mut stopped, &mut third].into_iter().for_each(|rank| drop(rank.skip_past("this is rank")));
    let signal = |name| {
        assert!(
            Command::new("sh")
                .arg("-c")
                .arg(format!("kill -{name} {}", stopped.child.id()))
                .status()
                .unwrap()
                .success()
        )
    };
    signal("STOP");
    [first, third].into_iter().for_each(|rank| rank.finish().assert_failed(1, "rank 1 has stopped answering"));
    signal("CONT");
    // The others' last words reach it only if their queues had room.
    let ended = stopped.finish();
    let was_told = ended.stderr.contains("rank 1 has stopped answering");
    ended.assert_failed(1, if was_told { "its link 0 to rank 1" } else { "rank 1 had itself been stopped" });
}

#[test]
fn ranks_with_different_options_all_fail() {
    let (mut ranks, _folder) = as_mlx_launches("group", false);
    ranks[1].args(["--dtype", "i32"]);
    for mut rank in ranks.each_mut().map(Running::start) {
        rank.skip_past("this is rank");
        rank.finish().assert_failed(1, "rank 1 called an all-reduce (sum) of 262144 i32");
    }
}

#[test]
fn values_are_taken_as_people_type_them() {
    let typed = "group --local 2 --json --op AllGather --topology RING --dtype Float16 --size 1.5Ki --seconds 10MS";
    let [result] = &run(verbcore(typed).env("VERBCORE_TIMEOUT", "1min")).results()[..] else { panic!() };
    let case = ["op", "dtype", "size", "topology"].map(|field| result[field].to_string()).join(" ");
    assert_eq!(case, r#""all-gather" "f16" 1536 "ring""#);
    let [result] =
        &run(&mut verbcore("bench --json --op WRITE --mode Latency --size 4ki --seconds 10ms")).results()[..]
    else {
        panic!()
    };
    assert!(result["op"] == "write" && result["size"] == 4096, "{result}");
}

#[test]
fn wrong_usage() {
    for (arguments, cause) in [
        ("group --local 0", "--local"),
        ("group --local 2 --op gossip", "gossip"),
        ("group --local 2 --dtype f8", "complex64"),
        ("group --local 2 --size 6", "a multiple of 4"),
    ] {
        run(&mut verbcore(arguments)).assert_failed(2, cause);
    }
    run(verbcore("group").env_clear()).assert_failed(2, "--local");
    let (mut ranks, folder) = as_mlx_launches("group", false);
    std::fs::write(folder.path().join("devices.json"), r#"[[null, 5], ["soft", null]]"#).unwrap();
    run(&mut ranks[0]).assert_failed(2, "devices.json: cell [0][1] has 5");
}
