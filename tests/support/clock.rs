//! A wall clock that several processes share, and that a test moves. Their monotonic clock is true.

use tempfile::TempDir;

pub struct FakeClock(TempDir);

impl FakeClock {
    pub fn new() -> Self {
        let clock = Self(tempfile::tempdir().unwrap());
        clock.set("+0");
        clock
    }

    /// `offset` is from the true time, such as `+3h`.
    pub fn set(&self, offset: &str) {
        std::fs::write(self.0.path().join("next"), offset).unwrap();
        std::fs::rename(self.0.path().join("next"), self.0.path().join("offset")).unwrap();
    }

    /// The environment that makes a process read it.
    pub fn env(&self) -> [(&'static str, String); 5] {
        // The `faketime` command knows where its library is.
        let ask = ["-m", "-f", "+0", "printenv", "LD_PRELOAD"];
        let library = super::run(super::command(super::FAKETIME).args(ask)).success().stdout;
        [
            ("LD_PRELOAD", library.trim().into()),
            ("FAKETIME_TIMESTAMP_FILE", self.0.path().join("offset").display().to_string()),
            ("FAKETIME_NO_CACHE", "1".into()),
            ("FAKETIME_DONT_FAKE_MONOTONIC", "1".into()),
            ("FAKETIME_FORCE_MONOTONIC_FIX", "0".into()),
        ]
    }
}
