//! Decodes Huffman strings (RFC 7541, section 5.2), two symbols at a time.
//!
//! The switch decodes every literal that it forwards, and a library's decoder, which takes a few
//! bits at a time, would be the largest part of its cost.

use std::sync::LazyLock;

use httlib_huffman::encoder::table::ENCODE_TABLE;

use super::primitives::HpackError;

/// How many bits one look in the table takes. Letters and digits have codes of 5 to 8 bits.
const STEP_BITS: u32 = 12;
const SHORTEST_CODE: usize = 5;

static TABLES: LazyLock<Tables> = LazyLock::new(Tables::new);

struct Tables {
    /// What the next `STEP_BITS` bits begin with.
    steps: Box<[Step; 1 << STEP_BITS]>,
    /// Every code, in rising order of its bits.
    codes: Vec<Code>,
}

/// Up to two symbols. It has none if the next code is longer than a step.
#[derive(Clone, Copy, Default)]
struct Step {
    symbols: [u8; 2],
    count: u8,
    bits: u8,
}

#[derive(Clone, Copy)]
struct Code {
    /// The code's bits, at the top of the word.
    pattern: u64,
    bits: u8,
    /// `None` for the code that ends a string, which no string may contain.
    symbol: Option<u8>,
}

/// Appends the string that `coded` stands for to `text`. After an error, `text` has as much of it
/// as could be decoded.
pub fn decode(coded: &[u8], text: &mut Vec<u8>) -> Result<(), HpackError> {
    let start = text.len();
    // A step always writes two bytes, so there is room for one too many.
    text.resize(start + coded.len() * 8 / SHORTEST_CODE + 2, 0);
    let (length, outcome) = TABLES.decode(coded, &mut text[start..]);
    text.truncate(start + length);
    outcome
}

impl Tables {
    fn new() -> Self {
        let mut codes = Vec::new();
        for (symbol, (bits, code)) in ENCODE_TABLE.into_iter().enumerate() {
            codes.push(Code {
                pattern: u64::from(code) << (u64::BITS - u32::from(bits)),
                bits,
                symbol: symbol.try_into().ok(),
            });
        }
        codes.sort_by_key(|code| code.pattern);

        let mut steps = Box::new([Step::default(); 1 << STEP_BITS]);
        for (index, step) in (0..).zip(steps.iter_mut()) {
            let pattern: u64 = index << (u64::BITS - STEP_BITS);
            for slot in &mut step.symbols {
                let code = first_code(&codes, pattern << step.bits);
                if let Some(symbol) = code.symbol
                    && u32::from(step.bits + code.bits) <= STEP_BITS
                {
                    *slot = symbol;
                    step.count += 1;
                    step.bits += code.bits;
                }
            }
        }
        Self { steps, codes }
    }

    /// Decodes into `text`, and returns how many bytes that has got.
    fn decode(&self, mut coded: &[u8], text: &mut [u8]) -> (usize, Result<(), HpackError>) {
        // The top `available` bits of the window are the next of the input, and the others are 0.
        let mut window = 0_u64;
        let mut available = 0_u32;
        let mut length = 0;
        loop {
            if available < u32::BITS {
                if let Some((word, rest)) = coded.split_first_chunk() {
                    window |= u64::from(u32::from_be_bytes(*word)) << (u32::BITS - available);
                    available += u32::BITS;
                    coded = rest;
                } else {
                    while let Some(&byte) = coded.split_off_first() {
                        available += u8::BITS;
                        window |= u64::from(byte) << (u64::BITS - available);
                    }
                }
            }
            // Past the end come ones, as in a string's padding. No short code is all ones.
            let next = window | u64::MAX >> available;
            let mut step = self.steps[(next >> (u64::BITS - STEP_BITS)) as usize];
            if step.count == 0 {
                let is_padding = next == u64::MAX && available < u8::BITS;
                if is_padding {
                    return (length, Ok(()));
                }
                let code = first_code(&self.codes, next);
                let Some(symbol) = code.symbol else {
                    return (length, Err(HpackError));
                };
                step = Step {
                    symbols: [symbol, 0],
                    count: 1,
                    bits: code.bits,
                };
            }
            if u32::from(step.bits) > available {
                return (length, Err(HpackError));
            }
            text[length..length + 2].copy_from_slice(&step.symbols);
            length += usize::from(step.count);
            window <<= step.bits;
            available -= u32::from(step.bits);
        }
    }
}

/// The code that `pattern` begins with. Every pattern begins with one, and the first code is 0.
fn first_code(codes: &[Code], pattern: u64) -> Code {
    codes[codes.partition_point(|code| code.pattern <= pattern) - 1]
}

#[cfg(test)]
mod tests {
    use httlib_huffman::DecoderSpeed;

    use super::*;

    fn decoded(coded: &[u8]) -> Result<Vec<u8>, HpackError> {
        let mut text = Vec::new();
        decode(coded, &mut text)?;
        Ok(text)
    }

    #[test]
    fn any_bytes_come_back_from_a_library_s_encoder() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let highest = if rng.bool() { b'z' } else { u8::MAX };
            let text: Vec<_> = (0..rng.usize(..40)).map(|_| rng.u8(..=highest)).collect();
            let mut coded = Vec::new();
            httlib_huffman::encode(&text, &mut coded).unwrap();
            assert_eq!(decoded(&coded), Ok(text));
        }
    }

    #[test]
    fn whatever_is_accepted_is_the_one_encoding_of_its_text() {
        let mut rng = fastrand::Rng::with_seed(2);
        for _ in 0..50_000 {
            let coded: Vec<_> = (0..rng.usize(..6)).map(|_| rng.u8(..)).collect();
            let Ok(text) = decoded(&coded) else { continue };
            let mut again = Vec::new();
            httlib_huffman::encode(&text, &mut again).unwrap();
            assert_eq!(again, coded);
            let mut reference = Vec::new();
            httlib_huffman::decode(&coded, &mut reference, DecoderSpeed::FourBits).unwrap();
            assert_eq!(reference, text);
        }
    }

    #[test]
    fn bad_padding_and_the_end_code_are_errors() {
        assert_eq!(decoded(b"\x1f"), Ok(b"a".to_vec()));
        for coded in [&b"\x1f\xff"[..], b"\x18", b"\xff\xff\xff\xff"] {
            assert_eq!(decoded(coded), Err(HpackError));
        }
    }
}
