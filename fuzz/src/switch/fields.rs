//! Header blocks that churn the HPACK tables, and can be checked by whoever receives them.

use std::collections::VecDeque;

use portwise::wire::http2::FieldList;

use super::script::Script;

const TABLE_SIZE: usize = 4096;
const FIRST_DYNAMIC_INDEX: usize = 62;
/// Each filler is named by a letter, which also settles its value.
const FILLERS: usize = 26;
/// This filler is always sent as never to be indexed.
const SECRET: u8 = b's';

/// Encodes one peer's blocks, with none of the switch's code.
#[derive(Default)]
pub struct BlockEncoder {
    /// The fillers that are in the dynamic table, newest first.
    table: VecDeque<u8>,
}

impl BlockEncoder {
    /// A block of the `fixed` fields, some fillers, and a field that lists those.
    pub fn block(&mut self, fixed: &[(&str, &str)], script: &mut Script) -> Vec<u8> {
        let mut block = Vec::new();
        for (name, value) in fixed {
            literal(0x00, name.as_bytes(), value.as_bytes(), &mut block);
        }
        let mut letters = Vec::new();
        for _ in 0..script.below(4) {
            let letter = b'a' + script.below(FILLERS) as u8;
            self.filler(letter, &mut block);
            letters.push(letter);
        }
        literal(0x00, b"fillers", &letters, &mut block);
        block
    }

    fn filler(&mut self, letter: u8, block: &mut Vec<u8>) {
        if letter == SECRET {
            return literal(0x10, &[letter], &filler_value(letter), block);
        }
        if let Some(position) = self.table.iter().position(|entry| *entry == letter) {
            return integer(0x80, 7, FIRST_DYNAMIC_INDEX + position, block);
        }
        literal(0x40, &[letter], &filler_value(letter), block);
        self.table.push_front(letter);
        let size = |letter: &u8| 33 + filler_length(*letter);
        while self.table.iter().map(size).sum::<usize>() > TABLE_SIZE {
            self.table.pop_back();
        }
    }
}

/// Asserts that a block of a [`BlockEncoder`] has arrived unchanged. Others are not checked.
pub fn check_fillers(fields: &FieldList) {
    let Some(expected) = fields.values_named("fillers").next() else {
        return;
    };
    let mut letters = Vec::new();
    for field in fields.as_slice() {
        if let [letter] = *field.name() {
            assert!(field.value() == filler_value(letter));
            assert_eq!(field.is_never_indexed(), letter == SECRET);
            letters.push(letter);
        }
    }
    assert_eq!(letters, expected);
}

/// The value of a field that holds a number.
pub fn number(fields: &FieldList, name: &str) -> Option<usize> {
    str::from_utf8(fields.values_named(name).next()?)
        .ok()?
        .parse()
        .ok()
}

/// Most fillers fit in a table several times, `y` is larger than one, and `z` is larger than a frame.
fn filler_length(letter: u8) -> usize {
    match letter {
        b'y' => 5000,
        b'z' => 20_000,
        _ => 3 * usize::from(letter - b'a').pow(2),
    }
}

fn filler_value(letter: u8) -> Vec<u8> {
    vec![letter; filler_length(letter)]
}

fn literal(first: u8, name: &[u8], value: &[u8], block: &mut Vec<u8>) {
    block.push(first);
    for text in [name, value] {
        integer(0, 7, text.len(), block);
        block.extend_from_slice(text);
    }
}

fn integer(pattern: u8, bits: u32, value: usize, block: &mut Vec<u8>) {
    let full = (1 << bits) - 1;
    block.push(pattern | value.min(full) as u8);
    if let Some(mut rest) = value.checked_sub(full) {
        while rest >= 128 {
            block.push(rest as u8 | 128);
            rest >>= 7;
        }
        block.push(rest as u8);
    }
}
