fn main() -> std::process::ExitCode {
    bird_relay::server::sighup::hold();
    #[cfg(target_env = "gnu")]
    return_large_buffers();
    bird_relay::cli::main()
}

/// Makes glibc give large buffers back to the system. By default, once it has freed one, it serves
/// the next from its per-thread heaps, which it keeps. With large messages the process would then
/// take four times the memory that is in use.
#[cfg(target_env = "gnu")]
#[expect(unsafe_code)]
fn return_large_buffers() {
    // SAFETY: these take plain integers, and no other thread is running yet.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 1 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 4 << 20);
    }
}
