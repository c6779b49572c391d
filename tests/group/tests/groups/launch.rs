//! Launchers' variables, and the device file.

use verbcore::Result;
use verbcore::group::{DeviceFile, Launch, Topology};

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
        ("PMI_RANK=1 PMI_SIZE=2 MPI_LOCALNRANKS=2", (1, 2, "127.0.0.1")),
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

#[test]
fn a_missing_or_wrong_variable_is_named() {
    for (variables, words) in [
        ("", "no launcher"),
        ("RANK=0", "WORLD_SIZE"),
        ("MLX_RANK=1", "JACCL_IBV_DEVICES"),
        ("RANK=x WORLD_SIZE=2", "RANK"),
        ("RANK=2 WORLD_SIZE=2 MASTER_ADDR=a", "RANK is 2"),
        ("RANK=0 WORLD_SIZE=1025 MASTER_ADDR=a", "1024"),
        ("JACCL_RANK=3 JACCL_IBV_DEVICES=FILE", "JACCL_RANK is 3"),
        ("RANK=0 WORLD_SIZE=2 JACCL_IBV_DEVICES=FILE", "3 rows"),
        ("JACCL_IBV_DEVICES=/no/such/file", "/no/such/file"),
        ("OMPI_COMM_WORLD_RANK=1 OMPI_COMM_WORLD_SIZE=4 OMPI_COMM_WORLD_LOCAL_SIZE=2", "VERBCORE_COORDINATOR"),
        ("SLURM_PROCID=0 SLURM_NTASKS=2 SLURM_NODELIST=a[", "SLURM_NODELIST"),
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
