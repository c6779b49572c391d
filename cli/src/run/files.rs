//! The files that a program sees in place of /dev/infiniband and /sys/class/infiniband.
//!
//! No process stays behind to remove them. So there is one folder for each user and device, which every run shares.

use std::fs::{self, DirBuilder};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::{self, ErrorKind};
use std::net::Ipv6Addr;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use verbcore::internal::RunSettings;
use verbcore::types::Gid;

fn make_folders(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o755).create(path)
}

/// Libraries may be loaded through it, so nobody else may be able to change it.
fn own_folder() -> Result<PathBuf> {
    let user = rustix::process::geteuid().as_raw();
    let folder = std::path::absolute(std::env::temp_dir())?.join(format!("verbcore-run-{user}"));
    let found = make_folders(&folder)
        .and_then(|()| folder.symlink_metadata())
        .with_context(|| format!("cannot make {folder:?}"))?;
    ensure!(found.is_dir() && found.uid() == user && found.mode() & 0o022 == 0, "{folder:?} is not this user's alone");
    Ok(folder)
}

fn link(target: &Path, path: &Path) -> io::Result<()> {
    symlink(target, path).or_else(|error| if error.kind() == ErrorKind::AlreadyExists { Ok(()) } else { Err(error) })
}

/// Another path to a folder.
pub fn link_to(folder: &Path) -> Result<PathBuf> {
    let path = own_folder()?.join(format!("lib-{:x}", BuildHasherDefault::<DefaultHasher>::new().hash_one(folder)));
    link(folder, &path).with_context(|| format!("cannot make {path:?}")).map(|()| path)
}

/// Another run's program may be reading it, so it changes in one step.
fn write(path: &Path, line: &str, root: &Path) -> io::Result<()> {
    let text = format!("{line}\n");
    if fs::read(path).is_ok_and(|found| found == text.as_bytes()) {
        return Ok(());
    }
    let fresh = root.join(format!(".{}", std::process::id()));
    make_folders(path.parent().unwrap_or(root))?;
    fs::write(&fresh, text).and_then(|()| fs::rename(&fresh, path))
}

/// Groups of four digits, as sysfs has GIDs and GUIDs.
fn grouped(words: &[u16]) -> String {
    words.iter().map(|word| format!("{word:04x}")).collect::<Vec<_>>().join(":")
}

fn fill(root: &Path, RunSettings { name, site, .. }: &RunSettings) -> io::Result<()> {
    let gid = grouped(&Ipv6Addr::from(Gid::from(site.address).octets()).segments());
    let guid = grouped(&Ipv6Addr::from_bits(site.guid().into()).segments()[4..]);
    let (device, verbs) = (root.join("sys/class/infiniband").join(name), root.join("sys/class/infiniband_verbs"));
    for (file, line) in [
        ("node_type", "1: CA"),
        ("node_guid", &guid),
        ("sys_image_guid", &guid),
        ("node_desc", "verbcore"),
        ("fw_ver", env!("CARGO_PKG_VERSION")),
        ("device/numa_node", "-1"),
        ("ports/1/state", "4: ACTIVE"),
        ("ports/1/phys_state", "5: LinkUp"),
        ("ports/1/link_layer", "Ethernet"),
        ("ports/1/rate", "25 Gb/sec (1X EDR)"),
        ("ports/1/lid", "0x0"),
        ("ports/1/pkeys/0", "0xffff"),
    ] {
        write(&device.join(file), line, root)?;
    }
    for (table, line) in [("gids", &*gid), ("gid_attrs/types", "RoCE v2"), ("gid_attrs/ndevs", &site.interface)] {
        ["0", "1"].iter().try_for_each(|index| write(&device.join("ports/1").join(table).join(index), line, root))?;
    }
    for (file, line) in [("abi_version", "6"), ("uverbs0/abi_version", "1"), ("uverbs0/ibdev", name)] {
        write(&verbs.join(file), line, root)?;
    }
    let nodes = root.join("dev/infiniband");
    for folder in
        [&device.join("device/net").join(&site.interface), &device.join("device/infiniband_verbs/uverbs0"), &nodes]
    {
        make_folders(folder)?;
    }
    // Programs want a character device that they could read and write.
    ["uverbs0", "rdma_cm"].iter().try_for_each(|node| link(Path::new("/dev/null"), &nodes.join(node)))
}

/// Returns the folder that stands for `/`.
pub fn describe_device(settings: &RunSettings) -> Result<PathBuf> {
    let root = own_folder()?.join(format!("{}@{}@{}", settings.name, settings.site.interface, settings.site.address));
    fill(&root, settings).with_context(|| format!("cannot write to {root:?}")).map(|()| root)
}
