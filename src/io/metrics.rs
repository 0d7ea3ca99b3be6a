//! What the proxy's metrics and the controller's have in common.

use std::{fmt, fs, time::SystemTime};

use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, EncodeMetric, prometheus_text},
    metrics::{
        counter::ConstCounter,
        family::Family,
        gauge::{ConstGauge, Gauge},
    },
    registry::Registry,
};
use rustix::{
    process::{Resource, getrlimit},
    time::{ClockId, clock_gettime},
};

/// What this process uses, under the names that every Prometheus client gives it.
#[derive(Debug)]
struct Process;

/// A registry whose metrics' names begin with `portwise_`.
pub fn registry() -> Registry {
    let mut registry = Registry::with_prefix("portwise");
    let build = Family::<_, Gauge>::default();
    build
        .get_or_create(&[("version", env!("CARGO_PKG_VERSION"))])
        .set(1);
    registry.register("build_info", "The release that runs", build);
    registry
}

/// The Prometheus text format, version 0.0.4, with the metrics of the process at its end.
pub fn render(registry: &Registry) -> String {
    let mut process = Registry::default();
    process.register_collector(Box::new(Process));
    let mut text = String::new();
    for registry in [registry, &process] {
        prometheus_text::encode(&mut text, registry).expect("a String takes any text");
    }
    text
}

impl Collector for Process {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let used = clock_gettime(ClockId::ProcessCPUTime);
        let cpu = ConstCounter::new(used.tv_sec as f64 + used.tv_nsec as f64 / 1e9);
        let name = "process_cpu_seconds";
        cpu.encode(encoder.encode_descriptor(name, "CPU time.", None, cpu.metric_type())?)?;

        let open_files = fs::read_dir("/proc/self/fd")
            .ok()
            .map(|files| files.count() as u64);
        for (name, help, value) in [
            (
                "process_resident_memory_bytes",
                "Resident memory.",
                resident_memory(),
            ),
            ("process_open_fds", "Open files.", open_files),
            (
                "process_max_fds",
                "The limit on open files.",
                getrlimit(Resource::Nofile).current,
            ),
        ] {
            let Some(gauge) = value.map(ConstGauge::new) else {
                continue;
            };
            gauge.encode(encoder.encode_descriptor(name, help, None, gauge.metric_type())?)?;
        }
        Ok(())
    }
}

fn resident_memory() -> Option<u64> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let line = status
        .lines()
        .find_map(|line| line.strip_prefix("VmRSS:"))?;
    Some(line.trim_end_matches("kB").trim().parse::<u64>().ok()? * 1024)
}

pub fn set_time(gauge: &Gauge, time: SystemTime) {
    gauge.set(
        time.duration_since(SystemTime::UNIX_EPOCH)
            .map_or(0, |age| age.as_secs() as i64),
    );
}
