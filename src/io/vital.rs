//! Ends a program when a task or a thread that it cannot do without has died.
//!
//! A restart fixes what would otherwise be a process that looks alive and does nothing.

use std::{sync::LazyLock, thread};

use tokio_util::sync::CancellationToken;

static DEATH: LazyLock<CancellationToken> = LazyLock::new(CancellationToken::new);

/// A guard that an essential task or thread holds while it runs. A panic there wakes [`death`].
pub struct Vital;

impl Drop for Vital {
    fn drop(&mut self) {
        if thread::panicking() {
            DEATH.cancel();
        }
    }
}

/// Waits until the holder of a [`Vital`] has panicked.
pub async fn death() {
    DEATH.cancelled().await;
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn only_a_panic_is_a_death() {
        let task = async |panics: bool| {
            let _vital = Vital;
            tokio::task::yield_now().await;
            assert!(!panics);
        };
        tokio::spawn(task(false)).await.unwrap();
        assert!(death().now_or_never().is_none());
        assert!(tokio::spawn(task(true)).await.is_err());
        assert!(death().now_or_never().is_some());
    }
}
