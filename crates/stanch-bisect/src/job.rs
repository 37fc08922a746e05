//! Running a build or a probe, here or through a launcher, with its output in a log.
//!
//! Each job is a script beside its log. That carries the folder and the variables through any
//! launcher, and lets a person run the job again. The script leaves a mark when it starts and its
//! status when it ends, which tells a commit that fails from a cluster that does.

use std::ffi::{OsStr, OsString};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use fs_err::os::unix::fs::OpenOptionsExt;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

use crate::git::REPOSITORY_VARIABLES;
use crate::work_folder::tail;

/// How long a job has to end after SIGTERM.
const GRACE: Duration = Duration::from_secs(5);
/// How long a shared file system may take to show what a job wrote.
const PROPAGATION: Duration = Duration::from_secs(3);

#[derive(Clone, Debug)]
pub struct Job {
    command: Vec<OsString>,
    folder: PathBuf,
    variables: Vec<(String, OsString)>,
    timeout: Option<Duration>,
}

impl Job {
    pub fn new(program: impl AsRef<OsStr>, folder: &Path) -> Self {
        let command = vec![program.as_ref().to_owned()];
        Self { command, folder: folder.to_owned(), variables: Vec::new(), timeout: None }
    }

    pub fn shell(command: &str, folder: &Path) -> Self {
        Self::new("sh", folder).args(["-c", command])
    }

    pub fn arg(self, argument: impl AsRef<OsStr>) -> Self {
        self.args([argument])
    }

    pub fn args(mut self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.command.extend(arguments.into_iter().map(|argument| argument.as_ref().to_owned()));
        self
    }

    pub fn variable(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.variables.push((name.to_owned(), value.as_ref().to_owned()));
        self
    }

    /// The limit counts from the job's start, not from when it joined a queue.
    pub fn timeout(self, timeout: Option<Duration>) -> Self {
        Self { timeout, ..self }
    }

    fn script(&self, mark: &Path) -> Vec<u8> {
        let mark = quote(mark.as_os_str());
        let command: Vec<Vec<u8>> = self.command.iter().map(|word| quote(word)).collect();
        let mut lines = vec![
            [b": >", &mark[..]].concat(),
            format!("unset {}", REPOSITORY_VARIABLES.join(" ")).into_bytes(),
        ];
        for (name, value) in &self.variables {
            lines.push([b"export ", name.as_bytes(), b"=", &quote(value)].concat());
        }
        lines.push([b"cd ", &quote(self.folder.as_os_str())[..], b" && ", &command.join(&b' ')].concat());
        lines.push([b"status=$?; echo $status >", &mark[..], b"; exit $status\n"].concat());
        lines.join(&b'\n')
    }
}

/// One word of a shell script, whatever it contains.
pub fn quote(word: &OsStr) -> Vec<u8> {
    let pieces: Vec<&[u8]> = word.as_bytes().split(|&byte| byte == b'\'').collect();
    [b"'", &pieces.join(&b"'\\''"[..])[..], b"'"].concat()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Exited(i32),
    TimedOut(Duration),
}

impl Ending {
    pub fn is_success(self) -> bool {
        self == Self::Exited(0)
    }
}

impl std::fmt::Display for Ending {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Exited(status) => write!(formatter, "exited with status {status}"),
            Self::TimedOut(limit) => {
                write!(formatter, "timed out after {}", humantime::format_duration(*limit))
            }
        }
    }
}

#[derive(Clone, Default)]
pub struct Launcher {
    /// A shell command that is given the job as further arguments, such as `srun --gres=gpu:1`.
    pub prefix: Option<String>,
    /// Once set, running jobs are stopped and no new one starts.
    pub interrupted: Arc<AtomicBool>,
}

impl Launcher {
    /// For the steps that need the network rather than a fast machine.
    pub fn local(&self) -> Self {
        Self { prefix: None, ..self.clone() }
    }

    pub fn check_interrupt(&self) -> Result<()> {
        if self.interrupted.load(Ordering::Relaxed) {
            bail!("interrupted; the same command goes on from here");
        }
        Ok(())
    }

    /// Runs the job to its end, and appends its output to `log`. An error is never the job's own
    /// fault: the bisection was interrupted, or the launcher failed.
    pub fn run(&self, job: &Job, log: &Path) -> Result<Ending> {
        // A cluster loses a job now and then, to pre-emption or to a node's failure.
        for _ in 0..2 {
            if let Some(ending) = self.attempt(job, log)? {
                return Ok(ending);
            }
        }
        bail!("a job was killed twice before it ended; see {}:\n{}", log.display(), tail(log, 8))
    }

    fn attempt(&self, job: &Job, log: &Path) -> Result<Option<Ending>> {
        self.check_interrupt()?;
        let (script, mark) = (log.with_extension("sh"), log.with_extension("status"));
        let _ = std::fs::remove_file(&mark);
        // Private, since an index's address may hold a password.
        let options = fs_err::OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).clone();
        options.open(&script)?.write_all(&job.script(&mark))?;
        let output = fs_err::OpenOptions::new().append(true).create(true).open(log)?.into_file();

        let mut command = Command::new("sh");
        if let Some(prefix) = &self.prefix {
            command.args(["-c", &format!("{prefix} \"$@\""), "launcher", "/bin/sh"]);
        }
        command.arg(&script).stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output);
        let mut running = Running::start(&mut command)?;

        let mut started: Option<Instant> = None;
        let mut pause = Duration::from_millis(1);
        let status = loop {
            self.check_interrupt()?;
            if let Some(status) = running.job.try_wait()? {
                break status;
            }
            started = started.or_else(|| mark.exists().then(Instant::now));
            if let Some(limit) = job.timeout.filter(|&limit| started.is_some_and(|at| at.elapsed() > limit)) {
                return Ok(Some(Ending::TimedOut(limit)));
            }
            std::thread::sleep(pause);
            pause = (pause + pause / 4).min(Duration::from_millis(100));
        };
        self.check_interrupt()?;
        self.read_ending(&mark, status, log)
    }

    fn read_ending(&self, mark: &Path, status: ExitStatus, log: &Path) -> Result<Option<Ending>> {
        let deadline = Instant::now() + if self.prefix.is_some() { PROPAGATION } else { Duration::ZERO };
        loop {
            let marked = std::fs::read_to_string(mark).ok();
            if let Some(code) = marked.as_ref().and_then(|text| text.trim().parse().ok()) {
                let _ = std::fs::remove_file(mark);
                return Ok(Some(Ending::Exited(code)));
            }
            if Instant::now() >= deadline {
                return match (&self.prefix, marked) {
                    (Some(prefix), None) => bail!(
                        "the launcher `{prefix}` did not run its job ({status}). It must run the command that \
                         follows it, on a machine that shares the work folder, and wait for it.\n{}",
                        tail(log, 8)
                    ),
                    _ => Ok(None),
                };
            }
            std::thread::sleep(Duration::from_millis(100));
        }
    }
}

/// A job in a process group of its own, which ends when this is dropped or stanch is killed.
struct Running {
    job: Child,
    guard: Child,
}

impl Running {
    fn start(command: &mut Command) -> Result<Self> {
        // The guard's input closes when stanch dies, even by SIGKILL. A build left running would
        // otherwise write into the worktree of the bisection that resumes.
        const GUARD: &str =
            r#"read -r group || exit; read -r _; kill -TERM "-$group"; sleep 1; kill -KILL "-$group""#;
        let mut guard = Command::new("sh")
            .args(["-c", GUARD])
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()
            .context("cannot run sh")?;
        let job = command.process_group(0).spawn().context("cannot run sh")?;
        if let Some(input) = &mut guard.stdin {
            let _ = writeln!(input, "{}", job.id());
        }
        Ok(Self { job, guard })
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // What a finished job left running is its own affair: a compiler's cache, for one.
        if matches!(self.job.try_wait(), Ok(None)) {
            let group = Pid::from_raw(self.job.id() as i32);
            let _ = killpg(group, Signal::SIGTERM);
            let deadline = Instant::now() + GRACE;
            while Instant::now() < deadline && (matches!(self.job.try_wait(), Ok(None)) || is_alive(group)) {
                std::thread::sleep(Duration::from_millis(10));
            }
            let _ = killpg(group, Signal::SIGKILL);
            let _ = self.job.wait();
        }
        let _ = self.guard.kill();
        let _ = self.guard.wait();
    }
}

/// Whether a process of the group still runs. Zombies do not count: in a container nothing may reap them.
fn is_alive(group: Pid) -> bool {
    let group = group.to_string();
    std::fs::read_dir("/proc").into_iter().flatten().flatten().any(|process| {
        let stat = std::fs::read_to_string(process.path().join("stat")).unwrap_or_default();
        let fields: Vec<&str> = stat.rsplit(") ").next().unwrap_or_default().splitn(4, ' ').collect();
        matches!(fields[..], [state, _, its_group, _] if state != "Z" && its_group == group)
    })
}
