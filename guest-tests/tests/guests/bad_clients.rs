//! A real, confined `serve` outlives clients that misbehave. No guest is booted.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use guest_tests::Served;
use vfio_user::Client;

const PATIENCE: Duration = Duration::from_secs(60);
const CONFIGURATION: u32 = 7;
const COMMAND_REGISTER: u64 = 0x8_0680;

fn file_of(bytes: &[u8]) -> File {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(bytes).unwrap();
    file.rewind().unwrap();
    file
}

/// The lines of the log before the first that holds `text`.
fn log_until(card: &Served, text: &str) -> Vec<String> {
    let lines = std::iter::repeat_with(|| card.log.recv_timeout(PATIENCE).expect(text));
    lines.take_while(|line| !line.contains(text)).collect()
}

#[test]
fn garbage_is_dropped_without_flooding_the_log_and_shrunken_ram_fails_dma() {
    let folder = tempfile::tempdir().unwrap();
    let card = Served::start(folder.path(), "card", "--model mthca");
    for _ in 0..300 {
        let mut rude = UnixStream::connect(&card.socket).unwrap();
        rude.set_read_timeout(Some(PATIENCE)).unwrap();
        rude.write_all(&[0xff; 16]).unwrap();
        assert_eq!(rude.read(&mut [0; 16]).unwrap(), 0);
    }

    let (mut client, ram) = (Client::new(&card.socket).unwrap(), file_of(&[1; 8192]));
    client.dma_map(0, 0, 8192, ram.as_raw_fd()).unwrap();
    client.region_write(CONFIGURATION, 4, &[4, 0]).unwrap();
    let mut query_firmware = || {
        let command = [0, 0, 0, 0, 4096, 0, 1 << 23 | 0x004].map(u32::to_be_bytes);
        client
            .region_write(0, COMMAND_REGISTER, &command.concat())
            .unwrap();
        let mut control = [0; 4];
        client
            .region_read(0, COMMAND_REGISTER + 24, &mut control)
            .unwrap();
        control[0]
    };
    assert_eq!(query_firmware(), 0);
    ram.set_len(0).unwrap();
    assert_eq!(query_firmware(), 1, "an internal error");

    let log = log_until(&card, "has shrunk");
    let drops = log.iter().filter(|line| line.contains("dropped"));
    assert_eq!(drops.count(), 100);
    card.ask("info").assert_success();
}

#[test]
fn the_monitor_reads_commands_that_end_in_cr() {
    let folder = tempfile::tempdir().unwrap();
    let card = Served::start(folder.path(), "card", "--model qib");
    let commands = file_of(b"violations\r\rviolations\r\nquit\rnonsense\r");
    let output = card.client().stdin(commands).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    assert_eq!(output.stdout, b"none\nnone\n");
}

#[test]
fn the_monitor_answers_any_mixture_of_its_words() {
    const STARTS: &str = "fault loss,fault delay,fault duplicate,fault reorder,fault corrupt,\
        fault link-down,fault link-up,fault lost-interrupt,fault spurious-interrupt,fault clear,\
        fault list,capture start,capture stop,violations,subnet,counters,info,help";
    const WORDS: &str = "--rate --nth --seed --qp --count --clear --json --where --limit 0 1 -1 64 \
        100% 1e99% nan% 0x 0xffffff 0x1000000 65535 4294967295 18446744073709551615 \u{1b}[2J ' =";
    let [starts, words] = [STARTS.split(','), WORDS.split(' ')].map(Vec::from_iter);
    let (folder, mut rng) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(1));
    for model in ["mthca", "qib"] {
        let card = Served::start(folder.path(), model, &format!("--model {model}"));
        let mut socket = UnixStream::connect(&card.monitor).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        let mut answers = BufReader::new(socket.try_clone().unwrap()).lines();
        for _ in 0..1000 {
            let mut line = vec!["--json", starts[rng.usize(..starts.len())]];
            (0..rng.u8(..4)).for_each(|_| line.push(words[rng.usize(..words.len())]));
            writeln!(socket, "{}", line.join(" ")).unwrap();
            let answer = answers.next().unwrap_or_else(|| panic!("{line:?}"));
            assert!(!answer.unwrap().contains('\u{1b}'), "{line:?}");
        }
        card.ask("info").assert_success();
    }
}
