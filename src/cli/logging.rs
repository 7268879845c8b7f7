//! The scheduler's log, on standard error, as text or JSON.
//!
//! Whatever reads standard error can stop reading, and then a write blocks for ever. So one thread does all the
//! writing, from a bounded queue, and a line that finds the queue full is dropped and counted.

use std::borrow::Cow;
use std::io::Write;
use std::time::Duration;

use tracing::Level;
use tracing_appender::non_blocking::{NonBlocking, NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::model::printable;

const MAX_QUEUED_LINES: usize = 8192;
const MAX_LINE_BYTES: usize = 8192;
/// How long an exiting process waits for its last lines to be written.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

/// The values of `--logging-format`.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

/// The way into the queue. Each write is one whole line.
#[derive(Clone)]
struct Lines {
    queue: NonBlocking,
    format: Format,
}

impl Lines {
    /// Starts the thread that copies the queue to `output`. It runs until the guard is dropped.
    fn start(output: impl Write + Send + 'static, format: Format) -> (Self, WorkerGuard) {
        let builder = NonBlockingBuilder::default().buffered_lines_limit(MAX_QUEUED_LINES).thread_name("log");
        let (queue, writer) = builder.lossy(true).finish(output);
        (Self { queue, format }, writer)
    }
}

impl Write for Lines {
    fn write(&mut self, line: &[u8]) -> std::io::Result<usize> {
        self.queue.write_all(&shortened(line, self.format))?;
        Ok(line.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

/// Lines quote objects and replies, which can be of any length.
fn shortened(line: &[u8], format: Format) -> Cow<'_, [u8]> {
    if line.len() <= MAX_LINE_BYTES {
        return line.into();
    }
    // Escaping the start of a JSON line can double its length.
    let start = String::from_utf8_lossy(&line[..MAX_LINE_BYTES / 3]);
    let text = format!("{start}... (cut from {} bytes)", line.len());
    let line = match format {
        Format::Text => text,
        Format::Json => {
            let timestamp = jiff::Timestamp::now();
            serde_json::json!({"timestamp": timestamp, "level": "WARN", "message": text}).to_string()
        }
    };
    (line + "\n").into_bytes().into()
}

/// The running log. While it exists, nothing else may write to standard error.
pub(super) struct Log {
    lines: Lines,
    writer: WorkerGuard,
}

impl Log {
    pub fn start(format: Format, verbosity: i32) -> Self {
        let (lines, writer) = Lines::start(std::io::stderr(), format);
        let sink = lines.clone();
        let layer = tracing_subscriber::fmt::layer()
            .with_writer(move || sink.clone())
            .with_target(false)
            .with_ansi(false)
            .log_internal_errors(false);
        let layer = match format {
            Format::Text => layer.boxed(),
            Format::Json => layer.json().flatten_event(true).boxed(),
        };
        // Libraries stay silent: their messages can hold addresses and credentials, and ours give the cause.
        let level = if verbosity >= 2 { Level::DEBUG } else { Level::INFO };
        tracing_subscriber::registry()
            .with(layer)
            .with(Targets::new().with_target("kube_berth", level))
            .init();
        Self { lines, writer }
    }

    /// How many lines have found the queue full.
    pub fn dropped_lines(&self) -> usize {
        self.lines.queue.error_counter().dropped_lines()
    }

    /// Writes the error that ends the process, in the form that it has before the log starts.
    pub fn write_error(&mut self, error: &anyhow::Error) {
        let line = printable(&format!("error: {error:#}")) + "\n";
        // With nowhere to say it, there is nothing more to do.
        let _ = self.lines.write_all(line.as_bytes());
    }

    /// Gives the queued lines a moment to be written.
    pub fn close(self) {
        // When the queue is full, dropping the guard complains on standard output, which may be just as stuck.
        let (done, flushed) = std::sync::mpsc::channel::<()>();
        std::thread::spawn(move || {
            drop(self.writer);
            drop(done);
        });
        let _ = flushed.recv_timeout(FLUSH_TIMEOUT);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_that_nobody_reads_are_dropped_and_counted() {
        let (_unread, pipe) = std::io::pipe().unwrap();
        let (lines, writer) = Lines::start(pipe, Format::Text);
        let mut log = Log { lines, writer };
        for _ in 0..3 * MAX_QUEUED_LINES {
            log.lines.write_all(&[b'x'; 1024]).unwrap();
        }
        // The pipe holds some lines too, but far fewer than the queue.
        assert!((MAX_QUEUED_LINES..=2 * MAX_QUEUED_LINES).contains(&log.dropped_lines()));
        log.close();
    }

    #[test]
    fn a_long_line_is_cut_and_keeps_its_format() {
        let line = serde_json::json!({"message": "é\"".repeat(100_000)}).to_string() + "\n";
        for format in [Format::Text, Format::Json] {
            let cut = String::from_utf8(shortened(line.as_bytes(), format).into()).unwrap();
            assert!(cut.len() <= MAX_LINE_BYTES && cut.contains("(cut from 400015 bytes)"), "{cut}");
            assert_eq!(cut.find('\n'), Some(cut.len() - 1));
            assert_eq!(serde_json::from_str::<serde_json::Value>(&cut).is_ok(), format == Format::Json);
        }
    }
}
