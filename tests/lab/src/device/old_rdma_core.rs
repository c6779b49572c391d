//! Stands in for an older rdma-core: a copy of the real library, in which newer functions have other names.

use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use verbcore_linux::Library;

const COPY: &str = "VERBCORE_LAB_OLD_LIBRARY";

pub fn run() -> Result<()> {
    let loaded = loaded_library()?;
    if let Ok(folder) = env::var(COPY) {
        ensure!(loaded.starts_with(&folder), "{loaded} was loaded instead of the copy");
        super::gids::run()?;
        return super::fork::run();
    }
    let mut library = fs::read(loaded)?;
    for name in [&b"_ibv_query_gid_ex\0"[..], b"ibv_is_fork_initialized\0"] {
        let at = library.windows(name.len()).position(|bytes| bytes == name).context("the function is missing")?;
        library[at + name.len() - 2] = b'_';
    }
    let folder = env::temp_dir().join(format!("verbcore-old-{}", std::process::id()));
    fs::create_dir(&folder)?;
    fs::write(folder.join("libibverbs.so.1"), library)?;
    let mut again = Command::new(env::current_exe()?);
    let status = again.args(env::args_os().skip(1)).env("LD_LIBRARY_PATH", &folder).env(COPY, &folder).status();
    fs::remove_dir_all(folder)?;
    ensure!(status?.success(), "the checks failed on the older library");
    Ok(())
}

fn loaded_library() -> Result<String> {
    Library::load()?;
    let maps = fs::read_to_string("/proc/self/maps")?;
    Ok(maps.split_whitespace().find(|word| word.contains("/libibverbs.so")).context("libibverbs is not mapped")?.into())
}
