//! Reads any bytes as a conversation.

use portwise::model::{Limits, Side};

/// Ends one side's turn in the input; the other side speaks next. The client begins.
const TURN: &[u8] = b"<>";

pub type Turns<'a> = Vec<(Side, &'a [u8])>;

/// Splits `data` into what each side sends in its turn.
pub fn turns(mut data: &[u8]) -> Turns<'_> {
    let mut turns = Vec::new();
    let mut side = Side::Client;
    while let Some(end) = data.windows(TURN.len()).position(|window| window == TURN) {
        turns.push((side, &data[..end]));
        side = side.other();
        data = &data[end + TURN.len()..];
    }
    turns.push((side, data));
    turns
}

/// Limits that are small enough for short inputs to reach.
pub fn small_limits() -> Limits {
    Limits {
        head_size: 400,
        head_fields: 34,
        chunk_line_size: 32,
        trailer_size: 64,
        hpack_table_size: 200,
        observed_streams: 4,
        ..Limits::default()
    }
}
