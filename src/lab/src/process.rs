//! Child processes that never outlive the lab.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::process::{self, Command, ExitStatus, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::io::{Errno, FdFlags, fcntl_setfd};
use rustix::process::{
    Pid, Signal, getpid, getppid, kill_process, nice, set_parent_process_death_signal,
};

/// How long a process has to tidy up before it is killed.
const PATIENCE: Duration = Duration::from_secs(2);

/// A process that ends when this is dropped, or when the thread that started it dies.
pub struct Child(pub(crate) process::Child);

impl Child {
    /// Starts `command`.
    pub fn spawn(command: &mut Command) -> Result<Self> {
        Self::spawn_with(command, Vec::new(), 0)
    }

    /// Starts `command` that much nicer than we are, and hands it `descriptors` under their present numbers.
    pub(crate) fn spawn_with(
        command: &mut Command,
        descriptors: Vec<OwnedFd>,
        niceness: i32,
    ) -> Result<Self> {
        let child = tether(command, descriptors, niceness).spawn();
        Ok(Self(child.with_context(|| cannot_start(command))?))
    }

    /// Its process ID.
    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.0)
    }

    /// The exit status, if the process ends within `limit`.
    pub fn wait_for(&mut self, limit: Duration) -> Option<ExitStatus> {
        let start = Instant::now();
        loop {
            match self.0.try_wait() {
                Ok(None) if start.elapsed() < limit => thread::sleep(Duration::from_millis(5)),
                status => return status.ok().flatten(),
            }
        }
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        if matches!(self.0.try_wait(), Ok(None)) {
            let _ = kill_process(self.pid(), Signal::TERM);
            if self.wait_for(PATIENCE).is_none() {
                let _ = self.0.kill();
                let _ = self.0.wait();
            }
        }
    }
}

/// Runs `command` to its end and gives its output. A failure carries what it wrote to stderr.
pub(crate) fn output(command: &mut Command) -> Result<Vec<u8>> {
    let output = tether(command, Vec::new(), 0).stdin(Stdio::null()).output();
    let output = output.with_context(|| cannot_start(command))?;
    ensure!(
        output.status.success(),
        "{} failed ({}): {}",
        command.get_program().display(),
        output.status,
        String::from_utf8_lossy(&output.stderr).trim()
    );
    Ok(output.stdout)
}

/// As [`output`], for text.
pub(crate) fn text(command: &mut Command) -> Result<String> {
    Ok(String::from_utf8_lossy(&output(command)?).into_owned())
}

fn cannot_start(command: &Command) -> String {
    format!("cannot start {:?}", command.get_program())
}

/// Has the kernel kill the child when we die. The child gets a process group of its own, so that
/// Ctrl-C reaches the lab alone, which then stops its children in order.
#[allow(unsafe_code)]
fn tether(command: &mut Command, descriptors: Vec<OwnedFd>, niceness: i32) -> &mut Command {
    let parent = getpid();
    let in_child = move || -> io::Result<()> {
        set_parent_process_death_signal(Some(Signal::KILL))?;
        if getppid() != Some(parent) {
            return Err(Errno::SRCH.into());
        }
        nice(niceness)?;
        for descriptor in &descriptors {
            fcntl_setfd(descriptor, FdFlags::empty())?;
        }
        Ok(())
    };
    // SAFETY: the closure makes only system calls; it neither allocates nor takes a lock.
    unsafe { command.process_group(0).pre_exec(in_child) }
}
