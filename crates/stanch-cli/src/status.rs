//! Exit statuses, chosen so that `git bisect run stanch run ...` works as it is.

use std::fmt;

use stanch_analysis::report::Verdict;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Success = 0,
    Leak = 1,
    Usage = 2,
    NoVerdict = 125,
}

impl From<Verdict> for Status {
    fn from(verdict: Verdict) -> Self {
        match verdict {
            Verdict::Clean => Self::Success,
            Verdict::Leak => Self::Leak,
            Verdict::Inconclusive => Self::NoVerdict,
        }
    }
}

/// Wrong flags. Every other error exits with [`Status::NoVerdict`].
#[derive(Debug)]
pub struct UsageError(pub String);

impl fmt::Display for UsageError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl std::error::Error for UsageError {}
