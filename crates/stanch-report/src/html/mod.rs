//! Self-contained pages.

use stanch_analysis::report::{Finding, Report};

use crate::text::plain;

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
    pub culprit: bool,
}

pub fn report(report: &Report) -> String {
    page(&crate::terminal::report(report, false))
}

pub fn bisection(view: &BisectionView) -> String {
    let findings: String = view.after.iter().map(crate::terminal::finding).collect();
    page(&format!("{}\n{}\n{findings}", plain(&view.title), plain(&view.summary)))
}

fn page(text: &str) -> String {
    let text = text.replace('&', "&amp;").replace('<', "&lt;");
    format!("<!doctype html><meta charset=utf-8><title>stanch</title><pre>{text}</pre>\n")
}
