//! The QEMU arguments that attach a card to a guest.

use std::path::Path;

use anyhow::{Context, Result};
use serde_json::{Value, json};

/// Everything that a guest with `memory_mib` MiB of RAM needs for the card that listens on `socket`.
pub fn arguments(socket: &Path, memory_mib: u32) -> Result<Vec<String>> {
    Ok([machine(memory_mib), card(socket)?].concat())
}

/// A PCI Express machine whose RAM the card's process can map, as DMA requires.
pub fn machine(memory_mib: u32) -> Vec<String> {
    vec![
        "-machine".into(),
        "q35,memory-backend=ram".into(),
        "-object".into(),
        format!("memory-backend-memfd,id=ram,size={memory_mib}M,share=on"),
    ]
}

/// The card, below a root port: `ib_qib` crashes on a card that sits on the root bus.
pub fn card(socket: &Path) -> Result<Vec<String>> {
    Ok(vec![
        "-device".into(),
        "pcie-root-port,id=hca-port,chassis=1".into(),
        "-device".into(),
        device(socket)?.to_string(),
    ])
}

/// The card alone, for `-device` or `device_add`.
pub(crate) fn device(socket: &Path) -> Result<Value> {
    let path = socket
        .to_str()
        .with_context(|| format!("QEMU needs a socket path in UTF-8; rename {socket:?}"))?;
    Ok(json!({
        "driver": "vfio-user-pci",
        "id": "hca",
        "bus": "hca-port",
        "socket": { "type": "unix", "path": path },
    }))
}

/// Quotes options and their values for pasting into a shell, one pair a line.
pub fn for_shell(arguments: &[String]) -> String {
    let quote = |word: &String| {
        let plain = |c: char| c.is_ascii_alphanumeric() || "-_,=./".contains(c);
        if !word.is_empty() && word.chars().all(plain) {
            word.clone()
        } else {
            format!("'{}'", word.replace('\'', r"'\''"))
        }
    };
    let lines = arguments
        .chunks(2)
        .map(|pair| pair.iter().map(quote).collect::<Vec<_>>().join(" "));
    lines.collect::<Vec<_>>().join(" \\\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_awkward_path_survives_the_shell_and_json() {
        let path = r#"/tmp/it's a "card", $HOME\x.sock"#;
        let arguments = arguments(Path::new(path), 512).unwrap();
        let script = format!("printf '%s\\n' {}", for_shell(&arguments));
        let mut shell = std::process::Command::new("sh");
        let echoed = shell.args(["-c", &script]).output().unwrap().stdout;
        let words: Vec<_> = str::from_utf8(&echoed).unwrap().lines().collect();
        assert_eq!(words, arguments);
        let device: Value = serde_json::from_str(words.last().unwrap()).unwrap();
        assert_eq!(device["socket"]["path"], path);
    }
}
