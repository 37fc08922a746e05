//! What a clean run should still tell its reader.

use stanch_heap::levels::kind;
use stanch_heap::protocol::Question;

use super::MIB;
use super::track::Track;
use super::trend::{self, Trend};
use crate::report::{Check, HeldBy};
use crate::size::{bytes, counted};

const NOTABLE: u64 = 16 * MIB;

/// Why RSS rose although nothing leaked.
pub fn on_rss(track: &Track) -> Option<String> {
    let points = track.series.get(kind::RSS)?;
    let risen = Some(points.iter().map(|point| point.1).max()? - points.first()?.1)
        .filter(|&risen| risen >= NOTABLE)?;
    let host = || track.live_series().filter(|(kind, _)| !kind::is_device(kind)).map(|(_, points)| points);
    let kept_by =
        |step| host().map(|points| trend::floor(points, step).saturating_sub(points[0].1)).sum::<u64>();
    let kept = kept_by(track.window(0)?[2]);
    let peak: u64 =
        host().filter_map(|points| Some(points.iter().map(|point| point.1).max()? - points[0].1)).sum();
    let why = if kept >= risen / 3 {
        let full = track.marks.iter().find(|mark| kept_by(mark.0) >= kept - kept / 16)?.0;
        format!(
            "{} of that was taken in the first {} and then stayed level, as warm-up and bounded caches do",
            bytes(kept),
            counted(full, "step")
        )
    } else if peak >= risen / 2 {
        format!(
            "Live memory peaked {} above its start and was freed again, and the allocator keeps such pages for reuse",
            bytes(peak)
        )
    } else {
        format!(
            "Live memory rose by only {}. The rest is free memory that the allocator keeps (fragmentation), or files and libraries that were read in",
            bytes(kept)
        )
    };
    Some(format!("RSS rose by {}, which is no leak. {why}.", bytes(risen)))
}

/// A user does not know which check to ask for, so a clean run must not hide the others.
pub fn on_other_checks(track: &Track, checks: &[Check]) -> Vec<String> {
    let mut notes = Vec::new();
    let survivors = track
        .suspects(|question| question == Question::Release)
        .into_iter()
        .flat_map(|(_, suspects)| suspects);
    let survivors: Vec<_> = survivors
        .filter(|suspect| !suspect.in_own_variable && suspect.finding.held_by != HeldBy::Unknown)
        .collect();
    if let Some(first) = survivors.first().filter(|_| !checks.contains(&Check::Release)) {
        let size = bytes(survivors.iter().map(|suspect| suspect.finding.bytes).sum());
        notes.push(format!(
            "{size} from the first call outlives it ({}). See what holds it with --check release.",
            first.finding.cause
        ));
    }
    if track.collected > 0 && !checks.contains(&Check::Cycles) {
        notes.push(format!(
            "A collection that stanch forced freed {} of tensors or buffers. Alone, the program keeps such memory until Python's \
             collector happens to run. See the cycle with --check cycles.",
            bytes(track.collected)
        ));
    }
    notes
}

pub fn on_reserved(track: &Track) -> impl Iterator<Item = String> {
    track.device_room.iter().filter_map(|(device, _)| {
        let (reserved, allocated) = (track.grown(&format!("{device}{}", kind::RESERVED)), track.grown(device));
        (reserved >= 2 * allocated + NOTABLE).then(|| {
            format!(
                "On {device}, reserved memory rose by {} and allocated memory by {}. The difference is free blocks in torch's caching allocator.",
                bytes(reserved), bytes(allocated)
            )
        })
    })
}

/// Growth that the driver sees and the allocator does not. It may be another process's.
pub fn on_driver(track: &Track) -> Option<String> {
    track.device_room.iter().find_map(|(device, _)| {
        let name = format!("{device}{}", kind::OUTSIDE);
        let Trend::Rising(rate) = trend::trend(track.series.get(&name)?, track.window(0)?) else { return None };
        (track.grown(&name) >= 2 * NOTABLE).then(|| {
            format!(
                "On {device}, memory outside torch's allocator rises by {} a step. stanch cannot see what holds it, or whether it is another process's.",
                bytes(rate as u64)
            )
        })
    })
}
