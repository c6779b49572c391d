//! Chooses the address on which peers call this process.

use std::net::IpAddr;

use super::variables::{self, NameList};
use crate::failure::{Failure, Result, Status};

/// NCCL's order of preference, where no variable names an interface.
const PREFERENCES: [&str; 5] = ["ib", "^docker,lo,virbr", "docker", "lo", "virbr"];

pub type Interface = (String, IpAddr);

pub fn find() -> Result<Interface> {
    let listed = if_addrs::get_if_addrs()
        .map_err(|error| Failure::new(Status::SystemError, format_args!("cannot list the interfaces: {error}")))?;
    let family = variables::text("NCCL_SOCKET_FAMILY").unwrap_or_default();
    let running = listed.iter().filter(|its| its.is_oper_up()).map(|its| (its.name.clone(), its.ip()));
    let usable: Vec<_> = running.filter(|(_, address)| is_usable(*address, &family)).collect();
    choose(&usable, NameList::of("NCCL_SOCKET_IFNAME")?).cloned().ok_or_else(|| {
        let names: Vec<_> = usable.iter().map(|(name, address)| format!("{name} {address}")).collect();
        let cause = "no interface with an address matches NCCL_SOCKET_IFNAME and NCCL_SOCKET_FAMILY";
        Failure::new(Status::SystemError, format_args!("{cause}; that family has [{}]", names.join(", ")))
    })
}

/// An IPv6 link-local address needs the caller's own interface, which a handle cannot know.
fn is_usable(address: IpAddr, family: &str) -> bool {
    match address {
        IpAddr::V4(_) => family != "AF_INET6",
        IpAddr::V6(address) => family != "AF_INET" && !address.is_unicast_link_local() && !address.is_loopback(),
    }
}

fn choose(interfaces: &[Interface], wanted: Option<NameList>) -> Option<&Interface> {
    let first_of = |list: NameList| interfaces.iter().find(|(name, _)| list.admits_interface(name));
    match wanted {
        Some(list) => first_of(list),
        None => PREFERENCES.into_iter().filter_map(NameList::parse).find_map(first_of),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_variable_decides_and_else_the_most_likely_fabric() {
        let all = ["virbr0", "lo", "docker0", "eth10", "eth1", "ib0"].map(|name| (name.into(), [192, 0, 2, 1].into()));
        let chosen = |count: usize, text: Option<&str>| {
            choose(&all[..count], text.and_then(NameList::parse)).map_or("", |(name, _)| name.as_str())
        };
        assert_eq!(
            [0, 1, 2, 3, 4, 6].map(|count| chosen(count, None)),
            ["", "virbr0", "lo", "docker0", "eth10", "ib0"]
        );
        let texts = ["eth1", "=eth1", "^virbr,lo", "wlan"];
        assert_eq!(texts.map(|text| chosen(6, Some(text))), ["eth10", "eth1", "docker0", ""]);
    }

    #[test]
    fn an_address_must_be_of_the_family_and_mean_the_same_to_a_peer() {
        let addresses = ["192.0.2.1", "2001:db8::1", "fe80::1", "::1"].map(|text| text.parse().unwrap());
        let usable = |family| addresses.map(|address| is_usable(address, family));
        assert_eq!(usable(""), [true, true, false, false]);
        assert_eq!(usable("AF_INET"), [true, false, false, false]);
        assert_eq!(usable("AF_INET6"), [false, true, false, false]);
    }
}
