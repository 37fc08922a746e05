//! A function that is compiled again and again grows a dozen of its compiler's tables, for one reason.

use rustc_hash::FxHashSet;
use stanch_heap::names::Names;

use super::named_path::NamedPath;
use super::survey::Survey;
use super::{Gains, Suspect, fingerprint};
use crate::report::{Advice, Contents, Finding, HeldBy, Memory};

/// Warm-up compiles a function a few times, and by default torch gives up after eight.
const FEWEST_RECOMPILES: usize = 9;

/// Makes one suspect of all that the compiler gains, if some function keeps being recompiled.
pub fn fold(survey: &Survey, names: &dyn Names, mut suspects: Vec<Suspect>) -> Vec<Suspect> {
    let graph = survey.graph;
    let epochs = |log| {
        let entries =
            graph.edges.of(log).iter().map(|edge| edge.node()).filter(|&entry| survey.is_young(entry));
        entries.map(|entry| graph.node(entry).birth).collect::<FxHashSet<_>>().len()
    };
    let recompiled = names.recompiled().into_iter().map(|each| (epochs(each.log), each.code));
    let Some((_, code)) = recompiled.filter(|&(epochs, _)| epochs >= FEWEST_RECOMPILES).max() else {
        return suspects;
    };
    let mut parts =
        suspects.extract_if(.., |suspect| is_compilers(names, suspect)).collect::<Vec<_>>().into_iter();
    let Some(mut whole) = parts.next() else { return suspects };
    let mut stack = std::mem::take(&mut whole.finding.allocated_at);
    for part in parts {
        whole.finding.bytes += part.finding.bytes;
        whole.finding.total_bytes += part.finding.total_bytes;
        whole.largest_item = whole.largest_item.max(part.largest_item);
        whole.gains.add(part.gains);
        if !stack.iter().any(|frame| frame.own) {
            stack = part.finding.allocated_at;
        }
    }
    let function = names.node(code).name;
    let cause = format!("recompiles of {function}");
    whole.gains =
        Gains { is_garbage: false, are_numbers: false, is_in_frame: false, is_loose: false, ..whole.gains };
    let finding = Finding {
        bytes: whole.finding.bytes,
        total_bytes: whole.finding.total_bytes,
        device: whole.finding.device,
        memory: whole.finding.memory,
        what: Contents::Recompiles(function),
        held_by: HeldBy::Root,
        paths: vec![NamedPath::new(graph, names, &survey.tree.path(code)).links()],
        stored_at: stack.into_iter().skip_while(|frame| !frame.own).collect(),
        fingerprint: fingerprint(&cause),
        cause,
        advice: Some(Advice::Recompiles),
        ..Finding::default()
    };
    suspects.push(Suspect {
        finding,
        gains: whole.gains,
        largest_item: whole.largest_item,
        ..Suspect::default()
    });
    suspects.sort_by_key(|suspect| std::cmp::Reverse(suspect.finding.bytes));
    suspects
}

/// Compiled code makes the workload's tensors too, so those are never taken for the compiler's.
fn is_compilers(names: &dyn Names, suspect: &Suspect) -> bool {
    let finding = &suspect.finding;
    let on_path = finding.paths.iter().flatten().filter_map(|link| link.file.as_deref());
    let mut files = on_path.chain(finding.allocated_at.iter().map(|frame| frame.file.as_str()));
    let has_no_trace = finding.held_by != HeldBy::Root && finding.allocated_at.is_empty();
    // A compiler puts what it makes among the globals of the function's module, under ever new names.
    let is_in_crowd = finding.paths.first().and_then(|path| path.get(1)?.attribute()) == Some("*");
    (!suspect.in_own_variable || is_in_crowd)
        && finding.is_on_host()
        && finding.memory != Memory::Tensor
        && (has_no_trace || files.any(|file| names.is_compilers(file)))
}
