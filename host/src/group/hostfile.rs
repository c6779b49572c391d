//! mlx.launch's hostfile, which people give as the device file.

use serde_json::Value;

use super::Topology;

pub(super) struct Hostfile {
    /// Those of the device file, unchecked.
    pub rows: Vec<Value>,
    /// The first address of the first host, as mlx.launch takes it.
    pub coordinator: Option<String>,
    pub topology: Option<Topology>,
}

impl Hostfile {
    /// Takes `{"backend": ..., "hosts": [...]}`, only the list of hosts, or the rows themselves.
    pub fn read(mut value: Value) -> Result<Self, String> {
        let is_ring = value["backend"].as_str().is_some_and(|backend| backend.eq_ignore_ascii_case("jaccl-ring"));
        let Value::Array(hosts) = value.get_mut("hosts").map(Value::take).unwrap_or(value) else {
            return Err("it must be an array with one row for each rank, or a hostfile of mlx.launch".into());
        };
        let coordinator = hosts.first().and_then(|host| host["ips"][0].as_str()).map(|address| address.trim().into());
        let rows = hosts.into_iter().enumerate().map(|(rank, host)| row_of(rank, host)).collect::<Result<_, _>>()?;
        Ok(Self { rows, coordinator, topology: is_ring.then_some(Topology::Ring) })
    }
}

fn row_of(rank: usize, host: Value) -> Result<Value, String> {
    let Value::Object(mut fields) = host else { return Ok(host) };
    let has_cells = |row: &Value| row.as_array().is_some_and(|cells| !cells.is_empty());
    fields.remove("rdma").filter(has_cells).ok_or_else(|| {
        format!("host [{rank}] has no \"rdma\" list of devices; write the hostfile for the jaccl backend")
    })
}
