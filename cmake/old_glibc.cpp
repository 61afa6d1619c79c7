// What libstdc++'s headers use if the host's glibc has it, and the one that a wheel is linked against does not.
extern "C" {
/// From 2.32. Zero says that there may be threads, which is always safe.
char __libc_single_threaded = 0;
}
