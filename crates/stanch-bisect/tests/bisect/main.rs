//! The parts of a bisection that need no Python. `tests/bisect` at the top of the project runs the command.

mod config;
mod damage;
mod hunt;
mod journal;
mod search;
