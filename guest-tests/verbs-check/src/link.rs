//! The TCP connection that keeps the two ends in step.

use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, channel};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::session::Side;

/// How long the other end may take to start, or to reach the same step.
const PATIENCE: Duration = Duration::from_secs(60);

/// One line on the connection.
#[derive(Serialize, Deserialize)]
enum Frame {
    Step(serde_json::Value),
    /// The sender has left the current case.
    End {
        failure: Option<String>,
    },
}

/// The error of an end that stops only because the other has failed.
#[derive(Debug)]
pub struct PeerFailed;

impl std::fmt::Display for PeerFailed {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("the other end left the case early")
    }
}

impl std::error::Error for PeerFailed {}

pub struct Link {
    stream: TcpStream,
    frames: Receiver<Frame>,
    /// An end of the current case that came in place of a step.
    early_end: Option<Frame>,
    peer_failed: Arc<AtomicBool>,
}

impl Link {
    /// Calls `host` as the requester or, without one, waits as the responder.
    pub fn meet(host: Option<&str>, port: u16) -> Result<(Side, Self)> {
        Ok(match host {
            Some(host) => (Side::Requester, Self::connect(host, port)?),
            None => (Side::Responder, Self::accept(port)?),
        })
    }

    fn accept(port: u16) -> Result<Self> {
        let listener = TcpListener::bind(("0.0.0.0", port))
            .with_context(|| format!("cannot listen on port {port}"))?;
        Self::new(listener.accept()?.0)
    }

    /// Connects as soon as the other end listens.
    fn connect(host: &str, port: u16) -> Result<Self> {
        let deadline = Instant::now() + PATIENCE;
        loop {
            match TcpStream::connect((host, port)) {
                Err(error)
                    if error.kind() == ErrorKind::ConnectionRefused
                        && Instant::now() < deadline =>
                {
                    thread::sleep(Duration::from_millis(20));
                }
                result => {
                    return Self::new(
                        result.with_context(|| format!("cannot reach {host}:{port}"))?,
                    );
                }
            }
        }
    }

    fn new(stream: TcpStream) -> Result<Self> {
        stream.set_nodelay(true)?;
        let lines = BufReader::new(stream.try_clone()?).lines();
        let (sender, frames) = channel();
        let peer_failed = Arc::new(AtomicBool::new(false));
        let flag = peer_failed.clone();
        thread::spawn(move || {
            for frame in lines.map_while(|line| serde_json::from_str(&line.ok()?).ok()) {
                if matches!(frame, Frame::End { failure: Some(_) }) {
                    flag.store(true, Relaxed);
                }
                if sender.send(frame).is_err() {
                    break;
                }
            }
        });
        Ok(Self {
            stream,
            frames,
            early_end: None,
            peer_failed,
        })
    }

    fn send(&mut self, frame: &Frame) -> Result<()> {
        let line = serde_json::to_string(frame)? + "\n";
        self.stream
            .write_all(line.as_bytes())
            .context("lost the other end")
    }

    fn receive(&mut self) -> Result<Frame> {
        match self.early_end.take() {
            Some(frame) => Ok(frame),
            None => self
                .frames
                .recv_timeout(PATIENCE)
                .context("lost the other end"),
        }
    }

    /// Gives `ours` to the other end and returns what it gave at the same step.
    pub fn exchange<T: Serialize + DeserializeOwned>(&mut self, ours: &T) -> Result<T> {
        self.send(&Frame::Step(serde_json::to_value(ours)?))?;
        match self.receive()? {
            Frame::Step(theirs) => {
                serde_json::from_value(theirs).context("the ends are out of step")
            }
            end => {
                self.early_end = Some(end);
                bail!(PeerFailed)
            }
        }
    }

    /// Fails once the other end has, so that we need not wait for what it will never send.
    pub fn check_peer(&self) -> Result<()> {
        ensure!(!self.peer_failed.load(Relaxed), PeerFailed);
        Ok(())
    }

    /// Ends a case, wherever in it each end is, and returns the other end's failure.
    pub fn end_case(&mut self, failure: Option<String>) -> Result<Option<String>> {
        self.send(&Frame::End { failure })?;
        loop {
            if let Frame::End { failure } = self.receive()? {
                self.peer_failed.store(false, Relaxed);
                // Nobody may fail the next case before both have forgotten this one.
                self.exchange(&())?;
                return Ok(failure);
            }
        }
    }
}
