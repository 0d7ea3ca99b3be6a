//! Tables and JSON, in which nothing that came from elsewhere can act on a terminal.

use std::io::{self, Write};

use anstyle::{AnsiColor, Style};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde::Serialize;

use crate::core::model::{named_enum, printable};

named_enum! {
    Format {
        Table = "table",
        Json = "json",
    }
}

pub const PLAIN: Style = Style::new();
pub const BOLD: Style = Style::new().bold();
pub const RED: Style = AnsiColor::Red.on_default();
pub const YELLOW: Style = AnsiColor::Yellow.on_default();
pub const GREEN: Style = AnsiColor::Green.on_default();

/// Standard output, with styles only if it is a terminal and `NO_COLOR` is not set.
pub fn stdout() -> impl Write {
    io::BufWriter::new(anstream::stdout())
}

/// Whether standard output is a pipe whose other end has closed.
pub fn has_no_reader() -> bool {
    let stdout = io::stdout();
    let mut watched = [PollFd::new(&stdout, PollFlags::empty())];
    poll(&mut watched, Some(&Timespec::default())).is_ok_and(|ready| ready > 0)
}

/// A line for the person, beside the output.
pub fn tell(message: impl std::fmt::Display) {
    let _ = writeln!(
        io::stderr(),
        "portwise: {}",
        printable(&message.to_string())
    );
}

/// JSON itself escapes only the controls below the space.
pub fn json(value: &impl Serialize, is_pretty: bool) -> io::Result<String> {
    let text = if is_pretty {
        serde_json::to_string_pretty(value)
    } else {
        serde_json::to_string(value)
    }?;
    let mut ascii = String::with_capacity(text.len());
    for c in text.chars() {
        match c {
            ..='~' => ascii.push(c),
            _ => ascii.extend(
                c.encode_utf16(&mut [0; 2])
                    .iter()
                    .map(|unit| format!("\\u{unit:04x}")),
            ),
        }
    }
    Ok(ascii)
}

pub fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or_else(|| "-".to_owned(), |it| it.to_string())
}

/// The items with commas between them, or a dash.
pub fn list(items: impl IntoIterator<Item = impl ToString>) -> String {
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    or_dash(Some(items.join(",")).filter(|text| !text.is_empty()))
}

/// Columns as kubectl prints them. They only ever widen, so rows can be printed as they come.
pub struct Columns<const N: usize>(pub [usize; N]);

impl<const N: usize> Columns<N> {
    pub fn fit(&mut self, cells: &[impl AsRef<str>; N]) {
        /// One long cell does not widen every row.
        const WIDEST: usize = 64;
        for (width, cell) in self.0.iter_mut().zip(cells) {
            *width = printable(cell.as_ref())
                .chars()
                .count()
                .min(WIDEST)
                .max(*width);
        }
    }

    pub fn write(
        &mut self,
        out: &mut impl Write,
        style: Style,
        cells: &[impl AsRef<str>; N],
    ) -> io::Result<()> {
        self.fit(cells);
        let padded = cells
            .iter()
            .zip(self.0)
            .map(|(cell, width)| format!("{:width$}  ", printable(cell.as_ref())));
        writeln!(
            out,
            "{style}{}{style:#}",
            padded.collect::<String>().trim_end()
        )
    }
}

pub fn table<const N: usize>(
    out: &mut impl Write,
    header: [&str; N],
    rows: &[(Style, [String; N])],
) -> io::Result<()> {
    let mut columns = Columns([0; N]);
    rows.iter().for_each(|(_, row)| columns.fit(row));
    columns.write(out, BOLD, &header)?;
    rows.iter()
        .try_for_each(|(style, row)| columns.write(out, *style, row))
}
