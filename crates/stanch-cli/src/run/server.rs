//! Carries messages between the watched processes and the [`Watch`].

use std::collections::BTreeSet;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use stanch_analysis::watch::{Answer, Message, Watch};

#[derive(Clone)]
pub struct Server {
    pub started: Instant,
    state: Arc<Mutex<State>>,
}

pub struct State {
    pub watch: Watch,
    /// How many captures are under way in the background.
    pub captures: usize,
    /// The processes that are paused for a capture.
    pub paused: BTreeSet<u32>,
    /// The processes that have said that no further step will come.
    pub finished: BTreeSet<u32>,
    /// When a process last reported a step.
    pub heard: Instant,
}

impl Server {
    pub fn start(socket: &Path, watch: Watch) -> io::Result<Self> {
        let (listener, started) = (UnixListener::bind(socket)?, Instant::now());
        let server = Self {
            started,
            state: Arc::new(Mutex::new(State {
                watch,
                captures: 0,
                paused: BTreeSet::new(),
                finished: BTreeSet::new(),
                heard: started,
            })),
        };
        let shared = server.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let server = shared.clone();
                std::thread::spawn(move || server.serve(&stream));
            }
        });
        Ok(server)
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn serve(&self, mut stream: &UnixStream) {
        let mut messages = BufReader::new(stream)
            .lines()
            .map_while(|line| serde_json::from_str::<(u32, Message)>(&line.ok()?).ok());
        let Some((pid, message)) = messages.next() else { return };
        let fallback = match &message {
            Message::Capturing(blank) => Some(Answer { outcome: blank.outcome.clone(), ..*blank }),
            _ => None,
        };
        let room = matches!(message, Message::Levels(_) | Message::Phase(_))
            .then(|| stanch_room::left_for(pid))
            .flatten();
        let mut reply = {
            let mut state = self.state();
            if let Some(room) = room {
                state.watch.room = room;
            }
            state.captures += usize::from(fallback.is_some());
            match &message {
                Message::Levels(levels) if levels.last => drop(state.finished.insert(pid)),
                _ => state.heard = Instant::now(),
            }
            let order = state.watch.hear(pid, message, self.started.elapsed().as_secs_f64());
            state.paused.remove(&pid);
            state.paused.extend((order.ask.is_some() && order.wait).then_some(pid));
            serde_json::to_vec(&order).unwrap_or_default()
        };
        reply.push(b'\n');
        // The process may have been killed meanwhile.
        let _ = stream.write_all(&reply);
        if let Some(fallback) = fallback {
            let answer = messages.next().map_or(Message::Answer(fallback), |(_, answer)| answer);
            let mut state = self.state();
            state.watch.hear(pid, answer, self.started.elapsed().as_secs_f64());
            state.captures -= 1;
        }
    }
}
