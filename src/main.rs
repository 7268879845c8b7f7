/// Decoding allocates heavily, and this allocator is cheaper at it than the system's.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    kube_berth::cli::main()
}
