//! Choosing rows of a table, and reading numbers as people type them.

use serde::Serialize;
use serde_json::Value;

use crate::{Refusal, text};

/// Reads a number in decimal, or in hexadecimal after `0x`.
pub fn number<T: TryFrom<u64>>(text: &str) -> Result<T, String> {
    let value = parse_int::parse::<u64>(&text.to_ascii_lowercase());
    let value = value.map_err(|_| "give a number in decimal, or in hexadecimal after 0x")?;
    T::try_from(value).map_err(|_| "the number is too large".into())
}

#[derive(Clone, Debug)]
struct Condition {
    column: String,
    value: String,
    negated: bool,
}

fn condition(text: &str) -> Result<Condition, &'static str> {
    let (column, value) = text
        .split_once('=')
        .ok_or("write COLUMN=VALUE or COLUMN!=VALUE")?;
    let name = column
        .trim_end_matches('!')
        .trim()
        .to_ascii_lowercase()
        .replace('-', "_");
    Ok(Condition {
        column: name,
        value: value.trim().into(),
        negated: column.ends_with('!'),
    })
}

impl Condition {
    fn holds(&self, row: &Value) -> bool {
        let cell = text::cell(&row[&self.column]);
        let same_number = number::<u64>(&cell).is_ok_and(|cell| number(&self.value) == Ok(cell));
        (same_number || cell.eq_ignore_ascii_case(&self.value)) != self.negated
    }
}

/// The options of every command that prints a table.
#[derive(clap::Args, Clone, Debug)]
pub struct Filter {
    /// Only rows where COLUMN=VALUE, or COLUMN!=VALUE; may be repeated
    #[arg(long = "where", value_name = "CONDITION", value_parser = condition)]
    conditions: Vec<Condition>,
    /// At most this many rows
    #[arg(long, value_name = "ROWS")]
    limit: Option<usize>,
}

impl Filter {
    pub(crate) fn apply<T: Serialize>(&self, rows: &[T]) -> Result<Vec<Value>, Refusal> {
        let mut rows = rows
            .iter()
            .filter_map(|row| serde_json::to_value(row).ok())
            .peekable();
        if let Some(Value::Object(first)) = rows.peek()
            && let Some(unknown) = self
                .conditions
                .iter()
                .find(|condition| !first.contains_key(&condition.column))
        {
            let columns = first.keys().cloned().collect::<Vec<_>>().join(", ");
            return Err(Refusal(format!(
                "there is no column {:?}; choose from {columns}",
                unknown.column
            )));
        }
        let chosen =
            rows.filter(|row| self.conditions.iter().all(|condition| condition.holds(row)));
        Ok(chosen.take(self.limit.unwrap_or(usize::MAX)).collect())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn choose(conditions: &[&str]) -> Result<Vec<Value>, Refusal> {
        let rows = [
            json!({ "qpn": "0x00001a", "state": "RTS" }),
            json!({ "qpn": "0x00001b", "state": "ERR" }),
        ];
        Filter {
            conditions: conditions
                .iter()
                .map(|text| condition(text).unwrap())
                .collect(),
            limit: None,
        }
        .apply(&rows)
    }

    #[test]
    fn conditions_ignore_case_and_the_spelling_of_numbers() {
        for conditions in [["State=rts"], ["qpn=26"], ["qpn=0X1A"], ["state!=err"]] {
            assert_eq!(
                choose(&conditions).unwrap(),
                [json!({ "qpn": "0x00001a", "state": "RTS" })]
            );
        }
        assert_eq!(
            choose(&["mode=x"]).unwrap_err().0,
            "there is no column \"mode\"; choose from qpn, state"
        );
    }
}
