//! Git histories, read through the `git` program. The user's repository is never written to.

mod history;
mod worktree;

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;

pub use self::worktree::Worktree;

/// Set inside hooks and by `git bisect run`. They would turn our commands on the user's checkout.
pub const REPOSITORY_VARIABLES: [&str; 6] =
    ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY", "GIT_PREFIX"];

#[derive(Clone, Debug)]
pub struct Repository {
    root: PathBuf,
    /// Where the project lies inside the repository: usually at its top.
    project: PathBuf,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Commit {
    pub hash: String,
    pub abbreviated: String,
    pub author: String,
    /// When it was committed, as `2024-07-29 20:01:51 +0000`.
    pub date: String,
    pub subject: String,
    /// Those that differ from the first parent.
    pub files: Vec<String>,
}

impl Repository {
    pub fn open(path: &Path) -> Result<Self> {
        ensure!(path.is_dir(), "{} is not a folder; a git repository was expected there", path.display());
        let path = fs_err::canonicalize(path)?;
        let facts = git(&path, ["rev-parse", "--is-shallow-repository", "--show-prefix"])
            .with_context(|| format!("cannot read a git repository at {}", path.display()))?;
        let (shallow, prefix) = facts.split_once('\n').unwrap_or((&facts, ""));
        ensure!(
            shallow != "true",
            "{} is a shallow clone, so its history is incomplete; run `git fetch --unshallow` there",
            path.display()
        );
        let root = path.ancestors().nth(Path::new(prefix).components().count()).unwrap_or(&path).to_owned();
        let project = if crate::build::is_packaged(&path) { prefix.into() } else { PathBuf::new() };
        Ok(Self { root, project })
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn project(&self) -> &Path {
        &self.project
    }

    /// The path below the project of a folder in the user's checkout, unless it is the project's own.
    pub fn below_project(&self, folder: &Path) -> Option<PathBuf> {
        let below = folder.strip_prefix(self.root.join(&self.project)).ok()?;
        below.iter().next().map(|_| below.to_owned())
    }

    pub fn name(&self) -> String {
        let name = self.root.file_name().unwrap_or_default().to_string_lossy();
        name.strip_suffix(".git").filter(|name| !name.is_empty()).unwrap_or(&name).to_owned()
    }

    fn git<'a>(&self, arguments: impl IntoIterator<Item = &'a str>) -> Result<String> {
        git(&self.root, arguments)
    }

    /// The full hash of the commit that `name` stands for.
    pub fn resolve(&self, name: &str) -> Result<String> {
        // A name like `^HEAD` verifies, but as an exclusion.
        self.git(["rev-parse", "--verify", "--quiet", "--end-of-options", &format!("{name}^{{commit}}")])
            .ok()
            .filter(|hash| !hash.starts_with('^'))
            .with_context(|| {
                format!(
                    "`{}` is not a commit, tag or branch of {}; does it need a `git fetch --tags`?",
                    stanch_report::plain(name),
                    self.root.display()
                )
            })
    }

    /// Each folder of the user's checkout with tracked Python files somewhere in it.
    pub fn source_folders(&self) -> BTreeSet<PathBuf> {
        // A bare repository has none.
        let files = self.git(["ls-files", "-z", "--", "*.py"]).unwrap_or_default();
        let folders = files.split_terminator('\0').flat_map(|file| Path::new(file).ancestors().skip(1));
        folders.map(|folder| self.root.join(folder)).collect()
    }

    pub fn commit(&self, hash: &str) -> Result<Commit> {
        let text = self.git(["log", "-1", "--format=%h%x00%an%x00%ci%x00%s", hash, "--"])?;
        let fields: Vec<&str> = text.splitn(4, '\0').collect();
        let [abbreviated, author, date, subject] = fields[..] else { bail!("git did not describe {hash}") };
        let parents = self.parents(hash)?;
        let base = parents.first().map_or("--root", String::as_str);
        let files = self.git(["diff-tree", "-r", "-z", "--name-only", "--no-commit-id", base, hash, "--"])?;
        Ok(Commit {
            hash: hash.to_owned(),
            abbreviated: abbreviated.to_owned(),
            author: author.to_owned(),
            date: date.to_owned(),
            subject: subject.to_owned(),
            files: files.split_terminator('\0').map(str::to_owned).collect(),
        })
    }
}

/// What git printed, without its last line break.
fn git(folder: &Path, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Result<String> {
    let mut command = Command::new("git");
    command.arg("-C").arg(folder).stdin(Stdio::null()).env("GIT_TERMINAL_PROMPT", "0");
    for setting in [
        "core.hooksPath=/dev/null",
        "core.fsmonitor=false",
        "gc.auto=0",
        "i18n.logOutputEncoding=UTF-8",
        "log.showSignature=false",
        "submodule.recurse=false",
    ] {
        command.args(["-c", setting]);
    }
    for variable in REPOSITORY_VARIABLES {
        command.env_remove(variable);
    }
    let output = command.args(arguments).output().context("cannot run git; is it installed?")?;
    ensure!(output.status.success(), "git: {}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(String::from_utf8_lossy(&output.stdout).trim_end_matches('\n').to_owned())
}
