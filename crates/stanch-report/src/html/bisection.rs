//! The page of a bisection: bytes against commits, with the culprit marked.

use stanch_analysis::report::Finding;

use super::{chart, escape, finding, page, paragraph, table};
use crate::text::bytes;

/// What the page of a bisection shows.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct BisectionView {
    pub title: String,
    /// Whole sentences. Each line becomes a paragraph.
    pub summary: String,
    /// Oldest first.
    pub points: Vec<BisectionPoint>,
    /// The findings just before the culprit.
    pub before: Vec<Finding>,
    /// The findings at the culprit.
    pub after: Vec<Finding>,
}

/// A commit or release that was tried.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct BisectionPoint {
    /// A short hash or a version.
    pub label: String,
    pub subject: String,
    /// None when it gave no verdict.
    pub bytes: Option<u64>,
    pub blame: Option<Blame>,
}

/// What a point did to the leak.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Blame {
    Culprit,
    Fix,
}

impl Blame {
    /// Also its class in the style sheet.
    pub(super) fn word(self) -> &'static str {
        match self {
            Self::Culprit => "culprit",
            Self::Fix => "fix",
        }
    }
}

pub fn bisection(view: &BisectionView) -> String {
    let summary: String =
        view.summary.lines().filter(|line| !line.trim().is_empty()).map(paragraph).collect();
    let mut body = format!("<header><h1>{}</h1>{summary}</header>", escape(&view.title));
    if !view.points.is_empty() {
        let rows = view.points.iter().map(|point| {
            let mark = point
                .blame
                .map_or(String::new(), |blame| format!("<strong class={0}>{0}</strong> ", blame.word()));
            vec![
                format!("<code>{}</code>", escape(&point.label)),
                point.bytes.map_or("no verdict".to_owned(), bytes),
                format!("{mark}{}", escape(&point.subject)),
            ]
        });
        body += &chart::bars(&view.points);
        body += &table(&["tried", "leaked", "subject"], rows);
    }
    if view.points.iter().any(|point| point.blame.is_some())
        || !view.after.is_empty()
        || !view.before.is_empty()
    {
        for (title, findings) in [("After the change", &view.after), ("Before the change", &view.before)] {
            body += &format!("<h2>{title}</h2>");
            body.extend(findings.iter().map(|found| finding::card(found, None)));
            if findings.is_empty() {
                body += &paragraph("No finding.");
            }
        }
    }
    page(&view.title, &body)
}
