//! The same choice, as other tools spell it.

use std::borrow::Cow;

use super::diagnosis::End;

/// The software device's name. No other tool can open it.
const SOFTWARE_DEVICE: &str = "soft";

/// Each tool's name and its settings, ready for a shell.
pub fn for_other_tools(End { port, entry, .. }: End<'_>) -> Vec<(&'static str, String)> {
    if port.device.as_str() == SOFTWARE_DEVICE {
        return Vec::new();
    }
    let (device, number, index) = (quoted(port.device.as_str()), port.number, entry.slot.index);
    vec![
        // Without the second `=`, NCCL takes mlx5_1 for a prefix of mlx5_10.
        ("nccl", format!("NCCL_IB_HCA=={device}:{number} NCCL_IB_GID_INDEX={index}")),
        ("ucx", format!("UCX_NET_DEVICES={device}:{number} UCX_IB_GID_INDEX={index}")),
        ("perftest", format!("-d {device} -i {number} -x {index}")),
        ("pingpong", format!("-d {device} -i {number} -g {index}")),
    ]
}

/// The name comes from someone else's file, and these lines get pasted into a shell.
fn quoted(name: &str) -> Cow<'_, str> {
    // Only a NUL fails, and a name has none.
    shlex::try_quote(name).unwrap_or_default()
}
