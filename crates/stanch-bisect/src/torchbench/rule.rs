//! TorchBench's metrics, and its rule for when two values of one differ.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::search::Answer;
use crate::shift::Direction;

/// The file that one run of a benchmark writes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Digest {
    #[serde(default)]
    pub name: String,
    #[serde(default)]
    pub environ: Map<String, Value>,
    pub metrics: Map<String, Value>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct MetricShift {
    pub key: String,
    pub before: Value,
    pub after: Value,
    #[serde(skip)]
    threshold: f64,
}

impl MetricShift {
    /// A metric that only one side has is no signal.
    pub fn between(key: &str, old: &Digest, new: &Digest) -> Option<Self> {
        let (before, after) = (old.metrics.get(key)?, new.metrics.get(key)?);
        let threshold = if new.name == "optim" { 0.3 } else { 0.07 };
        differ(before, after, threshold).then(|| Self {
            key: key.to_owned(),
            before: before.clone(),
            after: after.clone(),
            threshold,
        })
    }

    /// The metrics are times, sizes and verdicts, so a rise or a new complaint is a regression.
    pub fn direction(&self) -> Direction {
        let is_better = match (self.before.as_f64(), self.after.as_f64()) {
            (Some(before), Some(after)) => after < before,
            (None, Some(_)) => true,
            _ => self.after == "False" || self.after == "pass" || self.after == false,
        };
        if is_better { Direction::Fixed } else { Direction::Introduced }
    }

    pub fn judge(&self, digest: &Digest) -> Answer {
        let Some(value) = digest.metrics.get(&self.key) else { return Answer::Inconclusive };
        let is_new = match (self.before.as_f64(), self.after.as_f64(), value.as_f64()) {
            (Some(before), Some(after), Some(value)) => (value - after).abs() <= (value - before).abs(),
            _ => differ(&self.before, value, self.threshold),
        };
        if is_new { Answer::New } else { Answer::Old }
    }

    /// As the `delta` of a config.
    pub fn delta(&self) -> Value {
        match (self.before.as_f64(), self.after.as_f64()) {
            (Some(before), Some(after)) if before != 0.0 => ((after - before) / before).into(),
            _ => format!("{} -> {}", show_metric(&self.before), show_metric(&self.after)).into(),
        }
    }
}

/// Unlike TorchBench's own rule, this one holds for a first value of zero: any other value differs.
fn differ(before: &Value, after: &Value, threshold: f64) -> bool {
    match (before.as_f64(), after.as_f64()) {
        (Some(before), Some(after)) => (after - before).abs() > threshold * before.abs(),
        _ => before != after,
    }
}

pub fn show_metric(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn direction(name: &str, before: Value, after: Value) -> Option<Direction> {
        let [old, new] = [before, after].map(|value| Digest {
            name: name.to_owned(),
            metrics: Map::from_iter([("key".to_owned(), value)]),
            ..Digest::default()
        });
        MetricShift::between("key", &old, &new).map(|shift| shift.direction())
    }

    #[test]
    fn values_differ_by_torchbenchs_rule() {
        use Direction::{Fixed, Introduced};
        for (before, after, expected) in [
            (json!("False"), json!("True"), Some(Introduced)),
            (json!("True"), json!("False"), Some(Fixed)),
            (json!("True"), json!("True"), None),
            (json!("False"), json!("not_implemented"), Some(Introduced)),
            (json!(100), json!(106), None),
            (json!(100), json!(107.5), Some(Introduced)),
            (json!(100), json!(92), Some(Fixed)),
            (json!(100), json!("failed"), Some(Introduced)),
            (json!(0), json!(4096), Some(Introduced)),
            (json!(0), json!(0.0), None),
            (json!(false), json!(true), Some(Introduced)),
        ] {
            assert_eq!(
                direction("test_bench", before.clone(), after.clone()),
                expected,
                "{before} to {after}"
            );
        }
        assert_eq!(direction("optim", json!(100), json!(120)), None);
    }
}
