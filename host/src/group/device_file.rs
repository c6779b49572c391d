//! JACCL's device file: which of its devices each rank uses towards each other.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::str::FromStr;

use serde_json::Value;
use verbcore_core::group::{MAX_CABLES, MAX_RANKS};

use super::hostfile::Hostfile;
use super::inventory::MOST_DEVICES;
use super::{Topology, mistake};
use crate::{DeviceChoice, Error, Result};

/// The largest group with a name in every cell fits.
const LARGEST_FILE: u64 = 64 << 20;

/// A square JSON array. Cell `[i][j]` names rank `i`'s devices towards rank `j`: `null`, a name, or a
/// list with one for each cable, in the same order as in `[j][i]`. `soft` is a name too.
///
/// A hostfile of mlx.launch is read as well. Each host's `rdma` is its row.
///
/// ```
/// let file: verbcore::group::DeviceFile = r#"[[null, "rdma_en2"], ["rdma_en5", null]]"#.parse()?;
/// # Ok::<(), verbcore::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeviceFile {
    rows: Vec<Row>,
    /// What a hostfile adds.
    coordinator: Option<String>,
    topology: Option<Topology>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Row {
    /// Each that the row names, once, with its text.
    devices: Vec<(String, DeviceChoice)>,
    /// Places in that list.
    cells: Vec<Vec<usize>>,
}

impl DeviceFile {
    /// Reads a file. An error names the cell that is wrong.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let (path, mut bytes) = (path.as_ref(), Vec::new());
        let read = File::open(path).and_then(|file| file.take(LARGEST_FILE + 1).read_to_end(&mut bytes));
        let parsed = match read {
            Err(error) => Err(format!("it cannot be read: {error}")),
            Ok(length) if length as u64 > LARGEST_FILE => Err("it has more than 64 MiB".into()),
            Ok(_) => Self::parse(&bytes),
        };
        parsed.map_err(|flaw| mistake(format!("the device file {}: {flaw}", path.display())))
    }

    /// How many ranks it describes.
    pub fn size(&self) -> usize {
        self.rows.len()
    }

    pub(super) fn coordinator(&self) -> Option<&str> {
        self.coordinator.as_deref()
    }

    pub(super) fn topology(&self) -> Option<Topology> {
        self.topology
    }

    pub(super) fn devices(&self, rank: usize) -> impl Iterator<Item = &DeviceChoice> {
        self.rows[rank].devices.iter().map(|(_, choice)| choice)
    }

    /// For each cable, the place of its device among [`DeviceFile::devices`].
    pub(super) fn cell(&self, rank: usize, peer: usize) -> &[usize] {
        &self.rows[rank].cells[peer]
    }

    pub(super) fn name(&self, rank: usize, device: usize) -> &str {
        &self.rows[rank].devices[device].0
    }

    /// It is the same for files that differ only in how they are written.
    pub(super) fn digest(&self) -> u32 {
        let mut hasher = crc32fast::Hasher::new();
        for (row, cell) in self.rows.iter().flat_map(|row| row.cells.iter().map(move |cell| (row, cell))) {
            cell.iter()
                .for_each(|device| hasher.update(format!("{} ", row.devices[*device].0.to_lowercase()).as_bytes()));
            hasher.update(b";");
        }
        hasher.finalize()
    }

    fn parse(bytes: &[u8]) -> Result<Self, String> {
        // Some editors start a file with a byte order mark.
        let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
        let value = serde_json::from_slice(bytes).map_err(|error| format!("it is not JSON: {error}"))?;
        let Hostfile { rows, coordinator, topology } = Hostfile::read(value)?;
        if !(1..=MAX_RANKS).contains(&rows.len()) {
            return Err(format!("it must have one row for each rank, from 1 to {MAX_RANKS}"));
        }
        let parsed = rows.iter().enumerate().map(|(rank, row)| Row::parse(rank, row, rows.len()));
        let file = Self { rows: parsed.collect::<Result<_, _>>()?, coordinator, topology };
        for (i, j) in (0..file.size()).flat_map(|i| (0..file.size()).map(move |j| (i, j))) {
            let (own, other) = (file.cell(i, j).len(), file.cell(j, i).len());
            if own < other {
                return Err(format!(
                    "cell [{i}][{j}] names {own} devices, but cell [{j}][{i}] names {other}; give each cable both ends"
                ));
            }
        }
        Ok(file)
    }
}

impl FromStr for DeviceFile {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::parse(text.as_bytes()).map_err(|flaw| mistake(format!("the device file: {flaw}")))
    }
}

impl Row {
    fn parse(rank: usize, value: &Value, size: usize) -> Result<Self, String> {
        let cells = value.as_array().filter(|cells| cells.len() == size);
        let cells = cells.ok_or_else(|| format!("row [{rank}] must be an array of {size} cells, one for each rank"))?;
        let mut row = Self::default();
        for (peer, cell) in cells.iter().enumerate() {
            let places = row.add(cell, peer == rank).map_err(|flaw| format!("cell [{rank}][{peer}] {flaw}"))?;
            row.cells.push(places);
        }
        Ok(row)
    }

    fn add(&mut self, cell: &Value, is_own: bool) -> Result<Vec<usize>, String> {
        let names = match cell {
            Value::Null => &[],
            Value::Array(names) => &names[..],
            name => std::slice::from_ref(name),
        };
        if is_own && !names.is_empty() {
            return Err("must be null, because a rank has no cable to itself".into());
        }
        if names.len() > MAX_CABLES {
            return Err(format!("names {} devices, but two ranks have at most {MAX_CABLES} cables", names.len()));
        }
        names.iter().map(|name| self.place_of(name)).collect()
    }

    fn place_of(&mut self, name: &Value) -> Result<usize, String> {
        let parsed = name.as_str().and_then(|text| Some((text.trim(), text.trim().parse().ok()?)));
        let Some((text, choice)) = parsed.filter(|(_, choice)| *choice != DeviceChoice::Auto) else {
            return Err(format!(
                "has {:.60}, but must be null, a name such as rdma_en2 or soft, or a list of names",
                name.to_string()
            ));
        };
        if let Some(place) = self.devices.iter().position(|(_, known)| *known == choice) {
            return Ok(place);
        }
        if self.devices.len() == MOST_DEVICES {
            return Err(format!("names one device more than the {MOST_DEVICES} that a rank can use"));
        }
        self.devices.push((text.into(), choice));
        Ok(self.devices.len() - 1)
    }
}
