//! The listening side: a thread for each client, so that no client waits for another.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use vmm_sys_util::sock_ctrl_msg::ScmSocket;

use crate::{Format, Monitor, Refusal};

const MOST_CLIENTS: usize = 64;
const LONGEST_LINE: usize = 4096;
/// How long a client may leave its answer unread.
const WRITE_TIMEOUT: Duration = Duration::from_secs(30);
/// The pause after a failure to accept, such as a shortage of descriptors.
const ACCEPT_RETRY: Duration = Duration::from_secs(1);

impl Monitor {
    /// Answers clients until the process ends.
    pub fn serve(self, listener: &UnixListener) -> ! {
        let monitor = Arc::new(self);
        loop {
            let admitted = listener
                .accept()
                .and_then(|(client, _)| admit(&monitor, client));
            if let Err(error) = admitted {
                log::warn!("the monitor cannot take a client: {error}");
                thread::sleep(ACCEPT_RETRY);
            }
        }
    }

    fn converse(&self, mut client: &UnixStream) -> io::Result<()> {
        let mut reader = BufReader::new(Incoming { client, file: None });
        loop {
            let mut line = Vec::new();
            let mut bounded = reader.by_ref().take(LONGEST_LINE as u64 + 1);
            match bounded.read_until(b'\n', &mut line)? {
                0 => return Ok(()),
                1..=LONGEST_LINE => {}
                _ => return refuse(client, format!("a line has at most {LONGEST_LINE} bytes")),
            }
            match self.answer(
                &String::from_utf8_lossy(&line),
                reader.get_mut().file.take(),
            ) {
                Some((Ok(answer), format)) => {
                    // A stream's reader may pause for as long as it likes, and loses lines meanwhile.
                    client.set_write_timeout((!answer.is_stream()).then_some(WRITE_TIMEOUT))?;
                    answer.write(format, &mut client)?;
                }
                Some((Err(refusal), format)) => {
                    client.write_all(refusal.render(format).as_bytes())?
                }
                None => {}
            }
        }
    }
}

/// A client's bytes, and the latest open file that came with them.
struct Incoming<'a> {
    client: &'a UnixStream,
    file: Option<File>,
}

impl Read for Incoming<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let (length, file) = self.client.recv_with_fd(buffer)?;
        self.file = file.or(self.file.take());
        // Any line end will do. CR LF becomes a blank line, which gets no answer.
        for byte in buffer[..length].iter_mut().filter(|byte| **byte == b'\r') {
            *byte = b'\n';
        }
        Ok(length)
    }
}

fn refuse(mut client: &UnixStream, reason: String) -> io::Result<()> {
    client.write_all(Refusal(reason).render(Format::Text).as_bytes())
}

fn admit(monitor: &Arc<Monitor>, client: UnixStream) -> io::Result<()> {
    client.set_write_timeout(Some(WRITE_TIMEOUT))?;
    // The listener holds one reference, and each client's thread another.
    if Arc::strong_count(monitor) > MOST_CLIENTS {
        let reason = format!("the monitor has {MOST_CLIENTS} clients already; close one");
        // A client that has left needs no reason.
        let _ = refuse(&client, reason);
        return Ok(());
    }
    let monitor = monitor.clone();
    thread::Builder::new()
        .name("monitor-client".into())
        .spawn(move || {
            if let Err(error) = monitor.converse(&client) {
                log::debug!("a monitor client left: {error}");
            }
        })?;
    Ok(())
}
