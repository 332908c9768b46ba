//! Nothing that a card sends makes the subnet panic or spin.

use fastrand::Rng;
use softhca_subnet::cable::{Hello, Message};
use softhca_wire::mad::{self, Datagram, MadHeader};
use softhca_wire::{Gid, Lid};
use zerocopy::FromBytes;

use crate::bench::Bench;

/// Mostly zeros and other telling values, so that checks are passed as well as failed.
fn bytes<const N: usize>(rng: &mut Rng) -> [u8; N] {
    let density = rng.u8(..);
    std::array::from_fn(|_| match rng.u8(..) < density / 2 {
        true => [1, 2, 3, 0xff, rng.u8(..)][rng.usize(..5)],
        false => 0,
    })
}

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

fn random_mad(rng: &mut Rng) -> [u8; mad::SIZE] {
    let mut mad = bytes(rng);
    let noise: MadHeader = mad::read(&mad);
    let class = pick(rng, &[0x01, 0x81, 0x81, 0x03, 0x03, 0x04, 0x32]).into();
    let method = pick(rng, &[0x01, 0x02, 0x02, 0x05, 0x07, 0x12, 0x15, 0x81]).into();
    let attribute = pick(
        rng,
        &[
            1, 2, 3, 0x10, 0x11, 0x12, 0x14, 0x15, 0x15, 0x16, 0x17, 0x18, 0x19, 0x1b, 0x1d, 0x20,
            0x31, 0x33, 0x35, 0x38,
        ],
    );
    let header = MadHeader {
        status: noise.status,
        hop_pointer: pick(rng, &[1, 1, 1, noise.hop_pointer]),
        hop_count: pick(rng, &[1, 1, 2, noise.hop_count]),
        modifier: noise.modifier,
        ..MadHeader::new(class, method, attribute, rng.u64(..20))
    };
    mad[..size_of::<MadHeader>()].copy_from_slice(zerocopy::IntoBytes::as_bytes(&header));
    mad
}

#[test]
fn random_mads_and_hellos_are_survived() {
    for seed in 0..200 {
        println!("seed {seed}");
        let rng = &mut Rng::with_seed(seed);
        let mut bench = Bench::new(3);
        for step in 0..300 {
            let mut lid = || Lid(pick(rng, &[0, 1, 1, 1, 2, 3, 0xc000, 0xffff]));
            let datagram = Datagram::new(lid(), lid(), random_mad(rng));
            bench.tell(rng.usize(..3), Message::Packet(datagram.to_packet()));
            if step % 30 == 29 {
                let mut hello =
                    Hello::read_from_bytes(&bytes::<{ size_of::<Hello>() }>(rng)).unwrap();
                hello.address = Gid::of_address(Bench::address(10 + step / 30)).0;
                match hello.flags.foreign() || rng.bool() {
                    true => bench.tell(
                        0,
                        Message::Hello(Hello {
                            flags: hello.flags.with_foreign(true),
                            ..hello
                        }),
                    ),
                    false => assert!(bench.subnet.plug(bench.now, &hello).is_some()),
                }
                bench.wait(rng.u64(..3000));
            }
        }
    }
}

#[test]
fn random_frames_are_decoded_or_refused() {
    let rng = &mut Rng::with_seed(1);
    let mut bench = Bench::new(1);
    let mut decoded = 0;
    for _ in 0..50_000 {
        let mut frame: [u8; 400] = bytes(rng);
        frame[..3].copy_from_slice(&[rng.u8(..12), 0, rng.u8(..)]);
        if let Ok(Some(message)) = Message::decode(&mut &frame[..]) {
            decoded += 1;
            bench.cards[0].station.receive(bench.now, message.clone());
            bench.tell(0, message);
        }
    }
    assert!(decoded > 100, "only {decoded} frames got past the decoder");
}
