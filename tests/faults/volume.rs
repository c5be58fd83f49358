//! A small file system of the test's own. It is mounted in the namespace of a child process, so it
//! goes with the test however that ends.

use std::path::PathBuf;
use std::process::Stdio;

use tempfile::TempDir;

use crate::support::{Process, command, eventually, run};

pub struct Volume {
    keeper: Option<Process>,
    dir: TempDir,
}

impl Volume {
    fn unmounted() -> Self {
        let dir = tempfile::tempdir().unwrap();
        std::fs::create_dir(dir.path().join("mount")).unwrap();
        Self { keeper: None, dir }
    }

    /// Needs root, or user namespaces.
    pub fn in_memory(mebibytes: u64) -> Self {
        let mut volume = Self::unmounted();
        volume.mount(&format!("-t tmpfs -o size={mebibytes}m tmpfs"));
        volume
    }

    /// ext4 in an image file. Needs root and a loop device.
    pub fn on_image(mebibytes: u64) -> Self {
        let mut volume = Self::unmounted();
        let mut mkfs = command("mkfs.ext4");
        mkfs.args(["-q", "-b4096", "-Elazy_itable_init=0,lazy_journal_init=0", "image"]);
        run(mkfs.arg(format!("{mebibytes}M")).current_dir(&volume.dir)).success();
        volume.mount_image();
        volume
    }

    /// With the journal's timer out of the way, little but a sync writes to the image.
    fn mount_image(&mut self) {
        self.mount("-o loop,commit=600,noauto_da_alloc image");
    }

    fn mount(&mut self, what: &str) {
        let mut unshare = command("unshare");
        if !rustix::process::geteuid().is_root() {
            unshare.arg("--map-root-user");
        }
        let script = format!("mount {what} mount && echo mounted && exec cat");
        unshare.args(["--mount", "sh", "-c", &script]).current_dir(&self.dir);
        let keeper = self.keeper.insert(Process::start(unshare.stdin(Stdio::piped())));
        keeper.wait_until("the volume is mounted", |keeper| keeper.stdout().find("mounted"));
        let target = format!("/proc/{}/cwd/mount", keeper.id());
        let _ = std::fs::remove_file(self.path());
        std::os::unix::fs::symlink(target, self.path()).unwrap();
    }

    pub fn path(&self) -> PathBuf {
        self.dir.path().join("volume")
    }

    /// Goes on with a copy of the image, which lacks all that was only in the page cache.
    pub fn cut_power(&mut self) {
        let [image, copy] = ["image", "copy"].map(|name| self.dir.path().join(name));
        let written = || image.metadata().unwrap().modified().unwrap();
        eventually("a copy that no write-back ran through", || {
            let before = written();
            crate::copy(&image, &copy);
            written() == before
        });
        self.keeper = None;
        std::fs::rename(copy, image).unwrap();
        self.mount_image();
    }
}
