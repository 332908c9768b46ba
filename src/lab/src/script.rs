//! The program that every node runs.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, Result, ensure};

/// A script travels in the initramfs, and so in every guest's RAM.
const MAX_BYTES: usize = 16 << 20;

/// A script in the form that a guest's kernel can execute.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Script(Vec<u8>);

impl Script {
    /// Reads the file at `path`, or standard input for `-`.
    pub fn read(path: &Path) -> Result<Self> {
        let read = || {
            let source: Box<dyn Read> = match path.to_str() {
                Some("-") => Box::new(io::stdin()),
                _ => Box::new(File::open(path)?),
            };
            let mut text = Vec::new();
            source.take(MAX_BYTES as u64 + 1).read_to_end(&mut text)?;
            Self::new(&text)
        };
        read().with_context(|| {
            format!("cannot use {path:?} as a script (--run takes a file, or - for standard input)")
        })
    }

    /// Takes a script as editors save it. One that names no interpreter runs in bash.
    pub fn new(text: &[u8]) -> Result<Self> {
        ensure!(
            text.len() <= MAX_BYTES && !text.contains(&0),
            "it is not UTF-8 text of at most {} MiB; save it as that, or bring a program in with --share",
            MAX_BYTES >> 20
        );
        let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
        let mut script = Vec::new();
        let body = if text.trim_ascii_start().starts_with(b"#!") {
            text.trim_ascii_start()
        } else {
            text
        };
        let mut bytes = body.iter().copied().peekable();
        while let Some(byte) = bytes.next() {
            match byte {
                b'\r' if bytes.peek() == Some(&b'\n') => {}
                b'\r' => script.push(b'\n'),
                _ => script.push(byte),
            }
        }
        Ok(Self(script))
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        &self.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn editors_leave_no_trace() {
        for saved in [
            "\u{feff}#!/bin/sh\r\necho é\r\n",
            "\n \n#!/bin/sh\necho é\n",
            "#!/bin/sh\recho é\r",
        ] {
            let script = Script::new(saved.as_bytes()).unwrap();
            assert_eq!(script.bytes(), "#!/bin/sh\necho é\n".as_bytes());
        }
    }

    #[test]
    fn utf16_is_refused_with_the_remedy() {
        let error = Script::new(b"\xff\xfel\0s\0").unwrap_err();
        assert!(error.to_string().contains("UTF-8"));
    }
}
