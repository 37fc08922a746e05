//! The user's interpreter, and private environments layered over it.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use fs_err::os::unix::fs::OpenOptionsExt;
use serde::{Deserialize, Serialize};

use crate::job::{Job, quote};
use crate::work_folder::fresh_folder;

/// Names folders that come after everything else on a private environment's import path.
pub const LAST_PATH: &str = "STANCH_BISECT_LAST_PATH";
/// Names a file to which each process of a private environment adds a line of JSON as it ends:
/// the file of each outermost module that it imported.
pub const IMPORTS: &str = "STANCH_BISECT_IMPORTS";
/// The folder of a private environment that stands in for the scripts of the user's.
const SCRIPTS: &str = "layered-bin";

#[derive(Clone, Debug, Deserialize)]
pub struct Interpreter {
    pub executable: PathBuf,
    pub version: String,
    sites: Vec<PathBuf>,
    /// The `.dist-info` folder of each installed package, in the order of the import path.
    metadata: Vec<PathBuf>,
    /// The commands that its packages installed, such as `torchrun`.
    scripts: Vec<PathBuf>,
}

impl Interpreter {
    /// The interpreter at `path`, or in the environment at `path`, or else the active environment's.
    pub fn find(path: Option<&Path>) -> Result<Self> {
        let active = || {
            let prefixes = ["VIRTUAL_ENV", "CONDA_PREFIX"].into_iter().filter_map(std::env::var_os);
            prefixes.map(PathBuf::from).find(|prefix| prefix.join("bin/python").exists())
        };
        let path = path.map(Path::to_owned).or_else(active).unwrap_or_else(|| "python3".into());
        let path = if path.is_dir() { path.join("bin/python") } else { path };
        let output = Command::new(&path)
            .args(["-B", "-c", include_str!("describe_python.py")])
            .env_remove("PYTHONPATH")
            .stdin(Stdio::null())
            .output()
            .with_context(|| {
                format!("cannot run the interpreter {}; name one with --python", path.display())
            })?;
        let printed = String::from_utf8_lossy(&output.stdout);
        serde_json::from_str(printed.lines().last().unwrap_or_default()).ok().with_context(|| {
            let complaint = String::from_utf8_lossy(&output.stderr);
            format!("{} is not a working Python 3 interpreter. {}", path.display(), complaint.trim())
        })
    }

    /// The version of each installed package, by its normal name.
    pub fn packages(&self) -> BTreeMap<String, String> {
        self.metadata.iter().rev().filter_map(|folder| name_and_version(folder)).collect()
    }

    /// Changes whenever the interpreter or its packages do.
    pub fn key(&self) -> String {
        crate::key::of([format!("{} {} {:?}", self.executable.display(), self.version, self.packages())])
    }

    fn bare_environment(&self, root: &Path) -> Result<Environment> {
        fresh_folder(root)?;
        let output = Command::new(&self.executable)
            .args(["-I", "-B", "-m", "venv", "--without-pip"])
            .arg(root)
            .stdin(Stdio::null())
            .output()?;
        let complaint = String::from_utf8_lossy(&output.stderr);
        ensure!(
            output.status.success(),
            "cannot make an environment in {}: {}",
            root.display(),
            complaint.trim()
        );
        Environment::open(root)
    }

    /// A new environment that sees this interpreter's packages and scripts, behind its own.
    /// It keeps all bytecode in the folder `bytecode`, under the whole path of each source.
    pub fn layer(&self, root: &Path, bytecode: &Path) -> Result<Environment> {
        let environment = self.bare_environment(root)?;
        let (sites, bytecode) = (serde_json::to_string(&self.sites)?, serde_json::to_string(bytecode)?);
        let module = format!("{}\n\nstart({sites}, {bytecode})\n", include_str!("layer.py"));
        fs_err::write(environment.site.join("_stanch_layer.py"), module)?;
        // The name sorts last, so that editable installs in this environment come before the user's.
        fs_err::write(environment.site.join("zz-stanch-layer.pth"), "import _stanch_layer\n")?;
        let python = environment.python();
        fs_err::create_dir(root.join(SCRIPTS))?;
        for script in &self.scripts {
            let name = script.file_name().unwrap_or_default();
            write_command(&root.join(SCRIPTS).join(name), &[python.as_os_str(), script.as_os_str()])?;
        }
        // Without this, `pip` in a build command would be the user's, and change their environment.
        let pip: &[&OsStr] = if self.packages().contains_key("pip") {
            &[python.as_os_str(), "-m".as_ref(), "pip".as_ref()]
        } else {
            &["uv".as_ref(), "pip".as_ref()]
        };
        for name in ["pip", "pip3"] {
            write_command(&root.join("bin").join(name), pip)?;
        }
        Ok(environment)
    }

    /// An environment with only the metadata of this one. uv does not look through layers, so this
    /// is how it is asked what an installation would change, with no access to the user's own.
    pub fn outline(&self, root: &Path) -> Result<Environment> {
        let environment = self.bare_environment(root)?;
        let mut seen = BTreeSet::new();
        for folder in self.metadata.iter().filter(|folder| folder.join("METADATA").is_file()) {
            if name_and_version(folder).is_some_and(|(name, _)| seen.insert(name)) {
                let copy = environment.site.join(folder.file_name().unwrap_or_default());
                fs_err::create_dir(&copy)?;
                fs_err::copy(folder.join("METADATA"), copy.join("METADATA"))?;
            }
        }
        Ok(environment)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Environment {
    pub root: PathBuf,
    pub site: PathBuf,
}

impl Environment {
    pub fn open(root: &Path) -> Result<Self> {
        let mut sites =
            fs_err::read_dir(root.join("lib"))?.flatten().map(|entry| entry.path().join("site-packages"));
        let site = sites.find(|site| site.is_dir()).context("the new environment has no site-packages")?;
        Ok(Self { root: root.to_owned(), site })
    }

    pub fn python(&self) -> PathBuf {
        self.root.join("bin/python")
    }

    /// Makes this the environment that the job's `python`, `pip` and `uv` use.
    pub fn activate(&self, job: Job) -> Job {
        job.variable("PATH", prepended([self.root.join("bin"), self.root.join(SCRIPTS)], "PATH"))
            .variable("VIRTUAL_ENV", &self.root)
            .variable("UV_PYTHON", self.python())
            .variable("UV_PROJECT_ENVIRONMENT", &self.root)
    }

    fn metadata(&self) -> impl Iterator<Item = (PathBuf, (String, String))> {
        let folders = std::fs::read_dir(&self.site).into_iter().flatten().flatten().map(|entry| entry.path());
        folders.filter_map(|folder| name_and_version(&folder).map(|package| (folder, package)))
    }

    /// The packages of this layer alone.
    pub fn packages(&self) -> BTreeMap<String, String> {
        self.metadata().map(|(_, package)| package).collect()
    }

    /// The outermost modules that a package installed here. Those in a namespace have dotted names.
    pub fn modules_of(&self, package: &str) -> BTreeSet<String> {
        let folder = self.metadata().find(|(_, (name, _))| name == package).map(|(folder, _)| folder);
        let record = folder.and_then(|folder| std::fs::read_to_string(folder.join("RECORD")).ok());
        let files = record.iter().flat_map(|record| record.lines()).filter_map(|line| line.split(',').next());
        let outermost = |file: &str| {
            let mut folders = file.match_indices('/').map(|(end, _)| &file[..end]);
            let module = folders.find(|folder| is_importable(&self.site.join(folder))).unwrap_or(file);
            let stem = module.split('.').next().filter(|stem| !stem.is_empty())?;
            Some(stem.trim_end_matches("/__init__").replace('/', "."))
        };
        files.filter(|file| file.ends_with(".py") || file.ends_with(".so")).filter_map(outermost).collect()
    }
}

/// Writes a script that runs these words, followed by its own arguments.
fn write_command(path: &Path, words: &[&OsStr]) -> Result<()> {
    let words: Vec<Vec<u8>> = words.iter().map(|word| quote(word)).collect();
    let options = fs_err::OpenOptions::new().write(true).create_new(true).mode(0o755).clone();
    let script = [b"#!/bin/sh\nexec ", &words.join(&b' ')[..], b" \"$@\"\n"].concat();
    Ok(options.open(path)?.write_all(&script)?)
}

/// A search path: these folders, and then those of the variable.
pub fn prepended(folders: impl IntoIterator<Item = PathBuf>, variable: &str) -> OsString {
    let rest = std::env::var_os(variable).filter(|rest| !rest.is_empty());
    // Jobs run in other folders, where a relative entry would mean something else.
    let rest = rest.iter().flat_map(std::env::split_paths).filter_map(|path| std::path::absolute(path).ok());
    let all: Vec<OsString> = folders.into_iter().chain(rest).map(PathBuf::into_os_string).collect();
    all.join(":".as_ref())
}

/// The top-level modules and packages that a folder offers when it is on the import path.
pub fn modules_in(folder: &Path) -> BTreeSet<String> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    entries
        .filter(|entry| is_importable(&entry.path()))
        .filter_map(|entry| Some(entry.file_name().to_str()?.split('.').next()?.to_owned()))
        .collect()
}

pub fn is_importable(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "py" || extension == "so")
        || path.join("__init__.py").exists()
}

/// A package's name as indexes spell it.
pub fn normal_name(name: &str) -> String {
    let parts: Vec<&str> = name.split(['-', '_', '.']).filter(|part| !part.is_empty()).collect();
    parts.join("-").to_lowercase()
}

fn name_and_version(folder: &Path) -> Option<(String, String)> {
    let (name, version) = folder.file_name()?.to_str()?.strip_suffix(".dist-info")?.rsplit_once('-')?;
    Some((normal_name(name), version.to_owned()))
}
