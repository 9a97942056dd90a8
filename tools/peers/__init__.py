"""The same network in other frameworks, for benchmarks only: `pip install ".[benchmark]"`."""

import os

os.environ |= {"CI": "true", "NNCF_CI": "1"}  # OpenVINO and NNCF then send no usage statistics
