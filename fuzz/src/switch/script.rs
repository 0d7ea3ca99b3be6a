//! Reads any bytes as a series of choices. Once they run out, every choice is the first.

pub struct Script<'a> {
    rest: &'a [u8],
}

impl<'a> Script<'a> {
    pub fn new(data: &'a [u8]) -> Self {
        Self { rest: data }
    }

    pub fn is_over(&self) -> bool {
        self.rest.is_empty()
    }

    /// A number below `count`, which is at most 256.
    pub fn below(&mut self, count: usize) -> usize {
        let byte = self.rest.split_off_first().copied().unwrap_or(0);
        usize::from(byte) % count
    }

    pub fn one_in(&mut self, count: usize) -> bool {
        self.below(count) == count - 1
    }

    pub fn pick<T: Copy>(&mut self, options: &[T]) -> Option<T> {
        if options.is_empty() {
            return None;
        }
        Some(options[self.below(options.len())])
    }

    /// A size from 1 to about 260,000, of which small ones are the most likely.
    pub fn size(&mut self) -> usize {
        let choice = self.below(256);
        1 + choice + choice.pow(3) / 64
    }
}
