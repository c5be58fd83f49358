fn main() -> std::process::ExitCode {
    bird_relay::server::sighup::hold();
    #[cfg(target_env = "gnu")]
    return_large_buffers();
    bird_relay::cli::main()
}

/// Once it has freed a large buffer, glibc serves the next from its heaps, one for each of many
/// threads, and keeps them. With large messages that takes four times the memory that is in use.
#[cfg(target_env = "gnu")]
#[expect(unsafe_code)]
fn return_large_buffers() {
    // SAFETY: these take plain integers, and no other thread is running yet.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 1 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 4 << 20);
    }
}
