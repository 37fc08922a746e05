//! The workload, fixed at the start of a bisection.
//!
//! It often lies in the user's checkout, beside the very package under test, which Python would
//! then import from there. So probes run in a mirror of its folder. The mirror has a copy of the
//! workload and links to the data, while the modules beside it go last on the import path.

use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, ensure};
use fs_err::os::unix::fs::symlink;

use crate::build::is_importable;
use crate::work_folder::fresh_folder;

pub struct Workload {
    /// The target and its arguments, as they are given inside `folder`.
    pub words: Vec<String>,
    pub folder: PathBuf,
    /// Holds a copy of the modules that lie beside the workload.
    pub helpers: PathBuf,
    /// Whether the first process is the workload, and not a launcher such as `torchrun`.
    pub is_direct: bool,
    /// Changes with the target, its arguments and the text of its files.
    pub key: String,
}

impl Workload {
    /// Copies what `target` names, seen from `start`, into the folder `home`.
    pub fn fix(target: &[String], start: &Path, home: &Path) -> Result<Self> {
        ensure!(!target.is_empty(), "a target is needed");
        let (folder, helpers) = (home.join("workload"), home.join("helpers"));
        fresh_folder(&folder)?;
        fresh_folder(&helpers)?;
        let mut words = as_file_target(target, start);
        let is_direct = words[0] == "-m" || words[0].contains(':') || words[0].ends_with(".py");
        let mut key_parts =
            vec![start.as_os_str().as_encoded_bytes().to_vec(), target.join("\0").into_bytes()];
        let mut mirrors = vec![(start.to_owned(), folder.clone())];

        for (position, word) in words.iter_mut().enumerate() {
            let file = word
                .rsplit_once(".py:")
                .map_or(word.as_str(), |(stem, _)| &word[..stem.len() + 3])
                .to_owned();
            let source = start.join(&file);
            if !file.ends_with(".py") || (position > 0 && !source.is_file()) {
                if word.starts_with("../") && source.exists() {
                    *word = source.display().to_string();
                }
                continue;
            }
            let text = std::fs::read(&source).with_context(|| format!("cannot read the workload {file}"))?;
            let is_below =
                Path::new(&file).components().all(|c| matches!(c, Component::Normal(_) | Component::CurDir));
            let relative = if is_below {
                PathBuf::from(&file)
            } else {
                Path::new(&format!("outside-{position}")).join(source.file_name().unwrap_or_default())
            };
            let copy = folder.join(&relative);
            fs_err::create_dir_all(copy.parent().unwrap_or(&folder))?;
            fs_err::write(&copy, &text)?;
            key_parts.push(text);
            let depth = if is_below {
                relative.components().filter(|c| *c != Component::CurDir).count() - 1
            } else {
                1
            };
            let parents = source.ancestors().zip(copy.ancestors()).skip(1).take(depth);
            mirrors.extend(parents.map(|(from, to)| (from.to_owned(), to.to_owned())));
            *word = format!("{}{}", relative.display(), &word[file.len()..]);
        }
        // The folder of the workload itself has the first say in what a helper's name means.
        mirrors.rotate_left(1);
        for (from, to) in mirrors {
            mirror(&from, &to, &helpers, home)?;
        }
        Ok(Self { words, folder, helpers, is_direct, key: crate::key::of(key_parts) })
    }
}

/// Names a module below `start` by its file, so that it need not exist in the commit under test.
fn as_file_target(target: &[String], start: &Path) -> Vec<String> {
    let (module, function, rest) = match target {
        [flag, module, rest @ ..] if flag == "-m" => (module.as_str(), String::new(), rest),
        [first, rest @ ..] => match first.rsplit_once(':') {
            Some((module, function)) if !module.ends_with(".py") => (module, format!(":{function}"), rest),
            _ => return target.to_vec(),
        },
        [] => return Vec::new(),
    };
    let file = format!("{}.py", module.replace('.', "/"));
    let needs_its_package = |text: &str| text.lines().any(|line| line.trim_start().starts_with("from ."));
    match std::fs::read_to_string(start.join(&file)) {
        Ok(text) if !needs_its_package(&text) => {
            [file + &function].into_iter().chain(rest.to_vec()).collect()
        }
        _ => target.to_vec(),
    }
}

fn mirror(from: &Path, to: &Path, helpers: &Path, home: &Path) -> Result<()> {
    for entry in fs_err::read_dir(from)? {
        let entry = entry?;
        let (source, name) = (entry.path(), entry.file_name());
        let is_code = is_importable(&source);
        let place = if is_code { helpers } else { to }.join(&name);
        if name == "__pycache__" || place.symlink_metadata().is_ok() {
            continue;
        }
        if is_code {
            copy_sources(&source, &place, home)?;
        } else {
            symlink(&source, place)?;
        }
    }
    Ok(())
}

/// Copies the Python files of a module or package, and links to all else in it.
fn copy_sources(from: &Path, to: &Path, home: &Path) -> Result<()> {
    if from.join("__init__.py").exists() && !from.is_symlink() && !home.starts_with(from) {
        fs_err::create_dir(to)?;
        for entry in fs_err::read_dir(from)? {
            let name = entry?.file_name();
            if name != "__pycache__" {
                copy_sources(&from.join(&name), &to.join(&name), home)?;
            }
        }
    } else if from.extension().is_none_or(|extension| extension != "py") || std::fs::copy(from, to).is_err() {
        symlink(from, to)?;
    }
    Ok(())
}
