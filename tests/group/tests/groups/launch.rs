//! Launchers' variables, and the device file.

use verbcore::Result;
use verbcore::group::{DeviceFile, Launch, Topology};
use verbcore_group_tests::on_ranks;

/// `variables` are `NAME=value`, with spaces between. `FILE` stands for a device file of three ranks.
fn launch(variables: &str) -> Result<Launch> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, r#"[[null, "soft", "soft"], ["soft", null, "soft"], ["soft", "soft", null]]"#).unwrap();
    Launch::from_variables(|wanted| {
        let (_, value) = variables.split(' ').filter_map(|it| it.split_once('=')).find(|(name, _)| *name == wanted)?;
        Some(if value == "FILE" { file.path().into() } else { value.into() })
    })
}

#[test]
fn each_launcher_gives_the_rank_the_size_and_the_coordinator() {
    for (variables, expected) in [
        ("MLX_RANK=2 MLX_IBV_DEVICES=FILE MLX_JACCL_COORDINATOR=a:1", (2, 3, "a:1")),
        ("JACCL_RANK=1 MLX_RANK=2 JACCL_IBV_DEVICES=FILE JACCL_COORDINATOR=a:1 MLX_JACCL_COORDINATOR=b", (1, 3, "a:1")),
        ("JACCL_IBV_DEVICES=FILE JACCL_COORDINATOR=a:1 VERBCORE_COORDINATOR=b:2", (0, 3, "b:2")),
        ("JACCL_RANK=1 JACCL_IBV_DEVICES=FILE JACCL_COORDINATOR=a:1 SLURM_PROCID=0 SLURM_NTASKS=1", (1, 3, "a:1")),
        ("RANK=5 WORLD_SIZE=8 MASTER_ADDR=head MASTER_PORT=29500", (5, 8, "head")),
        ("RANK=5 WORLD_SIZE=8 MASTER_ADDR=head SLURM_PROCID=1 SLURM_NTASKS=2 SLURM_NODELIST=n[1-2]", (5, 8, "head")),
        ("OMPI_COMM_WORLD_RANK=1 OMPI_COMM_WORLD_SIZE=4 OMPI_COMM_WORLD_LOCAL_SIZE=4", (1, 4, "127.0.0.1")),
        ("OMPI_COMM_WORLD_RANK=1 OMPI_COMM_WORLD_SIZE=3 JACCL_IBV_DEVICES=FILE VERBCORE_COORDINATOR=a", (1, 3, "a")),
        ("RANK=2 JACCL_IBV_DEVICES=FILE VERBCORE_COORDINATOR=a", (2, 3, "a")),
        ("OMPI_COMM_WORLD_RANK=1 OMPI_COMM_WORLD_SIZE=2 SLURM_STEP_NODELIST=b SLURM_JOB_NODELIST=a,b", (1, 2, "a")),
        ("SLURM_PROCID=0 SLURM_NTASKS=1 SLURM_JOB_ID=7", (0, 1, "127.0.0.1")),
        ("PMI_RANK=1 PMI_SIZE=2 MPI_LOCALNRANKS=2 PMI_JOBID=1", (1, 2, "127.0.0.1")),
        ("SLURM_PROCID=3 SLURM_NTASKS=16 SLURM_JOB_NODELIST=gpu[08-11]", (3, 16, "gpu08")),
        ("SLURM_PROCID=1 SLURM_NTASKS=9 SLURM_STEP_NUM_TASKS=2 SLURM_STEP_NODELIST=b SLURM_NODELIST=a,b", (1, 2, "b")),
    ] {
        let launch = launch(variables).unwrap();
        assert_eq!((launch.rank, launch.size, &*launch.coordinator), expected, "{variables}");
        assert_eq!((launch.devices.is_some(), launch.topology), (variables.contains("FILE"), None));
    }
    let ring = launch("JACCL_IBV_DEVICES=FILE JACCL_COORDINATOR=a MLX_JACCL_RING=0").unwrap();
    assert_eq!(ring.topology, Some(Topology::Ring));
}

const SCRIPT: &str = "SLURM_PROCID=0 SLURM_NTASKS=8 SLURM_JOB_ID=7 SLURM_JOB_NODELIST=a,b";
const SRUN: &str = "SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=2 SLURM_JOB_ID=7 SLURM_STEP_ID=3 SLURM_STEP_NODELIST=b,c";
const MPIRUN: &str = "OMPI_COMM_WORLD_RANK=2 OMPI_COMM_WORLD_SIZE=3 OMPI_COMM_WORLD_LOCAL_SIZE=3 PMIX_NAMESPACE=n";
const TORCHRUN: &str = "RANK=5 WORLD_SIZE=6 MASTER_ADDR=m MASTER_PORT=1 TORCHELASTIC_RUN_ID=none";

/// No process above this one has these variables, as on a host to which a launcher has forwarded them.
#[test]
fn the_variables_alone_tell_the_usual_nestings() {
    for (variables, expected) in [
        ([SCRIPT, MPIRUN, ""], (2, 3, "127.0.0.1")),
        ([SRUN, MPIRUN, ""], (2, 3, "127.0.0.1")),
        ([SRUN, "PMI_RANK=4 PMI_SIZE=8 MPI_LOCALNRANKS=4", ""], (4, 8, "b")),
        ([SRUN, "PMI_RANK=1 PMI_SIZE=2", ""], (1, 2, "b")),
        ([SRUN, TORCHRUN, ""], (5, 6, "m")),
        ([MPIRUN, TORCHRUN, "GROUP_WORLD_SIZE=3"], (5, 6, "m")),
        ([SRUN, MPIRUN, TORCHRUN], (5, 6, "m")),
        ([SRUN, "RANK=1 WORLD_SIZE=2", ""], (1, 2, "b")),
        ([SRUN, "RANK=1 WORLD_SIZE=2", "MASTER_ADDR=m"], (1, 2, "m")),
        ([MPIRUN, "RANK=2 WORLD_SIZE=3", "MASTER_ADDR=m"], (2, 3, "127.0.0.1")),
        ([MPIRUN, "RANK=0 WORLD_SIZE=3", "MASTER_ADDR=m VERBCORE_JOB=j"], (0, 3, "m")),
        ([MPIRUN, "RANK=-1 WORLD_SIZE=1", "MASTER_ADDR=m"], (2, 3, "127.0.0.1")),
        ([SRUN, "RANK=3 WORLD_SIZE=4", "VERBCORE_JOB=both"], (3, 4, "b")),
        (["SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=1", "RANK=1 WORLD_SIZE=2 MASTER_ADDR=m", ""], (1, 2, "m")),
        (["RANK=0 WORLD_SIZE=1 MASTER_ADDR=m", "MLX_RANK=1 MLX_IBV_DEVICES=FILE JACCL_COORDINATOR=j", ""], (1, 3, "j")),
    ] {
        let launch = launch(&variables.join(" ")).unwrap();
        assert_eq!((launch.rank, launch.size, &*launch.coordinator), expected, "{variables:?}");
    }
    for (variables, names) in [
        ([MPIRUN, "RANK=0 WORLD_SIZE=1", ""], ["RANK", "OMPI_COMM_WORLD_RANK"]),
        ([MPIRUN, "RANK=0 WORLD_SIZE=1", "VERBCORE_JOB=j"], ["RANK", "OMPI_COMM_WORLD_RANK"]),
        ([MPIRUN, "RANK=0 WORLD_SIZE=2", "VERBCORE_JOB=j"], ["RANK", "OMPI_COMM_WORLD_RANK"]),
        ([SRUN, "RANK=0 WORLD_SIZE=2", ""], ["RANK", "SLURM_PROCID"]),
        ([MPIRUN, TORCHRUN, "GROUP_WORLD_SIZE=1"], ["RANK", "OMPI_COMM_WORLD_RANK"]),
        ([MPIRUN, "PMI_RANK=0 PMI_SIZE=2", ""], ["OMPI_COMM_WORLD_RANK", "PMI_RANK"]),
        ([MPIRUN, "MLX_RANK=0 MLX_IBV_DEVICES=FILE", ""], ["MLX_RANK", "OMPI_COMM_WORLD_RANK"]),
    ] {
        let error = launch(&variables.join(" ")).unwrap_err().to_string();
        assert!(error.starts_with(names[0]) && error.contains(&format!("but {}", names[1])), "{variables:?}: {error}");
    }
}

#[test]
fn a_job_has_one_name_on_all_its_ranks_and_another_job_has_another() {
    let jaccl = "MLX_RANK=1 MLX_IBV_DEVICES=FILE MLX_JACCL_COORDINATOR=a:1";
    let by_hand = "RANK=1 WORLD_SIZE=2 MASTER_ADDR=m MASTER_PORT=1";
    // The first setting of a variable counts.
    for (base, same_job, other_jobs) in [
        (
            MPIRUN.into(),
            "OMPI_COMM_WORLD_RANK=0 MASTER_PORT=2 SLURM_JOB_ID=1",
            "PMIX_NAMESPACE=o OMPI_MCA_orte_hnp_uri=u",
        ),
        (SRUN.into(), "SLURM_PROCID=0", "SLURM_JOB_ID=8 SLURM_STEP_ID=4"),
        (
            TORCHRUN.into(),
            "RANK=0 MASTER_ADDR=localhost TORCHELASTIC_RESTART_COUNT=1",
            "MASTER_PORT=2 TORCHELASTIC_RUN_ID=r",
        ),
        (format!("{TORCHRUN} {SRUN}"), "SLURM_JOB_ID=8", "MASTER_PORT=2"),
        (jaccl.into(), "MLX_RANK=0 MLX_JACCL_COORDINATOR=0.0.0.0:1 SLURM_JOB_ID=1", "MLX_JACCL_COORDINATOR=a:2"),
        (by_hand.into(), "RANK=0 MASTER_ADDR=localhost", "MASTER_PORT=2 SLURM_JOB_ID=1 VERBCORE_JOB=j"),
        (format!("{by_hand} {SRUN}"), "RANK=0 SLURM_PROCID=0", "SLURM_STEP_ID=4 SLURM_JOB_ID=8 MASTER_PORT=2"),
        (format!("RANK=2 WORLD_SIZE=4 {by_hand} {SRUN}"), "RANK=0 SLURM_PROCID=0", "MASTER_PORT=2 SLURM_STEP_ID=4"),
        (
            "PMI_RANK=1 PMI_SIZE=2 MASTER_ADDR=m PMI_JOBID=1".into(),
            "PMI_RANK=0 PMI_FD=9",
            "PMI_JOBID=2 PMI_KVSNAME=k I_MPI_HYDRA_UUID=u FLUX_JOB_ID=f",
        ),
        (format!("VERBCORE_JOB=j {SRUN}"), "SLURM_JOB_ID=8 SLURM_STEP_ID=4", "VERBCORE_JOB=k"),
    ] {
        let job = |changes: &str| launch(&format!("{changes} {base}")).unwrap().job;
        assert_eq!(job(same_job), job(""), "{base}");
        other_jobs.split(' ').for_each(|change| assert_ne!(job(change), job(""), "{base}"));
    }
}

#[test]
fn a_hostfile_of_mlx_launch_is_a_device_file() {
    let hosts = r#"[{"ssh": "a", "ips": ["192.0.2.1"], "rdma": [null, ["soft", "soft"]]},
                    {"ssh": "b", "rdma": [["soft", "soft"], null]}]"#;
    let wrapped = |backend| format!(r#"{{"backend": "{backend}", "envs": [], "hosts": {hosts}}}"#);
    for (text, topology) in
        [(hosts.into(), None), (wrapped("jaccl"), None), (wrapped("jaccl-ring"), Some(Topology::Ring))]
    {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        let launch = launch(&format!("MLX_RANK=1 MLX_IBV_DEVICES={}", file.path().display())).unwrap();
        assert_eq!((launch.size, &*launch.coordinator, launch.topology), (2, "192.0.2.1", topology));
    }
    // Ranks refuse each other if their files mean different things.
    let files = [hosts, r#"[[null, ["soft", "soft"]], [["soft", "soft"], null]]"#];
    let prepare = |launch: &mut Launch, _: &mut _| launch.devices = Some(files[launch.rank].parse().unwrap());
    on_ranks(2, prepare, |group| assert!(group.unwrap().description().contains("with 2 links")));
}

#[test]
fn a_missing_or_wrong_variable_is_named() {
    for (variables, words) in [
        ("", "no launcher"),
        ("RANK=0", "WORLD_SIZE"),
        ("MLX_RANK=1", "JACCL_IBV_DEVICES"),
        ("RANK=x WORLD_SIZE=2", "RANK"),
        ("PMI_RANK=0 PMI_SIZE=2 MPI_LOCALNRANKS=2", "set VERBCORE_JOB"),
        ("PMI_RANK=0 PMI_SIZE=2 MPI_LOCALNRANKS=2 SLURM_JOB_ID=7", "set VERBCORE_JOB"),
        ("PMI_RANK=0 PMI_SIZE=2 RANK=1 WORLD_SIZE=4 MASTER_ADDR=m", "set VERBCORE_JOB"),
        ("RANK=2 WORLD_SIZE=2 MASTER_ADDR=a", "RANK is 2"),
        ("RANK=0 WORLD_SIZE=1025 MASTER_ADDR=a", "1024"),
        ("JACCL_RANK=3 JACCL_IBV_DEVICES=FILE", "JACCL_RANK is 3"),
        ("RANK=0 WORLD_SIZE=2 JACCL_IBV_DEVICES=FILE", "3 rows"),
        ("JACCL_IBV_DEVICES=/no/such/file", "/no/such/file"),
        ("OMPI_COMM_WORLD_RANK=1 OMPI_COMM_WORLD_SIZE=4 OMPI_COMM_WORLD_LOCAL_SIZE=2", "VERBCORE_COORDINATOR"),
        ("SLURM_PROCID=0 SLURM_NTASKS=2 SLURM_STEP_ID=0 SLURM_NODELIST=a[", "SLURM_NODELIST"),
        ("SLURM_PROCID=0 SLURM_NTASKS=2 SLURM_JOB_ID=7 SLURM_NODELIST=a", "start the program with srun"),
        ("SLURM_PROCID=0 SLURM_NTASKS=3 JACCL_IBV_DEVICES=FILE", "start the program with srun"),
        (
            "SLURM_PROCID=0 SLURM_NTASKS=2 SLURM_STEP_ID=4294967290 SLURM_STEP_NUM_TASKS=1",
            "start the program with srun",
        ),
        ("SLURM_JOB_ID=7", "start the program with srun"),
    ] {
        let error = launch(variables).unwrap_err().to_string();
        assert!(error.contains(words), "{variables}: {error}");
    }
}

#[test]
fn a_device_file_may_start_with_a_byte_order_mark() {
    assert_eq!("\u{feff}[[null]]\r\n".parse::<DeviceFile>().unwrap().size(), 1);
}

#[test]
fn a_bad_device_file_names_the_cell() {
    let nine = format!("[[null, {0:?}], [{0:?}, null]]", ["soft"; 9]);
    for (text, words) in [
        ("[[null, ", "not JSON"),
        (&"[".repeat(100_000), "not JSON"),
        ("{}", "one row for each rank"),
        (r#"{"hosts": [{"ssh": "a", "ips": ["192.0.2.1"]}]}"#, r#"host [0] has no "rdma""#),
        (r#"[{"rdma": [null, "soft"]}, {"rdma": [7, null]}]"#, "cell [1][0] has 7"),
        ("[]", "one row for each rank"),
        (r#"[[null, "soft"], ["soft"]]"#, "row [1]"),
        (r#"[[null, "soft"], [7, null]]"#, "cell [1][0] has 7"),
        (r#"[[null, ""], ["soft", null]]"#, "cell [0][1] has"),
        (r#"[[null, "auto"], ["soft", null]]"#, "cell [0][1] has"),
        (r#"[[null, [["soft"]]], ["soft", null]]"#, "cell [0][1] has"),
        (r#"[[null, "soft"], ["soft", "soft"]]"#, "cell [1][1] must be null"),
        (r#"[[null, ["a", "b"]], ["a", null]]"#, "cell [1][0] names 1"),
        (r#"[[null, null], ["a", null]]"#, "cell [0][1] names 0"),
        (&nine, "cell [0][1] names 9"),
    ] {
        let error = text.parse::<DeviceFile>().unwrap_err().to_string();
        assert!(error.contains(words), "{text:.80}: {error}");
    }
}
