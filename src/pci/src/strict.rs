//! Dropping a client that breaks the protocol.
//!
//! The `vfio_user` crate owns the connection. After a bad message it logs an error and reads on from
//! wherever it was in the stream, so that log call is the only chance to stop it.

use std::panic::resume_unwind;

use log::{Level, LevelFilter, Log, Metadata, Record, SetLoggerError};

/// Unwinds out of the crate's loop, with what the client did.
pub(crate) struct Malformed(pub String);

pub(crate) fn drop_client(reason: String) -> ! {
    resume_unwind(Box::new(Malformed(reason)))
}

struct Strict<L>(L);

impl<L: Log> Log for Strict<L> {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        self.0.enabled(metadata)
    }

    fn log(&self, record: &Record<'_>) {
        if record.level() == Level::Error && record.target() == "vfio_user" {
            drop_client(record.args().to_string());
        }
        self.0.log(record);
    }

    fn flush(&self) {
        self.0.flush();
    }
}

/// Makes `logger` the process's. A process with a [`crate::Server`] must install its logger this way.
pub fn set_logger(logger: impl Log + 'static, level: LevelFilter) -> Result<(), SetLoggerError> {
    log::set_max_level(level.max(LevelFilter::Error));
    log::set_logger(Box::leak(Box::new(Strict(logger))))
}
