//! The limits of this process's control groups, in version 1 or 2.

use std::fs;
use std::path::{Path, PathBuf};

/// The directories of the process's own groups, and of their ancestors as far as those are mounted.
pub struct Cgroups(Vec<PathBuf>);

impl Cgroups {
    pub fn of_this_process() -> Self {
        let read = |path| String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned();
        Self::parse(&read("/proc/self/cgroup"), &read("/proc/self/mountinfo"))
    }

    fn parse(memberships: &str, mounts: &str) -> Self {
        let mut dirs = Vec::new();
        for membership in memberships.lines() {
            let [_, controllers, group] = membership.splitn(3, ':').collect::<Vec<_>>()[..] else { continue };
            for (root, mount_point) in mounts.lines().filter_map(|mount| mount_of(mount, controllers)) {
                let below_root = Path::new(group).strip_prefix(root).into_iter().flat_map(Path::ancestors);
                dirs.extend(below_root.map(|group| mount_point.join(group)));
            }
        }
        Self(dirs)
    }

    /// The lowest limit, and the file that has it. Past `memory.high` a process is slowed until it seems dead.
    pub fn memory_bytes(&self) -> Option<(u64, PathBuf)> {
        // Only the statistics of version 1 tell of ancestors that a container does not see.
        const FILES: [(&str, &str); 4] = [
            ("memory.max", ""),
            ("memory.high", ""),
            ("memory.limit_in_bytes", ""),
            ("memory.stat", "hierarchical_memory_limit "),
        ];
        let limit = |path: PathBuf, label| {
            let text = fs::read_to_string(&path).ok()?;
            Some((text.lines().find_map(|line| line.strip_prefix(label))?.parse().ok()?, path))
        };
        let in_all = |(file, label)| self.0.iter().filter_map(move |dir| limit(dir.join(file), label));
        FILES.into_iter().flat_map(in_all).min_by_key(|&(bytes, _)| bytes)
    }

    /// The lowest quota of processor time, in cores.
    pub fn cores(&self) -> Option<f64> {
        let quota = |dir: &PathBuf| {
            let files = ["cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"];
            let text: String =
                files.iter().filter_map(|file| fs::read_to_string(dir.join(file)).ok()).collect();
            let mut numbers = text.split_whitespace().map(str::parse::<u32>);
            Some(f64::from(numbers.next()?.ok()?) / f64::from(numbers.next()?.ok()?))
        };
        self.0.iter().filter_map(quota).min_by(f64::total_cmp)
    }
}

/// If a line of `mountinfo` is for the hierarchy of `controllers`: which group it shows, and where.
fn mount_of(line: &str, controllers: &str) -> Option<(PathBuf, PathBuf)> {
    let (mount, file_system) = line.split_once(" - ")?;
    let is_wanted = match file_system.split(' ').collect::<Vec<_>>()[..] {
        ["cgroup2", ..] => controllers.is_empty(),
        ["cgroup", _, options] => {
            options.split(',').any(|option| controllers.split(',').next() == Some(option))
        }
        _ => false,
    };
    let mut paths =
        mount.split(' ').skip(3).map(|path| path.replace("\\040", " ").replace("\\134", "\\").into());
    paths.next().zip(paths.next()).filter(|_| is_wanted)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// In `mounts`, `@` is the directory that holds `files`.
    fn limits(memberships: &str, mounts: &str, files: &[(&str, &str)]) -> (Option<u64>, Option<f64>) {
        let root = tempfile::tempdir().unwrap();
        for (file, text) in files {
            let path = root.path().join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{text}\n")).unwrap();
        }
        let cgroups = Cgroups::parse(memberships, &mounts.replace('@', root.path().to_str().unwrap()));
        (cgroups.memory_bytes().map(|(bytes, _)| bytes), cgroups.cores())
    }

    #[test]
    fn the_lowest_limit_of_a_group_and_its_ancestors_holds() {
        let mount = "30 25 0:26 / @/unified rw shared:4 - cgroup2 cgroup2 rw";
        let of = |files: &[_]| limits("0::/pod/node", mount, files);
        let own = [("unified/pod/node/memory.max", "max"), ("unified/pod/node/cpu.max", "max 100000")];
        let others = [("memory.max", "1"), ("unified/other/memory.max", "1")];
        let parent = [("unified/pod/memory.max", "900"), ("unified/pod/cpu.max", "50000 100000")];
        assert_eq!(of(&[own, others].concat()), (None, None));
        assert_eq!(of(&[own, parent].concat()), (Some(900), Some(0.5)));
        assert_eq!(of(&[parent[0], ("unified/pod/node/memory.high", "700")]), (Some(700), None));
        assert_eq!(limits("0::/", mount, &[("unified/memory.max", "800")]), (Some(800), None));
    }

    #[test]
    fn a_version_1_container_sees_its_own_group_as_the_root() {
        let memberships = "4:memory:/docker/a\\x2db\n3:cpu,cpuacct:/docker/a\\x2db\n0::/";
        let mounts = "1 0 0:1 /docker/a\\134x2db @/memory ro - cgroup cgroup rw,memory\n\
                      2 0 0:2 /docker/a\\134x2db @/c\\040pu ro - cgroup cgroup rw,cpu,cpuacct";
        let of = |limit, quota| {
            let files = [
                ("memory/memory.limit_in_bytes", limit),
                ("memory/memory.stat", "rss 1\nhierarchical_memory_limit 600"),
                ("c pu/cpu.cfs_quota_us", quota),
                ("c pu/cpu.cfs_period_us", "100000"),
            ];
            limits(memberships, mounts, &files)
        };
        assert_eq!(of("500", "150000"), (Some(500), Some(1.5)));
        assert_eq!(of("9223372036854771712", "-1"), (Some(600), None));
    }
}
