//! Messages on a stream socket that never blocks.

use std::io::{self, Read};

use nix::sys::epoll::{Epoll, EpollEvent, EpollFlags};
use socket2::Socket;
use softhca_subnet::cable::Message;

const READ_SIZE: usize = 64 << 10;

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

    /// Reads once. The stream's end is an error.
    pub fn fill(&mut self) -> io::Result<()> {
        self.input.copy_within(self.taken..self.filled, 0);
        (self.taken, self.filled) = (0, self.filled - self.taken);
        match self.socket.read(&mut self.input[self.filled..]) {
            Ok(0) => Err(io::ErrorKind::UnexpectedEof.into()),
            Ok(length) => {
                self.filled += length;
                Ok(())
            }
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(()),
            Err(error) => Err(error),
        }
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
        let flags = nix::libc::MSG_NOSIGNAL;
        match self
            .socket
            .send_with_flags(&self.output[self.written..], flags)
        {
            Ok(length) => self.written += length,
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            Err(error) => return Err(error),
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
