//! A line on stderr for each probe, and on a terminal a spinner for the work in hand.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use stanch_bisect::measurement::{Measurement, Point};
use stanch_bisect::render;
use stanch_bisect::workshop::Event;

pub struct Progress {
    folder: PathBuf,
    spinner: ProgressBar,
    in_hand: Mutex<BTreeMap<Point, &'static str>>,
}

impl Progress {
    pub fn new(folder: &Path) -> Self {
        let style = ProgressStyle::with_template("{spinner} {elapsed:>3}  {wide_msg}")
            .expect("the template is valid");
        let spinner = ProgressBar::new_spinner().with_style(style);
        Self { folder: folder.to_owned(), spinner, in_hand: Mutex::default() }
    }

    pub fn show(&self, event: Event) {
        match event {
            Event::Started { timeline, known } => {
                let line = &timeline.line;
                self.print(&format!(
                    "Bisecting {} {}s of {}, from {} to {}.",
                    line.len(),
                    line[0].noun(),
                    timeline.subject(),
                    timeline.name(&line[0]),
                    timeline.name(&line[line.len() - 1]),
                ));
                self.print(&format!("The journal and the logs are in {}", self.folder.display()));
                if known > 0 {
                    self.print(&format!(
                        "Resuming with {known} probes from the journal; --fresh discards them."
                    ));
                }
                self.spinner.enable_steady_tick(Duration::from_millis(120));
            }
            Event::Building(point, log) => {
                // A build can take an hour, and a CI log has no spinner to say that it runs.
                if self.spinner.is_hidden() {
                    let log = log.strip_prefix(&self.folder).unwrap_or(log);
                    self.print(&format!("  {} {point} ({})", preparing(point), log.display()));
                }
                self.set_activity(point, Some(preparing(point)));
            }
            Event::Probing(point) => self.set_activity(point, Some("probing")),
            Event::Probed { probe, done, left } => {
                let mut said = render::measurement(&probe.measurement);
                if let (Measurement::Unbuildable(_) | Measurement::Inconclusive(_), Some(log)) =
                    (&probe.measurement, &probe.log)
                {
                    let log = Path::new(log);
                    said += &format!(" ({})", log.strip_prefix(&self.folder).unwrap_or(log).display());
                }
                self.print(&format!("[{done:>2} done, about {left:>2} left]  {:10}  {said}", probe.point));
                self.set_activity(&probe.point, None);
            }
        }
    }

    fn set_activity(&self, point: &Point, activity: Option<&'static str>) {
        let mut in_hand = self.in_hand.lock().expect("a panic ends the process");
        match activity {
            Some(activity) => in_hand.insert(point.clone(), activity),
            None => in_hand.remove(point),
        };
        let activities: Vec<String> =
            in_hand.iter().map(|(point, activity)| format!("{activity} {point}")).collect();
        self.spinner.set_message(activities.join(", "));
    }

    fn print(&self, line: &str) {
        // A closed stderr is no reason to lose hours of work.
        let _ = self.spinner.suspend(|| writeln!(std::io::stderr(), "{}", stanch_report::plain(line)));
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.spinner.finish_and_clear();
        self.print("");
    }
}

fn preparing(point: &Point) -> &'static str {
    match point {
        Point::Commit(_) => "building",
        Point::Release(_) => "installing",
    }
}
