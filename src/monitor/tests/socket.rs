//! A monitor and its clients, over a real socket.

use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::thread;

use clap::{Subcommand, ValueEnum};
use softhca_monitor::{Answer, Client, ClientError, Format, Monitor, Refusal, json};
use tempfile::TempDir;

#[derive(Clone, Debug, ValueEnum)]
enum Colour {
    Red,
    Green,
}

#[derive(Subcommand)]
enum Sample {
    /// List many rows
    Rows { count: usize },
    /// Refuse to paint
    Paint {
        #[arg(ignore_case = true)]
        colour: Colour,
    },
}

struct Served {
    client: Client,
    _folder: TempDir,
}

impl Served {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("monitor");
        let listener = UnixListener::bind(&path).unwrap();
        let monitor = Monitor::default().with(|command| match command {
            Sample::Rows { count } => Ok(Answer::new(Vec::from_iter(
                (0..count).map(|row| json!({ "row": row })),
            ))),
            Sample::Paint { colour } => Err(Refusal(format!("no {colour:?} paint"))),
        });
        thread::spawn(move || monitor.serve(&listener));
        Self {
            client: Client {
                path,
                format: Format::Text,
            },
            _folder: folder,
        }
    }

    fn ask(&self, line: &str) -> Result<String, String> {
        let mut out = Vec::new();
        match self.client.run_line(line, &mut out) {
            Ok(()) => Ok(String::from_utf8(out).unwrap()),
            Err(ClientError::Refused(reply)) => Err(reply),
            Err(error) => panic!("{error}"),
        }
    }

    fn connect(&self) -> UnixStream {
        UnixStream::connect(&self.client.path).unwrap()
    }
}

#[test]
fn one_command_has_two_renderings() {
    let served = Served::new();
    assert_eq!(served.ask("rows 2").unwrap(), "row\n0\n1\n");
    assert_eq!(
        served.ask("rows 2 --json").unwrap(),
        "[{\"row\":0},{\"row\":1}]\n"
    );
    assert_eq!(
        served.ask("PAINT Red").unwrap_err(),
        "error: no Red paint\n"
    );
    assert_eq!(
        served.ask("--json paint red").unwrap_err(),
        "{\"error\":\"no Red paint\"}\n"
    );
}

#[test]
fn help_suggestions_and_completion_follow_the_declaration() {
    let served = Served::new();
    let help = served.ask("help").unwrap();
    assert!(help.contains("List many rows"), "{help}");
    assert!(!help.contains("complete"), "{help}");
    assert!(served.ask("help paint").unwrap().contains("red, green"));
    assert!(served.ask("piant").unwrap_err().contains("'paint'"));
    let followers = |line| served.client.followers(line).unwrap();
    assert_eq!(followers(""), ["rows", "paint", "help"]);
    assert_eq!(followers("help "), ["rows", "paint", "help"]);
    assert_eq!(followers("paint "), ["red", "green"]);
    assert!(followers("paint red ").is_empty());
}

#[test]
fn a_plain_socket_takes_untidy_lines() {
    let served = Served::new();
    let mut socket = served.connect();
    socket
        .write_all(b"\r\n  Rows   1 \rrows '1\r\n\n\xff\x1b\nrows 0")
        .unwrap();
    socket.shutdown(Shutdown::Write).unwrap();
    let mut reply = String::new();
    socket.read_to_string(&mut reply).unwrap();
    let start = "row\n0\nerror: a quotation mark is not closed\nerror: unrecognized";
    assert!(reply.starts_with(start), "{reply}");
    assert!(reply.ends_with("\nnone\n") && !reply.contains('\x1b'));
}

#[test]
fn stuck_and_rude_clients_hold_nobody_up() {
    let served = Served::new();
    let mut deaf = served.connect();
    deaf.write_all("rows 10000\n".repeat(100).as_bytes())
        .unwrap();
    let mut mute = served.connect();
    mute.write_all(b"row").unwrap();
    let endless = served.ask(&"x".repeat(100_000)).unwrap_err();
    assert_eq!(endless, "error: a line has at most 4096 bytes\n");
    assert_eq!(served.ask("rows 10000").unwrap().lines().count(), 10_001);

    let _crowd: Vec<_> = (0..64).map(|_| served.connect()).collect();
    assert!(served.ask("rows 1").unwrap_err().contains("64 clients"));
}
