//! `stanch run`.

use crate::status::Status;

#[derive(clap::Args)]
pub struct Arguments {}

pub fn main(_: Arguments) -> anyhow::Result<Status> {
    anyhow::bail!("not built yet")
}
