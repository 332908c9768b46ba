//! Messages on a connected socket that never blocks.

use std::io::{self, Read};

use nix::sys::epoll::{Epoll, EpollEvent, EpollFlags};
use socket2::Socket;
use softhca_subnet::cable::Message;

const READ_SIZE: usize = 64 << 10;
/// The most that one call sends. A Unix link keeps it as a record, which must be read whole.
const RECORD: usize = 16 << 10;

pub(super) struct Stream {
    socket: Socket,
    token: u64,
    /// Bytes `taken..filled` are yet to be decoded.
    input: Box<[u8]>,
    taken: usize,
    filled: usize,
    /// Bytes from `written` on are yet to be sent.
    output: Vec<u8>,
    written: usize,
    awaits_room: bool,
}

impl Stream {
    /// Makes `epoll` report `token` when there is input, or room for waiting output.
    pub fn new(socket: Socket, epoll: &Epoll, token: u64) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        epoll.add(&socket, EpollEvent::new(EpollFlags::EPOLLIN, token))?;
        Ok(Self {
            socket,
            token,
            input: vec![0; READ_SIZE].into(),
            taken: 0,
            filled: 0,
            output: Vec::new(),
            written: 0,
            awaits_room: false,
        })
    }

    /// Leaves `epoll`. Closing would not, while a child that is being spawned has a copy.
    pub fn close(self, epoll: &Epoll) {
        // It fails only for a socket that is not there.
        let _ = epoll.delete(&self.socket);
    }

    /// Reads at most one buffer's worth. The stream's end is an error, once all before it is read.
    pub fn fill(&mut self) -> io::Result<()> {
        self.input.copy_within(self.taken..self.filled, 0);
        (self.taken, self.filled) = (0, self.filled - self.taken);
        let before = self.filled;
        while READ_SIZE - self.filled >= RECORD {
            match self.socket.read(&mut self.input[self.filled..]) {
                Ok(length @ 1..) => self.filled += length,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
                // The next call finds the end.
                _ if self.filled > before => break,
                Ok(_) => return Err(io::ErrorKind::UnexpectedEof.into()),
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// The next message of those already read.
    pub fn next_message(&mut self) -> io::Result<Option<Message>> {
        let mut rest = &self.input[self.taken..self.filled];
        let message = Message::decode(&mut rest)
            .map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))?;
        self.taken = self.filled - rest.len();
        Ok(message)
    }

    /// Where to append encoded messages.
    pub fn output(&mut self) -> &mut Vec<u8> {
        &mut self.output
    }

    /// How many bytes wait to be sent.
    pub fn backlog(&self) -> usize {
        self.output.len() - self.written
    }

    /// Sends as much as the socket takes.
    pub fn flush(&mut self, epoll: &Epoll) -> io::Result<()> {
        if self.backlog() == 0 {
            return Ok(());
        }
        while let Some(record) = self.output[self.written..].chunks(RECORD).next() {
            match self.socket.send_with_flags(record, nix::libc::MSG_NOSIGNAL) {
                Ok(length) => self.written += length,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
                Err(error) => return Err(error),
            }
        }
        if self.written >= self.backlog() {
            self.output.drain(..std::mem::take(&mut self.written));
        }
        if self.awaits_room != (self.backlog() != 0) {
            self.awaits_room = !self.awaits_room;
            let mut flags = EpollFlags::EPOLLIN;
            flags.set(EpollFlags::EPOLLOUT, self.awaits_room);
            epoll.modify(&self.socket, &mut EpollEvent::new(flags, self.token))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use nix::sys::epoll::EpollCreateFlags;
    use socket2::{Domain, Type};

    use super::*;

    #[test]
    fn a_backlog_of_many_records_arrives_whole_and_before_the_end() {
        let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC).unwrap();
        let sockets = Socket::pair(Domain::UNIX, Type::SEQPACKET, None).unwrap();
        let [mut near, mut far] =
            [sockets.0, sockets.1].map(|end| Stream::new(end, &epoll, 0).unwrap());
        let sent = Vec::from_iter((0..100_000).map(|host| std::net::IpAddr::V4(host.into())));
        for &address in &sent {
            Message::Unplugged(address).encode(near.output());
        }
        let (mut near, mut received) = (Some(near), Vec::new());
        while far.fill().is_ok() {
            while let Some(Message::Unplugged(address)) = far.next_message().unwrap() {
                received.push(address);
            }
            near.take_if(|near| {
                near.flush(&epoll).unwrap();
                near.backlog() == 0
            });
        }
        assert!(received == sent);
    }
}
