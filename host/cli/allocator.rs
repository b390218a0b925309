//! Tunes glibc's allocator, which librdkafka uses too, for buffers that are freed and soon needed
//! again.
#![allow(unsafe_code)]

/// Must be called before any thread is started. It leaves everything to a user who sets
/// `GLIBC_TUNABLES` or `MALLOC_ARENA_MAX`.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
pub fn configure() {
    use nix::libc::{M_ARENA_MAX, M_MMAP_THRESHOLD, M_TRIM_THRESHOLD, mallopt};

    let variables = ["GLIBC_TUNABLES", "MALLOC_ARENA_MAX"];
    if variables.iter().any(|it| std::env::var_os(it).is_some()) {
        return;
    }
    let cores = headrace_core::Budget::for_this_machine().cores();
    for (option, value) in [
        // By default there are eight for each core, and none can use what another has free.
        (M_ARENA_MAX, cores.max(2) as i32),
        // Memory that goes back to the kernel costs a page fault when it is needed again.
        (M_MMAP_THRESHOLD, 4 << 20),
        (M_TRIM_THRESHOLD, 16 << 20),
    ] {
        // SAFETY: it takes no pointer, and no other thread is allocating.
        unsafe { mallopt(option, value) };
    }
}

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
pub fn configure() {}
