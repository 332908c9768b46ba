//! Lays data out for people.

use serde_json::{Map, Value};

const INDENT: &str = "  ";

/// Spells out control characters other than tabs, so that a guest cannot command a terminal.
pub fn printable(line: &str) -> String {
    let mut shown = String::with_capacity(line.len() + 1);
    for letter in line.chars() {
        if letter.is_control() && letter != '\t' {
            shown.extend(letter.escape_default());
        } else {
            shown.push(letter);
        }
    }
    shown
}

/// Makes every line printable, and ends it.
pub(crate) fn printable_lines(text: &str) -> String {
    text.lines().map(|line| printable(line) + "\n").collect()
}

pub(crate) fn layout(value: &Value) -> String {
    lines(value).join("\n")
}

/// Whether a value needs lines of its own.
fn is_block(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.iter().any(Value::is_object),
        _ => value.is_object(),
    }
}

pub(crate) fn cell(value: &Value) -> String {
    match value {
        Value::Null => "-".into(),
        Value::Bool(true) => "yes".into(),
        Value::Bool(false) => "no".into(),
        Value::String(text) => text.replace('\n', r"\n"),
        Value::Array(items) if items.is_empty() => "none".into(),
        Value::Array(items) => items.iter().map(cell).collect::<Vec<_>>().join(", "),
        Value::Number(_) | Value::Object(_) => value.to_string(),
    }
}

fn lines(value: &Value) -> Vec<String> {
    match value {
        Value::Object(fields) => record(fields),
        Value::Array(rows) if is_block(value) => table(rows),
        _ => vec![cell(value)],
    }
}

fn record(fields: &Map<String, Value>) -> Vec<String> {
    let labels = fields.iter().filter(|(_, value)| !is_block(value));
    let width = labels.map(|(label, _)| label.len()).max().unwrap_or(0);
    let mut out = Vec::new();
    for (label, value) in fields {
        if is_block(value) {
            out.push(format!("{label}:"));
            out.extend(lines(value).iter().map(|line| format!("{INDENT}{line}")));
        } else {
            out.push(format!("{label:width$}  {}", cell(value)));
        }
    }
    out
}

/// There is a column for each field that any row has.
fn table(rows: &[Value]) -> Vec<String> {
    let mut heading: Vec<String> = Vec::new();
    for name in rows.iter().filter_map(Value::as_object).flat_map(Map::keys) {
        if !heading.contains(name) {
            heading.push(name.clone());
        }
    }
    let cells = |row: &Value| heading.iter().map(|name| cell(&row[name])).collect();
    let mut grid: Vec<Vec<String>> = vec![heading.clone()];
    grid.extend(rows.iter().map(cells));
    let widest = |column: usize| grid.iter().map(|row| row[column].chars().count()).max();
    let widths: Vec<usize> = (0..heading.len()).filter_map(widest).collect();
    let line = |row: &Vec<String>| {
        let padded = row.iter().zip(&widths);
        let line: String = padded
            .map(|(cell, width)| format!("{cell:width$}  "))
            .collect();
        line.trim_end().to_owned()
    };
    grid.iter().map(line).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn records_align_and_lists_of_them_are_tables() {
        let data = json!({
            "model": "qib",
            "up": true,
            "errors": [],
            "queues": [{ "n": 0, "state": "ready" }, { "n": 1000, "state": null }],
        });
        let wanted = "model   qib\nup      yes\nerrors  none\nqueues:\n  n     state\n  0     ready\n  1000  -";
        assert_eq!(layout(&data), wanted);
    }

    #[test]
    fn escape_sequences_become_text() {
        let shown = printable("\x1b]0;title\x07\tné\r\u{9b}2J");
        assert_eq!(shown, "\\u{1b}]0;title\\u{7}\tné\\r\\u{9b}2J");
    }

    #[test]
    fn a_guests_text_cannot_drive_the_terminal_or_forge_a_line() {
        let text = printable_lines(&layout(&json!({ "name": "a\x1b[2J\nerror: b" })));
        assert_eq!(text, "name  a\\u{1b}[2J\\nerror: b\n");
    }
}
