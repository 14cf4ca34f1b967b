"""The benchmark of cfbounds. Run `python -m benchmarks NETWORK_FOLDER`."""
