fn main() -> std::process::ExitCode {
    bird_relay::server::sighup::hold();
    #[cfg(target_env = "gnu")]
    keep_the_heap_small();
    bird_relay::cli::main()
}

/// Makes glibc give large buffers back to the system. By default, once it has freed one, it serves
/// the next from its per-thread heaps, which it keeps. With large messages the process would then
/// take four times the memory that is in use, and sled's buffers of 512 KiB would leave 25 MiB of
/// holes. Each of those heaps also stays as large as it has ever been, so there is one for each
/// core, and not eight.
#[cfg(target_env = "gnu")]
#[expect(unsafe_code)]
fn keep_the_heap_small() {
    let cores = std::thread::available_parallelism().map_or(1, |cores| cores.get());
    // SAFETY: these take plain integers, and no other thread is running yet.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 256 << 10);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 1 << 20);
        libc::mallopt(libc::M_ARENA_MAX, cores as libc::c_int);
    }
}
