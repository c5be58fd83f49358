//! Blocks SIGHUP while the program starts. Until `serve` has a handler the signal would kill
//! it, and ignoring the signal would lose a reload.

/// A SIGHUP waits from now on. Threads that start later inherit this.
pub fn hold() {
    mask(libc::SIG_BLOCK);
}

/// Delivers a SIGHUP that has waited, and lets later ones reach this thread.
pub fn release() {
    mask(libc::SIG_UNBLOCK);
}

#[expect(unsafe_code)]
fn mask(change: libc::c_int) {
    let mut signals = std::mem::MaybeUninit::uninit();
    // SAFETY: `sigemptyset` initialises the set before it is read, and no call keeps the pointer.
    unsafe {
        libc::sigemptyset(signals.as_mut_ptr());
        libc::sigaddset(signals.as_mut_ptr(), libc::SIGHUP);
        libc::pthread_sigmask(change, signals.as_ptr(), std::ptr::null_mut());
    }
}
