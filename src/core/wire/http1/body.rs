//! Finds the end of a body without storing any of it (RFC 9112, sections 6 and 7.1).

use super::is_token;
use crate::core::model::{Fault, Limits};

#[derive(Debug)]
pub enum Body {
    /// This many bytes remain.
    Sized(u64),
    Chunked(Chunked),
    UntilClose,
}

/// Chunk lines are read here because `httparse::parse_chunk_size` accepts an empty line and one
/// broken by a bare LF, on both of which servers disagree.
#[derive(Debug)]
pub struct Chunked {
    place: Place,
    /// The size being read, and then what remains of the chunk.
    size: u64,
    /// The length so far of this chunk line, or of the trailers.
    overhead: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Place {
    SizeStart,
    Size,
    AfterSize,
    Extension,
    SizeLf,
    Data,
    DataCr,
    DataLf,
    TrailerStart,
    TrailerName,
    TrailerValue,
    TrailerLf,
    LastLf,
    End,
}

impl Body {
    pub fn chunked() -> Self {
        Self::Chunked(Chunked {
            place: Place::SizeStart,
            size: 0,
            overhead: 0,
        })
    }

    /// Takes the body's bytes off the front of `input`, and says whether it has ended.
    pub fn read(&mut self, input: &mut &[u8], limits: &Limits) -> Result<bool, Fault> {
        loop {
            let content = self.content_ahead().min(input.len() as u64);
            self.skip(content);
            *input = &input[content as usize..];
            let Self::Chunked(chunked) = self else {
                return Ok(matches!(self, Self::Sized(0)));
            };
            if chunked.place == Place::End {
                return Ok(true);
            }
            let Some((&byte, rest)) = input.split_first() else {
                return Ok(false);
            };
            chunked.advance(byte, limits)?;
            *input = rest;
        }
    }

    /// How many of the next bytes are content, which need not be looked at.
    pub fn content_ahead(&self) -> u64 {
        match self {
            Self::Sized(size)
            | Self::Chunked(Chunked {
                place: Place::Data,
                size,
                ..
            }) => *size,
            Self::Chunked(_) => 0,
            Self::UntilClose => u64::MAX,
        }
    }

    /// Passes over `count` bytes, at most [`Self::content_ahead`].
    pub fn skip(&mut self, count: u64) {
        match self {
            Self::Sized(size) => *size -= count,
            Self::Chunked(chunked) if chunked.place == Place::Data => {
                chunked.size -= count;
                if chunked.size == 0 {
                    chunked.place = Place::DataCr;
                }
            }
            Self::Chunked(_) | Self::UntilClose => {}
        }
    }
}

impl Chunked {
    fn advance(&mut self, byte: u8, limits: &Limits) -> Result<(), Fault> {
        use Place::*;
        let in_trailers = matches!(
            self.place,
            TrailerStart | TrailerName | TrailerValue | TrailerLf | LastLf
        );
        let (most, too_long, malformed) = if in_trailers {
            (limits.trailer_size, Fault::TrailerSize, Fault::Trailer)
        } else {
            (limits.chunk_line_size, Fault::ChunkLineSize, Fault::Chunk)
        };
        self.overhead += 1;
        if self.overhead > most {
            return Err(too_long);
        }
        let is_text = byte == b'\t' || !byte.is_ascii_control();
        self.place = match (self.place, byte) {
            (SizeStart | Size, _) if byte.is_ascii_hexdigit() => {
                // Sizes stay below 2^63, where a server that uses signed numbers would wrap.
                let digit = char::from(byte)
                    .to_digit(16)
                    .filter(|_| self.size >> 59 == 0);
                self.size = self.size << 4 | u64::from(digit.ok_or(malformed)?);
                Size
            }
            (Size | AfterSize, b' ' | b'\t') => AfterSize,
            (Size | AfterSize, b';') => Extension,
            (Size | AfterSize | Extension, b'\r') => SizeLf,
            (Extension, _) if is_text => Extension,
            (SizeLf, b'\n') if self.size == 0 => TrailerStart,
            (SizeLf, b'\n') => Data,
            (DataCr, b'\r') => DataLf,
            (DataLf, b'\n') => SizeStart,
            (TrailerStart, b'\r') => LastLf,
            (TrailerStart | TrailerName, _) if is_token(byte) => TrailerName,
            (TrailerName, b':') => TrailerValue,
            (TrailerValue, b'\r') => TrailerLf,
            (TrailerValue, _) if is_text => TrailerValue,
            (TrailerLf, b'\n') => TrailerStart,
            (LastLf, b'\n') => End,
            _ => return Err(malformed),
        };
        if byte == b'\n' && !in_trailers {
            self.overhead = 0;
        }
        Ok(())
    }
}
