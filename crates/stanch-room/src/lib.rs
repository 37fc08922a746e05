//! How much more memory a process can have.

use std::fs::read_to_string;
use std::path::Path;

use stanch_analysis::watch::Room;

pub fn left_for(pid: u32) -> Option<Room> {
    let machine =
        field("/proc/meminfo", "MemAvailable:").map(|kilobytes| (kilobytes * 1024, "the machine's memory"));
    let memberships = read_to_string(format!("/proc/{pid}/cgroup")).unwrap_or_default();
    let cgroup =
        in_cgroup(Path::new("/sys/fs/cgroup"), &memberships).map(|bytes| (bytes, "the cgroup's limit"));
    let address_space = address_space_limit(pid).zip(field(format!("/proc/{pid}/status"), "VmSize:"));
    let address_space = address_space
        .map(|(limit, kilobytes)| (limit.saturating_sub(kilobytes * 1024), "the limit on address space"));
    let (bytes, limit) = [machine, cgroup, address_space].into_iter().flatten().min()?;
    Some(Room { bytes, limit: limit.into() })
}

pub fn address_space_limit(pid: u32) -> Option<u64> {
    field(format!("/proc/{pid}/limits"), "Max address space")
}

/// The number after `name`. None when there is none, as for "max" and "unlimited".
pub fn field(file: impl AsRef<Path>, name: &str) -> Option<u64> {
    read_to_string(file)
        .ok()?
        .lines()
        .find_map(|line| line.strip_prefix(name))?
        .split_ascii_whitespace()
        .next()?
        .parse()
        .ok()
}

/// The tightest limit of the process's group and those above it. The file cache counts as free.
fn in_cgroup(root: &Path, memberships: &str) -> Option<u64> {
    let in_hierarchy = |line: &str| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let (root, limit, usage, cache) = match controllers {
            "" => (root.to_owned(), "memory.max", "memory.current", ["inactive_file ", "active_file "]),
            "memory" => (
                root.join("memory"),
                "memory.limit_in_bytes",
                "memory.usage_in_bytes",
                ["total_inactive_file ", "total_active_file "],
            ),
            _ => return None,
        };
        let left = |group: &Path| {
            let folder = root.join(group);
            let cache: u64 = cache.iter().filter_map(|name| field(folder.join("memory.stat"), name)).sum();
            Some(
                field(folder.join(limit), "")?
                    .saturating_sub(field(folder.join(usage), "")?.saturating_sub(cache)),
            )
        };
        Path::new(group.trim_start_matches('/')).ancestors().filter_map(left).min()
    };
    memberships.lines().filter_map(in_hierarchy).min()
}

#[cfg(test)]
mod tests {
    use std::fs::{create_dir_all, write};

    #[test]
    fn the_tightest_limit_above_a_group_counts_and_the_file_cache_is_free() {
        let root = tempfile::tempdir().unwrap();
        create_dir_all(root.path().join("job/task")).unwrap();
        for (file, text) in [
            ("job/memory.max", "1000\n"),
            ("job/memory.current", "700\n"),
            ("job/memory.stat", "anon 400\ninactive_file 200\nactive_file 100\n"),
            ("job/task/memory.max", "max\n"),
            ("job/task/memory.current", "10\n"),
        ] {
            write(root.path().join(file), text).unwrap();
        }
        assert_eq!(super::in_cgroup(root.path(), "0::/job/task\n"), Some(600));
        assert_eq!(super::in_cgroup(root.path(), "0::/other\n"), None);
    }
}
