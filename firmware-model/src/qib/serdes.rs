//! The serializers' tuning registers, behind the chip's AHB bridge. They hold what is written.

use bitfield_struct::bitfield;

const TARGETS: usize = 4;
const WORDS: usize = 1 << 10;
const WORDS_PER_CHANNEL: usize = 64;
const CALIBRATION: usize = 25;
/// Finished, and without the failure bit beside it.
const CALIBRATED: u32 = 1 << 9;

#[bitfield(u64)]
struct Access {
    selected: bool,
    #[bits(2)]
    target: usize,
    #[bits(61)]
    __: u64,
}

#[bitfield(u64)]
struct Transaction {
    #[bits(17)]
    __: u32,
    #[bits(10)]
    word: usize,
    write: bool,
    #[bits(3)]
    __: u8,
    ready: bool,
    data: u32,
}

pub struct Serdes {
    words: Box<[[u32; WORDS]; TARGETS]>,
}

impl Default for Serdes {
    fn default() -> Self {
        Self {
            words: Box::new([[0; WORDS]; TARGETS]),
        }
    }
}

impl Serdes {
    /// The transaction register while the bridge is idle.
    pub const READY: u64 = Transaction::new().with_ready(true).into_bits();

    /// Runs a transaction at once, and returns what the transaction register then holds.
    pub fn transact(&mut self, access: u64, transaction: u64) -> u64 {
        let transaction = Transaction::from(transaction);
        let word = &mut self.words[Access::from(access).target()][transaction.word()];
        if transaction.word() % WORDS_PER_CHANNEL == CALIBRATION {
            *word = CALIBRATED;
        } else if transaction.write() {
            *word = transaction.data();
        }
        transaction.with_data(*word).with_ready(true).into()
    }
}
