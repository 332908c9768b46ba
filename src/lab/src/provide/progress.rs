//! Progress of the slow steps: a bar on a terminal, and a line in a log.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// A step that counts up to `length`.
pub(super) fn bar(step: String, length: u64) -> ProgressBar {
    let template = "{msg:42} [{wide_bar}] {percent:>3}% {elapsed:>3}";
    start(ProgressBar::new(length), template, step)
}

/// A step of unknown length.
pub(super) fn spinner(step: String) -> ProgressBar {
    start(
        ProgressBar::no_length(),
        "{msg:42} {spinner} {elapsed}",
        step,
    )
}

fn start(bar: ProgressBar, template: &str, step: String) -> ProgressBar {
    if bar.is_hidden() {
        log::info!("{step}");
        return bar;
    }
    let style = ProgressStyle::with_template(template).expect("the templates are well formed");
    let bar = (bar.with_style(style.progress_chars("=> ")))
        .with_message(step)
        .with_finish(ProgressFinish::AndClear);
    bar.enable_steady_tick(Duration::from_millis(200));
    bar
}
