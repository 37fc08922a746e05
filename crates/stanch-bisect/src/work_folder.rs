//! The folder that holds a bisection's journal, logs, worktrees and builds.

use std::io::{Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use nix::errno::Errno;
use nix::fcntl::{Flock, FlockArg};

use crate::measurement::Point;

/// Below this much free space, a failure is put down to the disk and not to the commit.
const NEARLY_FULL: u64 = 4 << 20;

pub struct WorkFolder {
    root: PathBuf,
    _lock: Flock<std::fs::File>,
}

impl WorkFolder {
    /// Creates the folder if need be, and keeps other bisections out of it until this one ends.
    pub fn claim(root: &Path) -> Result<Self> {
        fs_err::create_dir_all(root.join("logs")).context("cannot make the work folder")?;
        let root = fs_err::canonicalize(root)?;
        let options = fs_err::OpenOptions::new().read(true).append(true).create(true).clone();
        let mut lock = match Flock::lock(
            options.open(root.join("lock"))?.into(),
            FlockArg::LockExclusiveNonblock,
        ) {
            Ok(lock) => lock,
            Err((mut file, Errno::EWOULDBLOCK)) => {
                let mut owner = String::new();
                std::fs::File::read_to_string(&mut file, &mut owner)?;
                bail!(
                    "another bisection (process {}) is already running in {}; wait for it, or use another --work-dir",
                    owner.trim(),
                    root.display()
                );
            }
            Err((_, error)) => return Err(error).with_context(|| format!("cannot lock {}", root.display())),
        };
        lock.set_len(0)?;
        write!(lock, "{}", std::process::id())
            .with_context(|| format!("cannot write in {}", root.display()))?;
        Ok(Self { root, _lock: lock })
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn journal(&self) -> PathBuf {
        self.root.join("journal")
    }

    /// Where all that can be made again is kept: worktrees, environments and copies.
    pub fn scratch(&self) -> PathBuf {
        self.root.join("stanch-scratch")
    }

    /// A new, empty log. Earlier ones are never overwritten.
    pub fn new_log(&self, point: &Point, activity: &str) -> Result<PathBuf> {
        let mut number = 1;
        loop {
            let path = self.root.join(format!("logs/{point}-{activity}-{number}.log"));
            match fs_err::File::create_new(&path) {
                Err(error) if error.kind() == std::io::ErrorKind::AlreadyExists => number += 1,
                created => return Ok(created.map(|_| path)?),
            }
        }
    }

    /// Stops the bisection when a full disk is the likely cause of the failure in `log`.
    pub fn check_space(&self, log: &Path) -> Result<()> {
        let free = nix::sys::statvfs::statvfs(&self.root)
            .ok()
            .filter(|disk| disk.blocks() > 0)
            .map(|disk| u128::from(disk.blocks_available()) * u128::from(disk.fragment_size()));
        let ending = tail(log, 200);
        if free.is_some_and(|free| free < u128::from(NEARLY_FULL))
            || ["No space left on device", "Disk quota exceeded"].iter().any(|sign| ending.contains(sign))
        {
            bail!("the disk is full (see {}); make room, and the same command goes on", log.display());
        }
        Ok(())
    }
}

/// The last lines of a log that are not blank, without control characters.
pub fn tail(log: &Path, count: usize) -> String {
    use std::io::{Seek, SeekFrom};
    let mut bytes = Vec::new();
    if let Ok(mut file) = std::fs::File::open(log) {
        // A log shorter than this cannot be sought in, and is read from its start.
        let _ = file.seek(SeekFrom::End(-32_768));
        let _ = file.read_to_end(&mut bytes);
    }
    let text = String::from_utf8_lossy(&bytes);
    let lines: Vec<String> =
        text.lines().filter(|line| !line.trim().is_empty()).map(stanch_report::plain).collect();
    lines[lines.len().saturating_sub(count)..].join("\n")
}

pub fn remove_folder(path: &Path) -> Result<()> {
    match fs_err::remove_dir_all(path) {
        Err(error) if error.kind() != std::io::ErrorKind::NotFound => Err(error.into()),
        _ => Ok(()),
    }
}

pub fn fresh_folder(path: &Path) -> Result<()> {
    remove_folder(path)?;
    Ok(fs_err::create_dir_all(path)?)
}

/// Copies a tree without git's own files and compiled bytecode. Links stay links.
pub fn copy_tree(from: &Path, to: &Path) -> Result<()> {
    fs_err::create_dir_all(to)?;
    for entry in fs_err::read_dir(from)? {
        let entry = entry?;
        let (source, name, kind) = (entry.path(), entry.file_name(), entry.file_type()?);
        // The work folder may lie inside the tree that is copied into it.
        if name == ".git" || name == "__pycache__" || to.starts_with(&source) {
            continue;
        }
        if kind.is_dir() {
            copy_tree(&source, &to.join(name))?;
        } else if kind.is_symlink() {
            fs_err::os::unix::fs::symlink(fs_err::read_link(&source)?, to.join(name))?;
        } else if kind.is_file() {
            fs_err::copy(&source, to.join(name))?;
        }
    }
    Ok(())
}
