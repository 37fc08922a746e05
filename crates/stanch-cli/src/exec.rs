//! `stanch exec`: runs a command with the ledger loaded, and nothing else.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::Context;

use crate::installation::Installation;
use crate::status::Status;

#[derive(clap::Args)]
pub struct Arguments {
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND", value_hint = clap::ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
}

pub fn main(arguments: Arguments) -> anyhow::Result<Status> {
    let mut command = Command::new(&arguments.command[0]);
    Installation::find()?.preload_ledger(command.args(&arguments.command[1..]));
    Err(command.exec()).with_context(|| format!("cannot run {}", arguments.command[0].display()))
}
