//! UCX, by `ucx_perftest`.

use anyhow::{Context, Result};

use super::{Load, Pattern};
use crate::place::Place;
use crate::process::{Cpus, Job, free_port};

#[derive(Clone, Copy)]
pub struct Settings {
    /// `ucx_perftest` never writes its buffer, so the kernel copies one page of zeros again and again.
    /// With this the buffer comes from `malloc`, which is told to fill it.
    pub writes_memory: bool,
    /// Nagle's algorithm lets TCP merge a stream's small messages, as a list of requests lets verbcore.
    pub merges: bool,
}

impl Settings {
    pub const DEFAULT: Self = Self { writes_memory: false, merges: false };

    /// The fastest ordinary settings for the same work as verbcore's.
    pub fn best_for(load: Load) -> Self {
        // Longer messages go by rendezvous, which Nagle's algorithm stalls.
        let merges = matches!(load.pattern, Pattern::Stream) && load.size <= 16 << 10;
        Self { writes_memory: load.size > 4096, merges }
    }

    fn variables(self) -> Vec<(&'static str, &'static str)> {
        let mut variables = match Place::current() {
            Place::OneHost => Vec::new(),
            place => vec![("UCX_NET_DEVICES", place.interface()), ("UCX_TLS", "tcp")],
        };
        if self.writes_memory {
            variables.extend([("UCX_ALLOC_PRIO", "heap"), ("MALLOC_PERTURB_", "165")]);
        }
        variables.extend(self.merges.then_some(("UCX_TCP_NODELAY", "n")));
        variables
    }
}

pub fn run(settings: Settings, Load { pattern, size, seconds }: Load) -> Result<f64> {
    let place = Place::current();
    let (test, column, seconds_each) = match pattern {
        Pattern::PingPong if place == Place::OneHost => ("tag_lat", "50.0_percentile_lat", 5e-7 + size as f64 / 5e9),
        Pattern::Stream if place == Place::OneHost => ("tag_bw", "overall_mr", 8e-8 + size as f64 / 15e9),
        Pattern::PingPong => ("tag_lat", "50.0_percentile_lat", 12e-6 + size as f64 / 1e9),
        Pattern::Stream => ("tag_bw", "overall_mr", if settings.merges { 2e-6 } else { 5e-6 } + size as f64 / 4e9),
    };
    let port = free_port()?;
    let side = |cpus| Job::new("ucx_perftest", cpus).variables(settings.variables()).words(format!("-p {port}"));
    // It counts messages, and not time.
    let messages = (seconds / seconds_each).ceil() as u64;
    let server = side(Cpus::First).start()?.once_listening(port)?;
    let client = side(Cpus::Second).words(format!("{} -f -v -t {test} -s {size}", place.address()));
    let text = client.words(format!("-w {} -n {messages}", messages / 10)).output()?;
    server.output()?;
    figure(&text, column).with_context(|| format!("ucx_perftest gave no {column}: {text}"))
}

/// The last line is the result, and one before it names the columns.
fn figure(csv: &str, column: &str) -> Option<f64> {
    let index = csv.lines().find_map(|line| line.split(',').position(|name| name == column))?;
    csv.lines().last()?.split(',').nth(index)?.trim().parse().ok()
}

#[test]
fn a_column_is_found_by_its_name() {
    let heading = "iterations,50.0_percentile_lat,avg_lat,overall_lat,avg_bw,overall_bw,avg_mr,overall_mr\n";
    let csv = format!("a warning\n{heading}  30,7.787,1353.029,1353.029,472.99,472.99,738,739\n");
    assert_eq!(figure(&csv, "50.0_percentile_lat"), Some(7.787));
    assert_eq!(figure(&csv, "overall_mr"), Some(739.0));
    assert_eq!((figure(&csv, "absent"), figure(heading, "overall_mr")), (None, None));
}
