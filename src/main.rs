fn main() -> std::process::ExitCode {
    zarr_convert::command_main()
}
