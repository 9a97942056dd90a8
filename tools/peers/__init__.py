"""The same network in other frameworks, for benchmarks only: `pip install ".[benchmark]"`."""
