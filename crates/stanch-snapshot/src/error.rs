//! Why a file was refused. Each message follows "cannot read FILE: ".

use std::io;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("it is not a pickle of protocol 2 to 5")]
    NotPickle,
    #[error("it is a pickle of protocol {0}, and this stanch reads up to protocol 5; upgrade stanch")]
    TooNew(u8),
    #[error("it is cut off")]
    CutOff,
    #[error("it is damaged near byte {at}: {problem}")]
    Damaged { at: u64, problem: &'static str },
    #[error("it would run code when loaded (byte {at}), and a CUDA snapshot holds only data")]
    Code { at: u64 },
    #[error("it is over the limit of {0}")]
    OverLimit(String),
    #[error("it is a pickle, but not a CUDA snapshot: {0}")]
    NotSnapshot(String),
    #[error(transparent)]
    Io(io::Error),
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        if error.kind() == io::ErrorKind::UnexpectedEof { Self::CutOff } else { Self::Io(error) }
    }
}
