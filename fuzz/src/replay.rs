//! Each fuzzer's kept inputs, and some seeded ones, without libFuzzer.

use std::fs;

const SEEDS: u64 = 50;

fn replay(fuzzer: &str, run: fn(&[u8])) {
    let path = format!("{}/kept/{fuzzer}.hex", env!("CARGO_MANIFEST_DIR"));
    for (line, number) in fs::read_to_string(&path).unwrap().lines().zip(1..) {
        println!("{path}:{number}");
        run(&hex::decode(line.split(' ').next().unwrap()).unwrap());
    }
    for seed in 0..SEEDS {
        println!("seed {seed}");
        let mut bytes = [0; 1000];
        fastrand::Rng::with_seed(seed).fill(&mut bytes);
        run(&bytes);
    }
}

macro_rules! replays {
    ($($fuzzer:ident),*) => {$(
        #[test]
        fn $fuzzer() {
            replay(stringify!($fuzzer), crate::$fuzzer::run);
        }
    )*};
}

replays!(
    mthca,
    qib,
    packets,
    management,
    switch_link,
    monitor,
    peers,
    hosts,
    vfio_user
);
