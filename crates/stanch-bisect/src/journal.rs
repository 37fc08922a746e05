//! The record of every probe, from which an interrupted bisection goes on.
//!
//! It is a header and then one line of JSON for each entry, with a checksum in front. Entries are
//! only appended, so a kill or a full disk can damage no more than the last line, which is dropped.

use std::io::{Read, Write};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use crate::key;
use crate::measurement::Probe;

const MAGIC: &str = "stanch bisect journal ";
const FORMAT: u32 = 1;
pub const SIZE_LIMIT: u64 = 256 << 20;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Entry {
    Probe {
        question: String,
        probe: Box<Probe>,
    },
    /// The failures before this entry no longer count, so their points are tried again.
    ForgetFailures {
        question: String,
    },
}

/// The probes that answer one question. Those of other questions stay in the file, unused.
pub struct Journal {
    file: fs_err::File,
    length: u64,
    question: String,
    probes: Vec<Probe>,
}

impl Journal {
    /// `question` is a key of all that decides a probe's answer, apart from the point.
    pub fn open(path: &Path, question: &str) -> Result<Self> {
        let mut file = fs_err::OpenOptions::new().read(true).append(true).create(true).open(path)?;
        let unusable = || format!("cannot use {}; remove it to start again", path.display());
        if file.metadata()?.len() > SIZE_LIMIT {
            return Err(
                anyhow::anyhow!("it is over the limit of {} MiB", SIZE_LIMIT >> 20).context(unusable())
            );
        }
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)?;
        let (probes, whole) = parse(&bytes, question).with_context(unusable)?;
        file.set_len(whole as u64)?;
        let mut journal = Self { file, length: whole as u64, question: question.to_owned(), probes };
        if whole == 0 {
            journal.append_line(&header())?;
        }
        Ok(journal)
    }

    pub fn probes(&self) -> &[Probe] {
        &self.probes
    }

    pub fn record(&mut self, probe: Probe) -> Result<()> {
        self.append(&Entry::Probe { question: self.question.clone(), probe: Box::new(probe.clone()) })?;
        self.probes.push(probe);
        Ok(())
    }

    pub fn forget_failures(&mut self) -> Result<()> {
        self.append(&Entry::ForgetFailures { question: self.question.clone() })?;
        self.probes.retain(|probe| probe.measurement.failure().is_none());
        Ok(())
    }

    fn append(&mut self, entry: &Entry) -> Result<()> {
        let json = serde_json::to_string(entry)?;
        self.append_line(&format!("{} {json}\n", key::of([&json])))
    }

    fn append_line(&mut self, line: &str) -> Result<()> {
        let length = self.length + line.len() as u64;
        ensure!(length <= SIZE_LIMIT, "the journal is full; use another --work-dir");
        if let Err(error) = self.file.write_all(line.as_bytes()).and_then(|()| self.file.sync_data()) {
            // If this fails too, the next reader drops the torn line.
            let _ = self.file.set_len(self.length);
            return Err(error).context("cannot write the journal; the same command goes on from here");
        }
        self.length = length;
        Ok(())
    }
}

fn header() -> String {
    format!("{MAGIC}{FORMAT}\n")
}

/// The probes for `question`, and how many of the bytes are whole lines.
pub fn parse(bytes: &[u8], question: &str) -> Result<(Vec<Probe>, usize)> {
    let header = header();
    let Some(body) = bytes.strip_prefix(header.as_bytes()) else {
        if header.as_bytes().starts_with(bytes) {
            return Ok((Vec::new(), 0));
        }
        let first = String::from_utf8_lossy(bytes.split(|&byte| byte == b'\n').next().unwrap_or_default());
        match first.strip_prefix(MAGIC).and_then(|format| format.parse::<u32>().ok()) {
            Some(format) => bail!("it has format {format}, and this version of stanch reads format {FORMAT}"),
            None => bail!("it is not a journal of stanch bisect"),
        }
    };
    let mut probes: Vec<Probe> = Vec::new();
    let mut whole = header.len();
    for (index, line) in body.split_inclusive(|&byte| byte == b'\n').enumerate() {
        let Some(line) = line.strip_suffix(b"\n") else { break };
        match parse_entry(line).with_context(|| format!("line {} is damaged", index + 2))? {
            Entry::Probe { question: asked, probe } if asked == question => probes.push(*probe),
            Entry::ForgetFailures { question: asked } if asked == question => {
                probes.retain(|probe| probe.measurement.failure().is_none());
            }
            _ => {}
        }
        whole += line.len() + 1;
    }
    Ok((probes, whole))
}

fn parse_entry(line: &[u8]) -> Option<Entry> {
    let (checksum, json) = std::str::from_utf8(line).ok()?.split_once(' ')?;
    (checksum == key::of([json])).then(|| serde_json::from_str(json).ok())?
}
