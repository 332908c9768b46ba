//! The network thread: runs a step for each batch of datagrams, word from the switch, and deadline.

use std::io::ErrorKind;
use std::os::fd::{AsFd, AsRawFd};

use anyhow::Result;
use softhca_fabric::Inbox;
use vmm_sys_util::epoll::{ControlOperation, Epoll, EpollEvent, EventSet};

use super::host::SharedHost;

const FOREVER: i32 = -1;

pub fn run(host: &SharedHost, mut inbox: Inbox) -> Result<()> {
    let (timer, switch) = host.descriptors();
    let peers = inbox.socket().as_fd().as_raw_fd();
    let epoll = Epoll::new()?;
    for source in [timer, switch, peers] {
        epoll.ctl(
            ControlOperation::Add,
            source,
            EpollEvent::new(EventSet::IN, source as u64),
        )?;
    }
    let mut events = [EpollEvent::default(); 3];
    let (mut busy, mut switch_has_more) = (true, true);
    loop {
        let count = match epoll.wait(
            if busy || switch_has_more { 0 } else { FOREVER },
            &mut events,
        ) {
            Err(error) if error.kind() == ErrorKind::Interrupted => continue,
            count => count?,
        };
        let ready = |source| events[..count].iter().any(|event| event.fd() == source);
        let datagrams = ready(peers).then(|| inbox.read());
        busy = host.network_step(|host| {
            if ready(timer) {
                host.clear_alarm();
            }
            if ready(switch) || switch_has_more {
                switch_has_more = host.hear_switch();
            }
            if let Some(datagrams) = datagrams {
                host.hear_peers(datagrams);
            }
        });
        if busy {
            host.give_way();
        }
    }
}
