//! The way to the supervisor, which is the command line or, for the Python API, in this process.

use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use stanch_analysis::watch::{Message, Watch};
use stanch_heap::protocol::Order;

/// The supervisor answers at once, so a silence this long means that it is gone or stopped.
const PATIENCE: Duration = Duration::from_secs(60);

pub enum Link {
    Socket(PathBuf),
    Local(Box<Watch>, Instant),
}

impl Link {
    /// Also returns the connection, on which a capture can send its answer later.
    pub fn exchange(&mut self, message: Message) -> io::Result<(Order, Option<UnixStream>)> {
        match self {
            Self::Local(watch, started) => {
                if let Some(room) = stanch_room::left_for(std::process::id()) {
                    watch.room = room;
                }
                Ok((watch.hear(std::process::id(), message, started.elapsed().as_secs_f64()), None))
            }
            Self::Socket(path) => {
                let stream = UnixStream::connect(path)?;
                stream.set_read_timeout(Some(PATIENCE))?;
                stream.set_write_timeout(Some(PATIENCE))?;
                write_line(&stream, std::process::id(), &message)?;
                let mut reply = String::new();
                BufReader::new(&stream).read_line(&mut reply)?;
                Ok((serde_json::from_str(&reply)?, Some(stream)))
            }
        }
    }
}

pub fn write_line(mut stream: &UnixStream, pid: u32, message: &Message) -> io::Result<()> {
    let mut line = serde_json::to_vec(&(pid, message))?;
    line.push(b'\n');
    stream.write_all(&line)
}
