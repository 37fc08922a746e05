//! Names and keys come from the workload, and must stay text in every form.

use serde_json::Value;
use stanch_analysis::report::Report;
use stanch_report::compare::Comparison;
use stanch_report::html::{BisectionPoint, BisectionView, Blame};
use stanch_report::{html, markdown, saved, terminal};

use crate::samples::{GROWTH_JSON, PYTEST_JSON, run};

const ENUMS: [&str; 5] = ["verdict", "check", "checks", "memory", "held_by"];

/// Both samples, with `name` in every free text.
fn reports_named(name: &str) -> [Report; 2] {
    fn rename(value: &mut Value, name: &str) {
        match value {
            Value::String(text) => text.push_str(name),
            Value::Array(items) => items.iter_mut().for_each(|item| rename(item, name)),
            Value::Object(fields) => fields
                .iter_mut()
                .filter(|(key, _)| !ENUMS.contains(&key.as_str()))
                .for_each(|(_, field)| rename(field, name)),
            _ => {}
        }
    }
    [GROWTH_JSON, PYTEST_JSON].map(|json| {
        let mut value = serde_json::from_str(json).unwrap();
        rename(&mut value, name);
        let mut report = saved::from_json(value.to_string().as_bytes()).unwrap();
        report.accepted = report.findings.clone();
        report
    })
}

#[test]
fn no_name_steers_the_terminal() {
    for report in reports_named("\x1b]0;x\x07\r\u{9b}\u{202e}\nCLEAN") {
        let comparison = Comparison::between(&Report { checks: Vec::new(), ..run(&[]) }, &report).document();
        for text in [terminal::report(&report, false), comparison.terminal(), markdown::report(&report)] {
            assert!(!text.contains(['\x1b', '\x07', '\r', '\u{9b}', '\u{202e}']), "{text}");
            assert!(!text.contains("\nCLEAN"), "{text}");
            assert!(text.contains("u{1b}"), "{text}");
        }
    }
}

#[test]
fn no_name_becomes_markup_in_a_page() {
    let name = "\"x=<img>&gt";
    for report in reports_named(name) {
        let point = BisectionPoint {
            label: name.into(),
            subject: name.into(),
            bytes: Some(1),
            blame: Some(Blame::Culprit),
        };
        let view = BisectionView {
            title: name.into(),
            summary: name.into(),
            points: vec![BisectionPoint { bytes: None, ..point.clone() }, point],
            before: report.findings.clone(),
            after: report.findings.clone(),
        };
        let comparison = Comparison::between(&Report { checks: Vec::new(), ..run(&[]) }, &report).document();
        for page in [html::report(&report), html::bisection(&view), comparison.html()] {
            assert!(!page.contains("<img") && !page.contains("\"x="), "{page}");
            assert!(page.contains("&quot;x=&lt;img&gt;&amp;gt"));
        }
    }
}

#[test]
fn no_name_becomes_markup_in_markdown() {
    for report in reports_named(" ```<img>![x](y)|@octocat") {
        let comparison = Comparison::between(&Report { checks: Vec::new(), ..run(&[]) }, &report).document();
        for text in [markdown::report(&report), comparison.markdown()] {
            // Code is fenced with four backticks, one more than the name has.
            let pieces: Vec<&str> = text.split("````").collect();
            assert!(pieces.len() > 1 && pieces.len() % 2 == 1, "{text}");
            let prose: String = pieces.into_iter().step_by(2).collect();
            for markup in ["<img>", "![x]", ")|", "@octocat", "``"] {
                assert!(!prose.contains(markup), "{markup} in {prose}");
            }
        }
    }
}

#[test]
fn markdown_escapes_what_would_open_a_block_or_a_link() {
    let escaped = ["# a", "- a", "1. a", "1.25 MiB", "http://a", "www.a.org"].map(markdown::escape);
    assert_eq!(escaped, [r"\# a", r"\- a", r"1\. a", "1.25 MiB", r"http\://a", r"www\.a.org"]);
}

#[test]
fn only_a_plain_web_address_becomes_a_link() {
    for (url, is_link) in
        [("https://example.org/1", true), ("javascript:alert(1)", false), ("https://a>b", false)]
    {
        let mut report = crate::samples::pytest();
        report.findings[0].known_issue.as_mut().unwrap().url = url.into();
        assert_eq!(html::report(&report).matches("<a href=\"").count(), 2 + usize::from(is_link), "{url}");
        assert_eq!(markdown::report(&report).contains(&format!("<{url}>")), is_link, "{url}");
    }
}
