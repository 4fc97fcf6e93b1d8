//! The limits of Linux's control groups, versions 1 and 2. Other systems have no such files.

use std::fs;
use std::path::{Path, PathBuf};

/// The groups that this process is in.
pub(super) struct Cgroups {
    mount: PathBuf,
    /// Lines of `id:controllers:path`. Version 2 names no controllers.
    membership: String,
}

impl Cgroups {
    pub fn read(root: &Path) -> Self {
        Self { mount: root.join("sys/fs/cgroup"), membership: text(root, "proc/self/cgroup") }
    }

    /// The tightest CPU quota, in cores.
    pub fn cpu_quota(&self) -> Option<f64> {
        let quota = |folder: PathBuf| {
            let v2 = text(&folder, "cpu.max");
            let v1 = || Some((number(&folder, "cpu.cfs_quota_us")?, number(&folder, "cpu.cfs_period_us")?));
            let (quota, period) = match v2.trim().split_once(' ') {
                Some((quota, period)) => (quota.parse().ok()?, period.parse().ok()?),
                None => v1()?,
            };
            Some(quota as f64 / period as f64)
        };
        self.folders("cpu").filter_map(quota).reduce(f64::min)
    }

    /// The fewest bytes left under any limit. Cached files count as free, as they make way.
    pub fn memory_headroom(&self) -> Option<u64> {
        const FILES: [(&str, &str, [&str; 2]); 3] = [
            ("memory.max", "memory.current", ["active_file", "inactive_file"]),
            ("memory.high", "memory.current", ["active_file", "inactive_file"]),
            ("memory.limit_in_bytes", "memory.usage_in_bytes", ["total_active_file", "total_inactive_file"]),
        ];
        let headrooms = self.folders("memory").flat_map(|folder| {
            FILES.into_iter().filter_map(move |(limit, usage, cache_keys)| {
                let limit = number(&folder, limit)?;
                let cached: u64 = (text(&folder, "memory.stat").lines())
                    .filter_map(|line| line.split_once(' ').filter(|(key, _)| cache_keys.contains(key)))
                    .filter_map(|(_, bytes)| bytes.parse::<u64>().ok())
                    .sum();
                Some(limit.saturating_sub(number(&folder, usage).unwrap_or(0).saturating_sub(cached)))
            })
        });
        headrooms.min()
    }

    /// The folders of this process's group and its ancestors. A container may see only the last.
    fn folders(&self, controller: &str) -> impl Iterator<Item = PathBuf> {
        let groups = self.membership.lines().filter_map(move |line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
            let mount = match controllers {
                "" => self.mount.clone(),
                _ => self.mount.join(controllers.split(',').find(|&name| name == controller)?),
            };
            Some((mount, Path::new(path.trim_start_matches('/'))))
        });
        groups.flat_map(|(mount, path)| path.ancestors().map(move |group| mount.join(group)))
    }
}

fn text(folder: &Path, name: &str) -> String {
    fs::read_to_string(folder.join(name)).unwrap_or_default()
}

/// `None` also for the spellings of no limit, `max` and -1.
fn number(folder: &Path, name: &str) -> Option<u64> {
    text(folder, name).trim().parse().ok()
}
